/* Picks out the events that matter: the application, its profiles and executors, and how long the
 * tasks of each stage took. */
#include <math.h>

#include "base/json/fields.h"
#include "base/text.h"
#include "base/text_table.h"
#include "offline/simulate/spark/internal.h"

enum { STAGES_MAX = PHASES_MAX / 2, TEXT_SIZE_MAX = 65536 };

struct spark_run spark_run_make(void)
{
    return (struct spark_run){.added_ms = text_table_create(g_free, g_free)};
}

void spark_run_clear(struct spark_run *run)
{
    tree_each (stage, &run->stages, struct spark_stage, by_key) {
        tree_remove(&stage->by_key);
        g_free(stage);
    }
    for (int i = 0; i < PROFILES_MAX; i++) {
        json_decref(run->profiles[i].executor_requests);
        json_decref(run->profiles[i].task_requests);
    }
    g_hash_table_unref(run->added_ms);
    json_decref(run->properties);
    g_free(run->id);
    g_free(run->user);
}

/* Also keeps the latest time so far, which is the end of a log that has no end event. */
static bool read_time(struct spark_run *run, const struct fields *fields, const char *key,
                      int64_t *ms)
{
    if (!field_integer(fields, key, 0, TRACE_TIME_MAX_MS, ms))
        return false;
    run->latest_ms = MAX(run->latest_ms, *ms);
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
    if (!field_text(event, "App Name", TEXT_SIZE_MAX, &name))
        return false;
    text_copy(run->name, sizeof run->name, name);
    return field_required(event, "Timestamp") &&
           read_time(run, event, "Timestamp", &run->start_ms) &&
           field_copy(event, "App ID", TEXT_SIZE_MAX, &run->id) &&
           field_copy(event, "User", TEXT_SIZE_MAX, &run->user);
}

static bool on_end(struct spark_run *run, const struct fields *event)
{
    return field_required(event, "Timestamp") && read_time(run, event, "Timestamp", &run->end_ms);
}

