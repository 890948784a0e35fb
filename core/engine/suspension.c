/* Suspension keeps trouble with one queue, pool, tenant, namespace or allocator to its own apps.
 *
 * A suspended app keeps what runs and stays charged for it. It claims nothing, gives way to nobody,
 * and is not put to the policies. The state is never stored: it follows from the settings and from
 * what the allocators say, so it ends with its cause. */
#include "engine/internal.h"

static bool is_unreachable(const struct engine *engine, const struct app *app, char *why)
{
    if (app->work.lacks_allocator)
        return SAY(why, "allocator %s is no longer in the config: put it back, or finish the app",
                   allocator_missing(engine_settings(engine), app));
    const struct pairs *suspended = &engine->suspended_allocators;
    for (size_t i = 0; i < suspended->count; i++)
        if (app_uses_allocator(app, suspended->items[i].key))
            return SAY(why, "%s", suspended->items[i].value);
    return app->unreachable && SAY(why, "%s", app->unreachable);
}

static bool is_refused(const struct tenant_settings *tenant, const struct app *app, char *why)
{
    if (app->tenant && !tenant)
        return SAY(why, "tenant %s is no longer in the config: put it back, or finish the app",
                   app->tenant);
    if (tenant && !tenant_has_namespace(tenant, app))
        return SAY(why, "tenant %s no longer has namespace %s: give it back, or finish the app",
                   app->tenant, text_or_empty(app->namespace));
    return false;
}

/* Its next executors could not be started where they belong. */
static bool has_lost_pool(const struct settings *settings, const struct app *app, char *why)
{
    struct error error;
    app_each_with_head (profile, app) {
        const struct pool_settings *pool = settings_pool(settings, profile->pool);
        if (profile->pool && !pool)
            return SAY(why, "pool %s is no longer in the config: put it back, or finish the app",
                       profile->pool);
        bool starts_more =
            profile_is_head(profile) ? !app_head(app) : profile->admission == PROFILE_ADMITTED;
        if (pool && starts_more && !pool_check_profile(settings, pool, profile, &error))
            return SAY(why, "its pool no longer suits it: change that back, or finish the app (%s)",
                       error.message);
    }
    return false;
}

static bool is_misplaced(const struct engine *engine, const struct tenant_settings *tenant,
                         const struct app *app, char *why)
{
    if (app->work.lacks_queue && engine_queue(engine, app->queue))
        return SAY(why, "queue %s now has queues below it: take those out, or finish the app",
                   app->queue);
    if (app->work.lacks_queue)
        return SAY(why, "queue %s is no longer in the config: put it back, or finish the app",
                   app->queue);
    if (has_lost_pool(engine_settings(engine), app, why))
        return true;
    if (!tenant)
        return false;
    if (allocator_forbidden(tenant, app))
        return SAY(why, "tenant %s no longer has allocator %s: give it back, or finish the app",
                   app->tenant, allocator_forbidden(tenant, app));
    if (app->queue && !tenant_may_use_queue(tenant, app->queue))
        return SAY(why, "tenant %s no longer has queue %s: give it back, or finish the app",
                   app->tenant, app->queue);
    return false;
}

void suspension_work_out(const struct engine *engine, struct app *app)
{
    struct app_work *work = &app->work;
    const struct tenant_settings *tenant = settings_tenant(engine_settings(engine), app->tenant);
    const struct queue *queue = engine_queue(engine, app->queue);
    work->lacks_queue = app->queue && (!queue || queue->first_child);
    work->lacks_allocator = allocator_missing(engine_settings(engine), app);

    char why[EXPLAIN_TEXT_SIZE] = "";
    work->suspension = SUSPENSION_NONE;
    if (is_unreachable(engine, app, why))
        work->suspension = SUSPENSION_UNREACHABLE;
    else if (!app->observed && is_refused(tenant, app, why))
        work->suspension = SUSPENSION_REFUSED;
    else if (!app->observed && is_misplaced(engine, tenant, app, why))
        work->suspension = SUSPENSION_MISPLACED;
    if (text_equal(app->suspension, why))
        return;
    text_set(&app->suspension, why);
    work->suspension_changed = true;
}

/* How long an allocator that polls may take to notice an end. */
#define NOTICE_MS (5 * MINUTE_MS)

