/* The reasons behind a profile's counts. They are worked out when asked for, from the state and the
 * planner's indexes, so they cannot go stale and a pass pays nothing for them. */
#include "base/units.h"
#include "engine/planner.h"

const char *with_reason(char *out, const char *what, const char *why)
{
    return SAY(out, "%s%s%s", what, why && *why ? ": " : "", text_or_empty(why));
}

/* The policy whose cap or floor is the target, or NULL. */
static const char *deciding_policy(const struct profile *profile)
{
    const struct scaling *scaling = &profile->scaling;
    int requested = profile_requested(profile);
    if (profile->app->phase != PHASE_ADMITTED || profile->target == requested)
        return NULL;
    if (profile->target > requested)
        return text_or_empty(scaling->floor_policy);
    return profile->target == scaling->cap ? text_or_empty(scaling->cap_policy) : NULL;
}

const char *explain_target_by(const struct profile *profile, char *out)
{
    enum hold_owner owner = app_first_holder(profile->app);
    const char *policy = deciding_policy(profile);
    if (owner < HOLD_OWNERS)
        return hold_describe_by(owner, profile->app->holds[owner].by, out);
    return text_format(out, REASON_SIZE, "%s%s", policy ? "policy " : BY_DAMPER,
                       text_or_empty(policy));
}

const char *explain_target(const struct profile *profile, char *out)
{
    const struct app *app = profile->app;
    char what[REASON_SIZE];
    enum hold_owner owner = app_first_holder(app);
    const char *policy = deciding_policy(profile);
    if (app->phase == PHASE_WAITING && app->suspension)
        return with_reason(out, "suspended", app->suspension);
    if (app->phase != PHASE_ADMITTED)
        return with_reason(out, app_phase_names[app->phase], app_reason(app));
    if (profile->admission != PROFILE_ADMITTED)
        return SAY(out, "%s", text_or_empty(profile->admission_reason));
    if (owner < HOLD_OWNERS && profile->target == 0) {
        text_format(what, sizeof what, "held by %s %s", hold_owner_names[owner],
                    text_or_empty(app->holds[owner].by));
        return with_reason(out, what, app->holds[owner].reason);
    }
    if (policy) {
        text_format(what, sizeof what, "policy %s %s %d%s", policy,
                    profile->target > profile_requested(profile) ? "keeps at least" : "caps it at",
                    profile->target, profile->scaling.failed ? ", and a policy is failing" : "");
        return with_reason(out, what, profile->scaling.reason);
    }
    if (profile->target < profile_requested(profile))
        return SAY(out, "the profile's max is %d", profile->max);
    return SAY(out, "%s", "");
}

const char *explain_grant_bound(const struct profile *profile, char *out)
{
    int cap = profile->work.can.gates ? profile->scaling.cap : NO_COUNT;
    bool is_quota = queue_has_outside_quota(profile->app->work.queue) &&
                    (cap == NO_COUNT || profile->quota <= cap);
    return SAY(out, "%d that still drain count against its %s", profile->draining,
               is_quota ? "quota" : "cap");
}

const char *explain_goal(const struct engine *engine, const struct profile *profile, char *out)
{
    char what[REASON_SIZE];
    if (profile->app->suspension)
        return with_reason(out, "suspended", profile->app->suspension);
    if (profile_is_head(profile) && !profile->app->lost_ms)
        return head_explain(engine, profile->app, out);
    if (profile->target < profile_least(profile))
        return SAY(out, "the target of %d is below the profile's min of %d", profile->target,
                   profile->min);
    if (profile->app->lost_ms)
        return SAY(out, "%s", app_reason(profile->app));
    if (profile_backs_off(engine, profile))
        return with_reason(out, "backing off after a failure", profile->last_error);
    if (app_awaits_head(profile->app))
        return SAY(out, "its head has not been let through");
    if (profile->work.overrun.executors)
        return SAY(out, "it may not grow until it has released what it started beyond its grant");
    if (profile->app->work.awaits_turn)
        return with_reason(out, "it may not grow yet", profile->app->work.awaits_turn);
    if (profile->app->work.deferred.list || profile->app->work.resuming.list)
        return SAY(out, "it is in line for room");
    if (profile->scaling.failed)
        return with_reason(out, "a policy failed, so it may not grow", profile->scaling.reason);
    if (profile->work.can.gates && gate_bound(profile, out) < profile->target)
        return out;
    if (profile->app->work.attached &&
        profile->work.planned.executors + tenant_may_plan(engine, profile, what) <
            profile_step_up(profile))
        return SAY(out, "%s", what);
    if (!queue_has_outside_quota(engine_queue(engine, profile->app->queue)))
        return SAY(out, "it is in line for room");
    text_format(what, sizeof what, "the quota of queue %s admits %d", profile->app->queue,
                profile->quota);
    return with_reason(out, what, profile->quota_reason);
}

