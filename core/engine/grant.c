/* Turns plans into grants as the room really comes free, and grants into launches. */
#include <inttypes.h>

#include "engine/explain.h"
#include "engine/planner.h"

static void record_grant(struct engine *engine, struct profile *profile, const char *by,
                         const char *reason)
{
    if (profile->granted == profile->work.recorded_grant)
        return;
    app_mark_changed(engine, profile->app);
    engine_record_counts(engine, (struct decision){.kind = DECISION_GRANT,
                                                   .profile = profile,
                                                   .from = profile->work.recorded_grant,
                                                   .to = profile->granted,
                                                   .by = by,
                                                   .reason = reason});
    profile->work.recorded_grant = profile->granted;
}

void profile_lower_grant(struct engine *engine, struct profile *profile, int most, const char *by,
                         const char *reason)
{
    profile->work.plan = MIN(profile->work.plan, most);
    if (profile->granted > most) {
        profile->granted = most;
        if (most < profile->work.recorded_grant)
            record_grant(engine, profile, by, reason);
    }
    ledger_update(engine, profile);
}

/* The executors that it is charged for, apart from those that drain. */
static int profile_paid(const struct profile *profile)
{
    return MAX(profile->granted, profile_active(profile));
}

static void grant_up_to(struct engine *engine, struct profile *profile, int most)
{
    int active = profile_active(profile), granted = most;
    if (queue_has_outside_quota(profile->app->work.queue))
        granted = MIN(granted, MAX(profile->quota - profile->draining, active));
    app_each_account (account, profile->app) {
        int fits = account_fits(account, &profile->work.size);
        granted = MIN(granted, profile_paid(profile) + fits);
    }
    if (granted > profile->granted && (granted >= profile_least(profile) || granted <= active)) {
        profile->granted = granted;
        profile->work.progress_ms = engine->now_ms;
        ledger_update(engine, profile);
        plan_reconsider(engine, profile->app);
    }
}

static void promise(struct engine *engine, struct account *account, const struct profile *profile,
                    int executors)
{
    room_add(&account->promised, &profile->work.size, executors);
    list_append(&engine->granting, &account->granting);
}

/* ---- Plans that are forced go first ---- */

/* How much of its plan is neither granted nor promised, and fits its user's limits and those of its
 * queues up to `top`. Nobody is forced to make room in those. */
static int owed_below(const struct profile *profile, const struct queue *top)
{
    int owed = profile->work.plan - profile_paid(profile) - profile->work.promised;
    app_each_account (account, profile->app) {
        if (!account->user && (!top || account->queue->depth < top->depth))
            break;
        int fits = account_fits(account, &profile->work.size);
        owed = MIN(owed, fits);
    }
    return owed;
}

/* Grants what is free of `owed`, and makes sure of the rest. True if that started a drain. */
static bool force_plan(struct engine *engine, struct profile *profile, int owed,
                       const struct queue *covering)
{
    int most = profile_paid(profile) + profile->work.promised + owed;
    if (owed <= 0 || most < profile_least(profile))
        return false;
    grant_up_to(engine, profile, most);
    int rest = most - profile_paid(profile) - profile->work.promised;
    if (rest <= 0)
        return false;
    profile->work.promised += rest;
    app_each_account (account, profile->app)
        promise(engine, account, profile, rest);
    return deadlines_secure(engine, profile, covering);
}

static bool may_force(const struct engine *engine, const struct profile *profile, unsigned reasons)
{
    const struct reclaim_rules *rules = &profile->app->work.queue->reclaim;
    return rules->reasons & rules->force & reasons && profile_is_trusted(engine, profile);
}

/* Forces what the guarantee of the profile's queue at that depth covers now. The queue's own
 * draining executors count against it, so that a graceful preemption inside it stays graceful. */
