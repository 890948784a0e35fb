/* Creating, configuring and loading the engine, and the order of the steps in a pass. */
#include "base/text_table.h"
#include "engine/internal.h"

enum { TURNS_PER_PASS = 8 }; /* of planning and granting */

struct engine *engine_create(int64_t now_ms)
{
    struct engine *engine = g_new0(struct engine, 1);
    engine->now_ms = now_ms;
    engine->facts_due_ms = NEVER;
    engine->apps_by_id = text_table_create(NULL, NULL);
    return engine;
}

void engine_destroy(struct engine *engine)
{
    if (!engine)
        return;
    changes_clear(engine);
    g_hash_table_destroy(engine->apps_by_id);
    tree_each (app, &engine->apps, struct app, work.by_id) {
        tree_remove(&app->work.by_id);
        app_each_with_head (profile, app)
            g_free(profile->work.pool);
        tenant_user_detach(app);
        app_destroy(app);
    }
    facts_clear(engine);
    meter_clear(engine);
    tenants_clear(engine);
    pairs_clear(&engine->suspended_allocators);
    layout_clear(&engine->layout);
    g_free(engine);
}

/* Whether the app's queue and allocator must stay. */
static bool app_is_present(const struct app *app)
{
    return !app_has_ended(app) || app->work.live;
}

static bool app_needs_ledger(const struct app *app)
{
    return !app->observed && (app->phase == PHASE_ADMITTED || app->work.live);
}

/* Whether the layout still has the app's allocators, pools and queue, or lacked them already. */
static bool check_place(const struct layout *layout, const struct app *app, struct error *error)
{
    if (!app_is_present(app))
        return true;
    const char *missing = allocator_missing(layout->settings, app);
    if (missing && !app->work.lacks_allocator)
        return fail(error, ERROR_CONFLICT,
                    "allocator %s still has apps, such as %s: keep it until they have finished",
                    missing, app->id);
    app_each_with_head (profile, app)
        if (profile->work.pool && !settings_pool(layout->settings, profile->pool))
            return fail(error, ERROR_CONFLICT,
                        "pool %s still has apps, such as %s: keep it until they have finished",
                        profile->pool, app->id);
    struct queue *queue = layout_queue(layout, app->queue);
    if (app->queue && !app->work.lacks_queue && (!queue || queue->first_child))
        return fail(error, ERROR_CONFLICT,
                    "queue %s still has apps, such as %s: keep it%s until they have finished",
                    app->queue, app->id, queue ? " without queues below it" : "");
    return true;
}

/* For an allocator that has left the config. What Damper has launched or let through may outlast
 * it, and the driver cannot speak for that. */
static struct capabilities guess_capabilities(const struct profile *profile)
{
    bool gates = false;
    app_each_executor (executor, profile->app)
        gates |= executor->profile == profile && executor->departure;
    bool launched = gates || profile->app->last_executor > 0;
    return (struct capabilities){.launches = launched, .observes = launched, .gates = gates};
}

void app_measure(const struct engine *engine, struct app *app)
{
    app_each_with_head (profile, app) {
        struct profile_work *work = &profile->work;
        const struct allocator_settings *allocator =
            settings_allocator(engine->layout.settings, profile_allocator(profile));
        work->size = layout_size(&engine->layout, profile_real_resources(profile));
        work->can = allocator ? allocator->can : guess_capabilities(profile);
        if (profile_is_head(profile) && !work->can.gates) /* its driver has only declared it */
            work->can = (struct capabilities){0};
        work->leaves_by.drain = !profile_drain_obstacle(profile);
        work->leaves_by.kill = work->can.observes;
    }
}

static void follow_settings(struct engine *engine)
{
    engine->meter.has_new_settings = true;
    tree_each (app, &engine->apps, struct app, work.by_id)
        if (app_is_present(app))
            suspension_update(engine, app);
    engine_resync(engine);
}

bool engine_configure(struct engine *engine, const struct settings *settings, struct error *error)
{
    g_assert(engine->phase <= ENGINE_OPEN);
    struct layout layout;
    if (!layout_build(&layout, settings, error))
        return false;
    if (layout_adopt(&engine->layout, &layout)) { /* as when only a policy has changed */
        layout_clear(&layout);
        tenants_configure(engine);
        follow_settings(engine);
        return true;
    }
    tree_each (app, &engine->apps, struct app, work.by_id) {
        if (!check_place(&layout, app, error)) {
            layout_clear(&layout);
            return false;
        }
    }

    /* Sizes and capabilities may have changed too, so everything is counted again. */
    for (size_t i = 0; i < engine->layout.total_count; i++)
        queue_drop_summaries(&engine->layout.queues[i]);
    tree_each (app, &engine->apps, struct app, work.by_id) {
        tree_remove(&app->work.waiting);
        ledger_leave(engine, app);
        app_each_executor (executor, app)
            executor_count_out(engine, executor);
    }
    layout_clear(&engine->layout);
    engine->layout = layout;
    tenants_configure(engine);
    engine->overdrawn = engine->stale = engine->unsettled = engine->denied = (struct list){0};
    engine->changed_accounts = (struct list){0};
    engine->in_reload = true;
    tree_each (app, &engine->apps, struct app, work.by_id) {
        app_measure(engine, app);
        app_each_executor (executor, app)
            executor_count_in(engine, executor);
        if (app_needs_ledger(app))
            ledger_enter(engine, app);
    }
    engine->in_reload = false;
    follow_settings(engine);
    return true;
}

