/* Slurm: sbatch, squeue and scancel. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "allocators/batch/launcher.h"
#include "allocators/batch/scheduler.h"
#include "base/text.h"
#include "base/units.h"

/* The shape of squeue's JSON changes between releases; these columns do not. */
#define COLUMNS_AFTER_ID "|%T|%l|%M|%B|%r|%j"
#define COLUMNS "%i" COLUMNS_AFTER_ID
enum { ID, STATE, LIMIT, USED, HOST, REASON, NAME, COLUMN_COUNT };

/* ---- Submitting ---- */

static bool add_gres(const struct session *session, const struct job_request *request,
                     struct names *arguments)
{
    struct buffer gres = {0};
    struct pairs extra = {0};
    bool ok = session_extra_resources(session, request, &extra);
    for (size_t i = 0; i < extra.count; i++)
        buffer_printf(&gres, "%s%s:%s", i ? "," : "--gres=", extra.items[i].key,
                      text_or_empty(extra.items[i].value));
    ok = ok && !gres.failed && (!gres.data || names_add(arguments, gres.data));
    pairs_clear(&extra);
    buffer_clear(&gres);
    return ok;
}

/* Slurm keeps a copy of a job's script, so it is given only the way to the launcher. */
static bool add_files(const struct job_request *request, struct names *arguments)
{
    struct buffer output = {0}, wrap = {0};
    buffer_append_text(&output, "--output=");
    for (const char *at = request->log; *at; at++)
        buffer_append(&output, *at == '%' ? "%%" : at, *at == '%' ? 2 : 1);
    buffer_append_text(&wrap, "--wrap=exec /bin/sh ");
    launcher_quote(&wrap, request->launcher);
    bool ok = !output.failed && !wrap.failed &&
              names_add_words(arguments, WORDS(output.data, "--open-mode=append", wrap.data));
    buffer_clear(&output);
    buffer_clear(&wrap);
    return ok;
}

static bool slurm_describe(const struct session *session, const struct job_request *request,
                           struct names *arguments)
{
    const char *queue = session_queue(session, request);
    const char *account = option_text(session->options, "account", NULL);
    int64_t minutes = (option_integer(session->options, "walltime", 0) + MINUTE_MS - 1) / MINUTE_MS;
    int64_t mebibytes = request_mebibytes(request);
    return names_add_words(arguments,
                           WORDS("--parsable", "--no-requeue", "--nodes=1", "--ntasks=1")) &&
           names_add_format(arguments, "--job-name=%s", request->name) &&
           names_add_format(arguments, "--cpus-per-task=%" PRId64, request_cores(request)) &&
           (!mebibytes || names_add_format(arguments, "--mem=%" PRId64 "M", mebibytes)) &&
           (!queue || names_add_format(arguments, "--partition=%s", queue)) &&
           (!account || names_add_format(arguments, "--account=%s", account)) &&
           (!minutes || names_add_format(arguments, "--time=%" PRId64, minutes)) &&
           add_gres(session, request, arguments) &&
           option_add_list(arguments, json_object_get(session->options, "submit_options")) &&
           add_files(request, arguments);
}

/* sbatch exits with 1 whatever went wrong. */
static enum submission slurm_judge(const struct child_result *result)
{
    const char *said = result->errors->str;
    if (strstr(said, "connect failure") || strstr(said, "MaxSubmit") || strstr(said, "temporarily"))
        return SUBMISSION_DEFERRED;
    if (!*said || strstr(said, "timed out") || strstr(said, "Zero Bytes") ||
        strstr(said, "Unable to contact"))
        return SUBMISSION_UNSURE;
    return SUBMISSION_REFUSED;
}

/* ---- Listing ---- */

static bool is_among(const char *word, const char *const *words)
{
    while (*words && !text_equal(word, *words))
        words++;
    return *words != NULL;
}

