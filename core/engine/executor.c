/* An executor's way from launching to gone, and the counts that follow it. */
#include "engine/internal.h"
#include "util/units.h"

static int drain_class(const struct executor *executor)
{
    return executor->state == EXECUTOR_LAUNCHING ? 0 : executor->idle ? 1 : 2;
}

static int compare_drain_order(const void *key, const struct node *node)
{
    const struct executor *a = key, *b = container_of(node, struct executor, work.by_drain_order);
    int order = COMPARE(drain_class(a), drain_class(b));
    order = order ? order : COMPARE(b->created_ms, a->created_ms);
    return order ? order : executor_id_compare(b->id, a->id);
}

static int compare_deadline(const void *deadline_ms, const struct node *node)
{
    return COMPARE(*(const int64_t *)deadline_ms,
                   container_of(node, struct executor, work.by_deadline)->deadline_ms);
}

static void place_in_drain_order(struct executor *executor)
{
    if (executor->state < EXECUTOR_DRAINING)
        tree_insert(&executor->profile->work.drain_order, &executor->work.by_drain_order, executor,
                    compare_drain_order);
}

/* Adds the executor to its profile's counts, or with -1 takes it out. */
static void tally(struct engine *engine, struct executor *executor, int sign)
{
    if (executor->state == EXECUTOR_GONE)
        return;
    struct profile *profile = executor->profile;
    struct profile_work *work = &profile->work;
    int *counts[] = {&profile->launching, &profile->running, &profile->draining};
    int64_t memory = executor_memory(executor);
    int64_t growth = MAX(memory, executor->resize_to) - work->size.of[RESOURCE_MEMORY];
    *counts[executor->state] += sign;
    *(executor->state == EXECUTOR_DRAINING ? &work->draining_growth : &work->growth) +=
        sign * growth;
    work->started += executor->started_ms ? sign : 0;
    executor->app->work.live += sign;
    engine->live_executors += (size_t)sign;
}

static void executor_leave(struct engine *engine, struct executor *executor)
{
    tally(engine, executor, -1);
    tree_remove(&executor->work.by_drain_order);
    tree_remove(&executor->work.by_deadline);
}

void executor_enter(struct engine *engine, struct executor *executor)
{
    tally(engine, executor, 1);
    place_in_drain_order(executor);
    if (executor->state == EXECUTOR_GONE)
        list_append(&executor->app->work.gone, &executor->work.gone);
    else if (executor->deadline_ms)
        tree_insert(&engine->deadlines, &executor->work.by_deadline, &executor->deadline_ms,
                    compare_deadline);
}

/* Ends a change that began with executor_leave(). */
static void executor_return(struct engine *engine, struct executor *executor)
{
    executor_enter(engine, executor);
    executor_mark_changed(engine, executor);
    executor_plan_action(engine, executor);
    ledger_update(engine, executor->profile);
}

struct executor *executor_create(struct engine *engine, struct profile *profile, const char *id)
{
    struct app *app = profile->app;
    if (app->work.live >= EXECUTORS_MAX || engine->live_executors >= ENGINE_EXECUTORS_MAX)
        return NULL;
    struct executor *executor = app_add_executor(app, profile, id);
    if (!executor)
        return NULL;
    executor->created_ms = engine->now_ms;
    executor->deadline_ms = engine->now_ms + engine_timing(engine)->launch_timeout_ms;
    executor->work.seen = true;
    executor_return(engine, executor);
    return executor;
}

void executor_start(struct engine *engine, struct executor *executor)
{
    if (executor->started_ms || executor->state == EXECUTOR_GONE)
        return;
    executor_leave(engine, executor);
    executor->started_ms = engine->now_ms;
    text_set(&executor->note, NULL);
    if (executor->state == EXECUTOR_LAUNCHING) {
        executor->state = EXECUTOR_RUNNING;
        executor->deadline_ms = 0;
    }
    executor_return(engine, executor);
    app_touch(engine, executor->app);
}

/* It stays charged beside the grant from now on, so the grant gives up its slot. */
static void begin_draining(struct executor *executor, const char *reason)
{
    struct profile *profile = executor->profile;
    int others = profile_active(profile);
    if (profile->granted > others)
        profile->granted--;
    executor->state = EXECUTOR_DRAINING;
    executor->deadline_ms = 0;
    text_set(&executor->reason, reason);
}

void executor_drain(struct engine *engine, struct executor *executor, const struct drain *drain)
{
    bool begins = executor->state < EXECUTOR_DRAINING;
    bool times = drain->may_kill && executor->app->work.can.observes;
    bool untimed =
        executor->state == EXECUTOR_DRAINING && !executor->deadline_ms && !executor->removing;
    if (!begins && !(times && untimed))
        return;
    executor_leave(engine, executor);
    if (begins)
        begin_draining(executor, drain->reason);
    if (times)
        executor->deadline_ms = engine->now_ms + engine_timing(engine)->drain_timeout_ms;
    executor_return(engine, executor);
    if (begins)
        engine_record(engine, (struct decision){.kind = drain->kind,
                                                .executor = executor,
                                                .by = drain->by,
                                                .reason = drain->reason});
}

void executor_remove(struct engine *engine, struct executor *executor, const char *reason)
{
    if (!executor->app->work.can.observes) {
        executor_end(engine, executor, reason);
        return;
    }
    if (executor->removing || executor->state == EXECUTOR_GONE)
        return;
    executor_leave(engine, executor);
    if (executor->state != EXECUTOR_DRAINING)
        begin_draining(executor, reason);
    executor->removing = true;
    executor->deadline_ms = 0;
    executor_return(engine, executor);
    app_touch(engine, executor->app);
}

