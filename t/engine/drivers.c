/* The simulation's drivers, operators and policy authors, each acting at random. */
#include <inttypes.h>

#include "base/units.h"
#include "fixture.h"
#include "recount.h"

#define PICK(choices) (choices)[roll(world, G_N_ELEMENTS(choices))]

static const char *const profile_ids[SLOT_PROFILES] = {"0", "1"};
static const char *const queues[] = {"etl", "ml.research", "ml.serving", "web",
                                     "etl", "web",         "kueue"};
static const char *const pools[] = {"spot", "steady"};

static void roll_profile(struct world *world, struct app *app, const char *id)
{
    static const int cores[] = {1, 1, 1, 2, 2, 4, 8};
    struct profile *profile = app_add_profile(app, id);
    amounts_set(&profile->resources, "cpu", CORES(PICK(cores)));
    amounts_set(&profile->resources, "memory", GIB(1 << roll(world, 4)));
    if (chance(world, 15))
        amounts_set(&profile->resources, "nvidia.com/gpu", 1);
    profile->min = chance(world, 20) ? 2 + roll(world, 2) : 0;
    profile->max = chance(world, 20) ? 3 + roll(world, 5) : NO_COUNT;
    if (world->has_pools && chance(world, 15))
        text_set(&profile->asked_pool, PICK(pools));
    else if (world->has_pools && chance(world, 10)) /* so that no pool suits it */
        pairs_set(&profile->node_selector, "kind", "other");
}

static void clear_advice(struct slot *slot)
{
    slot->admit = (struct admit_advice){0};
    slot->warning = NULL;
    slot->scale = (struct scale_advice){.cap = NO_COUNT, .drain_cap = NO_COUNT};
    slot->hold = (struct hold_advice){0};
    slot->rank = (struct rank){.weight = 1};
}

static void submit(struct world *world, struct slot *slot)
{
    static const char *const allocators[] = {"direct",     "direct", "direct", "external",
                                             "deployment", "gated",  "gated"};
    static struct pair picks[] = {{"*", "steady"}, {HEAD_ID, "spot"}};
    static const struct pairs head_apart = {picks, G_N_ELEMENTS(picks)};
    static const char *const users[] = {"ann", "bo", "cy"};
    *slot = (struct slot){.intent.seq = {-1, -1, -1}};
    for (int i = 0; i < SLOT_PROFILES * SOURCES; i++)
        slot->intent.counts[i / SOURCES][i % SOURCES] = NO_COUNT;
    slot->acknowledged = slot->intent;
    clear_advice(slot);
    slot->admit.verdict = chance(world, 85)   ? ADMIT_ACCEPT
                          : chance(world, 70) ? ADMIT_WAIT
                                              : ADMIT_REJECT;
    if (chance(world, 15))
        text_format(slot->admit.queue, sizeof slot->admit.queue, "%s", PICK(queues));

    struct app *app = app_create(text_format(slot->id, ID_SIZE, "app-%d", ++world->apps_made));
    text_set(&app->allocator, PICK(allocators));
    text_set(&app->user, PICK(users));
    text_set(&app->asked_queue, PICK(queues));
    text_set(&app->tenant, chance(world, 30) ? "lab" : NULL);
    if (world->has_pools && !(world->gone & GONE_POOLS) && chance(world, 40))
        text_set(&app->asked_pool, "steady");
    if (world->has_pools && chance(world, 10))
        slot->admit.pools = &head_apart;
    app->decommission = chance(world, 85);
    app->shuffle = chance(world, 80) ? SHUFFLE_SERVICE : SHUFFLE_LOCAL;
    for (int i = 0, count = chance(world, 25) ? 2 : 1; i < count; i++)
        roll_profile(world, app, profile_ids[i]);
    roll_head_and_gate(world, app);
    trace(world, "%s registers: %s, queue %s, user %s, %" PRId64 " millicores, min %d", app->id,
          app->allocator, app->asked_queue, app->user, app->profiles[0]->resources.items[0].value,
          app->profiles[0]->min);
    struct error error;
    if (!engine_register(world->engine, app, &error))
        trace(world, "    refused: %s", error.message);
}