const struct account *profile_find_limit(const struct profile *profile, int *resource)
{
    if (!profile->work.claim.kinds)
        return NULL;
    struct room need = room_times(&profile->work.size, MAX(profile->work.claim.executors, 1));
    const struct account *account = ledger_shortage(profile, &need);
    if (account)
        *resource = g_bit_nth_lsf(account_lacks(account, &need), -1);
    return account;
}

/* Why only a forced cause takes the holder's next executor, where that is COST_EVICTION. */
static const char *eviction_cause(const struct profile *holder)
{
    if (holder->app->lost_ms)
        return "an app whose driver is lost";
    if (!holder->work.leaves_by.drain)
        return "executors that cannot drain";
    if (holder->work.can.gates && profile_underway(holder) == 1)
        return "a gated app's last executor";
    return "executors that have not yet run for min_runtime";
}

/* Says so if the profile is owed room that its holder cannot be made to give up. */
static bool explain_obstacle(const struct profile *profile, const struct account *account, int r,
                             const char *resource, char *out)
{
    static const char *const causes[COSTS] = {
        [COST_PINNED] = "pinned executors",
        [COST_PROTECTED] = "a protected app",
        [COST_PREEXISTING] = "an app that ran before its namespace was governed",
        [COST_NEVER] = "executors that Damper can neither drain nor kill",
    };
    const struct profile *holder = victim_out_of_reach(profile, account->queue, 1U << r);
    const char *cause = holder ? causes[holder->work.holding.cost] : NULL;
    if (holder && holder->work.holding.cost == COST_EVICTION)
        cause = eviction_cause(holder);
    if (cause)
        SAY(out, "it is owed more %s, which is held in queue %s by %s", resource,
            holder->app->queue, cause);
    return cause != NULL;
}

/* Why the cluster has started none of the profile's executors, if it has said so; else NULL. One
 * that only waits its turn at a batch scheduler is no trouble. */
static const char *why_none_has_started(const struct profile *profile)
{
    enum { LOOKED_AT_MAX = 16 }; /* the newest may not have been heard of yet */
    int left = profile->running ? 0 : LOOKED_AT_MAX;
    tree_each (executor, &profile->work.drain_order, struct executor, work.in_profile) {
        if (left-- == 0)
            break;
        if (executor->details->note && executor->details->deadline_ms)
            return executor->details->note;
    }
    return NULL;
}

static int count_draining(const struct app *app)
{
    int count = 0;
    app_each_profile (profile, app)
        count += profile->draining;
    return count;
}

