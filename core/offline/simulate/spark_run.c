/* Turns a Spark run into a job. Its time is cut wherever a stage starts or ends, and each piece is
 * a phase. A stage's task time is spread evenly over the pieces that it spans. */
#include "offline/simulate/spark_run.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "base/units.h"

#define MIB 1048576.0

/* How the driver turns one profile's tasks into a demand. */
struct sizing {
    const struct profile *profile; /* NULL if no stage used it */
    enum demand_source source;
    double slots; /* tasks that one executor runs at once */
    double least, most;
};

struct edge {
    int64_t at_ms;
    struct stage *stage;
};

void spark_run_clear(struct spark_run *run)
{
    tree_each (stage, &run->stages, struct stage, by_key) {
        tree_remove(&stage->by_key);
        g_free(stage);
    }
    for (int i = 0; i < PROFILES_MAX; i++) {
        json_decref(run->profiles[i].executor_requests);
        json_decref(run->profiles[i].task_requests);
    }
    json_decref(run->properties);
    g_free(run->id);
    g_free(run->name);
    g_free(run->user);
    *run = (struct spark_run){0};
}

static const char *property(const struct spark_run *run, const char *key)
{
    return json_string_value(json_object_get(run->properties, key));
}

static bool property_is(const struct spark_run *run, const char *key, const char *value)
{
    return strcasecmp(text_or_empty(property(run, key)), value) == 0;
}

static double property_number(const struct spark_run *run, const char *key, double otherwise)
{
    const char *text = text_or_empty(property(run, key));
    char *end;
    double number = strtod(text, &end);
    return end != text && fabs(number) < INT32_MAX ? number : otherwise;
}

/* "4g", "512mb" or a bare number of MiB. */
static double property_mib(const struct spark_run *run, const char *key, double otherwise)
{
    static const char units[] = "bkmgt";
    char *end;
    double number = strtod(text_or_empty(property(run, key)), &end);
    if (!(number > 0))
        return otherwise;
    const char *unit = strchr(units, *end ? tolower((unsigned char)*end) : 'm');
    return unit ? number * pow(1024, (double)(unit - units)) / MIB : otherwise;
}

static int64_t idle_timeout_ms(const struct spark_run *run)
{
    static const char key[] = "spark.dynamicAllocation.executorIdleTimeout";
    char text[32];
    text_format(text, sizeof text, "%s", text_or_empty(property(run, key)));
    if (text_ends_with(text, "min"))
        text[strlen(text) - 2] = '\0';
    int64_t ms;
    struct error unitless;
    if (duration_parse(text, &ms, &unitless))
        return ms;
    return llround(fmax(0, property_number(run, key, DEFAULT_LINGER_MS / 1e3)) * SECOND_MS);
}

static double requested(const json_t *requests, const char *resource, double otherwise)
{
    double amount =
        json_number_value(json_object_get(json_object_get(requests, resource), "Amount"));
    return amount > 0 ? amount : otherwise;
}

/* As Spark sizes a container: the heap, its overhead, and what lies outside both. */
static double executor_bytes(const struct spark_run *run, const json_t *requests)
{
    double heap = requested(requests, "memory", property_mib(run, "spark.executor.memory", 1024));
    double factor = property_number(run, "spark.executor.memoryOverheadFactor", 0.1);
    double overhead =
        property_mib(run, "spark.executor.memoryOverhead", fmax(384, floor(heap * factor)));
    return MIB * (heap + requested(requests, "memoryOverhead", overhead) +
                  requested(requests, "offHeap", 0) + requested(requests, "pyspark.memory", 0));
}

static bool set_amount(struct profile *profile, const char *resource, double amount)
{
    return amount <= 0 || amounts_set(&profile->resources, resource,
                                      llround(fmin(amount, (double)EXECUTOR_AMOUNT_MAX)));
}

static void bound_demand(const struct spark_run *run, int number, struct sizing *sizing)
{
    if (property_is(run, "spark.dynamicAllocation.enabled", "true") || number != 0) {
        sizing->source = SOURCE_INFERRED;
        sizing->least =
            number == 0 ? property_number(run, "spark.dynamicAllocation.minExecutors", 0) : 0;
        sizing->most = property_number(run, "spark.dynamicAllocation.maxExecutors", EXECUTORS_MAX);
    } else {
        sizing->source = SOURCE_EXPLICIT;
        sizing->least = property_number(run, "spark.executor.instances", run->peak_executors);
        sizing->most = sizing->least;
    }
    sizing->most = fmax(1, fmin(sizing->most, EXECUTORS_MAX));
    sizing->least = fmax(0, fmin(sizing->least, sizing->most));
}

static bool add_profile(const struct spark_run *run, int number, struct app *app,
                        struct sizing *sizing)
{
    const struct spark_profile *seen = &run->profiles[number];
    double cores = seen->cores > 0 ? seen->cores
                                   : requested(seen->executor_requests, "cores",
                                               property_number(run, "spark.executor.cores", 1));
    double gpus = requested(seen->executor_requests, "gpu", 0);
    double task_cores =
        requested(seen->task_requests, "cpus", property_number(run, "spark.task.cpus", 1));
    double task_gpus = requested(seen->task_requests, "gpu", 0);
    double slots = fmin(cores / task_cores, task_gpus > 0 ? gpus / task_gpus : INFINITY);

