/* The engine's time is the wall clock's, so that nobody outside has to convert. When that clock
 * steps, as a steady one shows, every time that the engine holds moves with it. So each interval
 * keeps its length, and calendars follow the wall. */
#include <stdlib.h>

#include "base/units.h"
#include "engine/internal.h"
#include "engine/schema.h"

/* The two clocks are not read at the same instant, so a smaller difference is no step. */
#define STEP_MIN_MS SECOND_MS

void engine_set_time(struct engine *engine, int64_t now_ms)
{
    g_assert(engine->phase != ENGINE_DECIDING);
    engine->now_ms = MAX(engine->now_ms, now_ms);
}

/* All times move alike, so the trees that are sorted by one stay in order. */
static void shift_app(struct engine *engine, struct app *app, int64_t by_ms)
{
    schema_shift_times(app_schema, app, by_ms);
    for (int owner = 0; owner < HOLD_OWNERS; owner++)
        schema_shift_times(hold_schema, &app->holds[owner], by_ms);
    app_each_with_head (profile, app)
        schema_shift_times(profile_schema, profile, by_ms);
    app_each_executor (executor, app) {
        schema_shift_times(executor_schema, executor, by_ms);
        schema_shift_times(executor_details_schema, executor_edit(executor), by_ms);
        executor_trim(executor);
        executor_mark_changed(engine, executor);
    }
    app->work.registration_changed = true; /* created_ms is stored with it */
    app_mark_changed(engine, app);
}

static void step_to(struct engine *engine, int64_t now_ms)
{
    int64_t from_ms = engine->now_ms, by_ms = now_ms - from_ms;
    engine->now_ms = now_ms;
    engine->early_resync_ms += by_ms;
    engine->deferred_ms += by_ms;
    engine->resuming_ms += by_ms;
    engine->observed.judged_ms += by_ms;
    tree_each (app, &engine->apps, struct app, work.by_id)
        shift_app(engine, app, by_ms);
    facts_shift_times(engine, by_ms);
    meter_follow_step(engine, from_ms);
    engine_resync(engine);
}

void engine_set_clocks(struct engine *engine, int64_t steady_ms, int64_t wall_ms)
{
    if (engine->phase == ENGINE_LOADING)
        engine->now_ms = wall_ms;
    if (engine->phase == ENGINE_LOADING || !engine->clock.is_set) {
        engine->clock.offset_ms = wall_ms - steady_ms;
        engine->clock.is_set = true;
    }
    int64_t expected_ms = steady_ms + engine->clock.offset_ms;
    if (llabs(wall_ms - expected_ms) < STEP_MIN_MS) {
        engine_set_time(engine, wall_ms);
        return;
    }
    engine_set_time(engine, expected_ms);
    if (engine->phase == ENGINE_OPEN) { /* a commit must find the times that it began with */
        engine->clock.offset_ms = wall_ms - steady_ms;
        step_to(engine, wall_ms);
    }
}

/* ---- After a load ---- */

static bool lower_time(int64_t *at_ms, int64_t latest_ms)
{
    bool is_later = *at_ms > latest_ms;
    *at_ms = MIN(*at_ms, latest_ms);
    return is_later;
}

static void limit_executor(struct engine *engine, struct executor *executor)
{
    const struct timing *timing = engine_timing(engine);
    int64_t length_ms = executor->state == EXECUTOR_LAUNCHING ? timing->launch_timeout_ms
                                                              : timing->drain_timeout_ms;
    bool changed = schema_limit_times(executor_schema, executor, engine->now_ms);
    if (executor->details->ended_ms || executor->details->deadline_ms) {
        struct executor_details *details = executor_edit(executor);
        changed |= schema_limit_times(executor_details_schema, details, engine->now_ms);
        changed |= lower_time(&details->deadline_ms, engine->now_ms + length_ms);
    }
    if (!changed)
        return;
    executor_begin_change(engine, executor); /* its places in the trees follow its times */
    executor_end_change(engine, executor);
}

void clock_limit_times(struct engine *engine, struct app *app)
{
    int64_t now_ms = engine->now_ms, backoff_ms = engine_timing(engine)->max_launch_backoff_ms;
    app->work.registration_changed |= app->created_ms > now_ms;
    bool changed = schema_limit_times(app_schema, app, now_ms);
    for (int owner = 0; owner < HOLD_OWNERS; owner++)
        changed |= schema_limit_times(hold_schema, &app->holds[owner], now_ms);
    app_each_executor (executor, app)
        limit_executor(engine, executor);
    app_each_with_head (profile, app) {
        changed |= lower_time(&profile->retry_ms, now_ms + backoff_ms);
        changed |= lower_time(&profile->reclaim_after_ms, now_ms + UNUSED_WAIT_MAX_MS);
        if (profile->work.matures_ms)
            profile_review_ages(engine, profile);
    }
    if (changed)
        app_mark_changed(engine, app);
}