static bool force_by_guarantee(struct engine *engine, struct profile *profile, int depth,
                               bool renewing)
{
    const struct queue *queue = profile->app->work.queue;
    while (queue->depth > depth)
        queue = queue->parent;
    if (queue->depth != depth || !queue->guarantees ||
        !may_force(engine, profile, RECLAIM_GUARANTEE))
        return false;
    int owed = owed_below(profile, queue);
    if (renewing)
        owed = MIN(owed, profile->work.promised_before);
    int covered = account_fits_within(&queue->account, &queue->covered, &profile->work.size);
    owed = MIN(owed, covered);
    if (renewing)
        profile->work.promised_before -= MAX(owed, 0);
    return force_plan(engine, profile, owed, queue);
}

/* A parent's guarantee includes its children's, so theirs are served first. */
static bool force_guarantees(struct engine *engine, bool renewing)
{
    bool drained = false;
    for (int depth = engine->layout.guarantee_depth; depth > 0; depth--) {
        for (struct link *link = engine->awaiting.first, *next; link; link = next) {
            struct profile *profile = container_of(link, struct profile, work.awaiting);
            next = link->next;
            if (force_by_guarantee(engine, profile, depth, renewing)) {
                drained = true;
                next = link->next; /* the victim may have left the list */
            }
        }
    }
    return drained;
}

/* Earlier promises are renewed before new ones are made. Otherwise a newcomer could get the room
 * that another has waited out drain_timeout for. */
static bool force_plans(struct engine *engine)
{
    bool drained = force_guarantees(engine, true);
    drained |= force_guarantees(engine, false);
    list_each (profile, &engine->awaiting, struct profile, work.awaiting)
        if (may_force(engine, profile, RECLAIM_PRIORITY | RECLAIM_SHARE))
            force_plan(engine, profile, owed_below(profile, NULL), NULL);
    return drained;
}

/* ---- The other plans, oldest first ---- */

static void grant_plan(struct engine *engine, struct profile *profile)
{
    grant_up_to(engine, profile, profile->work.plan);

    /* Later plans wait their turn where this one is short, or small ones would starve it. */
    int owed = profile->work.plan - profile_paid(profile) - profile->work.promised;
    profile->work.promised_before = profile->work.awaiting.list ? profile->work.promised : 0;
    profile->work.promised = 0;
    app_each_account (account, profile->app) {
        if (owed > account_fits(account, &profile->work.size)) {
            promise(engine, account, profile, owed);
            break;
        }
    }
}

void grant_room(struct engine *engine)
{
    deadlines_begin(engine);
    bool drained = force_plans(engine);
    list_each (profile, &engine->awaiting, struct profile, work.awaiting)
        grant_plan(engine, profile);
    deadlines_apply(engine);
    for (struct link *link; (link = list_shift(&engine->granting));) {
        struct account *account = container_of(link, struct account, granting);
        account->promised = account->leaving = (struct room){0};
    }
    engine->regrant = drained;
}

static void launch(struct engine *engine, struct profile *profile)
{
    struct app *app = profile->app;
    while (app->work.can.launches && profile_active(profile) < profile->granted) {
        char id[24];
        text_format(id, sizeof id, "%" PRId64, app->last_executor + 1);
        if (!executor_create(engine, profile, id)) {
            profile_back_off(engine, profile, "the server has no room to track more executors");
            return;
        }
        app->last_executor++;
    }
}

void grant_apply(struct engine *engine, struct app *app)
{
    bool starved = false;
    app_each_profile (profile, app) {
        char reason[EXPLAIN_TEXT_SIZE];
        if (profile->granted != profile->work.recorded_grant)
            record_grant(engine, profile, BY_DAMPER,
                         engine_profile_reason(engine, profile, reason));
        launch(engine, profile);
        if (!app->work.can.launches)
            ledger_update(engine, profile); /* its driver now hears of the grant */
        starved |= profile->granted < profile->target;
    }
    if (starved != (app->starved_since_ms != 0)) {
        app->starved_since_ms = starved ? engine->now_ms : 0;
        app_mark_changed(engine, app);
    }
}
