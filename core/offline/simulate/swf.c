/* An SWF job becomes an app with one phase: its processors, for its run time. */
#include "offline/simulate/swf.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"

enum field {
    JOB,
    SUBMIT_TIME,
    RUN_TIME = 3,
    PROCESSORS,
    USED_KIB = 6, /* for each processor, as is ASKED_KIB */
    ASKED_PROCESSORS,
    ASKED_KIB = 9,
    STATUS,
    USER,
    GROUP,
    EXECUTABLE,
    QUEUE,
    PARTITION,
    FIELDS = 18,
};

/* Lines of these statuses are the parts of a job that also has a line for the whole. */
enum { STATUS_FIRST_PART = 2, STATUS_LAST_PART = 4 };

enum { QUEUE_NAMES_MAX = 1024 };

/* For a trace with no UnixStartTime: Monday 2024-01-01, at midnight in UTC. */
#define DEFAULT_START_MS INT64_C(1704067200000)

struct swf {
    struct swf_options options;
    struct workload *workload;
    int64_t start_ms;
    struct pairs queue_names; /* by number */
};

static bool read_comment(struct swf *swf, const char *line, struct error *error)
{
    line += strspn(line, ";# \t");
    char number[16], name[64];
    if (sscanf(line, "Queue : %15[0-9] %63s", number, name) == 2)
        return swf->queue_names.count == QUEUE_NAMES_MAX ||
               pairs_set(&swf->queue_names, number, name) || fail_memory(error);
    if (sscanf(line, "UnixStartTime : %63s", name) != 1)
        return true;
    char *end;
    double start_ms = strtod(name, &end) * SECOND_MS;
    if (*end || !(start_ms < (double)TRACE_TIME_MAX_MS))
        return fail(error, ERROR_INVALID, "UnixStartTime must be seconds since 1970");
    if (start_ms >= 1)
        swf->start_ms = llround(start_ms);
    return true;
}

static bool read_fields(const char *line, double fields[FIELDS], struct error *error)
{
    int count = 0;
    for (; *line && *line != ';' && *line != '#'; line += strspn(line, " \t"), count++) {
        char *end;
        double value = strtod(line, &end);
        if (end == line || !strchr(" \t;#", *end) || !(fabs(value) < 1e11))
            return fail(error, ERROR_INVALID,
                        "field %d is \"%.*s\"; expected a number below 1e11, or -1 for unknown",
                        count + 1, (int)fmin(40, (double)strcspn(line, " \t")), line);
        if (count < FIELDS)
            fields[count] = value;
        line = end;
    }
    if (count != FIELDS)
        return fail(error, ERROR_INVALID, "a job has %d fields, and this line has %d%s", FIELDS,
                    count, count < FIELDS ? "; is the file cut off?" : "");
    return true;
}

/* Leaves an unknown one unset. */
static bool set_numbered(char **slot, const char *prefix, double number)
{
    char text[48];
    return number < 0 || text_set(slot, text_format(text, sizeof text, "%s%.0f", prefix, number));
}

static bool set_label(struct app *app, const char *key, double number)
{
    char text[32];
    return number < 0 ||
           pairs_set(&app->labels, key, text_format(text, sizeof text, "%.0f", number));
}

static bool describe_app(const struct swf *swf, const double fields[FIELDS], struct app *app)
{
    app->decommission = true;
    app->shuffle = SHUFFLE_SERVICE;
    if (!set_numbered(&app->asked_queue, "", fields[QUEUE]))
        return false;
    const char *name = pairs_get(&swf->queue_names, text_or_empty(app->asked_queue));
    return (!name || text_set(&app->asked_queue, name)) &&
           set_numbered(&app->user, "user", fields[USER]) &&
           set_numbered(&app->name, "program", fields[EXECUTABLE]) &&
           set_label(app, "group", fields[GROUP]) && set_label(app, "queue", fields[QUEUE]) &&
           set_label(app, "partition", fields[PARTITION]);
}

static struct profile *add_profile(struct app *app, const double fields[FIELDS], double cores)
{
    double kib = fields[ASKED_KIB] > 0 ? fields[ASKED_KIB] : fields[USED_KIB];
    int64_t memory = llround(fmin(fmax(kib, 0) * 1024 * cores, (double)EXECUTOR_AMOUNT_MAX));
    struct profile *profile = app_add_profile(app, "0");
    bool ok = profile && amounts_set(&profile->resources, "cpu", llround(cores * 1000)) &&
              (memory == 0 || amounts_set(&profile->resources, "memory", memory));
    return ok ? profile : NULL;
}

static bool add_job(struct swf *swf, const double fields[FIELDS], double processors,
                    struct error *error)
{
    double cores = fmin(processors, swf->options.executor_cores);
    double executors = ceil(processors / cores);
    if (executors > EXECUTORS_MAX)
        return fail(error, ERROR_TOO_LARGE,
                    "%.0f processors make over %d executors; raise --executor-cores", processors,
                    EXECUTORS_MAX);
    char id[32];
    struct job *job =
        workload_add_job(swf->workload, text_format(id, sizeof id, "job-%.0f", fabs(fields[JOB])),
                         swf->start_ms + llround(fields[SUBMIT_TIME] * SECOND_MS), error);
    if (!job)
        return false;
    struct profile *profile = add_profile(job->registration, fields, cores);
    if (!profile || !describe_app(swf, fields, job->registration))
        return fail_memory(error);
    profile->min = swf->options.rigid ? (int)executors : 0;

    /* A run time of 0 was rounded down from under half a second. */
    double run_ms = fmax(fields[RUN_TIME] * SECOND_MS, 250);
    struct load load = {profile, SOURCE_EXPLICIT, (int)executors, run_ms * executors};
    return job_add_phase(job, 0, &load, 1, error);
}

static bool read_job(struct swf *swf, const char *line, struct error *error)
{
    double fields[FIELDS];
    if (!read_fields(line, fields, error))
        return false;
    if (fields[STATUS] >= STATUS_FIRST_PART && fields[STATUS] <= STATUS_LAST_PART)
        return true;
    double processors = fields[PROCESSORS] > 0 ? fields[PROCESSORS] : fields[ASKED_PROCESSORS];
    if (processors > 0 && fields[SUBMIT_TIME] >= 0 && fields[RUN_TIME] >= 0)
        return add_job(swf, fields, ceil(processors), error);
    notes_add(&swf->workload->notes, "left out: a job with no submit time, run time or processors");
    return true;
}

bool swf_read(struct input *input, struct swf_options options, struct workload *workload,
              struct error *error)
{
    struct swf swf = {.options = options, .workload = workload, .start_ms = DEFAULT_START_MS};
    const char *line;
    bool ok = true;
    while (ok && (ok = input_next_line(input, &line, error)) && line) {
        bool is_comment = *line == ';' || *line == '#';
        ok = (is_comment ? read_comment(&swf, line, error) : read_job(&swf, line, error)) ||
             input_blame(input, error);
    }
    pairs_clear(&swf.queue_names);
    return ok;
}