static void forget_oldest(struct engine *engine, struct app *app)
{
    struct executor *oldest = container_of(list_shift(&app->work.gone), struct executor, work.gone);
    oldest->work.forgotten = true;
    tree_remove(&oldest->work.by_id);
    executor_mark_changed(engine, oldest);
}

void executor_end(struct engine *engine, struct executor *executor, const char *reason)
{
    if (executor->state == EXECUTOR_GONE)
        return;
    struct app *app = executor->app;
    executor_leave(engine, executor);
    if (!executor->reason)
        text_set(&executor->reason, reason);
    text_set(&executor->note, NULL);
    executor->state = EXECUTOR_GONE;
    executor->ended_ms = engine->now_ms;
    executor->deadline_ms = executor->resize_to = 0;
    list_remove(&executor->work.acting);
    executor_return(engine, executor);
    while (app->work.gone.count > GONE_EXECUTORS_MAX)
        forget_oldest(engine, app);
    app_touch(engine, app);
}

/* Ending one may forget another, so they are all picked out first. */
void app_remove_executors(struct engine *engine, struct app *app,
                          bool (*chosen)(const struct executor *), const char *reason)
{
    struct list leaving = {0};
    app_each_executor (executor, app)
        if (executor->state != EXECUTOR_GONE && (!chosen || chosen(executor)))
            list_append(&leaving, &executor->work.gone);
    for (struct link *link; (link = list_shift(&leaving));)
        executor_remove(engine, container_of(link, struct executor, work.gone), reason);
}

void executor_set_queued(struct engine *engine, struct executor *executor, bool queued)
{
    const struct timing *timing = engine_timing(engine);
    bool is_timed = !queued || timing->times_out_queued;
    if (executor->state != EXECUTOR_LAUNCHING || is_timed == (executor->deadline_ms != 0))
        return;
    executor_leave(engine, executor);
    executor->deadline_ms = is_timed ? engine->now_ms + timing->launch_timeout_ms : 0;
    executor_return(engine, executor);
}

void executor_set_idle(struct executor *executor, bool idle)
{
    executor->idle = idle;
    place_in_drain_order(executor);
}

void executor_set_memory(struct engine *engine, struct executor *executor, int64_t memory,
                         int64_t resize_to)
{
    executor_leave(engine, executor);
    executor->memory = memory;
    executor->resize_to = resize_to;
    executor_return(engine, executor);
}

bool executor_set_place(struct engine *engine, struct executor *executor, const char *host,
                        const struct pairs *addresses)
{
    bool new_host = host && *host && !text_equal(executor->host, host);
    bool new_addresses = addresses && !pairs_equal(&executor->addresses, addresses);
    if (new_host || new_addresses)
        executor_mark_changed(engine, executor);
    return (!new_host || text_set(&executor->host, host)) &&
           (!new_addresses || pairs_copy(&executor->addresses, addresses));
}

void profile_drain_to(struct engine *engine, struct profile *profile, int keep,
                      const struct drain *drain)
{
    while (profile_active(profile) > keep) {
        struct node *first = tree_first(&profile->work.drain_order);
        executor_drain(engine, container_of(first, struct executor, work.by_drain_order), drain);
    }
}

void profile_back_off(struct engine *engine, struct profile *profile, const char *message)
{
    const struct timing *timing = engine_timing(engine);
    char text[sizeof((struct error){0}).message];
    app_set_text(engine, profile->app, &profile->last_error,
                 text_format(text, sizeof text, "%s", message));
    text_set(&profile->last_error_log, NULL);
    if (profile_backs_off(engine, profile))
        return; /* launches that fail together are one round */
    int64_t wait_ms = timing->launch_backoff_ms << MIN(profile->failures, 20);
    profile->failures = MIN(profile->failures + 1, EXECUTORS_MAX);
    profile->retry_ms = engine->now_ms + MIN(wait_ms, timing->max_launch_backoff_ms);
    app_mark_changed(engine, profile->app);
    app_touch(engine, profile->app);
    engine_record(engine,
                  (struct decision){.kind = DECISION_FAILURE, .profile = profile, .reason = text});
}

static void time_out_launch(struct engine *engine, struct executor *executor)
{
    char reason[2 * REASON_SIZE];
    text_format(reason, sizeof reason, "executor %s did not start within launch_timeout (%s)%s%s",
                executor->id, duration_format(engine_timing(engine)->launch_timeout_ms).text,
                executor->note ? ": " : "", text_or_empty(executor->note));
    profile_back_off(engine, executor->profile, reason);
    executor_drain(engine, executor, &(struct drain){DECISION_DRAIN, false, BY_DAMPER, reason});
}

void executors_check_deadlines(struct engine *engine)
{
    for (struct node *node; (node = tree_first(&engine->deadlines));) {
        struct executor *executor = container_of(node, struct executor, work.by_deadline);
        if (executor->deadline_ms > engine->now_ms)
            return;
        tree_remove(node);
        if (executor->state == EXECUTOR_LAUNCHING) {
            time_out_launch(engine, executor);
            continue;
        }
        engine_record(engine,
                      (struct decision){.kind = DECISION_KILL,
                                        .executor = executor,
                                        .reason = "it did not finish within drain_timeout"});
        executor_remove(engine, executor, NULL);
    }
}
