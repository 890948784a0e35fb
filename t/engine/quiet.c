/* The simulation's quiet phase: the random moves stop, the engine comes to rest, and what must hold
 * of a settled cluster is checked. */
#include <stdlib.h>

#include "fixture.h"
#include "recount.h"

static bool finish_what_is_in_flight(struct world *world)
{
    bool busy = world->message_count > 0;
    while (world->message_count)
        deliver(world, 0);
    each_app (app, world->engine) {
        struct slot *slot = slot_of(world, app->id);
        app_each_executor (executor, app)
            busy |= advance_executor(world, executor);
        if (slot && is_gated(app) && !world->is_still)
            busy |= make_pods_of(world, slot, app);
        app_each_profile (profile, app)
            while (slot && text_equal(app->allocator, "external") &&
                   claim_executor(world, slot, profile))
                busy = true;
    }
    return busy;
}

static void run_until_quiet(struct world *world)
{
    enum { ROUNDS_MAX = 200 };
    for (int round = 0;; round++) {
        MUST(round < ROUNDS_MAX, "reclaim does not settle");
        bool busy = finish_what_is_in_flight(world);
        if (!world_pass(world) && !busy && !world->message_count &&
            engine_next_due(world->engine) > world->now_ms)
            return;
    }
}

/* No task ever ends, so a guarantee gets its room only from those that are killed. */
static void wait_out_drain_timeout(struct world *world)
{
    trace(world, "tasks never end");
    world->tasks_never_end = true;
    run_until_quiet(world);
    note_what_is_owed(world);
    let_time_pass(world, world->settings->timing.drain_timeout_ms);
    run_until_quiet(world);
    check_debts_are_paid(world);
    world->tasks_never_end = false;
}

/* The engine hears all that was sent, and then nothing new happens while it comes to rest. */
static void keep_still(struct world *world)
{
    while (world->message_count)
        deliver(world, 0);
    world_ask_policies(world);
    world->is_still = true;
    for (struct slot *slot = world->slots; slot < world->slots + SLOTS; slot++) {
        const struct app *app = engine_app(world->engine, slot->id);
        slot->last_before_stillness = app ? app->last_executor : 0;
        for (const struct executor *each = app && is_gated(app) ? app_executor_after(app, NULL)
                                                                : NULL;
             each; each = app_executor_after(app, each->id))
            slot->last_before_stillness =
                MAX(slot->last_before_stillness, strtoll(each->id, NULL, 10));
        /* It is news when an app whose launches failed turns out to work, when one gives up what it
         * started beyond its grant, and when the size of its pods changes. */
        for (size_t i = 0; app && i < app->profile_count; i++)
            if ((app->profiles[i]->failures && app->profiles[i]->launching) ||
                app->profiles[i]->work.overrun.executors ||
                size_of(app->profiles[i], RESOURCE_CPU) !=
                    amounts_get(&app->profiles[i]->resources, "cpu", 0) + CORES(slot->surcharge))
                world->is_still = false;
    }
    /* So it is when room comes free that nobody could count on. */
    each_app (app, world->engine)
        app_each_executor (executor, app) {
            const struct pod *pod = cluster_find(world, app->id, executor->id);
            if (executor->work.stranded && !(pod && pod->stuck) && !is_out_of_reach(world, app))
                world->is_still = false;
            if (app_has_ended(app) && executor->state < EXECUTOR_DRAINING) /* it is left to end */
                world->is_still = false;
        }
    run_until_quiet(world);
    world->is_still = false;
}

static void overrun(struct world *world, struct slot *slot)
{
    char id[ID_SIZE];
    struct app *app = engine_app(world->engine, slot->id);
    if (!app || !text_equal(app->allocator, "external") || app->phase != PHASE_ADMITTED)
        return;

    /* An overrun ends its claim, and the others may then share that room anew among themselves. */
    world->overrunner_claimed = false;
    app_each_profile (profile, app)
        world->overrunner_claimed |= profile->target > count(profile).active;
    world->overrunner = app;
    world->overruns++;
    for (int i = 0; i < 12; i++)
        report_executor(world, app, text_format(id, sizeof id, "%d", ++slot->next_executor), 0,
                        EXECUTOR_RUNNING);
    world_pass(world);
    world->overrunner = NULL;
}

void world_settle(struct world *world)
{
    trace(world, "all goes quiet");
    world->calm = true;
    if (chance(world, 50))
        end_troubles(world);
    if (chance(world, 50))
        wait_out_drain_timeout(world);
    keep_still(world);
    check_settled(world);
    check_no_deadlock(world);
    check_real_sizes(world);
    overrun(world, &world->slots[roll(world, SLOTS)]);
    world->calm = false;
    world->settlings++;
}
