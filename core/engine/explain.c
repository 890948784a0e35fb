/* The whole explanation of a profile: the reason for each count, warnings, its place in line, and
 * who has the room. Unlike reasons.c it walks every app. */
#include "engine/explain.h"

#include "engine/planner.h"

/* Of the profile, or with NULL of the whole app. */
static const struct executor *find_stuck(const struct app *app, const struct profile *profile)
{
    app_each_executor (executor, app)
        if (executor->details->stuck && (!profile || executor->profile == profile))
            return executor;
    return NULL;
}

static const char *explain_stuck(const struct executor *executor, char *out)
{
    return SAY(out,
               "executor %s is stuck: %.300s; if it is certainly gone, an admin can run \"damper "
               "finish --force %s\"",
               executor->id, executor->details->stuck, executor->app->id);
}

const char *explain_holder(const struct app *app, char out[EXPLAIN_TEXT_SIZE])
{
    const struct executor *stuck = find_stuck(app, NULL);
    if (stuck)
        return explain_stuck(stuck, out);
    if (app->work.suspension == SUSPENSION_UNREACHABLE)
        return SAY(out,
                   "its executors cannot be reached: %.300s; if they are certainly gone, an admin "
                   "can run \"damper finish --force %s\"",
                   app->suspension, app->id);
    if (app->suspension)
        return with_reason(out, "it is suspended", app->suspension);
    if (app->head && app_has_ended(app) && profile_live(app->head))
        return SAY(out, "it has ended, and its driver's pod still runs: delete that pod");
    if (app->profile_count && app->profiles[0]->work.can.gates)
        return SAY(out, "Damper cannot end its pods without failing the job: they must finish, or "
                        "the job be deleted");
    return SAY(out, "Damper cannot kill its executors: its driver must release them, or the app be "
                    "finished");
}

static void explain_warning(const struct profile *profile, char *out)
{
    const struct app *app = profile->app;
    const struct hold *hold = &app->holds[HOLD_POLICY];
    const char *obstacle = hold->active ? hold_obstacle(profile, HOLD_POLICY, hold->force) : NULL;
    int cap = profile->scaling.cap, running = profile->running;
    const struct executor *stuck =
        profile->work.stranded.executors ? find_stuck(app, profile) : NULL;
    if (stuck) {
        explain_stuck(stuck, out);
        return;
    }
    if (app->suspension && (profile_live(profile) || !app_has_ended(app))) {
        if (profile_live(profile))
            explain_holder(app, out);
        else
            with_reason(out, "it is suspended", app->suspension);
        return;
    }
    if (profile_is_head(profile))
        return;
    if (profile->work.can.gates && profile->scaling.floor > profile_requested(profile)) {
        SAY(out, "the floor of policy %s does not apply: Damper makes no pods for a gated app",
            text_or_empty(profile->scaling.floor_policy));
        return;
    }
    if (obstacle) {
        SAY(out, "the hold of policy %s cannot drain the app and only stops growth: %s",
            text_or_empty(hold->by), obstacle);
        return;
    }
    if (profile->work.pinned && running > profile->target && running == profile->work.pinned &&
        profile->target < profile_requested(profile)) {
        SAY(out,
            "%d pinned executor%s data that cannot be made again: only a forced cause takes "
            "that away",
            running, running == 1 ? " stays, with" : "s stay, with");
        return;
    }
    obstacle = profile_drain_obstacle(profile);
    if (cap != NO_COUNT && running > cap) {
        const char *why =
            app->rank.protect ? "a policy protects it" : "the policy said drain = false";
        if (profile->work.can.gates && running == 1)
            why = "only a hold or a forced cause takes a gated app's last executor";
        SAY(out, "the cap of %d cannot drain the app and only stops growth: %s", cap,
            obstacle ? obstacle : why);
    } else if (obstacle && profile->override != NO_COUNT && running > profile->override) {
        SAY(out, "the override cannot drain the app and only stops growth: %s", obstacle);
    } else if (obstacle && running && app_is_held(app) && profile->work.can.gates) {
        SAY(out, "the hold cannot drain the app and only stops growth: %s", obstacle);
    } else if (obstacle && running && ledger_overdrawn(profile)) {
        SAY(out, "it is over a limit, which cannot drain the app and only stops growth: %s",
            obstacle);
    }
}

