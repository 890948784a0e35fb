/* Follows the drivers that run in batch jobs. An app whose driver is silent is kept while that job
 * runs, and is finished when it ends. To spare the scheduler, it is asked once about a new driver,
 * and again only while the driver is silent. */
#include "allocators/batch/internal.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/text_table.h"

/* A federation's jobs have their cluster in the top bits. Older squeues refuse a larger number. */
enum { SLURM_NUMBER_MAX = INT32_MAX };

struct followed_driver {
    char number[32]; /* of its job: the id without the server's name */
    bool is_silent;
    bool is_queried; /* in the query that is under way */
    bool is_known;   /* the scheduler has answered about it */
    bool was_found;  /* running */
};

struct driver_query {
    struct task task;
    struct batch *batch;
    json_t *options;
    struct names numbers;
    GHashTable *running; /* the numbers of those that run */
    bool answered;
};

/* "4711", or under PBS "4711[3]" for a job of an array. Anything else could make the scheduler's
 * command fail for all the drivers that it is asked about. */
static bool is_job_number(const struct batch *batch, const char *text)
{
    if (batch->scheduler == &slurm_scheduler)
        return *text != '0' &&
               g_ascii_string_to_unsigned(text, 10, 1, SLURM_NUMBER_MAX, NULL, NULL);
    return g_regex_match_simple("^[1-9][0-9]{0,11}(\\[[0-9]+])?\\z", text, G_REGEX_RAW, 0);
}

void driver_jobs_follow(struct batch *batch, const struct app *app)
{
    if (!app->driver || app_has_ended(app)) {
        g_hash_table_remove(batch->drivers, app->id);
        return;
    }
    struct followed_driver *driver = g_hash_table_lookup(batch->drivers, app->id);
    if (!driver) {
        json_auto_t *given = json_loads(app->driver, 0, NULL);
        const char *id = option_text(given, "job", "");
        struct followed_driver named = {0};
        text_format(named.number, sizeof named.number, "%.*s", (int)strcspn(id, "."), id);
        if (!*id || !is_job_number(batch, named.number))
            return;
        driver = g_memdup2(&named, sizeof named);
        g_hash_table_insert(batch->drivers, g_strdup(app->id), driver);
    }
    driver->is_silent = app->lost_ms != 0;
}

/* On a thread, as Damper's own user. */
static void query_scheduler(struct task *task)
{
    struct driver_query *query = container_of(task, struct driver_query, task);
    const struct batch *batch = query->batch;
    struct session session = {batch->scheduler, query->options, batch->tag,
                              .stop = &batch->tasks.stopping};
    struct error error;
    struct tree listing = {0};
    query->answered = user_find(NULL, &session.user, &error) &&
                      batch->scheduler->find(&session, &query->numbers, &listing, &error);
    if (!query->answered)
        log_debug("allocator %s cannot list the drivers' jobs: %s", batch->common.base.name,
                  error.message);
    tree_each (listed, &listing, struct listed_job, by_id)
        if (listed->state == JOB_RUNNING || listed->state == JOB_UNREADABLE)
            g_hash_table_add(query->running, g_strndup(listed->id, strcspn(listed->id, ".;")));
    listed_jobs_clear(&listing);
}

static void report(const struct driver_query *query, const char *app,
                   struct followed_driver *driver)
{
    char message[128];
    struct observation seen = {.kind = OBSERVED_DRIVER_ALIVE, .app = app};
    if (g_hash_table_contains(query->running, driver->number)) {
        driver->was_found = true;
    } else {
        seen.kind = OBSERVED_DRIVER_GONE;
        seen.message = text_format(message, sizeof message, "its driver's %s job %s has ended",
                                   query->batch->scheduler->name, driver->number);
    }
    driver->is_known = true;
    /* A job that was never found may be one of another cluster, so its absence proves nothing. */
    if (driver->was_found)
        allocator_observe(&query->batch->common.base, &seen);
}

static void on_answered(struct task *task)
{
    struct driver_query *query = container_of(task, struct driver_query, task);
    struct batch *batch = query->batch;
    GHashTableIter each;
    g_hash_table_iter_init(&each, batch->drivers);
    for (void *app, *value; g_hash_table_iter_next(&each, &app, &value);) {
        struct followed_driver *driver = value;
        if (driver->is_queried && query->answered && !batch->tasks.stopping)
            report(query, app, driver);
        driver->is_queried = false;
    }
    batch->is_querying_drivers = false;
    batch->drivers_queried_ms = batch_now_ms(batch);
    g_hash_table_unref(query->running);
    names_clear(&query->numbers);
    json_decref(query->options);
    g_free(query);
}

void driver_jobs_poll(struct batch *batch, int64_t interval_ms)
{
    if (batch->is_querying_drivers || batch_now_ms(batch) - batch->drivers_queried_ms < interval_ms)
        return;
    /* A driver does not say which cluster its job is on: the executors', or the local one. */
    const char *cluster =
        batch->scheduler == &slurm_scheduler ? slurm_cluster(batch->common.options) : NULL;
    struct names numbers = {0};
    GHashTableIter each;
    g_hash_table_iter_init(&each, batch->drivers);
    for (void *value; g_hash_table_iter_next(&each, NULL, &value);) {
        struct followed_driver *driver = value;
        driver->is_queried = !driver->is_known || driver->is_silent;
        if (driver->is_queried)
            names_add(&numbers, driver->number);
        if (driver->is_queried && cluster)
            names_add_format(&numbers, "%s;%s", driver->number, cluster);
    }
    if (numbers.count == 0)
        return;
    batch->is_querying_drivers = true;
    struct driver_query *query = g_new(struct driver_query, 1);
    *query = (struct driver_query){.task = {.work = query_scheduler, .end = on_answered},
                                   .batch = batch,
                                   .options = json_incref(batch->common.options),
                                   .numbers = numbers};
    query->running = text_table_create(g_free, NULL);
    tasks_add_first(&batch->tasks, NULL, &query->task);
}
