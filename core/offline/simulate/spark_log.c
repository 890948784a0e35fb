/* Picks the events that matter out of a Spark event log: the application, its profiles and
 * executors, and how long the tasks of each stage took. */
#include "offline/simulate/spark_log.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json/fields.h"
#include "base/text.h"

enum { TEXT_SIZE_MAX = 65536, APP_NAME_SIZE = 128 };

static bool read_time(struct spark_run *run, const struct fields *fields, const char *key,
                      int64_t *ms)
{
    if (!field_integer(fields, key, 0, TRACE_TIME_MAX_MS, ms))
        return false;
    if (*ms > run->latest_ms)
        run->latest_ms = *ms;
    return true;
}

static bool read_profile_number(const struct fields *fields, int *number)
{
    *number = 0;
    return field_count(fields, "Resource Profile Id", PROFILES_MAX - 1, number);
}

static void keep(json_t **slot, json_t *value)
{
    json_decref(*slot);
    *slot = json_incref(value);
}

static bool on_environment(struct spark_run *run, const struct fields *event)
{
    keep(&run->properties, field_value(event, "Spark Properties"));
    return true;
}

static bool on_start(struct spark_run *run, const struct fields *event)
{
    if (run->start_ms != 0)
        return fail(event->error, ERROR_INVALID,
                    "a second application starts here; give each its own file");
    const char *name = "";
    char short_name[APP_NAME_SIZE];
    return field_required(event, "Timestamp") &&
           read_time(run, event, "Timestamp", &run->start_ms) &&
           field_copy(event, "App ID", TEXT_SIZE_MAX, &run->id) &&
           field_copy(event, "User", TEXT_SIZE_MAX, &run->user) &&
           field_text(event, "App Name", TEXT_SIZE_MAX, &name) &&
           (text_set(&run->name, text_format(short_name, sizeof short_name, "%s", name)) ||
            fail_memory(event->error));
}

static bool on_end(struct spark_run *run, const struct fields *event)
{
    return field_required(event, "Timestamp") && read_time(run, event, "Timestamp", &run->end_ms);
}

static bool on_profile(struct spark_run *run, const struct fields *event)
{
    int number;
    if (!read_profile_number(event, &number))
        return false;
    struct spark_profile *profile = &run->profiles[number];
    keep(&profile->executor_requests, field_value(event, "Executor Resource Requests"));
    keep(&profile->task_requests, field_value(event, "Task Resource Requests"));
    return true;
}

static bool on_executor_added(struct spark_run *run, const struct fields *event)
{
    if (++run->executors > run->peak_executors)
        run->peak_executors = run->executors;
    struct fields info;
    int number;
    return fields_enter(event, "Executor Info", NULL, &info) &&
           read_profile_number(&info, &number) &&
           field_count(&info, "Total Cores", INT32_MAX, &run->profiles[number].cores);
}

static bool on_executor_removed(struct spark_run *run, const struct fields *event)
{
    (void)event;
    run->executors -= run->executors > 0;
    return true;
}

static int compare_stage(const void *key, const struct node *node)
{
    return COMPARE(*(const int64_t *)key, container_of(node, struct stage, by_key)->key);
}

/* Makes the stage if it is new. */
static struct stage *find_stage(struct spark_run *run, const struct fields *fields)
{
    int id = 0, attempt = 0;
    if (!field_required(fields, "Stage ID") || !field_count(fields, "Stage ID", INT32_MAX, &id) ||
        !field_count(fields, "Stage Attempt ID", INT32_MAX, &attempt))
        return NULL;
    int64_t key = (int64_t)id << 32 | attempt;
    struct node *node = tree_find(&run->stages, &key, compare_stage);
    if (node)
        return container_of(node, struct stage, by_key);
    if (run->stages.count == STAGES_MAX) {
        error_set(fields->error, ERROR_TOO_LARGE, "the app has over %d stages", STAGES_MAX);
        return NULL;
    }
    struct stage *stage = calloc(1, sizeof *stage);
    if (!stage) {
        (void)fail_memory(fields->error);
        return NULL;
    }
    *stage = (struct stage){.key = key, .start_ms = run->latest_ms};
    tree_insert(&run->stages, &stage->by_key, &key, compare_stage);
    return stage;
}

