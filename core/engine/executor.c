/* An executor's way from launching to gone, and the counts that follow it. */
#include "base/units.h"
#include "engine/internal.h"

static const struct executor *executor_at(const struct node *in_profile)
{
    return container_of(in_profile, struct executor, work.in_profile);
}

static int drain_class(const struct executor *executor)
{
    if (!executor->started_ms)
        return 0;
    if (executor->pinned)
        return executor->idle ? 3 : 4;
    return executor->idle ? 1 : 2;
}

/* Launching, idle, busy, pinned; and within each, the least cached and then the newest. */
static int compare_drain_order(const void *key, const struct node *node)
{
    const struct executor *a = key, *b = executor_at(node);
    int order = COMPARE(drain_class(a), drain_class(b));
    if (order == 0)
        order = COMPARE(a->cached, b->cached);
    if (order == 0)
        order = COMPARE(b->created_ms, a->created_ms);
    return order ? order : executor_id_compare(b->id, a->id);
}

/* The first to be let off its deadline is a pinned one, and then the one that was chosen last. */
static int compare_reprieve_order(const void *key, const struct node *node)
{
    const struct executor *a = key, *b = executor_at(node);
    int order = COMPARE(b->pinned, a->pinned);
    if (order == 0)
        order = COMPARE(b->deadline_ms, a->deadline_ms);
    return order ? order : -compare_drain_order(key, node);
}

static int compare_deadline(const void *deadline_ms, const struct node *node)
{
    return COMPARE(*(const int64_t *)deadline_ms,
                   container_of(node, struct executor, work.by_deadline)->deadline_ms);
}

/* The one of its profile's trees that the executor belongs in, or NULL. */
static struct tree *tree_for(const struct executor *executor)
{
    struct profile_work *work = &executor->profile->work;
    if (executor->state < EXECUTOR_DRAINING)
        return &work->drain_order;
    if (executor->state == EXECUTOR_GONE || executor->removing || executor->evicted ||
        executor->overrun)
        return NULL;
    return executor->deadline_ms ? &work->timed : &work->untimed;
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
    work->evicted += executor->evicted && !executor->removing ? sign : 0;
    work->started += executor->started_ms ? sign : 0;
    if (executor->state == EXECUTOR_RUNNING) {
        work->pinned += executor->pinned ? sign : 0;
        work->exempt += executor->pinned || executor->work.young ? sign : 0;
    }
    if (executor->pinned && tree_for(executor) == &work->untimed)
        work->pinned_untimed += sign;
    work->overrun += executor->overrun ? sign : 0;
    executor->app->work.live += sign;
    engine->live_executors += (size_t)sign;
}

void executor_begin_change(struct engine *engine, struct executor *executor)
{
    tally(engine, executor, -1);
    tree_remove(&executor->work.in_profile);
    tree_remove(&executor->work.by_deadline);
}

void executor_enter(struct engine *engine, struct executor *executor)
{
    tally(engine, executor, 1);
    struct tree *tree = tree_for(executor);
    bool timed = tree == &executor->profile->work.timed;
    if (tree)
        tree_insert(tree, &executor->work.in_profile, executor,
                    timed ? compare_reprieve_order : compare_drain_order);
    if (executor->state == EXECUTOR_GONE)
        list_append(&executor->app->work.gone, &executor->work.gone);
    else if (executor->deadline_ms)
        tree_insert(&engine->deadlines, &executor->work.by_deadline, &executor->deadline_ms,
                    compare_deadline);
}

void executor_end_change(struct engine *engine, struct executor *executor)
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
    executor_end_change(engine, executor);
    return executor;
}

/* For one that is counted out. */
static void check_age(const struct engine *engine, struct executor *executor)
{
    struct profile_work *work = &executor->profile->work;
    const struct queue *queue = executor->app->work.queue;
    int64_t matures_ms = executor->started_ms + (queue ? queue->reclaim.min_runtime_ms : 0);
    executor->work.young = matures_ms > engine->now_ms;
    if (executor->work.young && (!work->matures_ms || matures_ms < work->matures_ms))
        work->matures_ms = matures_ms;
}