void engine_set_advisor(struct engine *engine, const struct advisor *advisor)
{
    g_assert(engine->phase <= ENGINE_OPEN);
    engine->advisor = advisor ? *advisor : (struct advisor){0};
    engine_resync(engine);
}

bool engine_restore(struct engine *engine, struct app *app, struct error *error)
{
    g_assert(engine->phase == ENGINE_LOADING);
    if (engine_app(engine, app->id)) {
        error_set(error, ERROR_CONFLICT, "app %s is stored twice", app->id);
        app_destroy(app);
        return false;
    }
    if (observed_follow_mode(engine, app))
        app->work.registration_changed = true; /* engine_start() has it stored */
    app_measure(engine, app);
    app_attach(engine, app);
    app_each_executor (executor, app) {
        executor_enter(engine, executor);
        executor_count_bytes(executor);
    }
    app_each_with_head (profile, app)
        profile->work.goal = profile->work.plan = profile->work.recorded_grant = profile->granted;
    if (app_needs_ledger(app))
        ledger_enter(engine, app);
    return true;
}

void engine_start(struct engine *engine)
{
    g_assert(engine->phase == ENGINE_LOADING);
    engine->phase = ENGINE_OPEN;
    int64_t stopped_ms = meter_recount(engine);
    facts_limit_times(engine);
    tree_each (app, &engine->apps, struct app, work.by_id) {
        clock_limit_times(engine, app);
        if (app->work.registration_changed)
            app_mark_changed(engine, app);
        app->work.unwatched_ms = stopped_ms;
        app->work.watched_ms = engine->now_ms;
        app->work.contact_ms = app->work.attached_ms = engine->now_ms;
        app_enqueue(engine, app);
        app_each_executor (executor, app)
            executor_plan_action(engine, executor);
    }
}

/* One that is under way goes on to the last app, and then starts again from the first. */
void engine_resync(struct engine *engine)
{
    engine->resync.again = engine->resync.after_arrival > 0;
    engine->resync.active = true;
}

static struct app *resync_next(struct engine *engine)
{
    while (engine->resync.active) {
        struct app *app = app_arrived_after(engine, engine->resync.after_arrival);
        if (app) {
            engine->resync.after_arrival = app->arrival;
            return app;
        }
        engine->resync.active = engine->resync.again;
        engine->resync.again = false;
        engine->resync.after_arrival = 0;
    }
    return NULL;
}

static struct app *first_due(const struct engine *engine)
{
    return owner_of(tree_first(&engine->due), struct app, work.by_due);
}

bool engine_has_background_work(const struct engine *engine)
{
    const struct app *due = first_due(engine);
    return engine->resync.active || (due && due->work.due_ms <= engine->now_ms);
}

/* Timers and resyncs may concern every app, so they pause when the host says so. */
static void review_in_background(struct engine *engine)
{
    const struct advisor *advisor = &engine->advisor;
    engine->in_background = true;
    while (engine_has_background_work(engine)) {
        struct app *next = resync_next(engine);
        if (next)
            app_review(engine, next);
        struct app *due = first_due(engine);
        if (due && due->work.due_ms <= engine->now_ms)
            app_review(engine, due);
        if (advisor->should_pause && advisor->should_pause(advisor->context))
            break;
    }
    engine->in_background = false;
}

static void release_deferred(struct engine *engine)
{
    /* If the ticks take so long that they never end, growth waits for one tick at most. */
    bool overdue = engine->now_ms - engine->deferred_ms >= engine_timing(engine)->tick_ms;
    if (!engine->releases_more && !overdue && engine_has_background_work(engine))
        return;
    engine->releasing = true;
    for (int done = 0; done < APPS_PER_PASS && engine->deferred.count; done++)
        app_retarget(engine,
                     container_of(list_shift(&engine->deferred), struct app, work.deferred));
    engine->releasing = false;
    engine->releases_more = engine->deferred.count > 0;
}

static void review_enqueued(struct engine *engine)
{
    for (struct node *node; (node = tree_first(&engine->reviewing));)
        app_review(engine, container_of(node, struct app, work.reviewing));
}

static void review_in_turn(struct engine *engine)
{
    const struct advisor *advisor = &engine->advisor;
    for (struct app *app; advisor->turns.next && (app = advisor->turns.next(advisor->context));)
        app_review(engine, app);
}

static int64_t next_turn_ms(const struct engine *engine)
{
    const struct advisor *advisor = &engine->advisor;
    int64_t wait_ms = advisor->turns.wait_ms ? advisor->turns.wait_ms(advisor->context) : -1;
    return wait_ms < 0 ? NEVER : engine->now_ms + wait_ms;
}

