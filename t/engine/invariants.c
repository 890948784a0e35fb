/* The six invariants, and what must hold of a settled cluster. Everything is counted afresh from
 * the apps' stored fields and the settings, never taken from the engine's own sums. */
#include <inttypes.h>
#include <string.h>

#include "world.h"

enum { KINDS = 3 };
static const char *const resources[KINDS] = {"cpu", "memory", "gpu"};

struct counts {
    int active, running, draining;
    int64_t growth;
};

static int64_t size_of(const struct profile *profile, int r)
{
    return amounts_get(&profile->resources, r == RESOURCE_GPU ? "nvidia.com/gpu" : resources[r], 0);
}

static struct counts count(const struct profile *profile)
{
    struct counts counts = {0};
    app_each_executor (executor, profile->app) {
        if (executor->profile != profile || executor->state == EXECUTOR_GONE)
            continue;
        counts.active += executor->state != EXECUTOR_DRAINING;
        counts.running += executor->state == EXECUTOR_RUNNING;
        counts.draining += executor->state == EXECUTOR_DRAINING;
        int64_t memory = executor->resize_to ? executor->resize_to : executor->memory;
        counts.growth += memory ? memory - size_of(profile, RESOURCE_MEMORY) : 0;
    }
    return counts;
}

static struct room charge_of(const struct app *app)
{
    struct room charge = {0};
    app_each_profile (profile, app) {
        struct counts counts = count(profile);
        int executors =
            counts.draining + (profile->granted > counts.active ? profile->granted : counts.active);
        for (int r = 0; r < KINDS; r++)
            charge.of[r] +=
                executors * size_of(profile, r) + (r == RESOURCE_MEMORY ? counts.growth : 0);
    }
    return charge;
}

struct books {
    const struct app *apps[STORED_MAX];
    struct room charges[STORED_MAX];
    size_t count;
};

static void open_books(const struct world *world, struct books *books)
{
    books->count = 0;
    for (const struct app *app = engine_app_after(world->engine, ""); app;
         app = engine_next_app(app)) {
        books->apps[books->count] = app;
        books->charges[books->count++] = charge_of(app);
    }
}

static struct room total(const struct books *books, const char *queue, const char *user)
{
    struct room sum = {0};
    for (size_t i = 0; i < books->count; i++)
        if (queue_name_within(books->apps[i]->queue, queue) &&
            (!user || text_equal(books->apps[i]->user, user)))
            room_add(&sum, &books->charges[i], 1);
    return sum;
}

/* The least that any limit over the app has left of the resource; negative if one is passed. */
static int64_t spare_for(const struct world *world, const struct books *books,
                         const struct app *app, int r)
{
    const struct settings *settings = world->settings;
    int64_t spare =
        amounts_get(&settings->capacity, resources[r], UNLIMITED) - total(books, "", NULL).of[r];
    for (const struct queue_settings *queue = settings->queues;
         queue < settings->queues + settings->queue_count; queue++) {
        if (!queue_name_within(app->queue, queue->name))
            continue;
        int64_t all = amounts_get(&queue->max, resources[r], UNLIMITED) -
                      total(books, queue->name, NULL).of[r];
        int64_t own = amounts_get(&queue->user_max, resources[r], UNLIMITED) -
                      total(books, queue->name, app->user).of[r];
        spare = all < spare ? all : spare;
        spare = own < spare ? own : spare;
    }
    return spare;
}

static bool can_drain(const struct app *app)
{
    return app->decommission && !text_equal(app->allocator, "deployment");
}

static bool has_draining_hold(const struct app *app)
{
    for (int owner = 0; owner < HOLD_OWNERS; owner++) {
        const struct hold *hold = &app->holds[owner];
        if (hold->active && can_drain(app) && (hold->force || app->shuffle != SHUFFLE_LOCAL) &&
            !(owner == HOLD_POLICY && app->rank.protect))
            return true;
    }
    return false;
}

static bool has_forced_hold(const struct app *app)
{
    return app->holds[HOLD_OPERATOR].force || app->holds[HOLD_DRIVER].force ||
           app->holds[HOLD_POLICY].force;
}

