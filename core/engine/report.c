/* What a driver says: how many executors it wants, and how those that it has are doing. */
#include <stdlib.h>

#include "base/units.h"
#include "engine/internal.h"

bool app_check_open(const struct app *app, struct error *error)
{
    if (!app_has_ended(app))
        return true;
    return fail(error, ERROR_CONFLICT, "app %s %s (%s): register a new run under a new id", app->id,
                app->phase == PHASE_REJECTED ? "was rejected" : "has finished", app_reason(app));
}

static bool fail_no_profile(const struct app *app, const char *id, struct error *error)
{
    return fail(error, ERROR_INVALID, "app %s has no profile \"%s\": register it first", app->id,
                id);
}

static void set_count(struct engine *engine, struct profile *profile, const struct demand *demand,
                      int count)
{
    int *slot = profile_count(profile, demand->source), before = *slot;
    if (before == count)
        return;
    *slot = count;
    if (count < before)
        backoff_note_lower_request(profile->app);
    app_mark_changed(engine, profile->app);
    RECORD_CHANGE(engine, before, count, DECISION_DEMAND, .profile = profile, .by = demand->by,
                  .reason = source_names[demand->source]);
}

static const struct demand_count *count_for(const struct demand *demand, const char *profile)
{
    for (size_t i = 0; i < demand->count; i++)
        if (text_equal(demand->counts[i].profile, profile))
            return &demand->counts[i];
    return NULL;
}

bool engine_demand(struct engine *engine, struct app *app, const struct demand *demand,
                   struct error *error)
{
    g_assert(engine->phase == ENGINE_OPEN);
    if (!app_check_open(app, error))
        return false;
    for (size_t i = 0; i < demand->count; i++) {
        if (!app_profile(app, demand->counts[i].profile))
            return fail_no_profile(app, demand->counts[i].profile, error);
        if (demand->counts[i].count < NO_COUNT || demand->counts[i].count > EXECUTORS_MAX)
            return fail(error, ERROR_INVALID, "executors.%s must be from 0 to %d",
                        demand->counts[i].profile, EXECUTORS_MAX);
    }
    if (demand->seq >= 0) {
        if (demand->seq <= app->seq[demand->source])
            return true;
        app->seq[demand->source] = demand->seq;
        app_mark_changed(engine, app);
    }
    app_each_profile (profile, app) {
        const struct demand_count *given = count_for(demand, profile->id);
        if (given || demand->clear_others)
            set_count(engine, profile, demand, given ? given->count : NO_COUNT);
    }
    if (demand->active_jobs != NO_COUNT && demand->active_jobs != app->active_jobs) {
        app->active_jobs = demand->active_jobs;
        app->idle_since_ms = app->active_jobs == 0 ? engine->now_ms : 0;
        app_mark_changed(engine, app);
    }
    app_enqueue(engine, app);
    return true;
}

static struct profile *reported_profile(const struct app *app, const struct report *report)
{
    if (report->profile)
        return app_profile(app, report->profile);
    return app->profile_count == 1 ? app->profiles[0] : NULL;
}

static bool reports_state(const struct report *report, enum executor_state state)
{
    return report->has_state && report->state == state;
}

static bool check_newcomer(const struct app *app, const struct report *report, struct error *error)
{
    if (reports_state(report, EXECUTOR_GONE))
        return true;
    struct profile *profile = reported_profile(app, report);
    const struct profile *likely = profile ? profile : app->profiles[0];
    if (likely->work.can.launches) {
        char *end;
        int64_t number = strtoll(report->id, &end, 10);
        if (!*end && number >= 1 && number <= app->last_executor)
            return true; /* it went long ago, and has been forgotten */
        return fail(error, ERROR_NOT_FOUND,
                    "app %s has no executor %s: with allocator %s, Damper starts and numbers them",
                    app->id, report->id, profile_allocator(likely));
    }
    if (!app_check_open(app, error))
        return false;
    if (!profile && report->profile)
        return fail_no_profile(app, report->profile, error);
    if (!profile || !report->has_state)
        return fail(error, ERROR_INVALID, "executor %s is new: give its profile and state",
                    report->id);
    if (app->phase == PHASE_WAITING)
        return fail(error, ERROR_NO_ROOM, "app %s is not admitted yet (%s): wait for a grant",
                    app->id, app_reason(app));
    if (report->state != EXECUTOR_LAUNCHING)
        return true;

    /* A driver that launches an executor takes one of the granted slots. */
    int taken = profile_active(profile) + profile->work.slots_asked++;
    if (taken < profile->granted && !ledger_overdrawn(profile))
        return true;
    return fail(error, ERROR_NO_ROOM,
                "profile %s is granted %d and has %d already: wait until \"granted\" rises",
                profile->id, profile->granted, taken);
}

