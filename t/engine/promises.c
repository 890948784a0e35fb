/* The promises about taking executors away, each checked against the simulation's own books:
 *
 *   - a guarantee gets its room within drain_timeout, wherever borrowers can be killed;
 *   - no graceful cause kills a task or takes a pinned executor;
 *   - no executor is started only to be drained at once;
 *   - what a driver runs beyond its grant drains nobody else. */
#include <stdlib.h>
#include <string.h>

#include "recount.h"

/* ---- The settings, read afresh ---- */

#define each_queue(item, world)                                                                    \
    for (const struct queue_settings *(item) = (world)->settings->queues;                          \
         (item) < (world)->settings->queues + (world)->settings->queue_count; (item)++)

static bool is_child(const char *name, const char *parent)
{
    size_t length = strlen(parent);
    if (!queue_name_within(name, parent) || !name[length])
        return false;
    return !strchr(name + length + 1, '.');
}

static struct reclaim_rules rules_of(const struct world *world, const char *name)
{
    struct reclaim_rules rules = {RECLAIM_GUARANTEE | RECLAIM_PRIORITY | RECLAIM_SHARE,
                                  RECLAIM_GUARANTEE, 0};
    each_queue (queue, world) {
        const struct reclaim_settings *own = &queue->reclaim;
        if (!queue_name_within(name, queue->name))
            continue;
        rules.reasons = own->has_reasons ? own->rules.reasons : rules.reasons;
        rules.force = own->has_force ? own->rules.force : rules.force;
        rules.min_runtime_ms =
            own->has_min_runtime ? own->rules.min_runtime_ms : rules.min_runtime_ms;
    }
    return rules;
}

static bool forces(const struct world *world, const char *queue, unsigned reasons)
{
    struct reclaim_rules rules = rules_of(world, queue);
    return rules.reasons & rules.force & reasons;
}

/* The resource's part of `whole`, by the largest fraction that `named` is of `of`. */
static int64_t scaled(const struct room *named, const struct amounts *of, int64_t whole)
{
    int64_t most = 0;
    for (int r = 0; r < KINDS; r++)
        if (named->of[r])
            most = MAX(most, named->of[r] * whole / amounts_get(of, resources[r], 0));
    return most;
}

static struct room room_of(const struct amounts *amounts)
{
    struct room room = {0};
    for (int r = 0; r < KINDS; r++)
        room.of[r] = amounts_get(amounts, resources[r], 0);
    return room;
}

/* What the queue's own guarantee covers of the resource, apart from its children's. */
static int64_t own_cover(const struct world *world, const struct queue_settings *queue,
                         const char *pool, int r)
{
    const struct amounts *capacity = capacity_in(world, pool), *own = guarantee_in(queue, pool);
    int64_t whole = amounts_get(capacity, resources[r], 0), in_pools = 0;
    struct room named = room_of(own->count ? own : &queue->guaranteed), named_in_pools = {0};
    if (pool && !own->count)
        return scaled(&named, capacity_in(world, NULL), whole);
    for (size_t i = 0; !pool && i < queue->pool_count; i++) {
        struct room part = room_of(&queue->pools[i].guaranteed);
        room_add(&named_in_pools, &part, 1);
        if (room_resources(&part))
            in_pools += own_cover(world, queue, queue->pools[i].pool, r);
    }
    room_raise_to(&named, &named_in_pools);
    int64_t cover = amounts_get(own, resources[r], scaled(&named, capacity, whole));
    return MAX(cover, in_pools);
}

static int64_t cover_of(const struct world *world, const struct queue_settings *queue,
                        const char *pool, int r)
{
    int64_t own = own_cover(world, queue, pool, r), below = 0;
    each_queue (child, world)
        below += is_child(child->name, queue->name) ? cover_of(world, child, pool, r) : 0;
    int64_t max = amounts_get(max_in(queue, pool), resources[r], UNLIMITED);
    return MIN(MAX(own, below), max);
}

static bool names_guarantee_in(const struct queue_settings *queue, const char *pool)
{
    bool names = false;
    for (size_t i = 0; i < queue->pool_count; i++)
        names |=
            queue->pools[i].guaranteed.count && (!pool || text_equal(queue->pools[i].pool, pool));
    return names;
}

/* Executors that the queue got from `as_of_ms` on came after the claim, so it is they that borrow.
 */