void check_decision(struct world *world, const struct decision *decision)
{
    const struct executor *executor = decision->executor;
    const struct app *app = decision->app;
    if (decision->kind == DECISION_KILL)
        MUST(world->now_ms >= executor->deadline_ms && executor->deadline_ms,
             "capabilities: a kill before drain_timeout");
    bool ours = (decision->kind == DECISION_DRAIN || decision->kind == DECISION_RECLAIM) &&
                !strstr(decision->reason, "by its driver") && !text_equal(app->queue, "kueue");
    if (!ours)
        return;
    MUST(!executor->started_ms || can_drain(app), "capabilities: %s cannot drain, and does",
         app->id);
    MUST(decision->kind != DECISION_RECLAIM || !app->rank.protect, "capabilities: %s is protected",
         app->id);
    MUST(!executor->deadline_ms || decision->kind == DECISION_RECLAIM || has_forced_hold(app),
         "capabilities: a plain drain of %s would kill", app->id);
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

static bool was_enlarged(const struct profile *profile, const struct app *before)
{
    const struct profile *old = before ? app_profile(before, profile->id) : NULL;
    int paid = old ? old->granted : 0;
    if (text_equal(profile->app->allocator, "external"))
        return profile->granted > paid && profile->granted > count(profile).active;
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
        }
        app_each_profile (profile, app) {
            if (!was_enlarged(profile, before))
                continue;
            if (!books.count)
                open_books(world, &books);
            for (int r = 0; r < KINDS; r++)
                MUST(!size_of(profile, r) || spare_for(world, &books, app, r) >= 0,
                     "ledger: the grant of %s/%s passes a limit on %s", app->id, profile->id,
                     resources[r]);
            MUST(profile->granted >= profile->min ||
                     profile->granted >= profile_requested(profile) ||
                     profile->granted <= count(profile).active,
                 "%s/%s is granted less than its min", app->id, profile->id);
            MUST(!text_equal(app->queue, "kueue") || profile->granted <= count(profile).active ||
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
        target = counts[SOURCE_INFERRED] > profile->scaling.floor ? counts[SOURCE_INFERRED]
                                                                  : profile->scaling.floor;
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
    app_each_profile (profile, app) {
        struct counts counts = count(profile);
        MUST(counts.running == profile->running && counts.draining == profile->draining &&
                 counts.active == profile->launching + profile->running,
             "ledger: %s is miscounted", app->id);
        MUST(!counts.active || !has_draining_hold(app),
             "hold generation: held %s keeps an executor", app->id);
    }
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
        tree_each (account, &queue->users, struct account, by_user) {
            sum = total(&books, queue->name, account->user);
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

/* How many more it would take in one step, if nothing but room stands in its way. */
static int next_step(const struct world *world, const struct profile *profile)
{
    const struct app *app = profile->app;
    int least = profile->min < profile->target ? profile->min : profile->target;
    if (profile->granted >= profile->target || app->lost_ms || profile->scaling.failed ||
        profile->retry_ms > world->now_ms || text_equal(app->queue, "kueue") ||
        (profile->target < profile->min && profile->target == profile->scaling.cap))
        return 0;
    int active = count(profile).active,
        held = active > profile->granted ? active : profile->granted;
    return least > held ? least - held : 1;
}

static int64_t saved_over(const struct app *app, int r)
{
    int64_t saved = 0;
    for (struct account *const *account = app->work.accounts; *account; account++)
        saved += (*account)->saved.of[r];
    return saved;
}

void check_settled(struct world *world)
{
    struct books books;
    open_books(world, &books);
    for (size_t i = 0; i < books.count; i++) {
        const struct app *app = books.apps[i];
        app_each_profile (profile, app) {
            struct counts counts = count(profile);
            MUST(!counts.draining && (app->lost_ms || counts.active == counts.running),
                 "%s/%s is stuck on the way", app->id, profile->id);
            int step = next_step(world, profile);
            bool fits = step > 0;
            for (int r = 0; fits && r < KINDS; r++)
                fits = !size_of(profile, r) || step * size_of(profile, r) + saved_over(app, r) <=
                                                   spare_for(world, &books, app, r);
            MUST(!fits, "room is idle that %s/%s could use", app->id, profile->id);
        }
    }
}