static bool check_report(const struct app *app, const struct report *report, struct error *error)
{
    const struct executor *executor = app_executor(app, report->id);
    if (!executor)
        return check_newcomer(app, report, error);
    if (report->profile && !text_equal(report->profile, executor->profile->id))
        return fail(error, ERROR_CONFLICT, "executor %s belongs to profile %s, not %s", report->id,
                    executor->profile->id, report->profile);
    if (reports_state(report, EXECUTOR_LAUNCHING) && executor->state >= EXECUTOR_DRAINING)
        return fail(error, ERROR_CONFLICT,
                    "executor %s is %s, and ids are not reused: take a new one", report->id,
                    executor_state_names[executor->state]);
    return true;
}

static void apply_state(struct engine *engine, struct executor *executor, enum executor_state state)
{
    if (state == EXECUTOR_GONE) {
        executor_remove(engine, executor, "released by its driver");
        return;
    }
    if (state == EXECUTOR_LAUNCHING)
        return;
    executor_start(engine, executor);
    if (!executor->registered) {
        executor->registered = true;
        executor_mark_changed(engine, executor);
    }
    if (state == EXECUTOR_DRAINING)
        executor_drain(engine, executor,
                       GRACEFUL_DRAIN(executor->app->user, "decommissioned by its driver"));
}

/* Whether the room that the profile has just taken is spoken for, or somebody waits for room. */
static bool is_in_the_way(const struct profile *profile, const struct account *account)
{
    resource_set over =
        account_overdrawn(account) | room_beyond(&account->charged, &account->limit);
    return over & room_resources(&profile->work.size) || account->claims.root ||
           account->parked.count || account->reserver;
}

/* An executor that a driver started beyond its grant may stay if it is in nobody's way. Otherwise
 * it is the one to go, so that nobody else is drained for it. */
static void drain_if_overrun(struct engine *engine, struct executor *executor)
{
    const struct profile *profile = executor->profile;
    if (executor->state >= EXECUTOR_DRAINING || profile_active(profile) <= profile->granted)
        return;
    app_each_account (account, executor->app) {
        if (!is_in_the_way(profile, account))
            continue;
        char where[REASON_SIZE], reason[2 * REASON_SIZE];
        text_format(reason, sizeof reason,
                    "it was started beyond the grant, and %s has no room to spare",
                    account_describe(account, where, sizeof where));
        executor_drain(engine, executor,
                       &(struct drain){DECISION_DRAIN, DRAIN_OVERRUN, BY_DAMPER, reason});
        return;
    }
}

/* A release may overtake the first report, so even that leaves a record. */
static bool apply_report(struct engine *engine, struct app *app, const struct report *report,
                         struct error *error)
{
    struct executor *executor = app_executor(app, report->id);
    struct profile *profile = reported_profile(app, report);
    bool is_new = !executor;
    if (is_new && profile && !profile->work.can.launches && app->phase == PHASE_ADMITTED) {
        executor = executor_create(engine, profile, report->id);
        if (!executor)
            return fail(error, ERROR_UNAVAILABLE, "the server has no room to track more executors");
    }
    if (!executor || executor->state == EXECUTOR_GONE)
        return true;
    executor->work.reported = true;
    executor_set_use(engine, executor, report->has_idle ? report->idle : executor->idle,
                     report->has_pinned ? report->pinned : executor->pinned,
                     report->has_cached ? report->cached : executor->cached);
    int64_t measured_ms = executor->work.measured_s * SECOND_MS;
    if (report->memory_used && (!measured_ms || engine->now_ms - measured_ms > 2 * MINUTE_MS))
        executor->memory_used = report->memory_used;
    executor_set_place(engine, executor, report->host, report->addresses);
    if (report->has_state)
        apply_state(engine, executor, report->state);
    if (is_new)
        drain_if_overrun(engine, executor);
    executor_evict_if_idle(engine, executor);
    return true;
}

/* One that has not registered yet may simply be slow, unless the driver itself launched it. */
static bool is_unreported(const struct executor *executor)
{
    return !executor->work.reported &&
           (executor->registered || !executor->profile->work.can.observes);
}

bool engine_report(struct engine *engine, struct app *app, const struct report *reports,
                   size_t count, bool complete, struct error *error)
{
    g_assert(engine->phase == ENGINE_OPEN);
    app_each_profile (profile, app)
        profile->work.slots_asked = 0;
    for (size_t i = 0; i < count; i++)
        if (!check_report(app, &reports[i], error))
            return false;
    if (complete)
        app_each_executor (executor, app)
            executor->work.reported = false;
    app_enqueue(engine, app);
    for (size_t i = 0; i < count; i++)
        if (!apply_report(engine, app, &reports[i], error))
            return false;
    if (complete)
        app_each_executor (executor, app)
            if (is_unreported(executor))
                executor_remove(engine, executor, "its driver no longer has it");
    return true;
}