static int64_t unwatched_since_ms(const struct engine *engine, const struct app *app)
{
    return engine->now_ms - app->work.watched_ms < NOTICE_MS ? app->work.unwatched_ms
                                                             : engine->now_ms;
}

int64_t app_earliest_unseen_end(const struct engine *engine, const struct app *app)
{
    bool is_unwatched = app->work.suspension == SUSPENSION_UNREACHABLE;
    return (is_unwatched ? app->work.unwatched_ms : unwatched_since_ms(engine, app)) - NOTICE_MS;
}

void suspension_update(struct engine *engine, struct app *app)
{
    enum suspension before = app->work.suspension;
    suspension_work_out(engine, app);
    if (app->work.suspension_changed)
        app_enqueue(engine, app);
    if (app->work.suspension == before)
        return;

    admission_stand_aside(engine, app);
    if (app->work.suspension == SUSPENSION_UNREACHABLE)
        app->work.unwatched_ms = unwatched_since_ms(engine, app);
    if (before == SUSPENSION_UNREACHABLE)
        app->work.watched_ms = engine->now_ms;

    /* The time in which nobody could act counts against neither a driver nor a launch. */
    if (before == SUSPENSION_REFUSED)
        app->work.contact_ms = app->work.attached_ms = engine->now_ms;
    int64_t launch_deadline_ms = engine->now_ms + engine_timing(engine)->launch_timeout_ms;
    app_each_executor (executor, app) {
        if (executor->state == EXECUTOR_DRAINING) { /* it may be stranded now, or no longer */
            executor_begin_change(engine, executor);
            executor_enter(engine, executor);
        } else if (executor->details->deadline_ms && before == SUSPENSION_UNREACHABLE) {
            executor_set_deadline(engine, executor, launch_deadline_ms);
        }
        executor_plan_action(engine, executor);
    }
    app_each_with_head (profile, app)
        ledger_update(engine, profile);
}

void suspension_record(struct engine *engine, struct app *app)
{
    struct app_work *work = &app->work;
    bool is_news = work->suspension_changed && (app->suspension || work->suspension_recorded);
    work->suspension_changed = false;
    work->suspension_recorded = app->suspension != NULL;
    if (!is_news || app_has_ended(app))
        return;
    app_mark_changed(engine, app); /* those who show it go by its version */
    if (app->suspension)
        RECORD(engine, DECISION_SUSPENDED, .app = app, .reason = app->suspension);
    else
        RECORD(engine, DECISION_UNSUSPENDED, .app = app, .reason = "its cause has gone");
}

/* ---- What the allocators say ---- */

/* The allocator has reported all that it has of the app. */
static void end_unseen(struct engine *engine, struct app *app, const char *allocator)
{
    app_each_executor (executor, app) {
        if (!text_equal(profile_allocator(executor->profile), allocator))
            continue;
        if (executor->started_ms && !executor->work.seen && executor->profile->work.can.observes)
            executor_end(engine, executor, "it ended while the server was away");
        executor_plan_action(engine, executor);
    }
}

void suspension_observe(struct engine *engine, struct app *app, const char *allocator,
                        const struct observation *observation)
{
    if (observation->kind == OBSERVED_UNREACHABLE) {
        bool says_why = observation->message && *observation->message;
        text_set(&app->unreachable,
                 says_why ? observation->message : "its allocator cannot reach its executors");
    } else if (app->unreachable) {
        text_set(&app->unreachable, NULL);
        end_unseen(engine, app, allocator);
    }
    suspension_update(engine, app);
}

void engine_listed(struct engine *engine, const char *allocator)
{
    g_assert(engine->phase == ENGINE_OPEN);
    pairs_remove(&engine->suspended_allocators, allocator);
    tree_each (app, &engine->apps, struct app, work.by_id) {
        if (!app_uses_allocator(app, allocator))
            continue;
        if (!app->unreachable)
            end_unseen(engine, app, allocator);
        if (app->suspension)
            suspension_update(engine, app);
    }
}

void engine_suspend_allocator(struct engine *engine, const char *allocator, const char *reason)
{
    g_assert(engine->phase == ENGINE_OPEN && *reason);
    pairs_set(&engine->suspended_allocators, allocator, reason);
    tree_each (app, &engine->apps, struct app, work.by_id)
        if (app_uses_allocator(app, allocator))
            suspension_update(engine, app);
}