void profile_review_ages(struct engine *engine, struct profile *profile)
{
    profile->work.matures_ms = 0;
    tree_each (executor, &profile->work.drain_order, struct executor, work.in_profile) {
        if (executor->state != EXECUTOR_RUNNING)
            continue;
        tally(engine, executor, -1);
        check_age(engine, executor);
        tally(engine, executor, 1);
    }
}

void executor_start(struct engine *engine, struct executor *executor)
{
    if (executor->started_ms || executor->state == EXECUTOR_GONE)
        return;
    executor_begin_change(engine, executor);
    executor->started_ms = engine->now_ms;
    text_set(&executor->note, NULL);
    if (executor->state == EXECUTOR_LAUNCHING) {
        executor->state = EXECUTOR_RUNNING;
        executor->deadline_ms = 0;
        executor->profile->work.progress_ms = engine->now_ms;
        check_age(engine, executor);
    }
    executor_end_change(engine, executor);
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
    executor_begin_change(engine, executor);
    if (!executor->reason)
        text_set(&executor->reason, reason);
    text_set(&executor->note, NULL);
    executor->state = EXECUTOR_GONE;
    executor->ended_ms = engine->now_ms;
    executor->deadline_ms = executor->resize_to = 0;
    list_remove(&executor->work.acting);
    executor_end_change(engine, executor);
    while (app->work.gone.count > GONE_EXECUTORS_MAX)
        forget_oldest(engine, app);
    app_touch(engine, app);
}

void executor_set_use(struct engine *engine, struct executor *executor, bool idle, bool pinned,
                      int64_t cached)
{
    bool is_stored = pinned != executor->pinned;
    if (!is_stored && idle == executor->idle && cached == executor->cached)
        return;
    executor_begin_change(engine, executor);
    executor->idle = idle;
    executor->pinned = pinned;
    executor->cached = cached;
    if (is_stored)
        executor_end_change(engine, executor);
    else
        executor_enter(engine, executor);
}

void executor_set_deadline(struct engine *engine, struct executor *executor, int64_t deadline_ms)
{
    executor_begin_change(engine, executor);
    executor->deadline_ms = deadline_ms;
    executor_enter(engine, executor);
    executor_mark_changed(engine, executor);
}

void executor_set_memory(struct engine *engine, struct executor *executor, int64_t memory,
                         int64_t resize_to)
{
    executor_begin_change(engine, executor);
    executor->memory = memory;
    executor->resize_to = resize_to;
    executor_end_change(engine, executor);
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

void profile_back_off(struct engine *engine, struct profile *profile, const char *message)
{
    const struct timing *timing = engine_timing(engine);
    char text[sizeof((struct error){0}).message];
    app_set_text(engine, profile->app, &profile->last_error,
                 text_format(text, sizeof text, "%s", message));
    text_set(&profile->last_error_log, NULL);
    if (profile_backs_off(engine, profile))
        return; /* launches that fail together are one round */
    backoff_note_failure(engine, profile);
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
    executor_drain(engine, executor,
                   &(struct drain){DECISION_DRAIN, DRAIN_GRACEFUL, BY_DAMPER, reason});
}

static void time_out_drain(struct engine *engine, struct executor *executor)
{
    engine_record(engine, (struct decision){.kind = DECISION_KILL,
                                            .executor = executor,
                                            .reason = "it did not finish within drain_timeout"});
    executor_remove(engine, executor, NULL);
}

void executors_check_deadlines(struct engine *engine, enum executor_state state)
{
    tree_each (executor, &engine->deadlines, struct executor, work.by_deadline) {
        if (executor->deadline_ms > engine->now_ms)
            return;
        if (executor->state != state)
            continue;
        if (state == EXECUTOR_LAUNCHING)
            time_out_launch(engine, executor);
        else
            time_out_drain(engine, executor);
    }
}
