/* The simulation's network, allocator and cluster. */
#include <inttypes.h>
#include <string.h>

#include "fixture.h"
#include "world.h"

#define COPY_ID(to, from) text_format(to, ID_SIZE, "%s", from)

void post(struct world *world, struct message message)
{
    MUST(world->message_count < MESSAGES_MAX, "messages pile up");
    world->messages[world->message_count++] = message;
}

struct pod *cluster_find(struct world *world, const char *app, const char *id)
{
    for (size_t i = 0; i < world->pod_count; i++)
        if (strcmp(world->pods[i].id, id) == 0 && strcmp(world->pods[i].app, app) == 0)
            return &world->pods[i];
    return NULL;
}

static void tell(struct world *world, const struct pod *pod, enum observation_kind kind,
                 int64_t memory)
{
    struct message message = {.type = MESSAGE_OBSERVATION, .kind = (int)kind, .number = memory};
    COPY_ID(message.app, pod->app);
    COPY_ID(message.executor, pod->id);
    COPY_ID(message.allocator, pod->allocator);
    post(world, message);
}

void cluster_start_pod(struct world *world, struct pod *pod)
{
    pod->started = true;
    tell(world, pod, OBSERVED_STARTED, 0);
}

/* An allocator that reports an executor gone gives up the launches of it that it still holds. */
static void report_gone(struct world *world, struct pod pod, enum observation_kind how)
{
    for (size_t i = 0; i < world->message_count; i++) {
        struct message *message = &world->messages[i];
        if (message->type == MESSAGE_ACTION && message->kind == ACTION_LAUNCH &&
            text_equal(message->app, pod.app) && text_equal(message->executor, pod.id))
            message->kind = ACTION_REMOVE;
    }
    tell(world, &pod, how, 0);
}

void cluster_end_pod(struct world *world, struct pod *pod, enum observation_kind how)
{
    report_gone(world, *pod, how);
    *pod = world->pods[--world->pod_count];
}

/* Its node dies, or else comes back. */
void cluster_jam_pod(struct world *world, struct pod *pod)
{
    const struct app *app = engine_app(world->engine, pod->app);
    if (pod->stuck) {
        cluster_end_pod(world, pod, OBSERVED_EXITED);
    } else if (app_executor(app, pod->id)->state == EXECUTOR_DRAINING) {
        pod->stuck = true;
        world->stuck_pods++;
        tell(world, pod, OBSERVED_STUCK, 0);
    }
}

static bool is_reported_gone(const struct world *world, const struct pod *pod)
{
    for (size_t i = 0; i < world->message_count; i++) {
        const struct message *message = &world->messages[i];
        if (message->type == MESSAGE_OBSERVATION &&
            (message->kind == OBSERVED_EXITED || message->kind == OBSERVED_FAILED) &&
            text_equal(message->app, pod->app) && text_equal(message->executor, pod->id))
            return true;
    }
    return false;
}

static void launch(struct world *world, const struct pod *pod, const struct executor *executor)
{
    if (is_reported_gone(world, pod))
        return;
    if (!world->calm && chance(world, 3)) {
        report_gone(world, *pod, OBSERVED_FAILED);
        return;
    }
    MUST(world->pod_count < PODS_MAX, "pods pile up");
    const struct slot *slot = slot_of(world, pod->app);
    struct pod *made = &world->pods[world->pod_count++];
    *made = *pod;
    made->surcharge = slot ? slot->surcharge : 0;
    if (executor->departure) /* it was made before it was let through */
        made->surcharge = (int)((executor_size(executor).of[RESOURCE_CPU] -
                                 amounts_get(&executor->profile->resources, "cpu", 0)) /
                                CORES(1));
    tell(world, made, OBSERVED_SIZE, made->surcharge);
    tell(world, pod, OBSERVED_PENDING, 0);
}