/* A state that is not known here counts as waiting, which never makes a job look dead. */
static enum job_state state_of(const char *word)
{
    if (is_among(word, WORDS("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING")))
        return JOB_RUNNING;
    if (is_among(word, WORDS("COMPLETING", "STAGE_OUT")))
        return JOB_ENDING;
    if (is_among(word, WORDS("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY",
                             "NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "DEADLINE")))
        return JOB_ENDED;
    return JOB_QUEUED;
}

/* Whether the job's own request keeps it waiting, so that no other job's end will let it run. */
static bool is_hopeless(const char *reason)
{
    return is_among(reason, WORDS("PartitionTimeLimit", "PartitionNodeLimit", "PartitionConfig",
                                  "BadConstraints", "InvalidAccount", "InvalidQOS",
                                  "DependencyNeverSatisfied")) ||
           (strstr(reason, "Max") && (strstr(reason, "PerJob") || strstr(reason, "PerNode")));
}

static void read_job(char *const columns[COLUMN_COUNT], struct sighting *sighting)
{
    sighting->state = state_of(columns[STATE]);
    sighting->can_never_run = is_hopeless(columns[REASON]);
    sighting->is_suspended = is_among(columns[STATE], WORDS("SUSPENDED", "STOPPED"));
    sighting->limit_ms = clock_text_to_ms(columns[LIMIT]);
    sighting->used_ms = clock_text_to_ms(columns[USED]);
    text_format(sighting->name, sizeof sighting->name, "%s", columns[NAME]);
    if (sighting->state == JOB_RUNNING)
        text_format(sighting->host, sizeof sighting->host, "%s", columns[HOST]);
    if (sighting->state == JOB_QUEUED && !text_equal(columns[REASON], "None"))
        text_format(sighting->reason, sizeof sighting->reason, "%s", columns[REASON]);
    if (sighting->state == JOB_ENDED && !is_among(columns[STATE], WORDS("COMPLETED", "FAILED")))
        text_format(sighting->reason, sizeof sighting->reason, "%s", columns[STATE]);
}

/* A line that is no job's is the rest of a name with a line break in it. */
bool slurm_read_listing(const char *output, struct tree *sightings, struct error *error)
{
    char *copy = g_strdup(output), *rest = copy;
    bool ok = copy != NULL;
    for (char *line; ok && (line = strsep(&rest, "\r\n"));) {
        char *columns[COLUMN_COUNT];
        text_repair_utf8(line);
        for (int i = 0; i < NAME; i++)
            columns[i] = strsep(&line, "|");
        columns[NAME] = line;
        if (!line || !isdigit((unsigned char)columns[ID][0]))
            continue;
        struct sighting *sighting = sightings_add(sightings, columns[ID]);
        if ((ok = sighting != NULL))
            read_job(columns, sighting);
    }
    g_free(copy);
    return ok || fail_memory(error);
}

static bool slurm_list(const struct session *session, const struct names *ids,
                       struct tree *sightings, struct error *error)
{
    (void)ids; /* they are among the user's */
    struct child_result result;
    bool ok = session_run(session,
                          WORDS("squeue", "--noheader", "--all", "--states=all", "--user",
                                session->user.name, "--format", (COLUMNS)),
                          NULL, 0, &result, error) &&
              /* For a user that it cannot look up, squeue complains and exits with 0. */
              ((result.status == 0 && !strstr(result.errors->str, "Invalid user")) ||
               child_fail("squeue", &result, error)) &&
              slurm_read_listing(result.output->str, sightings, error);
    child_result_clear(&result);
    return ok;
}

/* %A is the number that a task of a job array finds in SLURM_JOB_ID. Asked for one job that it does
 * not know, squeue fails. */
static bool slurm_find(const struct session *session, const struct names *numbers,
                       struct tree *sightings, struct error *error)
{
    struct buffer jobs = {0};
    for (size_t i = 0; i < numbers->count; i++)
        buffer_printf(&jobs, "%s%s", i ? "," : "--jobs=", numbers->items[i]);
    const char *const format = "%A" COLUMNS_AFTER_ID;
    struct child_result result = {0};
    bool ok = (!jobs.failed || fail_memory(error)) &&
              session_run(session,
                          WORDS("squeue", "--noheader", "--all", "--states=all", jobs.data,
                                "--format", format),
                          NULL, 0, &result, error);
    if (ok && result.status != 0 && !strstr(result.errors->str, "Invalid job id specified"))
        ok = child_fail("squeue", &result, error);
    ok = ok && slurm_read_listing(result.output->str, sightings, error);
    child_result_clear(&result);
    buffer_clear(&jobs);
    return ok;
}

/* ---- Cancelling ---- */

/* Slurm itself kills a job that is slow to end, so there is nothing to force. */
static bool slurm_cancel(const struct session *session, char *const *ids, size_t count,
                         enum cancellation how, struct error *error)
{
    const char *const *words = how == CANCEL_QUEUED ? WORDS("scancel", "--quiet", "--state=PENDING")
                                                    : WORDS("scancel", "--quiet");
    struct child_result result = {0};
    bool ok =
        how == CANCEL_BY_FORCE || (session_run(session, words, ids, count, &result, error) &&
                                   (result.status == 0 || child_fail("scancel", &result, error)));
    child_result_clear(&result);
    return ok;
}

const struct scheduler slurm_scheduler = {
    .name = "slurm",
    .submit_program = "sbatch",
    .gpu_resource = "gpu",
    .describe = slurm_describe,
    .judge = slurm_judge,
    .list = slurm_list,
    .find = slurm_find,
    .cancel = slurm_cancel,
};