/* "" if it is only at its share and none of its executors starts, since more would not help. */
static const char *explain_limit(const struct engine *engine, const struct profile *profile,
                                 const struct account *account, int r, char *out)
{
    char where[REASON_SIZE];
    const struct app *app = profile->app;
    const struct queue *leaf = profile_leaf_in(profile, account->queue);
    const char *resource = engine_resource_name(engine, r);
    struct unit_text limit = quantity_format(resource, account->limit.of[r]);
    int64_t spare = account->limit.of[r] - account->planned.of[r];
    int64_t need = profile->work.size.of[r] * profile->work.claim.executors;
    account_describe(account, where, sizeof where);
    if (!profile_is_head(profile) && account->heads.size.of[r] + need > account->limit.of[r] &&
        account->heads.count)
        return SAY(out, "heads take %s of the %s %s of %s, which leaves too little for it",
                   quantity_format(resource, account->heads.size.of[r]).text, limit.text, resource,
                   where);
    if (profile->work.claim.executors > 1 && !profile->work.planned.executors &&
        claim_out_of_reach(profile, leaf))
        return SAY(out,
                   "its min of %d does not fit beside what other queues use of their "
                   "guarantees, so no room is saved up for it",
                   profile->min);
    if (spare > 0 && spare >= need)
        return SAY(out, "the free %s in %s is being saved up for an app that is ahead in line",
                   resource, where);
    if (spare > 0 && account->reserver == app)
        return SAY(out, "%s has %s of its %s %s free, which is being saved up until there is %s",
                   where, quantity_format(resource, spare).text, limit.text, resource,
                   quantity_format(resource, need).text);
    if (account->withheld.of[r] > 0)
        return SAY(out,
                   "%s of the %s %s of %s cannot be freed, since stuck executors or suspended apps "
                   "hold it: \"damper explain\" names them",
                   quantity_format(resource, account->withheld.of[r]).text, limit.text, resource,
                   where);
    if (!account->user && explain_obstacle(profile, account, r, resource, out))
        return out;
    if (spare < need && account->limit.of[r] - account->charged.of[r] >= need)
        return SAY(out, "the free %s in %s is kept for an app that waits for executors to drain",
                   resource, where);
    bool shared = !account->user && account->queue != leaf &&
                  leaf->account.planned.of[r] < account->planned.of[r];
    const char *bound = account->queue->parent ? "max" : "capacity";
    if (account->user)
        bound = "limit";
    if (!shared && spare > 0)
        return SAY(out, "%s is at its %s of %s %s: %s is left, and it needs %s", where, bound,
                   limit.text, resource, quantity_format(resource, spare).text,
                   quantity_format(resource, need).text);
    if (!shared)
        return SAY(out, "%s is at its %s of %s %s", where, bound, limit.text, resource);
    struct room step = claim_room(profile);
    bool is_owed = queue_covers(leaf, &step) || !leaf->account.planned.of[r];
    if (is_owed && account->awaiting.count && count_draining(app))
        return SAY(out, "the %s that its %d draining executor%s in %s goes to other apps", resource,
                   count_draining(app), count_draining(app) == 1 ? " holds" : "s hold", where);
    if (!is_owed && why_none_has_started(profile))
        return SAY(out, "%s", "");
    if (is_owed)
        return SAY(out, "all %s %s of %s is taken by apps that cannot be made to give it up",
                   limit.text, resource, where);
    return SAY(out, "queue %s is at its share of the %s %s of %s", app->queue, limit.text, resource,
               where);
}

/* Why it may not take room from others, or "". */
static const char *explain_restraint(const struct engine *engine, const struct profile *profile,
                                     char *out)
{
    const struct app *app = profile->app;
    if (profile->reclaim_after_ms > engine->now_ms)
        return with_reason(out,
                           "it took room from others and did not use it, so it takes no more "
                           "for a while",
                           profile->last_error);
    if (profile_is_proving_itself(profile))
        return SAY(out, "it once took room from others and did not use it, so it takes more only "
                        "when what it has now has run for a while");
    if (app_backs_off_from_churn(engine, app))
        return SAY(out, "it has been taking turns with other apps at draining each other, so for "
                        "a while it waits for free room");
    if (!app->work.queue->reclaim.reasons)
        return SAY(out, "it waits for free room, since reclaim is off in queue %s", app->queue);
    return SAY(out, "%s", "");
}

/* If the cluster starts none of its executors, that matters more than the room that it lacks. */
static const char *explain_shortage(const struct engine *engine, const struct profile *profile,
                                    const struct account *limit, int r, char *out)
{
    char room[EXPLAIN_TEXT_SIZE];
    if (limit->user || !*explain_restraint(engine, profile, room))
        explain_limit(engine, profile, limit, r, room);
    const char *note = why_none_has_started(profile);
    if (!note)
        return SAY(out, "%s", room);
    return SAY(out, "none of its executors has started: %.250s%s%s", note, *room ? "; also, " : "",
               room);
}

static bool could_ever_fit(const struct engine *engine, const struct profile *profile,
                           struct error *error)
{
    profile_each_leaf (leaf, profile)
        if (!profile_check_fit(engine, profile, leaf, error))
            return false;
    return true;
}