static void carry_out(struct world *world, const struct message *action)
{
    const struct executor *executor =
        engine_confirm_action(world->engine, (enum action_kind)action->kind, action->app,
                              action->executor, action->number);
    trace(world, "action %d on %s executor %s, of generation %" PRId64 "%s", action->kind,
          action->app, action->executor, action->number, executor ? "" : ": dropped");
    world->stale_actions += !executor;
    if (!executor)
        return;
    MUST(executor->app->hold_generation == action->number,
         "hold generation: a stale action stands");
    MUST(action->kind != ACTION_LAUNCH || !app_is_held(executor->app) || executor->departure,
         "hold generation: a held app launches");
    MUST(action->kind != ACTION_LAUNCH || app_state(executor->app) != APP_SUSPENDED ||
             (executor->departure && !is_out_of_reach(world, executor->app)),
         "isolation: a suspended app launches");
    MUST(action->kind == ACTION_LAUNCH || executor->departure != DEPARTURE_NEVER,
         "capabilities: a pod that cannot be ended is deleted");
    MUST(action->kind != ACTION_DRAIN || executor->details->deadline_ms ||
             executor->details->stuck || executor->departure == DEPARTURE_GRACEFUL,
         "graceful: a pod that cannot drain is deleted without a forced cause");
    struct pod wanted = {0}, *pod = cluster_find(world, action->app, action->executor);
    if (is_out_of_reach(world, executor->app) || (pod && pod->stuck))
        return;
    COPY_ID(wanted.app, action->app);
    COPY_ID(wanted.id, action->executor);
    COPY_ID(wanted.allocator, action->allocator);
    if (action->kind == ACTION_LAUNCH) {
        if (!pod)
            launch(world, &wanted, executor);
    } else if (!pod) {
        report_gone(world, wanted, OBSERVED_EXITED);
    } else if (action->kind == ACTION_RESIZE) {
        tell(world, pod, chance(world, 70) ? OBSERVED_RESIZED : OBSERVED_RESIZE_FAILED,
             executor->details->resize_to);
    } else if ((action->kind == ACTION_CANCEL || action->kind == ACTION_DRAIN) && pod->started) {
        tell(world, pod, OBSERVED_STARTED, 0);
    } else {
        cluster_end_pod(world, pod, OBSERVED_EXITED);
    }
}

static void observe(struct world *world, const struct message *message)
{
    trace(world, "observation %d of %s executor %s", message->kind, message->app,
          message->executor);
    struct observation observation = {.kind = (enum observation_kind)message->kind,
                                      .app = message->app,
                                      .executor = message->executor,
                                      .message = "so says the cluster",
                                      .memory = message->number};
    const struct app *app = engine_app(world->engine, message->app);
    const struct executor *executor = app ? app_executor(app, message->executor) : NULL;
    struct amounts size = {0};
    if (executor && observation.kind == OBSERVED_SIZE) {
        amounts_copy(&size, &executor->profile->resources);
        amounts_set(&size, "cpu", amounts_get(&size, "cpu", 0) + CORES(message->number));
        observation.resources = &size;
    }
    if (observation.kind == OBSERVED_EXITED && chance(world, 10))
        observation.taken_by = "the cluster";
    MUST(engine_observe(world->engine, message->allocator, &observation) ||
             !cluster_find(world, message->app, message->executor),
         "ledger: the pod of %s executor %s is charged to nobody", message->app, message->executor);
    amounts_clear(&size);
}

void deliver(struct world *world, size_t at)
{
    struct message message = world->messages[at];
    if (world->calm || !chance(world, 5)) /* else it comes again */
        world->messages[at] = world->messages[--world->message_count];
    if (message.type == MESSAGE_ACTION)
        carry_out(world, &message);
    else if (message.type == MESSAGE_OBSERVATION)
        observe(world, &message);
    else
        driver_receive(world, &message);
}

void cluster_act(void *context, const struct action *action)
{
    struct world *world = context;
    const struct executor *executor = action->executor;
    const struct app *stored = stored_app(world, executor->app->id);
    const struct executor *row = stored ? app_executor(stored, executor->id) : NULL;
    MUST(row && row->state == executor->state && row->removing == executor->removing,
         "durability: an action on %s executor %s is ahead of the store", executor->app->id,
         executor->id);
    struct message message = {
        .type = MESSAGE_ACTION, .kind = (int)action->kind, .number = action->generation};
    COPY_ID(message.app, executor->app->id);
    COPY_ID(message.executor, executor->id);
    COPY_ID(message.allocator, executor->app->allocator);
    post(world, message);
}

static void list_pod(struct world *world, const struct pod *pod)
{
    size_t first = world->message_count;
    tell(world, pod, OBSERVED_SIZE, pod->surcharge);
    tell(world, pod, pod->started ? OBSERVED_STARTED : OBSERVED_PENDING, 0);
    if (pod->stuck)
        tell(world, pod, OBSERVED_STUCK, 0);
    for (size_t i = first; i < world->message_count; i++)
        observe(world, &world->messages[i]);
    world->message_count = first;
}

void cluster_list_app(struct world *world, const char *app)
{
    for (size_t i = 0; i < world->pod_count; i++)
        if (text_equal(world->pods[i].app, app))
            list_pod(world, &world->pods[i]);
}

/* What the allocator held in memory died with the server; drivers' messages are still on the way.
 */
void cluster_list(struct world *world)
{
    for (size_t i = world->message_count; i-- > 0;)
        if (world->messages[i].type <= MESSAGE_OBSERVATION)
            world->messages[i] = world->messages[--world->message_count];
    each_app (app, world->engine) {
        if (!is_out_of_reach(world, app))
            cluster_list_app(world, app->id);
        else if (text_equal(app->id, world->unreachable) && !app->work.lacks_allocator)
            engine_observe(world->engine, app->allocator,
                           &(struct observation){.kind = OBSERVED_UNREACHABLE, .app = app->id});
    }
    for (size_t i = 0; i < world->settings->allocator_count; i++)
        engine_listed(world->engine, world->settings->allocators[i].name);
}