static bool is_covered(const struct world *world, const struct books *books,
                       const struct queue_settings *queue, const char *pool,
                       const struct profile *profile, int step, int64_t as_of_ms)
{
    if (!queue->guaranteed.count && !names_guarantee_in(queue, pool))
        return false; /* only a guarantee that a queue declares itself is forced */
    struct room used = total_in(books, queue->name, pool);
    for (size_t i = 0; i < books->count; i++)
        app_each_executor (executor, books->apps[i])
            if (executor->created_ms >= as_of_ms && executor->state != EXECUTOR_GONE &&
                counts_in(executor->app, queue->name, NULL) && is_in(executor->profile, pool))
                room_add(&used, (struct room[]){executor_size(executor)}, -1);
    for (int r = 0; r < KINDS; r++)
        if (size_of(profile, r) &&
            used.of[r] + step * size_of(profile, r) > cover_of(world, queue, pool, r))
            return false;
    return true;
}

/* ---- Graceful causes ---- */

/* Whether an app outside the victim's queue is short of room that a guarantee covers. */
static bool guarantee_waits(const struct world *world, const struct books *books,
                            const struct executor *victim, const struct profile *profile)
{
    int64_t forced_ms = victim->details->deadline_ms - world->settings->timing.drain_timeout_ms;
    const char *pool =
        text_equal(victim->profile->pool, profile->pool) ? pool_of(world, profile) : NULL;
    each_queue (queue, world)
        if (queue_name_within(profile->app->queue, queue->name) &&
            !queue_name_within(victim->app->queue, queue->name) &&
            (is_covered(world, books, queue, NULL, profile, 1, forced_ms) ||
             is_covered(world, books, queue, pool, profile, 1, forced_ms)))
            return true;
    return false;
}

static bool has_forced_cause(const struct world *world, const struct executor *executor)
{
    const struct app *victim = executor->app;
    struct books books;
    open_books(world, &books);
    if (has_forced_hold(victim) || executor->evicted || executor->overrun)
        return true;
    for (int r = 0; r < KINDS; r++)
        if (size_of(executor->profile, r) && spare_for(world, &books, executor->profile, r) < 0)
            return true;
    for (size_t i = 0; i < books.count; i++) {
        const char *queue = books.apps[i]->queue;
        app_each_with_head (profile, books.apps[i]) {
            if (profile->granted >= profile->target)
                continue;
            if (forces(world, queue, RECLAIM_PRIORITY | RECLAIM_SHARE) ||
                (forces(world, queue, RECLAIM_GUARANTEE) &&
                 guarantee_waits(world, &books, executor, profile)))
                return true;
        }
    }
    return false;
}

static bool has_guarantee(const struct world *world, const char *name)
{
    each_queue (queue, world)
        if (queue_name_within(name, queue->name) &&
            (queue->guaranteed.count || names_guarantee_in(queue, NULL)))
            return true;
    return false;
}

/* Judged by the reason that users are given. */
static bool is_graceful(const struct world *world, const struct decision *decision)
{
    const char *reason = decision->reason, *queue = decision->app->queue;
    const char *other = "reclaimed for queue ";
    if (g_str_has_prefix(reason, other)) {
        queue = reason + strlen(other);
        return !forces(world, queue, RECLAIM_SHARE) &&
               !(forces(world, queue, RECLAIM_GUARANTEE) && has_guarantee(world, queue));
    }
    if (g_str_has_prefix(reason, "reclaimed for an app"))
        return !forces(world, queue, RECLAIM_PRIORITY | RECLAIM_SHARE);
    if (strstr(reason, "is held"))
        return !has_forced_hold(decision->app);
    return strstr(reason, "it is above") || g_str_has_prefix(text_or_empty(decision->by), "policy");
}

static void check_graceful(struct world *world, const struct decision *decision)
{
    const struct executor *executor = decision->executor;
    const struct app *app = decision->app;
    if (!executor->started_ms || !is_graceful(world, decision))
        return;
    MUST(!executor->pinned, "graceful: a pinned executor of %s is taken", app->id);
    MUST(can_drain(app), "graceful: %s cannot drain, and is evicted", app->id);
    int running = 0;
    app_each_profile (profile, app)
        running += count(profile).running;
    MUST(running || !is_gated(app) || app_is_held(app), "graceful: %s loses its last executor",
         app->id);
    if (decision->kind != DECISION_RECLAIM)
        return;
    MUST(!app->rank.protect, "graceful: %s is protected", app->id);
    MUST(world->now_ms - executor->started_ms >= rules_of(world, app->queue).min_runtime_ms,
         "graceful: an executor of %s is taken before min_runtime", app->id);
}

