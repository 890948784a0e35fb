/* The engine's own record says what state each executor is in. This adds only the clocks. */
#include "offline/simulate/fleet.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

struct worker {
    char id[24];
    int64_t idle_since_ms, draining_since_ms; /* 0 while it is not */
    struct node by_id;
};

/* How many executors each of an app's profiles has to give out, in the order of app->profiles. */
struct allowance {
    int left[PROFILES_MAX];
};

static void worker_destroy(struct worker *worker)
{
    tree_remove(&worker->by_id);
    g_free(worker);
}

void fleet_clear(struct fleet *fleet)
{
    tree_each (worker, &fleet->workers, struct worker, by_id)
        worker_destroy(worker);
}

static int compare_id(const void *id, const struct node *node)
{
    return strverscmp(id, container_of(node, struct worker, by_id)->id);
}

bool fleet_adopt(struct fleet *fleet, const struct executor *executor)
{
    if (tree_find(&fleet->workers, executor->id, compare_id))
        return true;
    struct worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return false;
    text_format(worker->id, sizeof worker->id, "%s", executor->id);
    tree_insert(&fleet->workers, &worker->by_id, worker->id, compare_id);
    return true;
}

static bool is_working(const struct executor *executor)
{
    return executor->started_ms && !executor->removing && executor->state != EXECUTOR_GONE;
}

int fleet_working(const struct profile *profile)
{
    int count = profile->running;
    if (profile->draining)
        app_each_executor (executor, profile->app)
            count += executor->profile == profile && executor->state == EXECUTOR_DRAINING &&
                     is_working(executor);
    return count;
}

static int *allowance_of(struct allowance *allowance, const struct executor *executor)
{
    size_t index = 0;
    while (executor->app->profiles[index] != executor->profile)
        index++;
    return &allowance->left[index];
}

static struct allowance count_busy(const struct app *app, const struct phase *phase)
{
    struct allowance busy = {0};
    for (size_t i = 0; i < app->profile_count; i++) {
        const struct load *load = phase_load(phase, app->profiles[i]->id);
        busy.left[i] = load && load->work_ms > 0 ? load->wanted : 0;
    }
    return busy;
}

/* A driver keeps what it wants, and what a floor or an override gives it. */
static struct allowance count_surplus(const struct app *app, const struct phase *phase)
{
    struct allowance surplus = {0};
    for (size_t i = 0; i < app->profile_count; i++) {
        const struct profile *profile = app->profiles[i];
        const struct load *load = phase_load(phase, profile->id);
        int keep = load && load->wanted > profile->target ? load->wanted : profile->target;
        surplus.left[i] = profile->running - keep;
    }
    return surplus;
}

static int64_t next_step_ms(const struct fleet *fleet, const struct worker *worker,
                            const struct executor *executor, struct allowance *surplus)
{
    if (executor->state == EXECUTOR_LAUNCHING)
        return executor->created_ms + fleet->launch_ms;
    if (executor->state == EXECUTOR_DRAINING)
        return worker->draining_since_ms +
               (is_working(executor) && !executor->idle ? fleet->drain_ms : 0);
    if (!executor->idle || *allowance_of(surplus, executor) <= 0)
        return NEVER;
    bool lingers = executor->profile->explicit == NO_COUNT;
    return worker->idle_since_ms + (lingers ? fleet->linger_ms : 0);
}

/* The report is about an executor that the engine has, so it cannot be refused. */
static void report(struct engine *engine, struct app *app, struct report report)
{
    struct error unused;
    (void)engine_report(engine, app, &report, 1, false, &unused);
}

static void take_step(struct engine *engine, struct worker *worker, const struct executor *executor)
{
    struct app *app = executor->app;
    struct report news = {.id = worker->id, .has_state = true, .state = EXECUTOR_RUNNING};
    if (executor->state == EXECUTOR_LAUNCHING) {
        report(engine, app, news);
        return;
    }
    if (executor->state == EXECUTOR_RUNNING) {
        news.state = EXECUTOR_GONE;
        report(engine, app, news);
    }
    engine_observe(
        engine, app->allocator,
        &(struct observation){.kind = OBSERVED_EXITED, .app = app->id, .executor = worker->id});
    worker_destroy(worker);
}

/* The oldest executors get the tasks. */
static void report_idleness(struct fleet *fleet, struct engine *engine, struct app *app,
                            const struct phase *phase)
{
    struct allowance busy = count_busy(app, phase);
    tree_each (worker, &fleet->workers, struct worker, by_id) {
        const struct executor *executor = app_executor(app, worker->id);
        if (!is_working(executor))
            continue;
        bool idle = (*allowance_of(&busy, executor))-- <= 0;
        if (idle == executor->idle)
            continue;
        worker->idle_since_ms = idle ? engine_now(engine) : 0;
        report(engine, app, (struct report){.id = worker->id, .has_idle = true, .idle = idle});
    }
}

void fleet_advance(struct fleet *fleet, struct engine *engine, struct app *app,
                   const struct phase *phase)
{
    struct allowance surplus = count_surplus(app, phase);
    tree_each (worker, &fleet->workers, struct worker, by_id) {
        const struct executor *executor = app_executor(app, worker->id);
        if (next_step_ms(fleet, worker, executor, &surplus) > engine_now(engine))
            continue;
        *allowance_of(&surplus, executor) -= executor->state == EXECUTOR_RUNNING;
        take_step(engine, worker, executor);
    }
    report_idleness(fleet, engine, app, phase);
}

int64_t fleet_review(struct fleet *fleet, const struct app *app, const struct phase *phase,
                     int64_t now_ms)
{
    struct allowance surplus = count_surplus(app, phase);
    int64_t due_ms = NEVER;
    tree_each (worker, &fleet->workers, struct worker, by_id) {
        const struct executor *executor = app_executor(app, worker->id);
        if (executor->state == EXECUTOR_DRAINING && !worker->draining_since_ms)
            worker->draining_since_ms = now_ms;
        int64_t step_ms = next_step_ms(fleet, worker, executor, &surplus);
        if (step_ms < due_ms)
            due_ms = step_ms;
    }
    return due_ms;
}
