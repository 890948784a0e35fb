/* The simulation's host: settings, policies, the cycle of passes, and restarts. */
#include "world.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/explain.h"
#include "fixture.h"

int roll(struct world *world, int below)
{
    world->random = world->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int)((world->random >> 33) % (uint64_t)below);
}

bool chance(struct world *world, int percent)
{
    return roll(world, 100) < percent;
}

void trace(struct world *world, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_vformat(world->trace[world->traced++ % TRACE_LINES], sizeof world->trace[0], format,
                 arguments);
    va_end(arguments);
}

static void print_queue(const struct queue *queue)
{
    const struct room *rooms[] = {&queue->account.charged, &queue->account.planned, &queue->covered,
                                  &queue->account.limit};
    fprintf(stderr, "# queue \"%s\" %s, reasons %u, force %u; charged, planned, covered, limit:",
            queue->name, queue->pool ? queue->pool->name : "overall", queue->reclaim.reasons,
            queue->reclaim.force);
    for (size_t i = 0; i < G_N_ELEMENTS(rooms); i++)
        fprintf(stderr, " %.3g/%.3gGi/%.3g", (double)rooms[i]->of[RESOURCE_CPU] / 1000,
                (double)rooms[i]->of[RESOURCE_MEMORY] / (1 << 30),
                (double)rooms[i]->of[RESOURCE_GPU]);
    fputc('\n', stderr);
}

static void print_state(const struct engine *engine)
{
    const struct queue *root = engine_queue(engine, "");
    for (const struct queue *queue = root; queue; queue = queue_next(queue, root))
        for (const struct queue *each = queue; each; each = each->next_pool)
            print_queue(each);
    char reason[EXPLAIN_TEXT_SIZE];
    each_app (app, engine) {
        app_each_with_head (profile, app) {
            const int64_t *size = profile->work.size.of;
            fprintf(stderr,
                    "# %s/%s (%s) %s in %s, pool %s, user %s, priority %d, size %" PRId64
                    "/%" PRId64 "Gi/%" PRId64
                    ", min %d: target %d, plan %d, granted %d, live %d+%d+%d. %s\n",
                    app->id, profile->id, app->allocator, app_state_names[app_state(app)],
                    app->queue, text_or_empty(profile->pool), app->user, app->rank.priority,
                    size[RESOURCE_CPU] / 1000, size[RESOURCE_MEMORY] >> 30, size[RESOURCE_GPU],
                    profile->min, profile->target, profile->work.plan, profile->granted,
                    profile->launching, profile->running, profile->draining,
                    engine_profile_reason(engine, profile, reason));
        }
    }
}

void world_fail(struct world *world, const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(message, sizeof message, format, arguments);
    va_end(arguments);
    for (size_t i = world->traced > TRACE_LINES ? world->traced - TRACE_LINES : 0;
         i < world->traced; i++)
        fprintf(stderr, "# %s\n", world->trace[i % TRACE_LINES]);
    print_state(world->engine);
    printf("not ok - %s\n", message);
    printf("Bail out! at step %" PRId64 "; to run it again, set SEED=%" PRIu64 "\n", world->step,
           world->seed);
    fflush(stdout);
    _Exit(1);
}

struct slot *slot_of(struct world *world, const char *app)
{
    for (int i = 0; i < SLOTS; i++)
        if (text_equal(world->slots[i].id, app))
            return &world->slots[i];
    return NULL;
}

static void roll_queue(struct world *world, struct settings *settings, const char *name)
{
    struct queue_settings *queue = add_queue(settings, name);
    queue->weight = 1 + roll(world, 3);
    if (chance(world, 35))
        amounts_set(&queue->guaranteed, "cpu", CORES(1 + roll(world, 5)));
    if (chance(world, 15))
        amounts_set(&queue->guaranteed, "gpu", 1);
    if (chance(world, 25))
        amounts_set(&queue->max, "cpu", CORES(6 + roll(world, 16)));
    if (chance(world, 15))
        amounts_set(&queue->user_max, "cpu", CORES(4 + roll(world, 8)));
    if (chance(world, 10))
        queue->user_apps = 1 + roll(world, 2);
    queue->reclaim = (struct reclaim_settings){.has_reasons = chance(world, 8)};
    queue->reclaim.has_force = chance(world, 8);
    queue->reclaim.has_min_runtime = chance(world, 10);
    queue->reclaim.rules.reasons = (unsigned)roll(world, 8);
    queue->reclaim.rules.force = (unsigned)roll(world, 8);
    queue->reclaim.rules.min_runtime_ms = 20000;
}