void check_promises(struct world *world, const struct decision *decision)
{
    const struct executor *executor = decision->executor;
    const struct app *app = decision->app;
    bool drains = decision->kind == DECISION_DRAIN || decision->kind == DECISION_RECLAIM;
    if (decision->kind == DECISION_KILL)
        MUST(has_forced_cause(world, executor), "graceful: a task of %s is killed", app->id);
    if (drains)
        check_graceful(world, decision);

    const struct slot *slot = slot_of(world, app->id);
    if (drains && world->is_still && slot && can_kill(app))
        MUST(strtoll(executor->id, NULL, 10) <= slot->last_before_stillness,
             "progress: executor %s of %s was started only to be drained", executor->id, app->id);

    bool loses = drains || (decision->kind == DECISION_GRANT && decision->to < decision->from);
    bool is_reshared =
        world->overrunner_claimed && g_str_has_prefix(text_or_empty(decision->by), "app ");
    if (loses && world->overrunner && !is_reshared)
        MUST(app == world->overrunner, "isolation: %s pays for the overrun of %s", app->id,
             world->overrunner->id);
}

/* ---- Guarantees ---- */

/* A shortage across the pools spares what a guarantee in a pool names. */
static bool may_be_spared(const struct world *world, const struct profile *profile)
{
    each_queue (queue, world)
        if (profile->pool && queue_name_within(profile->app->queue, queue->name) &&
            names_guarantee_in(queue, profile->pool))
            return true;
    return false;
}

/* What the queue borrows of the resource, and could be made to give up. */
static int64_t killable_in(const struct world *world, const struct books *books,
                           const struct queue_settings *queue, const char *pool, int r)
{
    int64_t killable = 0;
    each_queue (child, world)
        if (is_child(child->name, queue->name))
            killable += killable_in(world, books, child, pool, r);
    for (size_t i = 0; i < books->count; i++) {
        const struct app *app = books->apps[i];
        if (!text_equal(app->queue, queue->name) || !can_kill(app) || app->suspension)
            continue;
        app_each_profile (profile, app)
            if (pool ? is_in(profile, pool) : !may_be_spared(world, profile))
                killable += count(profile).room.of[r] - count(profile).stuck.of[r];
    }
    int64_t borrowed = total_in(books, queue->name, pool).of[r] - cover_of(world, queue, pool, r);
    if (borrowed < 0)
        return 0;
    return borrowed < killable ? borrowed : killable;
}

/* Whether killing borrowers would make room for so much of the resource in the guaranteed queue. */
static bool could_be_freed(const struct world *world, const struct books *books,
                           const struct queue_settings *guaranteed, const struct app *app,
                           const char *pool, int r, int64_t need)
{
    const struct settings *settings = world->settings;
    int64_t killable = 0;
    for (const struct queue_settings *queue = settings->queues + settings->queue_count;
         queue-- > settings->queues;) {
        if (!queue_name_within(app->queue, queue->name))
            continue;
        each_queue (child, world)
            if (is_child(child->name, queue->name) && !queue_name_within(app->queue, child->name) &&
                !queue_name_within(child->name, guaranteed->name))
                killable += killable_in(world, books, child, pool, r);
        if (total_in(books, queue->name, pool).of[r] + need - killable >
                amounts_get(max_in(queue, pool), resources[r], UNLIMITED) ||
            total(books, queue->name, app).of[r] + need >
                amounts_get(&queue->user_max, resources[r], UNLIMITED))
            return false;
    }
    each_queue (top, world)
        if (is_child(top->name, "") && !queue_name_within(app->queue, top->name))
            killable += killable_in(world, books, top, pool, r);
    return total_in(books, "", pool).of[r] + need - killable <=
           amounts_get(capacity_in(world, pool), resources[r], 0);
}

static int64_t untaken(const struct account *account, int r)
{
    return account->limit.of[r] - account->reserved.of[r] -
           MAX(account->charged.of[r] + account->promised.of[r], account->planned.of[r]);
}

/* A guarantee makes room at the limits of its own tree. Those of the profile's other tree must have
 * it already, though the capacity may be as short as the pool whose borrowers free it. */