/* A driver adds a profile by registering again. */
static void add_profile(struct world *world, const struct app *app)
{
    struct error error;
    struct app *repeat = app_create(app->id);
    text_set(&repeat->allocator, app->allocator);
    text_set(&repeat->user, app->user);
    text_set(&repeat->asked_queue, app->asked_queue);
    text_set(&repeat->asked_pool, app->asked_pool);
    text_set(&repeat->tenant, app->tenant);
    repeat->decommission = app->decommission;
    repeat->shuffle = app->shuffle;
    roll_profile(world, repeat, profile_ids[1]);
    bool taken = engine_register(world->engine, repeat, &error);
    trace(world, "%s adds a profile: %s", app->id, taken ? "taken" : error.message);
}

static struct message from(const struct app *app, struct message message)
{
    text_format(message.app, ID_SIZE, "%s", app->id);
    return message;
}

static void send_demand(struct world *world, struct slot *slot, const struct app *app)
{
    enum demand_source source = chance(world, 80)   ? SOURCE_INFERRED
                                : chance(world, 60) ? SOURCE_EXPLICIT
                                                    : SOURCE_OVERRIDE;
    int count = source != SOURCE_INFERRED && chance(world, 60) ? NO_COUNT : roll(world, 13);
    post(world, from(app, (struct message){MESSAGE_DEMAND, (int)source,
                                           .profile = roll(world, (int)app->profile_count),
                                           .count = count, .number = slot->next_seq++}));
}

static void receive_demand(struct world *world, struct app *app, const struct message *message)
{
    struct error error;
    struct slot *slot = slot_of(world, app->id);
    const struct demand demand = {.source = (enum demand_source)message->kind,
                                  .counts = {{profile_ids[message->profile], message->count}},
                                  .count = 1,
                                  .active_jobs = NO_COUNT,
                                  .seq = message->number};
    trace(world, "%s/%d: %s %d, seq %" PRId64, app->id, message->profile,
          source_names[demand.source], message->count, demand.seq);
    if (engine_demand(world->engine, app, &demand, &error) && slot &&
        demand.seq > slot->intent.seq[demand.source]) {
        slot->intent.seq[demand.source] = demand.seq;
        slot->intent.counts[message->profile][demand.source] = message->count;
    }
}

bool report_executor(struct world *world, struct app *app, const char *id, int profile,
                     enum executor_state state)
{
    struct error error;
    struct report said = {
        .id = id, .profile = profile_ids[profile], .has_state = true, .state = state};
    said.has_idle = said.has_pinned = said.has_cached = !world->calm;
    said.idle = chance(world, 30);
    said.pinned = state == EXECUTOR_RUNNING && chance(world, 10);
    said.cached = GIB(roll(world, 3));
    bool taken = engine_report(world->engine, app, &said, 1, false, &error);
    trace(world, "%s reports executor %s %s%s", app->id, id, executor_state_names[state],
          taken ? "" : ": refused");
    return taken;
}

void driver_receive(struct world *world, const struct message *message)
{
    struct app *app = engine_app(world->engine, message->app);
    if (app && message->type == MESSAGE_DEMAND)
        receive_demand(world, app, message);
    else if (app)
        report_executor(world, app, message->executor, message->profile,
                        (enum executor_state)message->kind);
}

static int profile_index(const struct profile *profile)
{
    return profile->id[0] - '0';
}

static void send_report(struct world *world, const struct executor *executor,
                        enum executor_state state)
{
    struct message message = {MESSAGE_REPORT, (int)state,
                              .profile = profile_index(executor->profile)};
    text_format(message.executor, ID_SIZE, "%s", executor->id);
    post(world, from(executor->app, message));
}

bool claim_executor(struct world *world, struct slot *slot, struct profile *profile)
{
    char id[ID_SIZE];
    bool has_room = profile->launching + profile->running < profile->granted;
    text_format(id, sizeof id, "%d", ++slot->next_executor);
    bool taken =
        report_executor(world, profile->app, id, profile_index(profile), EXECUTOR_LAUNCHING);
    MUST(has_room || !taken, "ledger: %s claimed more than its grant", profile->app->id);
    return taken;
}

