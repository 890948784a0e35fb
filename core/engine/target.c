/* From what was requested to what may be granted, and the drains that holds and caps call for. */
#include "engine/explain.h"
#include "engine/internal.h"

static int at_most(int count, int bound)
{
    return bound == NO_COUNT ? count : MIN(count, bound);
}

static int profile_target(const struct profile *profile)
{
    if (profile->app->phase != PHASE_ADMITTED || app_is_held(profile->app))
        return 0;
    int requested = profile_requested(profile), floor = profile_floor(profile);
    return at_most(at_most(MAX(requested, floor), profile->scaling.cap), profile->max);
}

static int profile_goal(const struct engine *engine, const struct profile *profile)
{
    int goal = profile->target, active = profile_active(profile);
    if (queue_has_outside_quota(profile->app->work.queue)) {
        int unspent = profile->quota - profile->draining;
        goal = MIN(goal, MAX(unspent, MIN(active, profile->quota)));
    }
    if (goal < profile_least(profile))
        return 0;
    if (profile->app->lost_ms || profile_backs_off(engine, profile))
        goal = MIN(goal, active);
    return profile->scaling.failed ? MIN(goal, profile->granted) : goal;
}

static void drain_for_hold(struct engine *engine, struct app *app, enum hold_owner owner)
{
    const struct hold *hold = &app->holds[owner];
    if (!hold->active || hold_obstacle(app, owner, hold->force))
        return;
    char by[REASON_SIZE];
    text_format(by, sizeof by, "%s%s", owner == HOLD_POLICY ? "policy " : "",
                text_or_empty(hold->by));
    const struct drain drain = {DECISION_DRAIN, hold->force, by, "the app is held"};
    app_each_executor (executor, app)
        executor_drain(engine, executor, &drain);
}

static void drain_above(struct engine *engine, struct profile *profile, int bound,
                        const struct drain *drain)
{
    if (bound != NO_COUNT)
        profile_drain_to(engine, profile, bound, drain);
}

/* A driver's own lower request is not among these: its executors may hold shuffle data. */
static void drain_for_bounds(struct engine *engine, struct profile *profile)
{
    const struct app *app = profile->app;
    const struct scaling *scaling = &profile->scaling;
    if (queue_has_outside_quota(app->work.queue) && profile_active(profile) > profile->quota)
        drain_above(
            engine, profile, profile->quota,
            &(struct drain){DECISION_RECLAIM, true, BY_DAMPER,
                            profile->quota_reason ? profile->quota_reason : "its quota fell"});
    if (app_drain_obstacle(app))
        return;
    drain_above(engine, profile, profile->override,
                &(struct drain){DECISION_DRAIN, false, BY_DAMPER, "it is above the override"});
    drain_above(engine, profile, profile->max,
                &(struct drain){DECISION_DRAIN, false, BY_DAMPER, "it is above the profile's max"});
    if (app->rank.protect ||
        at_most(profile_active(profile), scaling->drain_cap) == profile_active(profile))
        return;
    char by[REASON_SIZE];
    text_format(by, sizeof by, "policy %s", text_or_empty(scaling->drain_policy));
    drain_above(engine, profile, scaling->drain_cap,
                &(struct drain){DECISION_DRAIN, false, by,
                                scaling->drain_reason});
}

static void set_target(struct engine *engine, struct profile *profile)
{
    int before = profile->target;
    profile->target = profile_target(profile);
    if (profile->target == before)
        return;
    char by[REASON_SIZE], reason[EXPLAIN_TEXT_SIZE];
    app_mark_changed(engine, profile->app);
    app_wishes_changed(engine, profile->app);
    if (engine->record)
        engine_record_counts(engine, (struct decision){.kind = DECISION_TARGET,
                                                       .profile = profile,
                                                       .from = before,
                                                       .to = profile->target,
                                                       .by = explain_target_by(profile, by),
                                                       .reason = explain_target(profile, reason)});
}

static void set_goal(struct engine *engine, struct profile *profile)
{
    char by[REASON_SIZE], reason[EXPLAIN_TEXT_SIZE] = "";
    int goal = profile->work.goal = profile_goal(engine, profile);
    int active = profile_active(profile);
    profile_review_yielding(engine, profile);
    if (profile->work.plan < profile_least(profile) && profile->work.plan > active)
        profile_lower_grant(engine, profile, active, BY_DAMPER,
                            "that is less than the profile's min");
    bool cuts = profile->granted > goal || (profile->launching && active > goal);
    if (!cuts) {
        profile_lower_grant(engine, profile, goal, NULL, NULL);
        return;
    }
    if (goal < profile->target)
        explain_goal(engine, profile, reason);
    else if (!*explain_target(profile, reason))
        text_format(reason, sizeof reason, "fewer are requested");
    const struct drain drain = {DECISION_DRAIN, false, explain_target_by(profile, by), reason};
    profile_lower_grant(engine, profile, goal, drain.by, drain.reason);
    profile_drain_to(engine, profile, MAX(goal, profile->running), &drain);
}

void app_retarget(struct engine *engine, struct app *app)
{
    app_each_profile (profile, app)
        set_target(engine, profile);
    if (!app->work.queue)
        return;
    app_each_profile (profile, app)
        set_goal(engine, profile);
    for (enum hold_owner owner = 0; owner < HOLD_OWNERS; owner++)
        drain_for_hold(engine, app, owner);
    app_each_profile (profile, app)
        drain_for_bounds(engine, profile);
}

void engine_set_quota(struct engine *engine, struct profile *profile, int count, const char *reason)
{
    text_set(&profile->quota_reason, reason);
    count = MIN(MAX(count, 0), EXECUTORS_MAX);
    if (profile->quota == count)
        return;
    profile->quota = count;
    app_mark_changed(engine, profile->app);
    app_touch(engine, profile->app);
}