/* The app that the room is saved for, or else the one that has the most of it. */
static const struct app *find_rival(const struct engine *engine, const struct app *app,
                                    const struct account *limit, int r)
{
    if (limit->reserver && limit->reserver != app && limit->reserved.of[r] > 0)
        return limit->reserver;
    const struct app *rival = NULL;
    int64_t most = 0;
    tree_each (other, &engine->arrivals, struct app, work.by_arrival) {
        int64_t planned = 0;
        app_each_with_head (profile, other)
            planned +=
                profile_counts_against(profile, limit) ? profile->work.planned.room.of[r] : 0;
        if (other != app && planned > most) {
            rival = other;
            most = planned;
        }
    }
    return rival;
}

static void find_place_in_line(const struct engine *engine, const struct profile *profile,
                               struct explanation *out)
{
    if (!profile->work.claim.kinds)
        return;
    const struct queue *leaf = claim_line(profile)->queue;
    const struct position *ours = &profile->work.claim.place->entry.position;
    tree_each (app, &engine->arrivals, struct app, work.by_arrival) {
        if (app->work.queue != profile->app->work.queue)
            continue;
        app_each_with_head (other, app) {
            if (!other->work.claim.kinds || claim_line(other)->queue != leaf)
                continue;
            out->line++;
            out->place += position_compare(&other->work.claim.place->entry.position, ours) <= 0;
        }
    }
}

/* The account that a granted plan is short of until executors have drained, and the resource. */
static const struct account *find_wait(const struct profile *profile, int *resource)
{
    int owed = profile->work.plan - profile_paid(profile);
    struct room need = room_times(&profile->work.size, MAX(owed, 0));
    profile_each_account (account, profile) {
        struct room free = room_left(&account->limit, &account->charged);
        if (room_within(&need, &free))
            continue;
        *resource = g_bit_nth_lsf(room_beyond(&need, &free), -1);
        return account;
    }
    return NULL;
}

/* Whether the profile keeps room that it should give up, and that Damper cannot take by force. */
static bool withholds(const struct profile *profile, const struct app *claimant,
                      const struct account *limit, int r)
{
    const struct app *app = profile->app;
    const struct queue *queue = profile_leaf_in(profile, limit->queue);
    if (sparse_room(&profile->work.withheld)->of[r] > 0)
        return true;
    if (profile_is_head(profile))
        return app_has_ended(app) && profile->running && profile->work.size.of[r] > 0;
    if (app == claimant || profile->work.leaves_by.kill || profile->work.size.of[r] == 0)
        return false;
    if (profile->draining)
        return true;
    return profile->running && (app->lost_ms || !profile->work.leaves_by.drain) &&
           app->work.queue != claimant->work.queue &&
           queue->account.planned.of[r] > queue->covered.of[r];
}

static void find_unkillable(const struct engine *engine, const struct app *claimant,
                            const struct account *limit, int r, struct explanation *out)
{
    tree_each (app, &engine->apps, struct app, work.by_id) { /* an ended app may hold room too */
        bool is_holder = false;
        app_each_with_head (profile, app)
            is_holder |=
                profile_counts_against(profile, limit) && withholds(profile, claimant, limit, r);
        if (is_holder && out->unkillable_count < G_N_ELEMENTS(out->unkillable))
            out->unkillable[out->unkillable_count++] = app;
    }
}

void engine_explain(const struct engine *engine, const struct profile *profile,
                    struct explanation *out)
{
    static const char *const sources[] = {"the driver's estimate", "asked for by number",
                                          "an operator's override"};
    *out =
        (struct explanation){.steps = {{.name = "requested", .count = profile_requested(profile)},
                                       {.name = "target", .count = profile->target},
                                       {.name = "granted", .count = profile->granted},
                                       {.name = "running", .count = profile->running}}};
    enum demand_source source = profile_source(profile);
    bool silent = source == SOURCE_INFERRED && profile->inferred == NO_COUNT;
    SAY(out->steps[0].reason, "%s", silent ? "the driver has sent no demand" : sources[source]);
    if (profile_is_head(profile))
        SAY(out->steps[0].reason, "its driver");
    if (profile->app->observed) {
        SAY(out->steps[2].reason, "Damper only observes it, so this is simply what runs");
        return;
    }
    explain_target(profile, out->steps[1].reason);
    explain_grant(engine, profile, out->steps[2].reason);
    explain_running(profile, out->steps[3].reason);
    explain_warning(profile, out->warning);

    int resource = 0;
    find_place_in_line(engine, profile, out);
    if ((out->limit = profile_find_limit(profile, &resource))) {
        out->resource = engine_resource_name(engine, resource);
        out->rival = find_rival(engine, profile->app, out->limit, resource);
    }
    int awaited = 0;
    const struct account *wait = find_wait(profile, &awaited);
    if (wait)
        find_unkillable(engine, profile->app, wait, awaited, out);
    else if (out->limit)
        find_unkillable(engine, profile->app, out->limit, resource, out);
}
