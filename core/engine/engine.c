/* The engine's life, its settings, and the pass that decides. */
#include <stdlib.h>

#include "engine/internal.h"

struct engine *engine_create(int64_t now_ms)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (engine) {
        engine->now_ms = now_ms;
        engine->facts_due_ms = NEVER;
    }
    return engine;
}

void engine_destroy(struct engine *engine)
{
    if (!engine)
        return;
    engine_committed(engine, NULL, NULL);
    tree_each (app, &engine->apps, struct app, work.by_id) {
        tree_remove(&app->work.by_id);
        app_destroy(app);
    }
    facts_clear(engine);
    meter_clear(engine);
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
    return app_is_present(app) && app->phase != PHASE_WAITING && app->queue;
}

/* Checks that the layout has a place for the app, and opens its accounts there. */
static bool find_place(const struct layout *layout, const struct app *app, struct error *error)
{
    if (!app_is_present(app))
        return true;
    if (!settings_allocator(layout->settings, app->allocator))
        return fail(error, ERROR_CONFLICT,
                    "allocator %s still has apps, such as %s: keep it until they have finished",
                    app->allocator, app->id);
    struct queue *queue = layout_queue(layout, app->queue);
    if (app->queue && (!queue || queue->first_child))
        return fail(error, ERROR_CONFLICT,
                    "queue %s still has apps, such as %s: keep it%s until they have finished",
                    app->queue, app->id, queue ? " without queues below it" : "");
    struct account *accounts[ACCOUNTS_MAX + 1];
    if (app_needs_ledger(app) && !queue_open_accounts(queue, app->user, accounts))
        return fail_memory(error);
    return true;
}

void app_measure(const struct engine *engine, struct app *app)
{
    const struct allocator_settings *allocator =
        settings_allocator(engine->layout.settings, app->allocator);
    app->work.can = allocator ? allocator->can : (struct capabilities){0};
    app_each_profile (profile, app)
        profile->work.size = layout_size(&engine->layout, &profile->resources);
}

bool engine_configure(struct engine *engine, const struct settings *settings, struct error *error)
{
    struct layout layout;
    if (!layout_build(&layout, settings, error))
        return false;
    if (layout_adopt(&engine->layout, &layout)) { /* as when only a policy has changed */
        layout_clear(&layout);
        engine_review_all(engine);
        return true;
    }
    tree_each (app, &engine->apps, struct app, work.by_id) {
        if (!find_place(&layout, app, error)) {
            layout_clear(&layout);
            return false;
        }
    }

    /* The accounts are all open now, so nothing below can fail. */
    tree_each (app, &engine->apps, struct app, work.by_id) {
        tree_remove(&app->work.waiting);
        ledger_leave(engine, app);
    }
    layout_clear(&engine->layout);
    engine->layout = layout;
    engine->overdrawn = engine->stale = engine->unsettled = engine->denied = (struct list){0};
    engine->changed_accounts = (struct list){0};
    tree_each (app, &engine->apps, struct app, work.by_id) {
        app_measure(engine, app);
        if (app_needs_ledger(app))
            ledger_enter(engine, app);
    }
    engine_review_all(engine);
    return true;
}

void engine_set_advisor(struct engine *engine, const struct advisor *advisor)
{
    engine->advisor = advisor ? *advisor : (struct advisor){0};
    engine_review_all(engine);
}

bool engine_restore(struct engine *engine, struct app *app, struct error *error)
{
    app_each_executor (executor, app)
        app->work.live += executor->state != EXECUTOR_GONE;
    bool ok = engine_app(engine, app->id)
                  ? fail(error, ERROR_CONFLICT, "app %s is stored twice", app->id)
                  : find_place(&engine->layout, app, error);
    if (!ok) {
        app_destroy(app);
        return false;
    }
    app->work.live = 0;
    app_attach(engine, app);
    app_measure(engine, app);
    app_each_executor (executor, app)
        executor_enter(engine, executor);
    app_each_profile (profile, app)
        profile->work.goal = profile->work.plan = profile->work.recorded_grant = profile->granted;
    if (app_needs_ledger(app))
        ledger_enter(engine, app);
    return true;
}

