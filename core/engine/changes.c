/* What a pass hands to its host: changes to store, actions to take, and decisions to record. */
#include "engine/internal.h"

const char *const decision_names[] = {
    "registered", "waiting",      "admitted",    "rejected",    "demand",    "target",
    "grant",      "hold",         "resume",      "drain",       "reclaim",   "kill",
    "taken",      "failure",      "resize",      "lost",        "revived",   "finished",
    "profile",    "churn",        "suspended",   "unsuspended", "warning",   "head",
    "observed",   "would_refuse", "would_delay", "would_hold",  "would_cap", "would_limit",
};

static void tell_advisor(const struct engine *engine, const struct app *app)
{
    if (engine->advisor.changed && app->work.attached)
        engine->advisor.changed(engine->advisor.context, app);
}

void app_mark_changed(struct engine *engine, struct app *app)
{
    tell_advisor(engine, app);
    if (!app->work.attached || app->work.has_new_version)
        return;
    app->version++;
    app->work.has_new_version = true;
    list_append(&engine->changes.apps, &app->work.changed);
}

void executor_mark_changed(struct engine *engine, struct executor *executor)
{
    app_mark_changed(engine, executor->app);
    list_append(&engine->changes.executors, &executor->work.changed);
    executor_count_bytes(executor);
}

ORDER_BY_NUMBER(compare_reviewing, struct app, work.reviewing, arrival)

void app_enqueue(struct engine *engine, struct app *app)
{
    tell_advisor(engine, app);
    if (app->work.attached && !app->work.reviewing.tree)
        tree_insert(&engine->reviewing, &app->work.reviewing, &app->arrival, compare_reviewing);
}

void app_set_text(struct engine *engine, struct app *app, char **slot, const char *text)
{
    if (text_equal(*slot, text))
        return;
    text_set(slot, text);
    app_mark_changed(engine, app);
}

void engine_set_recorder(struct engine *engine,
                         void (*record)(void *context, const struct decision *), void *context)
{
    engine->record = record;
    engine->record_context = context;
}

void engine_record(struct engine *engine, struct decision decision)
{
    if (decision.executor)
        decision.profile = decision.executor->profile;
    if (decision.profile)
        decision.app = decision.profile->app;
    if (decision.profile && profile_is_head(decision.profile)) { /* it is no profile to users */
        if (decision.kind == DECISION_TARGET || decision.kind == DECISION_GRANT)
            return;
        decision.profile = NULL;
        decision.executor = NULL;
    }
    if (!engine->record || !decision.app || !decision.app->work.attached)
        return;
    if (decision.app->observed && !observed_is_recorded(decision.kind))
        return;
    decision.at_ms = engine->now_ms;
    decision.by = decision.by ? decision.by : BY_DAMPER;
    decision.reason = text_or_empty(decision.reason);
    engine->record(engine->record_context, &decision);
}

const struct changes *engine_changes(const struct engine *engine)
{
    return &engine->changes;
}

bool changes_are_empty(const struct changes *changes)
{
    return !changes->apps.count && !changes->facts.count && !changes->series.count;
}

bool app_is_forgotten(const struct app *app)
{
    return app->work.forgotten;
}

bool app_registration_changed(const struct app *app)
{
    return app->work.registration_changed;
}

bool executor_is_forgotten(const struct executor *executor)
{
    return executor->work.forgotten;
}

/* Actions follow from the executor's state alone, so none can be lost or outlive its reason. */
static bool executor_needs(const struct executor *executor, enum action_kind kind)
{
    if (executor->app->observed)
        return false;
    switch (executor->state) {
    case EXECUTOR_LAUNCHING:
        if (executor->departure) /* its gate may be open already, so only a drain calls it back */
            return kind == ACTION_LAUNCH &&
                   executor->app->work.suspension != SUSPENSION_UNREACHABLE;
        return kind == ACTION_LAUNCH && executor->profile->work.can.launches &&
               app_state(executor->app) == APP_RUNNING;
    case EXECUTOR_RUNNING:
        return kind == ACTION_RESIZE && executor->details->resize_to;
    case EXECUTOR_DRAINING:
        if (executor->removing)
            return kind == ACTION_REMOVE;
        if (executor->departure)
            return kind == ACTION_DRAIN && (executor->evicted || executor->work.leaves_by.drain);
        return kind == ACTION_CANCEL && executor->work.leaves_by.kill && !executor->started_ms;
    default:
        return false;
    }
}

void executor_plan_action(struct engine *engine, struct executor *executor)
{
    bool is_settled = executor->state == EXECUTOR_RUNNING && !executor->details->resize_to;
    if (executor->state != EXECUTOR_GONE && !is_settled)
        list_append(&engine->acting, &executor_edit(executor)->acting);
}

const struct executor *engine_confirm_action(const struct engine *engine, enum action_kind kind,
                                             const char *app_id, const char *executor_id,
                                             int64_t generation)
{
    const struct app *app = engine_app(engine, app_id);
    const struct executor *executor = app ? app_executor(app, executor_id) : NULL;
    if (!executor || app->hold_generation != generation || !executor_needs(executor, kind))
        return NULL;
    return executor;
}

void engine_committed(struct engine *engine, void (*act)(void *context, const struct action *),
                      void *context)
{
    g_assert(engine->phase == ENGINE_COMMITTING);
    list_take_each (details, &engine->acting, struct executor_details, acting) {
        struct executor *executor = details->executor;
        for (enum action_kind kind = ACTION_LAUNCH; act && kind <= ACTION_DRAIN; kind++)
            if (executor_needs(executor, kind))
                act(context, &(struct action){kind, executor, executor->app->hold_generation});
    }
    changes_clear(engine);
    engine->drains = 0;
    engine->phase = ENGINE_OPEN;
}

void changes_clear(struct engine *engine)
{
    list_take_each (executor, &engine->changes.executors, struct executor, work.changed)
        if (executor->work.forgotten)
            executor_destroy(executor);
        else
            executor_trim(executor);
    list_take_each (app, &engine->changes.apps, struct app, work.changed) {
        app->work.registration_changed = app->work.has_new_version = false;
        if (!app->work.forgotten)
            continue;
        tenant_user_detach(app);
        app_destroy(app);
    }
    facts_committed(engine);
    meter_committed(engine);
}
