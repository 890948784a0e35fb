#include "allocators/batch/driver_jobs.h"

#include <stdlib.h>
#include <string.h>

#include "allocators/batch/batch.h"
#include "base/os/log.h"
#include "base/text.h"
#include <jansson.h>

#define DIGITS "0123456789"

enum { NUMBER_DIGITS_MAX = 12, SLURM_NUMBER_MAX = 67108863 };

struct driver {
    struct node by_app;
    char app[64];
    char number[32]; /* of its job: the id without the server's name */
    bool is_silent;
    bool is_asked;  /* in the query that is under way */
    bool is_known;  /* the scheduler has answered about it */
    bool was_found; /* running */
};

struct query {
    struct task task;
    struct batch *batch;
    json_t *options;
    struct names numbers;
    struct tree sightings;
    bool answered;
    struct error error;
};

static int compare_app(const void *app, const struct node *node)
{
    return strcmp(app, container_of(node, struct driver, by_app)->app);
}

static void driver_destroy(struct driver *driver)
{
    tree_remove(&driver->by_app);
    g_free(driver);
}

/* "4711", or under PBS "4711[3]" for a job of an array. Anything else could make the scheduler's
 * command fail for all the drivers that it is asked about. */
static bool is_job_number(const struct batch *batch, const char *text)
{
    size_t digits = strspn(text, DIGITS);
    if (digits == 0 || digits > NUMBER_DIGITS_MAX || text[0] == '0')
        return false;
    const char *rest = text + digits;
    if (batch->scheduler == &slurm_scheduler)
        return !*rest && strtoll(text, NULL, 10) <= SLURM_NUMBER_MAX;
    size_t index_digits = *rest == '[' ? strspn(rest + 1, DIGITS) : 0;
    return !*rest || (index_digits > 0 && text_equal(rest + 1 + index_digits, "]"));
}

/* NULL if the app names no job, or for want of memory. */
static struct driver *driver_add(struct batch *batch, const struct app *app)
{
    struct driver named = {0};
    json_t *given = json_loads(app->driver, 0, NULL);
    const char *id = option_text(given, "job", "");
    text_format(named.number, sizeof named.number, "%.*s", (int)strcspn(id, "."), id);
    text_format(named.app, sizeof named.app, "%s", app->id);
    json_decref(given);
    struct driver *driver = is_job_number(batch, named.number) ? malloc(sizeof *driver) : NULL;
    if (!driver)
        return NULL;
    *driver = named;
    tree_insert(&batch->driver_jobs.by_app, &driver->by_app, app->id, compare_app);
    return driver;
}

void driver_jobs_follow(struct batch *batch, const struct app *app)
{
    struct driver *driver = owner_of(tree_find(&batch->driver_jobs.by_app, app->id, compare_app),
                                     struct driver, by_app);
    if (!driver && app->driver && !app_has_ended(app))
        driver = driver_add(batch, app);
    if (driver && app_has_ended(app))
        driver_destroy(driver);
    else if (driver)
        driver->is_silent = app->lost_ms != 0;
}

void driver_jobs_clear(struct batch *batch)
{
    tree_each (driver, &batch->driver_jobs.by_app, struct driver, by_app)
        driver_destroy(driver);
}

/* ---- Asking the scheduler ---- */

/* On a thread, as Damper's own user. */
static void ask(struct task *task)
{
    struct query *query = container_of(task, struct query, task);
    const struct batch *batch = query->batch;
    struct session session = {.scheduler = batch->scheduler,
                              .options = query->options,
                              .tag = batch->tag,
                              .stop = &batch->tasks.stopping};
    query->answered =
        user_find(NULL, &session.user, &query->error) &&
        batch->scheduler->find(&session, &query->numbers, &query->sightings, &query->error);
}

static bool is_running(const struct query *query, const char *number)
{
    size_t size = strlen(number);
    tree_each (sighting, &query->sightings, struct sighting, by_id)
        if (strcspn(sighting->id, ".") == size && text_starts_with(sighting->id, number))
            return sighting->state == JOB_RUNNING || sighting->state == JOB_UNREADABLE;
    return false;
}

/* A job that was never found may be one of another cluster, so its absence proves nothing. */
static void report(const struct query *query, struct driver *driver)
{
    struct allocator *allocator = &query->batch->base;
    char message[128];
    struct observation seen = {.kind = OBSERVED_DRIVER_ALIVE, .app = driver->app};
    if (is_running(query, driver->number)) {
        driver->was_found = true;
    } else {
        seen.kind = OBSERVED_DRIVER_GONE;
        seen.message = text_format(message, sizeof message, "its driver's %s job %s has ended",
                                   query->batch->scheduler->name, driver->number);
    }
    driver->is_known = true;
    if (driver->was_found)
        allocator_observe(allocator, &seen);
}

static void on_answered(struct task *task)
{
    struct query *query = container_of(task, struct query, task);
    struct batch *batch = query->batch;
    if (task->worked && !query->answered)
        log_debug("cannot list the drivers' jobs: %s", query->error.message);
    tree_each (driver, &batch->driver_jobs.by_app, struct driver, by_app) {
        if (driver->is_asked && query->answered && !batch->tasks.stopping)
            report(query, driver);
        driver->is_asked = false;
    }
    batch->driver_jobs.is_asking = false;
    batch->driver_jobs.asked_ms = batch_now_ms(batch);
    sightings_clear(&query->sightings);
    names_clear(&query->numbers);
    json_decref(query->options);
    g_free(query);
}

void driver_jobs_poll(struct batch *batch, int64_t interval_ms)
{
    struct driver_jobs *drivers = &batch->driver_jobs;
    if (drivers->is_asking || batch_now_ms(batch) - drivers->asked_ms < interval_ms)
        return;
    struct query *query = calloc(1, sizeof *query);
    if (!query)
        return;
    tree_each (driver, &drivers->by_app, struct driver, by_app)
        if (!driver->is_known || driver->is_silent)
            driver->is_asked = names_add(&query->numbers, driver->number);
    if (query->numbers.count == 0) {
        g_free(query);
        return;
    }
    drivers->is_asking = true;
    query->batch = batch;
    query->options = json_incref(batch->options);
    query->task = (struct task){.work = ask, .end = on_answered};
    tasks_add_first(&batch->tasks, &query->task);
}