/* An evaluation has no steps to show, so its one reason has both the target's and the limit. */
static const char *explain_estimate(const struct profile *profile, char *out)
{
    char target[EXPLAIN_TEXT_SIZE];
    const char *joint = *explain_target(profile, target) ? "; " : "";
    if (profile->quota_reason)
        return SAY(out, "%s%s%s", target, joint, profile->quota_reason);
    return SAY(out, "%s%sthat is what could start in queue %s now", target, joint,
               profile->app->queue);
}

const char *explain_grant(const struct engine *engine, const struct profile *profile, char *out)
{
    int resource = 0;
    if (profile->granted >= profile->target)
        return SAY(out, "%s", "");
    if (!profile->app->work.attached && profile->scaling.failed)
        return explain_goal(engine, profile, out);
    if (!profile->app->work.attached)
        return explain_estimate(profile, out);
    if (profile->app->suspension)
        return explain_goal(engine, profile, out);
    struct error error;
    if (profile->real_resources.count && !profile_is_head(profile) &&
        !could_ever_fit(engine, profile, &error))
        return SAY(
            out,
            "the cluster makes its executors larger than registered, so %s: raise the limit, "
            "or submit the app again with less",
            error.message);
    if (profile->work.plan > profile->granted && profile->granted >= profile_grant_bound(profile))
        return explain_grant_bound(profile, out);
    if (profile->work.plan > profile->granted)
        return SAY(out, "room for %d more is on its way, once executors have drained",
                   profile->work.plan - profile->granted);
    const struct account *limit = profile_find_limit(profile, &resource);
    if (limit)
        return explain_shortage(engine, profile, limit, resource, out);
    if (profile->work.goal < profile->target)
        return explain_goal(engine, profile, out);
    return SAY(out, "it is in line for room");
}

static bool waits_to_launch(const struct profile *profile)
{
    const struct tenant *tenant = profile->app->work.tenant;
    return tenant && profile->work.can.launches && profile_active(profile) < profile->granted &&
           (tenant->launches >= tenant->limits->launches ||
            !tenant_user_may_launch(tenant, profile->app->work.user));
}

const char *explain_running(const struct profile *profile, char *out)
{
    char what[REASON_SIZE];
    const struct tenant *tenant = profile->app->work.tenant;
    if (waits_to_launch(profile) && tenant->launches < tenant->limits->launches)
        return SAY(out,
                   "%s has one person's part of tenant %s's limits.launches of %zu: %d more wait "
                   "until some of those have started",
                   profile->app->user, tenant->name, tenant->limits->launches,
                   profile->granted - profile_active(profile));
    if (waits_to_launch(profile))
        return SAY(
            out,
            "tenant %s has its limits.launches of %zu: %d more wait until some of those have "
            "started",
            tenant->name, tenant->limits->launches, profile->granted - profile_active(profile));
    if (profile->launching) {
        const struct executor *newest =
            container_of(tree_first(&profile->work.drain_order), struct executor, work.in_profile);
        text_format(what, sizeof what, "%d still launching", profile->launching);
        return with_reason(out, what,
                           newest->details->note ? newest->details->note : profile->last_error);
    }
    if (profile->running < profile->granted)
        return with_reason(out, "the rest have not been started yet", profile->last_error);
    if (profile->running > profile->granted && !profile_is_head(profile))
        return SAY(out, "running executors stay until %s",
                   profile->work.can.gates ? "they finish" : "the driver releases them");
    return profile->draining ? SAY(out, "%d more draining", profile->draining) : SAY(out, "%s", "");
}

const char *engine_profile_reason(const struct engine *engine, const struct profile *profile,
                                  char out[EXPLAIN_TEXT_SIZE])
{
    if (profile->app->observed)
        return SAY(out, "%s", "");
    if (*explain_grant(engine, profile, out) || *explain_target(profile, out))
        return out;
    const struct executor *newest =
        owner_of(tree_first(&profile->work.drain_order), struct executor, work.in_profile);
    return (newest && newest->details->note) || waits_to_launch(profile)
               ? explain_running(profile, out)
               : out;
}