bool advance_executor(struct world *world, const struct executor *executor)
{
    bool external = text_equal(executor->app->allocator, "external");
    struct pod *pod = external ? NULL : cluster_find(world, executor->app->id, executor->id);
    if (!pod && executor->departure == DEPARTURE_NEVER && executor->state == EXECUTOR_DRAINING &&
        !is_out_of_reach(world, executor->app)) /* it passed ungated, and now finishes */
        return engine_observe(world->engine, "gated",
                              &(struct observation){.kind = OBSERVED_EXITED,
                                                    .app = executor->app->id,
                                                    .executor = executor->id});
    if (executor->state == EXECUTOR_GONE || (!external && !pod) || (pod && pod->stuck) ||
        is_out_of_reach(world, executor->app))
        return false;
    if (profile_is_head(executor->profile) && !pod)
        return false;
    bool lingers = executor->state == EXECUTOR_DRAINING && (pod || executor->app->lost_ms);
    if (world->tasks_never_end && lingers && executor->started_ms)
        return false;
    if (pod && !pod->started)
        cluster_start_pod(world, pod);
    else if (pod && (executor->state == EXECUTOR_DRAINING ||
                     (executor->departure && app_has_ended(executor->app))))
        cluster_end_pod(world, pod, OBSERVED_EXITED);
    else if (executor->state == EXECUTOR_DRAINING)
        send_report(world, executor, EXECUTOR_GONE);
    else if (!executor->registered && !executor->departure)
        send_report(world, executor, EXECUTOR_RUNNING);
    else
        return false;
    return true;
}

static void disturb(struct world *world, struct executor *executor)
{
    struct error error;
    struct pod *pod = cluster_find(world, executor->app->id, executor->id);
    int how = roll(world, 10);
    if (profile_is_head(executor->profile) || executor->departure) { /* nobody reports on these */
        if (pod && how < (profile_is_head(executor->profile) ? 1 : 5))
            cluster_end_pod(world, pod, OBSERVED_EXITED);
        return;
    }
    if (how < 5 && executor->profile->running > executor->profile->target)
        send_report(world, executor, EXECUTOR_GONE);
    else if (how == 5 && pod)
        cluster_end_pod(world, pod, OBSERVED_FAILED);
    else if (how == 6 && executor->registered)
        send_report(world, executor, EXECUTOR_DRAINING);
    else if (how >= 8 && executor->registered)
        send_report(world, executor, EXECUTOR_RUNNING);
    else if (how == 7)
        engine_resize(world->engine, executor, executor_memory(executor) + GIB(1), "operator",
                      &error);
}

static void tend_executors(struct world *world, struct slot *slot, struct app *app)
{
    app_each_executor (executor, app) {
        if (executor->state != EXECUTOR_GONE && chance(world, 40) &&
            !advance_executor(world, executor) && chance(world, 30))
            disturb(world, executor);
    }
    if (is_gated(app))
        make_pods_of(world, slot, app);
    if (!text_equal(app->allocator, "external"))
        return;
    struct profile *profile = app->profiles[roll(world, (int)app->profile_count)];
    while (chance(world, 80) && claim_executor(world, slot, profile))
        continue;
    char id[ID_SIZE];
    if (chance(world, 3)) /* one that was never claimed */
        report_executor(world, app, text_format(id, sizeof id, "%d", ++slot->next_executor),
                        profile_index(profile), EXECUTOR_RUNNING);
}

