/* Taking an executor away. A draining one is listed for its driver to decommission; a removed one
 * is killed by its allocator. Either stays charged until it is seen to be gone. */
#include "engine/internal.h"

/* It stays charged beside the grant from now on, so the grant gives up its slot. */
static void begin_draining(struct executor *executor, const char *reason)
{
    struct profile *profile = executor->profile;
    if (profile->granted > profile_active(profile))
        profile->granted--;
    executor->state = EXECUTOR_DRAINING;
    executor_edit(executor)->deadline_ms = 0;
    text_set(&executor_edit(executor)->reason, reason);
}

void executor_drain(struct engine *engine, struct executor *executor, const struct drain *drain)
{
    if (executor->state == EXECUTOR_GONE || executor->removing || executor->evicted ||
        profile_is_head(executor->profile))
        return;
    bool begins = executor->state < EXECUTOR_DRAINING;
    bool kills = drain->force != DRAIN_GRACEFUL && executor->work.leaves_by.kill;
    /* A gated pod is deleted with its deadline as the grace period, which nothing can change. */
    bool evicts = kills && (drain->force == DRAIN_EVICTED || (begins && executor->departure));
    if (!begins && !evicts && (!kills || executor->details->deadline_ms))
        return;

    executor_begin_change(engine, executor);
    if (begins)
        begin_draining(executor, drain->reason);
    if (kills && !executor->details->deadline_ms)
        executor_edit(executor)->deadline_ms =
            engine->now_ms + engine_timing(engine)->drain_timeout_ms;
    executor->evicted = evicts;
    executor->overrun |= drain->force == DRAIN_OVERRUN;
    executor_end_change(engine, executor);
    if (begins)
        RECORD(engine, drain->kind, .executor = executor, .by = drain->by, .reason = drain->reason);
    executor_evict_if_idle(engine, executor);
}

void executor_evict_if_idle(struct engine *engine, struct executor *executor)
{
    if (executor->state == EXECUTOR_DRAINING && executor->idle && !executor->pinned &&
        !executor->work.leaves_by.drain && executor->work.leaves_by.kill)
        executor_remove(engine, executor, NULL);
}

/* Its data could move nowhere, and its driver would only ask for another. */
static bool is_last_of_gated_app(const struct executor *executor)
{
    int running = 0;
    if (!executor->departure || app_is_held(executor->app))
        return false;
    app_each_profile (profile, executor->app)
        running += profile->running;
    return running == 1;
}

static bool is_exempt_from_graceful(const struct executor *executor)
{
    if (executor->departure && !executor->profile->work.leaves_by.drain)
        return true;
    return executor->state == EXECUTOR_RUNNING &&
           (executor->pinned || is_last_of_gated_app(executor));
}

/* False if it stopped because the pass has had enough. */
static bool drain_in_order(struct engine *engine, struct profile *profile, int keep,
                           const struct drain *drain, bool may_pause)
{
    bool graceful = drain->force == DRAIN_GRACEFUL, paused = false;
    bool spares_young = graceful && drain->kind == DECISION_RECLAIM;
    int done = 0;
    profile->work.in_batch = true;
    tree_each (executor, &profile->work.drain_order, struct executor, work.in_profile) {
        if (profile_active(profile) <= keep || (graceful && is_exempt_from_graceful(executor)))
            break; /* so are all that follow it */
        if (spares_young && executor->work.young)
            continue;
        paused = may_pause && !engine_may_drain(engine, done);
        if (paused)
            break;
        executor_drain(engine, executor, drain);
        engine->drains++;
        done++;
    }
    profile->work.in_batch = false;
    if (done)
        ledger_update(engine, profile);
    return !paused;
}

void profile_drain_to(struct engine *engine, struct profile *profile, int keep,
                      const struct drain *drain)
{
    drain_in_order(engine, profile, keep, drain, false);
}

void profile_drain_toward(struct engine *engine, struct profile *profile, int keep,
                          const struct drain *drain)
{
    if (!drain_in_order(engine, profile, keep, drain, true))
        list_append(&engine->unfinished, &profile->app->work.unfinished);
}

void executor_set_stuck(struct engine *engine, struct executor *executor, const char *message)
{
    if (text_equal(executor->details->stuck, message))
        return;
    bool is_news = !executor->details->stuck;
    executor_begin_change(engine, executor);
    if (executor->state != EXECUTOR_DRAINING)
        begin_draining(executor, message);
    text_set(&executor_edit(executor)->stuck, message);
    executor_edit(executor)->deadline_ms = 0;
    executor_end_change(engine, executor);
    app_enqueue(engine, executor->app);
    if (is_news)
        RECORD(engine, DECISION_FAILURE, .executor = executor, .reason = message);
}

void executor_remove(struct engine *engine, struct executor *executor, const char *reason)
{
    if (executor->departure == DEPARTURE_NEVER)
        return;
    if (!executor->work.leaves_by.kill) {
        executor_end(engine, executor, reason);
        return;
    }
    if (executor->removing || executor->state == EXECUTOR_GONE)
        return;
    executor_begin_change(engine, executor);
    if (executor->state != EXECUTOR_DRAINING)
        begin_draining(executor, reason);
    executor->removing = true;
    executor_edit(executor)->deadline_ms = 0;
    executor_end_change(engine, executor);
    app_enqueue(engine, executor->app);
}