static void roll_pools(struct world *world, struct settings *settings)
{
    static const char *const names[] = {"spot", "steady"};
    struct amounts sum = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        struct amounts *capacity = &add_pool(settings, names[i], 8 + roll(world, 14))->capacity;
        amounts_set(capacity, "memory", GIB(16 + roll(world, 40)));
        amounts_set(capacity, "gpu", i ? 2 + roll(world, 3) : 0);
        for (const struct amount *each = capacity->items; each < capacity->items + capacity->count;
             each++)
            amounts_set(&sum, each->name, amounts_get(&sum, each->name, 0) + each->value);
        for (size_t q = 0; q < settings->queue_count; q++) {
            struct queue_pool_settings *own = add_queue_pool(&settings->queues[q], names[i]);
            if (chance(world, 20))
                amounts_set(&own->guaranteed, "cpu", CORES(1 + roll(world, 4)));
            if (i && chance(world, 10))
                amounts_set(&own->guaranteed, "gpu", 1);
            if (chance(world, 15))
                amounts_set(&own->max, "cpu", CORES(4 + roll(world, 8)));
        }
    }
    if (chance(world, 40))
        amounts_copy(&settings->capacity, &sum);
    amounts_clear(&sum);
}

static void remove_queue(struct settings *settings, const char *name)
{
    struct queue_settings *queue = settings->queues, *end = queue + --settings->queue_count;
    while (!text_equal(queue->name, name))
        queue++;
    g_free(queue->name);
    amounts_clear(&queue->guaranteed);
    amounts_clear(&queue->max);
    amounts_clear(&queue->user_max);
    memmove(queue, queue + 1, (size_t)(end - queue) * sizeof *queue);
}

static struct settings *roll_settings(struct world *world)
{
    static const char *const queues[] = {"etl", "ml", "ml.research", "ml.serving", "web", "kueue"};
    struct settings *settings = make_settings(16 + roll(world, 24));
    amounts_set(&settings->capacity, "memory", GIB(32 + roll(world, 64)));
    amounts_set(&settings->capacity, "gpu", 2 + roll(world, 5));
    for (size_t i = 0; i < G_N_ELEMENTS(queues); i++)
        roll_queue(world, settings, queues[i]);
    settings->queues[settings->queue_count - 1].outside_quota = true;
    settings->tenant_limits.apps = LAB_APPS;
    settings->tenant_limits.executors = LAB_EXECUTORS;
    settings->tenant_limits.launches = LAB_LAUNCHES;
    if (!(world->gone & GONE_TENANT)) {
        struct tenant_settings *lab = add_tenant(settings, "lab", "ml");
        lab->priority_cap = true;
        lab->has_people = world->seed % 3 == 0;
    }
    if (world->gone & GONE_WEB)
        remove_queue(settings, "web");
    if (world->gone & GONE_SERVING)
        remove_queue(settings, "ml.serving");
    if (world->has_pools && !(world->gone & GONE_POOLS))
        roll_pools(world, settings);
    if (world->gone & GONE_DEPLOYMENT)
        text_set(&settings->allocators[1].name, "renamed");
    settings->timing.lost_timeout_ms = 300000;
    settings->timing.launch_timeout_ms = settings->timing.drain_timeout_ms = 60000;
    settings->max_ended_apps = 3;
    return settings;
}

/* Every other time, with the same settings as before. */
void world_reload(struct world *world)
{
    struct error error;
    bool repeats = chance(world, 50);
    uint64_t next = world->random, from = repeats ? world->settings_random : next;
    unsigned gone = world->gone;
    if (chance(world, 50)) /* an allocator comes back only with a restart */
        world->gone &= GONE_DEPLOYMENT;
    world->random = from;
    struct settings *settings = roll_settings(world);
    world->random = repeats ? next : world->random;
    bool taken = engine_configure(world->engine, settings, &error);
    trace(world, "reload: %s", taken ? "taken" : error.message);
    MUST(taken || error.kind != ERROR_CONFLICT, "isolation: what was missing blocks a reload");
    world->gone = taken ? world->gone : gone;
    free_settings(taken ? world->settings : settings);
    if (taken) {
        world->settings = settings;
        world->settings_random = from;
    }
}

static void advise_admit(void *world, const struct app *app, struct admit_advice *advice)
{
    const struct slot *slot = slot_of(world, app->id);
    if (!slot)
        return;
    advice->verdict = slot->admit.verdict;
    advice->pools = slot->admit.pools;
    if (slot->admit.queue[0])
        text_format(advice->queue, sizeof advice->queue, "%s", slot->admit.queue);
}

