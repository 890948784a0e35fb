/* The invariants Hold generation, Targets, Capabilities, Ledger, Durability and Scope of
 * docs/architecture.md, and what must hold of a settled cluster. promises.c, troubles.c and gates.c
 * have the rest. */
#include <inttypes.h>
#include <string.h>

#include "fixture.h"
#include "recount.h"

/* Whether a hold should have taken this executor. */
static bool is_held_away(const struct executor *executor)
{
    const struct app *app = executor->app;
    if (profile_is_head(executor->profile) || app->preexisting)
        return false;
    for (int owner = 0; owner < HOLD_OWNERS; owner++) {
        const struct hold *hold = &app->holds[owner];
        if (!hold->active || (owner == HOLD_POLICY && app->rank.protect))
            continue;
        if (hold->force ? can_drain(app) || can_kill(app)
                        : can_drain(app) && app->shuffle != SHUFFLE_LOCAL && !executor->pinned)
            return true;
    }
    return false;
}

void check_decision(struct world *world, const struct decision *decision)
{
    const struct executor *executor = decision->executor;
    const struct app *app = decision->app;
    if (decision->kind == DECISION_KILL)
        MUST(world->now_ms >= executor->details->deadline_ms && executor->details->deadline_ms,
             "capabilities: a kill before drain_timeout");
    check_promises(world, decision);
    if (decision->kind == DECISION_HEAD) {
        check_head(world, app);
        world->is_still = false; /* only now can its app claim executors */
    }
    bool ours = (decision->kind == DECISION_DRAIN || decision->kind == DECISION_RECLAIM) &&
                !strstr(decision->reason, "by its driver") && !text_equal(app->queue, "kueue");
    if (!ours)
        return;
    MUST(!executor->started_ms || can_drain(app) || can_kill(app) || executor->overrun,
         "capabilities: %s can neither drain nor be killed, and drains", app->id);
    MUST(!app->preexisting || (executor->evicted && decision->kind == DECISION_RECLAIM),
         "graceful: preexisting %s gives way to something other than a forced claim", app->id);
    MUST(!executor->started_ms || !strstr(decision->reason, "fewer are requested"),
         "targets: a lower request drains %s", app->id);
    MUST(!strstr(decision->reason, "is held") || app_is_held(app),
         "hold generation: an old hold drains %s", app->id);
}

static void check_executors_advance(struct world *world, const struct app *app,
                                    const struct app *before)
{
    app_each_executor (executor, app) {
        if (!executor->work.changed.list)
            continue;
        const struct executor *old = app_executor(before, executor->id);
        MUST(!old || old->state <= executor->state, "%s executor %s went back", app->id,
             executor->id);
    }
}

static bool was_enlarged(const struct slot *slot, const struct profile *profile,
                         const struct app *before)
{
    const struct profile *old = before ? app_profile(before, profile->id) : NULL;
    if (profile_is_head(profile))
        old = before ? before->head : NULL;
    int paid = old ? old->granted : 0;
    if (text_equal(profile->app->allocator, "external"))
        return profile->granted > paid && profile->granted > count(profile).active;
    if (slot && slot->has_adopted) /* what runs already is granted at no cost */
        return false;
    return profile->granted > paid && (!old || profile->granted > count(old).active);
}

void check_transition(struct world *world)
{
    struct books books = {.count = 0};
    list_each (app, &engine_changes(world->engine)->apps, struct app, work.changed) {
        const struct app *before = stored_app(world, app->id);
        if (before) {
            MUST(app->version > before->version, "durability: %s changed under one version",
                 app->id);
            MUST(app->hold_generation >= before->hold_generation, "hold generation: it fell");
            check_executors_advance(world, app, before);
            app_each_profile (old, before)
                MUST(!old->pool || text_equal(old->pool, app_profile(app, old->id)->pool),
                     "ledger: %s/%s has left its pool", app->id, old->id);
        }
        app_each_with_head (profile, app) {
            if (!was_enlarged(slot_of(world, app->id), profile, before))
                continue;
            if (!books.count)
                open_books(world, &books);
            for (int r = 0; r < KINDS; r++)
                MUST(!size_of(profile, r) || spare_for(world, &books, profile, r) >= 0,
                     "ledger: the grant of %s/%s passes a limit on %s", app->id, profile->id,
                     resources[r]);
            MUST(profile->granted >= profile->min ||
                     profile->granted >= profile_requested(profile) ||
                     profile->granted <= count(profile).active,
                 "%s/%s is granted less than its min", app->id, profile->id);
            MUST(!text_equal(app->queue, "kueue") || profile_is_head(profile) ||
                     profile->granted <= count(profile).active ||
                     profile->granted + count(profile).draining <= profile->quota,
                 "ledger: the grant of %s/%s passes its outside quota", app->id, profile->id);
        }
    }
}

static int expected_target(const struct profile *profile, const int *counts)
{
    if (profile->app->phase != PHASE_ADMITTED || app_is_held(profile->app))
        return 0;
    int target =
        counts[SOURCE_OVERRIDE] != NO_COUNT ? counts[SOURCE_OVERRIDE] : counts[SOURCE_EXPLICIT];
    if (target == NO_COUNT)
        target = MAX(counts[SOURCE_INFERRED], is_gated(profile->app) ? 0 : profile->scaling.floor);
    if (profile->scaling.cap != NO_COUNT && target > profile->scaling.cap)
        target = profile->scaling.cap;
    return profile->max != NO_COUNT && target > profile->max ? profile->max : target;
}