static bool has_room_to_share(const struct engine *engine)
{
    return engine->replan || engine->changed_plans.count || engine->changed_accounts.count ||
           heads_are_due(engine);
}

/* False while the planner knows of only some of the apps that changed at one moment. */
static bool planner_knows_all(const struct engine *engine)
{
    return !engine->unindexed.count && !engine->releases_more;
}

static bool is_settled(const struct engine *engine)
{
    return planner_knows_all(engine) && !has_room_to_share(engine) &&
           !engine->postponed_plans.count;
}

/* Nothing is granted until the plans have settled, and each grant is planned over once more before
 * anything is launched. Otherwise an executor might be started only to be drained. */
static void share_room(struct engine *engine)
{
    plan_begin_pass(engine);
    engine->regranted = 0;
    for (int turn = 0; turn < TURNS_PER_PASS; turn++) {
        if (turn == 0 ? is_settled(engine) : !has_room_to_share(engine))
            return;
        heads_admit(engine);
        reclaim_overdrawn(engine);
        engine->replan = !plan_room(engine);
        if (engine->replan)
            return;
        grant_room(engine);
    }
}

/* Goes on with what the last pass had no time for. The policies' answers stand. */
static void continue_unfinished(struct engine *engine)
{
    engine->replan |= engine->sheds_later;
    engine->sheds_later = false;
    for (size_t left = engine->unfinished.count; left > 0; left--) {
        struct app *app =
            container_of(list_shift(&engine->unfinished), struct app, work.unfinished);
        app->work.preempts_later = false;
        if (app_has_ended(app))
            app_remove_executors(engine, app);
        app_retarget(engine, app);
    }
}

static void apply_grants(struct engine *engine)
{
    engine->observed.is_stale |= engine->observed.apps.count && engine->applying.count;
    list_each (app, &engine->applying, struct app, work.applying) {
        if (app->observed) {
            observed_update(engine, app);
            continue;
        }
        grant_record(engine, app);
        if (app_awaits_head(app) && app->head->granted)
            head_start(engine, app, "it is let through");
        launch_enqueue(engine, app);
    }
    launch_in_turns(engine);
    list_take_each (app, &engine->applying, struct app, work.applying) {
        meter_update(engine, app);
        executors_forget_gone(engine, app);
        app_schedule(engine, app);
    }
    observed_judge_if_due(engine);
    list_each (app, &engine->changes.apps, struct app, work.changed) {
        app_count_bytes(app);
        tenant_update_crowding(engine, app->work.tenant);
    }
}

void engine_decide(struct engine *engine)
{
    g_assert(engine->phase == ENGINE_OPEN);
    engine->phase = ENGINE_DECIDING;
    facts_expire(engine);
    resuming_expire(engine);
    executors_check_deadlines(engine, EXECUTOR_LAUNCHING);
    review_enqueued(engine);
    review_in_background(engine);
    release_deferred(engine);
    review_in_turn(engine);
    review_enqueued(engine);
    continue_unfinished(engine);
    ledger_index_more(engine);
    if (planner_knows_all(engine))
        share_room(engine);
    if (is_settled(engine)) /* a deadline whose cause has just gone is lifted first */
        executors_check_deadlines(engine, EXECUTOR_DRAINING);
    apply_grants(engine);
    apps_expire(engine);
    meter_expire(engine);
    engine->phase = ENGINE_COMMITTING;
}

int64_t engine_next_due(const struct engine *engine)
{
    if (engine->reviewing.count || engine->applying.count || !is_settled(engine) ||
        engine->resync.active || engine->deferred.count || engine->launching.count ||
        engine->unfinished.count || engine->sheds_later)
        return engine->now_ms;
    const struct app *app = first_due(engine);
    const struct executor_details *timed =
        owner_of(tree_first(&engine->deadlines), struct executor_details, by_deadline);
    int64_t due_ms = apps_next_expiry(engine);
    int64_t meter_ms = meter_next_due(engine), turn_ms = next_turn_ms(engine);
    int64_t resuming_ms = resuming_next_due(engine), observed_ms = observed_next_due(engine);
    due_ms = MIN(due_ms, observed_ms);
    due_ms = MIN(due_ms, MIN(turn_ms, resuming_ms));
    due_ms = MIN(due_ms, MIN(meter_ms, engine->facts_due_ms));
    due_ms = app ? MIN(due_ms, app->work.due_ms) : due_ms;
    due_ms = timed ? MIN(due_ms, timed->deadline_ms) : due_ms;
    return MAX(due_ms, engine->now_ms);
}

int64_t engine_now(const struct engine *engine)
{
    return engine->now_ms;
}

const struct settings *engine_settings(const struct engine *engine)
{
    return engine->layout.settings;
}

const struct queue *engine_queue(const struct engine *engine, const char *name)
{
    return layout_queue(&engine->layout, name);
}

const char *engine_resource_name(const struct engine *engine, int slot)
{
    return slot >= 0 && slot < RESOURCES_MAX ? engine->layout.resources[slot] : NULL;
}