static void advise_rank(void *world, const struct app *app, struct rank_advice *advice)
{
    const struct slot *slot = slot_of(world, app->id);
    if (slot)
        advice->rank = slot->rank;
}

static void advise_scale(void *world, const struct profile *profile, struct scale_advice *advice)
{
    const struct slot *slot = slot_of(world, profile->app->id);
    *advice = slot ? slot->scale : *advice;
}

static void advise_hold(void *world, const struct app *app, struct hold_advice *advice)
{
    const struct slot *slot = slot_of(world, app->id);
    *advice = slot ? slot->hold : *advice;
}

static void advise_warnings(void *world, const struct app *app, struct pairs *warnings)
{
    const struct slot *slot = slot_of(world, app->id);
    if (slot && slot->warning)
        pairs_set(warnings, "p", slot->warning);
}

static bool should_pause(void *context)
{
    struct world *world = context;
    return !world->calm && chance(world, 20);
}

static void record(void *context, const struct decision *decision)
{
    struct world *world = context;
    world->decisions[decision->kind]++;
    world->reclaims_in_pools += decision->kind == DECISION_RECLAIM && decision->profile->pool;
    MUST(++world->decided < 10000, "a pass does not end");
    trace(world, "    %s %s/%s executor %s, %" PRId64 " to %" PRId64 ", by %s: %s",
          decision_names[decision->kind], decision->app->id,
          decision->profile ? decision->profile->id : "-",
          decision->executor ? decision->executor->id : "-", decision->from, decision->to,
          decision->by, decision->reason);
    check_isolated_decision(world, decision);
    check_decision(world, decision);
}

void world_ask_policies(struct world *world)
{
    engine_set_advisor(world->engine,
                       &(struct advisor){world, advise_admit, advise_rank, advise_scale,
                                         advise_hold, .warnings = advise_warnings,
                                         .should_pause = should_pause});
}

void world_restart(struct world *world)
{
    struct error error;
    trace(world, "restart, with %u gone", world->gone);
    world->restarts++;
    engine_destroy(world->engine);
    world->engine = engine_create(world->now_ms);
    engine_set_clocks(world->engine, world->steady_ms, world->now_ms);
    uint64_t next = world->random;
    for (world->random = world->settings_random;;) { /* the same as before, but for what is gone */
        world->settings_random = world->random;
        if (world->settings)
            free_settings(world->settings);
        world->settings = roll_settings(world);
        if (engine_configure(world->engine, world->settings, &error))
            break;
    }
    world->random = next;
    world_ask_policies(world);
    engine_set_recorder(world->engine, record, world);
    for (size_t i = 0; i < world->stored_count; i++)
        MUST(engine_restore(world->engine, app_copy(world->stored[i]), &error), "durability: %s",
             error.message);
    engine_start(world->engine);
    check_times(world);
    world->core_hours = 0; /* this store keeps no usage */
    check_meter(world);
    for (int i = 0; i < SLOTS; i++)
        world->slots[i].intent = world->slots[i].acknowledged;
    cluster_list(world);
}

bool world_pass(struct world *world)
{
    world->decided = 0;
    engine_decide(world->engine);
    bool changed = !changes_are_empty(engine_changes(world->engine));
    if (changed && !world->calm && roll(world, 1000) == 0) {
        trace(world, "the commit fails");
        world_restart(world);
        return world_pass(world);
    }
    check_transition(world);
    check_isolation(world);
    check_meter(world);
    store_commit(world);
    for (int i = 0; i < SLOTS; i++) {
        world->slots[i].acknowledged = world->slots[i].intent;
        world->slots[i].has_adopted = false;
    }
    engine_committed(world->engine, cluster_act, world);
    check_stored(world);
    return changed;
}

struct world *world_create(uint64_t seed)
{
    struct world *world = calloc(1, sizeof *world);
    world->seed = seed;
    world->has_pools = seed % 2 == 0;
    world->random = seed * UINT64_C(0x9e3779b97f4a7c15);
    world->now_ms = START_MS;
    world->settings_random = ~world->random;
    world_restart(world);
    return world;
}

void world_destroy(struct world *world)
{
    engine_destroy(world->engine);
    free_settings(world->settings);
    for (size_t i = 0; i < world->stored_count; i++)
        app_destroy(world->stored[i]);
    free(world);
}