/* It was submitted, or has completed. */
static bool on_stage(struct spark_run *run, const struct fields *event)
{
    struct fields info;
    struct stage *stage =
        fields_enter(event, "Stage Info", NULL, &info) ? find_stage(run, &info) : NULL;
    if (!stage || !read_profile_number(&info, &stage->profile))
        return false;
    run->profiles[stage->profile].used = true;
    return field_count(&info, "Number of Tasks", INT32_MAX, &stage->tasks) &&
           read_time(run, &info, "Submission Time", &stage->start_ms) &&
           read_time(run, &info, "Completion Time", &stage->end_ms);
}

static bool on_task_end(struct spark_run *run, const struct fields *event)
{
    struct stage *stage = find_stage(run, event);
    struct fields info;
    int64_t launch_ms = 0, finish_ms = 0;
    if (!stage || !fields_enter(event, "Task Info", NULL, &info) ||
        !read_time(run, &info, "Launch Time", &launch_ms) ||
        !read_time(run, &info, "Finish Time", &finish_ms))
        return false;
    /* A finished task is reported again when its output is lost; the rerun has its own event. */
    const char *reason =
        json_string_value(json_object_get(field_value(event, "Task End Reason"), "Reason"));
    if (launch_ms > 0 && finish_ms > launch_ms && !text_equal(reason, "Resubmitted")) {
        stage->task_ms += (double)(finish_ms - launch_ms);
        stage->longest_task_ms = fmax(stage->longest_task_ms, (double)(finish_ms - launch_ms));
    }
    return true;
}

static const struct handler {
    const char *kind;
    bool (*handle)(struct spark_run *run, const struct fields *event);
} handlers[] = {
    {"SparkListenerTaskEnd", on_task_end},
    {"SparkListenerStageSubmitted", on_stage},
    {"SparkListenerStageCompleted", on_stage},
    {"SparkListenerExecutorAdded", on_executor_added},
    {"SparkListenerExecutorRemoved", on_executor_removed},
    {"SparkListenerResourceProfileAdded", on_profile},
    {"SparkListenerEnvironmentUpdate", on_environment},
    {"SparkListenerApplicationStart", on_start},
    {"SparkListenerApplicationEnd", on_end},
};

static const struct handler *find_handler(const char *kind, size_t length)
{
    for (size_t i = 0; i < G_N_ELEMENTS(handlers); i++)
        if (strlen(handlers[i].kind) == length && memcmp(handlers[i].kind, kind, length) == 0)
            return &handlers[i];
    return NULL;
}

/* Most of a log's bytes are in events of no interest, such as query plans, which may also nest
 * deeper than a parser goes. Spark writes the kind first, so they need not be parsed. */
static bool can_skip(const char *line)
{
    static const char opening[] = "{\"Event\":\"";
    if (!text_starts_with(line, opening) || !text_ends_with(line, "}"))
        return false;
    const char *kind = line + strlen(opening);
    return !find_handler(kind, strcspn(kind, "\""));
}

static bool read_event(struct spark_run *run, const char *line, struct error *error)
{
    json_t *value = line_parse_json(line, error);
    struct fields event;
    const char *kind = "";
    bool ok = value && fields_open(&event, value, "", NULL, error) &&
              field_required(&event, "Event") && field_text(&event, "Event", TEXT_SIZE_MAX, &kind);
    const struct handler *handler = find_handler(kind, strlen(kind));
    ok = ok && (!handler || handler->handle(run, &event));
    json_decref(value);
    return ok;
}

bool spark_log_read(struct input *input, struct spark_run *run, struct error *error)
{
    const char *line;
    while (input_next_line(input, &line, error)) {
        if (!line)
            return true;
        if (*line != '#' && !can_skip(line) && !read_event(run, line, error))
            return input_blame(input, error);
    }
    return false;
}

bool spark_log_finish(struct spark_run *run, bool in_progress, struct workload *workload,
                      struct error *error)
{
    if (in_progress && run->start_ms == 0) {
        notes_add(&workload->notes, "left out: an event log in progress that has no app yet");
        return true;
    }
    if (run->start_ms == 0)
        return fail(error, ERROR_INVALID, "the log ends with no SparkListenerApplicationStart");
    if (run->end_ms == 0 && !in_progress)
        return fail(error, ERROR_INVALID,
                    "the log is cut off: it has no SparkListenerApplicationEnd; "
                    "to replay what there is, end its name with .inprogress");
    if (run->end_ms == 0) {
        notes_add(&workload->notes, "replayed as far as it goes: an event log in progress");
        run->end_ms = run->latest_ms;
    }
    return spark_run_add_job(run, workload, error);
}