static void check_intent(struct world *world, const struct app *app, const struct intent *intent)
{
    for (size_t i = 0; i < app->profile_count; i++) {
        const struct profile *profile = app->profiles[i];
        const int *counts = intent->counts[i];
        MUST(profile->inferred == counts[SOURCE_INFERRED] &&
                 profile->explicit == counts[SOURCE_EXPLICIT] &&
                 profile->override == counts[SOURCE_OVERRIDE],
             "targets: %s/%s has lost what was asked", app->id, profile->id);
        MUST(profile->target == expected_target(profile, counts), "targets: %s/%s has %d, not %d",
             app->id, profile->id, profile->target, expected_target(profile, counts));
        MUST(profile->granted <= profile->target, "targets: %s is granted above its target",
             app->id);
    }
    if (app_has_ended(app))
        return;
    for (int owner = 0; owner < HOLD_POLICY; owner++)
        MUST(app->holds[owner].active == intent->holds[owner],
             "scope: the %s's hold on %s is not as its owner left it", hold_owner_names[owner],
             app->id);
    MUST(app->hold_generation % 2 == app_is_held(app), "hold generation: %s is out of step",
         app->id);
}

static void check_app(struct world *world, const struct app *app)
{
    const struct app *stored = stored_app(world, app->id);
    MUST(stored && apps_match(app, stored), "durability: %s differs from the store", app->id);
    const struct slot *slot = slot_of(world, app->id);
    if (slot)
        check_intent(world, app, &slot->intent);
    app_each_with_head (profile, app) {
        struct counts counts = count(profile);
        MUST(counts.running == profile->running && counts.draining == profile->draining &&
                 counts.active == profile->launching + profile->running,
             "ledger: %s is miscounted", app->id);
    }
    app_each_executor (executor, app)
        MUST(executor->state >= EXECUTOR_DRAINING || !is_held_away(executor) ||
                 (app->work.lacks_allocator && !has_forced_hold(app)),
             "hold generation: held %s keeps an executor", app->id);
    if (app->tenant && app->phase == PHASE_ADMITTED)
        MUST(queue_name_within(app->queue, "ml") && app->rank.priority <= 0,
             "scope: %s has left its tenant's", app->id);
}

void check_stored(struct world *world)
{
    struct books books;
    open_books(world, &books);
    MUST(books.count == world->stored_count, "durability: the store has other apps");
    for (size_t i = 0; i < books.count; i++)
        check_app(world, books.apps[i]);
    const struct queue *root = engine_queue(world->engine, "");
    for (const struct queue *queue = root; queue; queue = queue_next(queue, root)) {
        struct room sum = total(&books, queue->name, NULL);
        MUST(memcmp(&sum, &queue->account.charged, sizeof sum) == 0, "ledger: queue \"%s\" is off",
             queue->name);
        for (const struct queue *own = queue->next_pool; own; own = own->next_pool) {
            sum = total_in(&books, queue->name, own->pool->name);
            MUST(room_equal(&sum, &own->account.charged), "ledger: queue \"%s\" is off in pool %s",
                 queue->name, own->pool->name);
        }
        tree_each (account, &queue->users, struct account, by_user) {
            sum = total(&books, queue->name,
                        &(struct app){.user = account->user, .tenant = account->tenant});
            MUST(memcmp(&sum, &account->charged, sizeof sum) == 0, "ledger: user %s is off",
                 account->user);
        }
    }
    for (const struct pod *pod = world->pods; pod < world->pods + world->pod_count; pod++) {
        const struct app *app = engine_app(world->engine, pod->app);
        const struct executor *executor = app ? app_executor(app, pod->id) : NULL;
        MUST(executor && executor->state != EXECUTOR_GONE,
             "ledger: %s executor %s exists and is not charged", pod->app, pod->id);
    }
}

static int64_t saved_over(const struct profile *profile, int r)
{
    int64_t saved = 0;
    for (struct account *const *account = accounts_of(profile); *account; account++)
        saved += (*account)->reserved.of[r];
    return saved;
}

/* An overrun that cannot be ended takes nothing from others' plans, so a plan in its own queue goes
 * on waiting for its room, and keeps as much in the queues above. */
static bool plan_waits_for_overrun(const struct books *books)
{
    for (size_t i = 0; i < books->count; i++) {
        app_each_profile (profile, books->apps[i])
            for (struct account *const *own = accounts_of(profile);
                 profile->work.overrun.executors && *own; own++)
                if (((*own)->user || !(*own)->queue->first_child) && (*own)->awaiting.root)
                    return true;
    }
    return false;
}

void check_settled(struct world *world)
{
    struct books books;
    open_books(world, &books);
    bool waits_for_overrun = plan_waits_for_overrun(&books);
    for (size_t i = 0; i < books.count; i++) {
        const struct app *app = books.apps[i];
        app_each_executor (executor, app) {
            bool is_settled = executor->state == EXECUTOR_RUNNING ||
                              executor->state == EXECUTOR_GONE ||
                              (executor->state == EXECUTOR_LAUNCHING && app->lost_ms);
            MUST(is_settled || executor->details->stuck || is_out_of_reach(world, app),
                 "%s executor %s is stuck on the way", app->id, executor->id);
        }
        app_each_profile (profile, app) {
            world->waits_across_pools += profile->work.claim.is_overall;
            int step = next_step(world, profile);
            bool fits = step > 0;
            for (int r = 0; fits && r < KINDS; r++)
                fits =
                    !size_of(profile, r) || step * size_of(profile, r) + saved_over(profile, r) <=
                                                spare_for(world, &books, profile, r);
            MUST(!fits || waits_for_overrun, "room is idle that %s/%s could use", app->id,
                 profile->id);
        }
    }
}