/* The first event in each part of a Databricks log. */
static bool on_databricks_part(struct spark_run *run, const struct fields *event)
{
    int expected = run->databricks_parts++, number = expected;
    if (!field_count(event, "Rollover Number", INT32_MAX, &number))
        return false;
    if (number != expected)
        return fail(event->error, ERROR_INVALID,
                    "this is part %d of a Databricks log, where part %d is due; give the whole "
                    "folder, with its files named as they came",
                    number, expected);
    return true;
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

static const char *executor_id(const struct fields *fields)
{
    return text_or_empty(json_string_value(field_value(fields, "Executor ID")));
}

static bool on_executor_added(struct spark_run *run, const struct fields *event)
{
    run->executors++;
    run->peak_executors = MAX(run->peak_executors, run->executors);
    int64_t at_ms = 0;
    if (!read_time(run, event, "Timestamp", &at_ms))
        return false;
    if (g_hash_table_size(run->added_ms) < EXECUTORS_MAX)
        g_hash_table_insert(run->added_ms, g_strdup(executor_id(event)),
                            g_memdup2(&at_ms, sizeof at_ms));
    struct fields info;
    int number;
    return fields_enter(event, "Executor Info", NULL, &info) &&
           read_profile_number(&info, &number) &&
           field_count(&info, "Total Cores", INT32_MAX, &run->profiles[number].cores);
}

static bool on_executor_removed(struct spark_run *run, const struct fields *event)
{
    run->executors -= run->executors > 0;
    g_hash_table_remove(run->added_ms, executor_id(event));
    return read_time(run, event, "Timestamp", &(int64_t){0});
}

static int compare_stage(const void *key, const struct node *node)
{
    return COMPARE(*(const int64_t *)key, container_of(node, struct spark_stage, by_key)->key);
}

/* Makes the stage if it is new. */
static struct spark_stage *find_stage(struct spark_run *run, const struct fields *fields)
{
    int id = 0, attempt = 0;
    if (!field_required(fields, "Stage ID") || !field_count(fields, "Stage ID", INT32_MAX, &id) ||
        !field_count(fields, "Stage Attempt ID", INT32_MAX, &attempt))
        return NULL;
    int64_t key = (int64_t)id << 32 | attempt;
    struct node *node = tree_find(&run->stages, &key, compare_stage);
    if (node)
        return container_of(node, struct spark_stage, by_key);
    if (run->stages.count == STAGES_MAX) {
        error_set(fields->error, ERROR_TOO_LARGE, "the app has over %d stages", STAGES_MAX);
        return NULL;
    }
    struct spark_stage *stage = g_new(struct spark_stage, 1);
    *stage = (struct spark_stage){.key = key, .start_ms = run->latest_ms};
    stage->began_alone = run->running_stages++ == 0;
    tree_insert(&run->stages, &stage->by_key, &key, compare_stage);
    return stage;
}

/* It was submitted, or has completed. */
static bool on_stage(struct spark_run *run, const struct fields *event)
{
    struct fields info;
    if (!fields_enter(event, "Stage Info", NULL, &info))
        return false;
    struct spark_stage *stage = find_stage(run, &info);
    if (!stage || !read_profile_number(&info, &stage->profile))
        return false;
    run->profiles[stage->profile].used = true;
    return field_count(&info, "Number of Tasks", INT32_MAX, &stage->tasks) &&
           read_time(run, &info, "Submission Time", &stage->start_ms) &&
           read_time(run, &info, "Completion Time", &stage->end_ms);
}

static bool on_stage_completed(struct spark_run *run, const struct fields *event)
{
    if (!on_stage(run, event))
        return false;
    run->running_stages -= run->running_stages > 0;
    return true;
}

static bool on_task_end(struct spark_run *run, const struct fields *event)
{
    struct spark_stage *stage = find_stage(run, event);
    struct fields info;
    int64_t launch_ms = 0, finish_ms = 0;
    if (!stage || !fields_enter(event, "Task Info", NULL, &info) ||
        !read_time(run, &info, "Launch Time", &launch_ms) ||
        !read_time(run, &info, "Finish Time", &finish_ms))
        return false;
    if (launch_ms > 0 && (!stage->first_launch_ms || launch_ms < stage->first_launch_ms)) {
        const int64_t *added_ms = g_hash_table_lookup(run->added_ms, executor_id(&info));
        stage->first_launch_ms = launch_ms;
        stage->first_executor_ms = added_ms ? *added_ms : 0;
    }
    /* A finished task is reported again when its output is lost; the rerun has its own event. */
    const char *reason =
        json_string_value(json_object_get(field_value(event, "Task End Reason"), "Reason"));
    if (launch_ms > 0 && finish_ms > launch_ms && !text_equal(reason, "Resubmitted")) {
        stage->task_ms += (double)(finish_ms - launch_ms);
        stage->longest_task_ms = fmax(stage->longest_task_ms, (double)(finish_ms - launch_ms));
    }
    return true;
}

static const struct spark_handler {
    const char *kind;
    bool (*handle)(struct spark_run *run, const struct fields *event);
} handlers[] = {
    {"SparkListenerTaskEnd", on_task_end},
    {"SparkListenerStageSubmitted", on_stage},
    {"SparkListenerStageCompleted", on_stage_completed},
    {"SparkListenerExecutorAdded", on_executor_added},
    {"SparkListenerExecutorRemoved", on_executor_removed},
    {"SparkListenerResourceProfileAdded", on_profile},
    {"SparkListenerEnvironmentUpdate", on_environment},
    {"SparkListenerApplicationStart", on_start},
    {"SparkListenerApplicationEnd", on_end},
    {"DBCEventLoggingListenerMetadata", on_databricks_part},
};

static const struct spark_handler *find_handler(const char *kind, size_t length)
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
    if (!g_str_has_prefix(line, opening) || !g_str_has_suffix(line, "}"))
        return false;
    const char *kind = line + strlen(opening);
    return !find_handler(kind, strcspn(kind, "\""));
}

bool spark_run_read_event(void *run, const char *line, struct error *error)
{
    if (*line == '#' || can_skip(line))
        return true;
    json_auto_t *value = line_parse_json(line, error);
    struct fields event;
    const char *kind = "";
    if (!value || !fields_open(&event, value, "", NULL, error) ||
        !field_required(&event, "Event") || !field_text(&event, "Event", TEXT_SIZE_MAX, &kind))
        return false;
    const struct spark_handler *handler = find_handler(kind, strlen(kind));
    return !handler || handler->handle(run, &event);
}