void engine_start(struct engine *engine)
{
    meter_recount(engine);
    tree_each (app, &engine->apps, struct app, work.by_id) {
        app->work.contact_ms = app->work.attached_ms = engine->now_ms;
        app_touch(engine, app);
        app_each_executor (executor, app)
            executor_plan_action(engine, executor);
    }
}

void engine_set_time(struct engine *engine, int64_t now_ms)
{
    engine->now_ms = MAX(engine->now_ms, now_ms);
}

void engine_review_all(struct engine *engine)
{
    engine->sweep.again = engine->sweep.after_arrival > 0;
    engine->sweep.active = true;
}

static struct app *sweep_next(struct engine *engine)
{
    while (engine->sweep.active) {
        struct node *node =
            tree_after(&engine->arrivals, &engine->sweep.after_arrival, app_arrival_compare);
        if (node) {
            struct app *app = container_of(node, struct app, work.by_arrival);
            engine->sweep.after_arrival = app->arrival;
            return app;
        }
        engine->sweep.active = engine->sweep.again;
        engine->sweep.again = false;
        engine->sweep.after_arrival = 0;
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
    return engine->sweep.active || (due && due->work.due_ms <= engine->now_ms);
}

/* Timers and sweeps may touch every app, so they give way when the host says so. */
static void review_in_background(struct engine *engine)
{
    const struct advisor *advisor = &engine->advisor;
    engine->in_background = true;
    while (engine_has_background_work(engine)) {
        struct app *swept = sweep_next(engine);
        if (swept)
            app_review(engine, swept);
        struct app *due = first_due(engine);
        if (due && due->work.due_ms <= engine->now_ms)
            app_review(engine, due);
        if (advisor->should_pause && advisor->should_pause(advisor->context))
            break;
    }
    engine->in_background = false;

    /* If the ticks take so long that they never end, growth waits for one tick at most. */
    bool overdue = engine->now_ms - engine->deferred_ms >= engine_timing(engine)->tick_ms;
    engine->releasing = overdue || !engine_has_background_work(engine);
    for (struct link *link; engine->releasing && (link = list_shift(&engine->deferred));)
        app_retarget(engine, container_of(link, struct app, work.deferred));
    engine->releasing = false;
}

static void review_touched(struct engine *engine)
{
    for (struct node *node; (node = tree_first(&engine->reviewing));)
        app_review(engine, container_of(node, struct app, work.reviewing));
}

static bool has_room_to_share(const struct engine *engine)
{
    return engine->replan || engine->changed_plans.count || engine->changed_accounts.count;
}

/* Nothing is granted until the plans have settled, and each grant is planned over once more before
 * anything is launched. Otherwise an executor might be started only to be drained. */
static void share_room(struct engine *engine)
{
    enum { TURNS_PER_PASS = 8 };
    for (int turn = 0; turn < TURNS_PER_PASS && has_room_to_share(engine); turn++) {
        reclaim_overdrawn(engine);
        engine->replan = !plan_room(engine);
        if (engine->replan)
            return;
        grant_room(engine);
    }
}

void engine_decide(struct engine *engine)
{
    facts_expire(engine);
    executors_check_deadlines(engine, EXECUTOR_LAUNCHING);
    review_touched(engine);
    review_in_background(engine);
    review_touched(engine);

    share_room(engine);
    if (!has_room_to_share(engine)) /* a deadline whose cause has just gone is lifted first */
        executors_check_deadlines(engine, EXECUTOR_DRAINING);
    for (struct link *link; (link = engine->applying.first);) {
        struct app *app = container_of(link, struct app, work.applying);
        grant_apply(engine, app);
        meter_update(engine, app);
        list_remove(link);
        app_schedule(engine, app);
    }
    apps_expire(engine);
    meter_expire(engine);
}

int64_t engine_next_due(const struct engine *engine)
{
    if (engine->reviewing.count || engine->applying.count || has_room_to_share(engine) ||
        engine->sweep.active || engine->deferred.count)
        return engine->now_ms;
    const struct app *app = first_due(engine);
    const struct executor *executor =
        owner_of(tree_first(&engine->deadlines), struct executor, work.by_deadline);
    int64_t due_ms = apps_next_expiry(engine);
    due_ms = MIN(due_ms, engine->facts_due_ms);
    due_ms = app ? MIN(due_ms, app->work.due_ms) : due_ms;
    due_ms = executor ? MIN(due_ms, executor->deadline_ms) : due_ms;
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