static void hold_or_resume(struct world *world, struct slot *slot, struct app *app)
{
    struct error error;
    const struct hold_request request = {(enum hold_owner)roll(world, HOLD_POLICY),
                                         chance(world, 30), -1, .reason = "because",
                                         .by = "somebody"};
    bool holds = chance(world, 20), pinned = false;
    app_each_executor (executor, app)
        pinned |= executor->pinned && executor->state == EXECUTOR_RUNNING;
    bool taken = (holds ? engine_hold : engine_resume)(world->engine, app, &request, &error);
    trace(world, "%s: the %s %s%s", app->id, hold_owner_names[request.owner],
          holds ? "holds" : "resumes", taken ? "" : ": refused");
    bool safe = request.force ? can_drain(app) || can_kill(app)
                              : can_drain(app) && app->shuffle != SHUFFLE_LOCAL && !pinned;
    if (is_gated(app)) /* it goes by the pods that there are */
        safe = taken            ? !request.force || !app->preexisting
               : can_drain(app) ? safe
                                : request.force && can_kill(app) && !app->preexisting;
    if (app->work.lacks_allocator) /* nobody knows whether it could drain */
        safe = request.force && app->last_executor > 0;
    MUST(!holds || taken == safe, "capabilities: the hold of %s was %s", app->id,
         taken ? "taken" : "refused");
    if (taken)
        slot->intent.holds[request.owner] = holds;
}

static void change_advice(struct world *world, struct slot *slot)
{
    clear_advice(slot);
    slot->rank =
        (struct rank){chance(world, 30) ? roll(world, 3) : 0, 1 + roll(world, 2), chance(world, 8)};
    slot->scale.cap = chance(world, 25) ? roll(world, 8) : NO_COUNT;
    slot->scale.drain_cap = chance(world, 70) ? slot->scale.cap : NO_COUNT;
    slot->scale.floor = chance(world, 15) ? roll(world, 6) : 0;
    slot->scale.failed = chance(world, 4);
    slot->hold = (struct hold_advice){.hold = chance(world, 8), .force = chance(world, 30)};
    slot->warning = chance(world, 10) ? "look out" : NULL;
    if (chance(world, 2))
        text_copy(slot->hold.finish, sizeof slot->hold.finish, "it has run too long");
    trace(world, "%s: policies say priority %d, cap %d, floor %d, hold %d", slot->id,
          slot->rank.priority, slot->scale.cap, slot->scale.floor, slot->hold.hold);
}

void let_time_pass(struct world *world, int64_t ms)
{
    world->now_ms += ms;
    world->steady_ms += ms;
    world->core_hours += (double)world->millicores / 1000 * (double)ms / HOUR_MS;
    engine_set_clocks(world->engine, world->steady_ms, world->now_ms);
    trace(world, "it is %" PRId64 " ms", world->now_ms - START_MS);
    for (int i = 0; i < SLOTS; i++) {
        struct app *app = engine_app(world->engine, world->slots[i].id);
        if (app && !world->slots[i].silent)
            engine_contact(world->engine, app);
    }
}

static void move_in_slot(struct world *world, struct slot *slot)
{
    struct app *app = engine_app(world->engine, slot->id);
    int move = roll(world, 100);
    if (!app || app_has_ended(app))
        submit(world, slot);
    else if (move < 45)
        tend_executors(world, slot, app);
    else if (move < 70)
        send_demand(world, slot, app);
    else if (move < 80)
        hold_or_resume(world, slot, app);
    else if (move < 87)
        change_advice(world, slot);
    else if (move < 88 && app->profile_count == 1)
        add_profile(world, app);
    else if (move < 95)
        engine_set_quota(world->engine, app->profiles[0], roll(world, 8), "so says Kueue");
    else if (move < 98)
        slot->silent = chance(world, 30);
    else
        engine_finish(world->engine, app, OUTCOME_SUCCEEDED, "done", "its driver");
}

void make_a_move(struct world *world)
{
    int move = roll(world, 1000);
    if (world->message_count && move < 300 + 20 * (int)world->message_count)
        deliver(world, (size_t)roll(world, (int)world->message_count));
    else if (move < 885)
        move_in_slot(world, &world->slots[roll(world, SLOTS)]);
    else if (move < 900)
        make_trouble(world);
    else if (move < 994)
        let_time_pass(world, roll(world, chance(world, 97) ? 3000 : 60000));
    else if (move < 998)
        world_reload(world);
    else
        world_restart(world);
}