static bool has_room_beside(const struct profile *profile, const char *pool, int r, int64_t need)
{
    for (struct account *const *account = accounts_of(profile); *account; account++) {
        const struct queue *queue = (*account)->queue;
        if (!queue->pool == !pool || untaken(*account, r) >= need)
            continue;
        if (!pool || queue->parent)
            return false;
        const struct account *own = &queue_in_pool(queue, pool)->account;
        if (untaken(*account, r) < own->limit.of[r] - MIN(own->charged.of[r], own->planned.of[r]))
            return false;
    }
    return true;
}

static bool shares_user_limit(const struct app *a, const struct app *b)
{
    for (struct account *const *ours = a->work.accounts; *ours && (*ours)->user; ours++)
        for (struct account *const *theirs = b->work.accounts; *theirs; theirs++)
            if (*ours == *theirs)
                return true;
    return false;
}

/* A queue's guarantee goes to its claims in their order, so one that is ahead in line may have it,
 * also if that claim is too large to be covered. The same goes for a user's limit. */
static bool is_behind_in_line(const struct books *books, const struct queue_settings *queue,
                              const struct profile *profile)
{
    if (profile->work.plan > profile->granted)
        return false;
    for (size_t i = 0; i < books->count; i++)
        app_each_with_head (other, books->apps[i])
            if (other->work.plan > other->granted &&
                (queue_name_within(other->app->queue, queue->name) ||
                 shares_user_limit(other->app, profile->app)))
                return true;
    for (struct account *const *account = accounts_of(profile); *account; account++)
        if ((*account)->reserver &&
            ((*account)->user || queue_name_within((*account)->queue->name, queue->name)))
            return true;
    return false;
}

/* The lowest queue whose guarantee owes the profile its next step, or NULL. */
static const char *owing_in(const struct world *world, const struct books *books,
                            const struct profile *profile, const char *pool)
{
    const struct app *app = profile->app;
    int step = next_step(world, profile);
    if (!step || profile->failures || profile->unused_reclaims || profile->work.overrun.executors ||
        !forces(world, app->queue, RECLAIM_GUARANTEE))
        return NULL;
    const char *lowest = NULL;
    each_queue (queue, world) {
        bool owed = queue_name_within(app->queue, queue->name) &&
                    is_covered(world, books, queue, pool, profile, step, INT64_MAX) &&
                    !is_behind_in_line(books, queue, profile);
        for (int r = 0; owed && r < KINDS; r++)
            owed = !size_of(profile, r) ||
                   (could_be_freed(world, books, queue, app, pool, r, step * size_of(profile, r)) &&
                    has_room_beside(profile, pool, r, step * size_of(profile, r)));
        if (owed)
            lowest = queue->name;
    }
    return lowest;
}

static const char *owing_queue(struct world *world, const struct books *books,
                               const struct profile *profile)
{
    const char *pool = pool_of(world, profile);
    const char *queue = pool ? owing_in(world, books, profile, pool) : NULL;
    world->owed_in_pools += queue != NULL;
    return queue ? queue : owing_in(world, books, profile, NULL);
}

void note_what_is_owed(struct world *world)
{
    struct books books;
    open_books(world, &books);
    for (struct slot *slot = world->slots; slot < world->slots + SLOTS; slot++) {
        const struct app *app = engine_app(world->engine, slot->id);
        for (size_t i = 0; app && i < app->profile_count; i++) {
            slot->debts[i].granted = app->profiles[i]->granted;
            slot->debts[i].queue = owing_queue(world, &books, app->profiles[i]);
            world->claims_owed += slot->debts[i].queue != NULL;
        }
    }
}

static bool was_granted_more(const struct world *world, const char *queue)
{
    for (const struct slot *slot = world->slots; slot < world->slots + SLOTS; slot++) {
        const struct app *app = engine_app(world->engine, slot->id);
        for (size_t i = 0; app && i < app->profile_count; i++)
            if (queue_name_within(app->queue, queue) &&
                app->profiles[i]->granted > slot->debts[i].granted)
                return true;
    }
    return false;
}

/* The guarantee is the queue's, so the room may have gone to another of its apps. */
void check_debts_are_paid(struct world *world)
{
    struct books books;
    open_books(world, &books);
    for (const struct slot *slot = world->slots; slot < world->slots + SLOTS; slot++) {
        const struct app *app = engine_app(world->engine, slot->id);
        for (size_t i = 0; app && i < app->profile_count; i++) {
            const char *queue = slot->debts[i].queue;
            MUST(!queue || was_granted_more(world, queue) ||
                     !owing_queue(world, &books, app->profiles[i]),
                 "guarantee: %s/%zu still waits for borrowers after drain_timeout", app->id, i);
        }
    }
}