    char id[16];
    struct profile *profile = app_add_profile(app, text_format(id, sizeof id, "%d", number));
    *sizing = (struct sizing){.profile = profile, .slots = fmax(1, fmin(floor(slots), 1e6))};
    bound_demand(run, number, sizing);
    return profile && set_amount(profile, "cpu", cores * 1000) &&
           set_amount(profile, "memory", executor_bytes(run, seen->executor_requests)) &&
           set_amount(profile, "gpu", gpus);
}

static bool describe_app(const struct spark_run *run, struct app *app)
{
    static const char label_prefix[] = "spark.damper.label.";
    const char *key;
    json_t *value;
    json_object_foreach (run->properties, key, value)
        if (text_starts_with(key, label_prefix) && json_is_string(value) &&
            !pairs_set(&app->labels, key + strlen(label_prefix), json_string_value(value)))
            return false;
    app->priority = (int)property_number(run, "spark.damper.priority", 0);
    app->decommission = !property_is(run, "spark.decommission.enabled", "false");
    app->shuffle = SHUFFLE_SERVICE;
    const char *queue = property(run, "spark.damper.queue");
    return text_set(&app->name, run->name) && text_set(&app->user, run->user) &&
           text_set(&app->asked_queue, queue ? queue : property(run, "spark.yarn.queue")) &&
           text_set(&app->allocator, property(run, "spark.damper.allocator")) &&
           text_set(&app->namespace, property(run, "spark.kubernetes.namespace"));
}

static bool add_phase(struct job *job, const struct sizing *sizings, const struct list *active,
                      int64_t length_ms, struct error *error)
{
    double tasks[PROFILES_MAX] = {0}, task_ms[PROFILES_MAX] = {0};
    double least_ms = active->count == 0 ? (double)length_ms : 0;
    list_each (stage, active, struct stage, active) {
        double part = (double)length_ms / (double)(stage->end_ms - stage->start_ms);
        tasks[stage->profile] += fmax(1, stage->tasks);
        task_ms[stage->profile] += stage->task_ms * part;
        least_ms = fmax(least_ms, stage->longest_task_ms * part);
    }
    struct load loads[PROFILES_MAX];
    size_t count = 0;
    for (int i = 0; i < PROFILES_MAX; i++) {
        const struct sizing *sizing = &sizings[i];
        if (!sizing->profile)
            continue;
        double wanted = fmax(sizing->least, fmin(ceil(tasks[i] / sizing->slots), sizing->most));
        loads[count++] =
            (struct load){sizing->profile, sizing->source, (int)wanted, task_ms[i] / sizing->slots};
    }
    return job_add_phase(job, least_ms, loads, count, error);
}

static int compare_edges(const void *a, const void *b)
{
    const struct edge *left = a, *right = b;
    return left->at_ms != right->at_ms ? COMPARE(left->at_ms, right->at_ms)
                                       : COMPARE(left->stage->key, right->stage->key);
}

/* Two for each stage, in order of time. */
static struct edge *list_edges(const struct spark_run *run)
{
    struct edge *edges = calloc(2 * run->stages.count + 1, sizeof *edges), *next = edges;
    if (!edges)
        return NULL;
    tree_each (stage, &run->stages, struct stage, by_key) {
        if (stage->end_ms == 0)
            stage->end_ms = run->end_ms;
        if (stage->end_ms <= stage->start_ms)
            stage->end_ms = stage->start_ms + 1;
        *next++ = (struct edge){stage->start_ms, stage};
        *next++ = (struct edge){stage->end_ms, stage};
    }
    qsort(edges, 2 * run->stages.count, sizeof *edges, compare_edges);
    return edges;
}

static bool add_phases(const struct spark_run *run, const struct sizing *sizings, struct job *job,
                       struct error *error)
{
    struct edge *edges = list_edges(run);
    if (!edges)
        return fail_memory(error);
    struct list active = {0};
    int64_t from_ms = run->start_ms;
    bool ok = true;
    for (struct edge *edge = edges; edge->stage; edge++) {
        if (edge->at_ms > from_ms) {
            ok = ok && add_phase(job, sizings, &active, edge->at_ms - from_ms, error);
            from_ms = edge->at_ms;
        }
        if (edge->at_ms == edge->stage->start_ms)
            list_append(&active, &edge->stage->active);
        else
            list_remove(&edge->stage->active);
    }
    g_free(edges);
    return ok && add_phase(job, sizings, &active, run->end_ms - from_ms, error);
}

bool spark_run_add_job(struct spark_run *run, struct workload *workload, struct error *error)
{
    struct job *job = workload_add_job(workload, text_or_empty(run->id), run->start_ms, error);
    if (!job)
        return false;
    job->linger_ms = idle_timeout_ms(run);
    struct sizing sizings[PROFILES_MAX] = {0};
    for (int i = 0; i < PROFILES_MAX; i++)
        if ((i == 0 || run->profiles[i].used) &&
            !add_profile(run, i, job->registration, &sizings[i]))
            return fail_memory(error);
    if (!describe_app(run, job->registration))
        return fail_memory(error);
    return add_phases(run, sizings, job, error);
}
