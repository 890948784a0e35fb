/* Drives the engine at random and checks every invariant after every pass.
 * SEED=N runs that seed alone; SEEDS=N runs more of them. */
#include <inttypes.h>
#include <stdio.h>

#include "tap.h"
#include "world.h"

enum { STEPS_PER_SEED = 2500, STEPS_BETWEEN_CALMS = 250 };

#ifdef __SANITIZE_ADDRESS__
enum { SEEDS = 40 };
#else
enum { SEEDS = 400 };
#endif

static struct world totals;

static void run_seed(uint64_t seed)
{
    struct world *world = world_create(seed);
    for (world->step = 1; world->step <= STEPS_PER_SEED; world->step++) {
        do
            make_a_move(world);
        while (chance(world, 50)); /* one pass serves a batch of events */
        world_pass(world);
        if (world->step % STEPS_BETWEEN_CALMS == 0)
            world_settle(world);
    }
    totals.step += STEPS_PER_SEED;
    totals.restarts += world->restarts;
    totals.stale_actions += world->stale_actions;
    totals.claims_owed += world->claims_owed;
    totals.overruns += world->overruns;
    totals.clock_steps += world->clock_steps;
    totals.odd_sizes += world->odd_sizes;
    totals.stuck_pods += world->stuck_pods;
    totals.times_at_limit += world->times_at_limit;
    totals.adoptions += world->adoptions;
    totals.heads_waiting += world->heads_waiting;
    totals.owed_in_pools += world->owed_in_pools;
    totals.reclaims_in_pools += world->reclaims_in_pools;
    totals.waits_across_pools += world->waits_across_pools;
    totals.settlings += world->settlings;
    for (int kind = 0; kind < DECISION_KINDS; kind++)
        totals.decisions[kind] += world->decisions[kind];
    world_destroy(world);
}

static void invariants_hold_whatever_happens(void)
{
    uint64_t only = tap_env_number("SEED", 0), last = only ? only : tap_env_number("SEEDS", SEEDS);
    for (uint64_t seed = only ? only : 1; seed <= last; seed++)
        run_seed(seed);
    printf("# %" PRId64 " steps, %" PRId64 " restarts, %" PRId64 " reclaims, %" PRId64
           " stale actions, %" PRId64 " times settled\n",
           totals.step, totals.restarts, totals.decisions[DECISION_RECLAIM], totals.stale_actions,
           totals.settlings);
    printf("# %" PRId64 " claims waited for drain_timeout, %" PRId64 " overruns\n",
           totals.claims_owed, totals.overruns);
    printf("# in pools: %" PRId64 " of those claims, %" PRId64 " reclaims\n", totals.owed_in_pools,
           totals.reclaims_in_pools);
    CHECK(totals.stale_actions > 0);
    CHECK(only || (totals.owed_in_pools && totals.reclaims_in_pools && totals.waits_across_pools));
    CHECK(only || (totals.claims_owed > 0 && totals.overruns > 0));
    CHECK(only ||
          (totals.clock_steps && totals.odd_sizes && totals.stuck_pods && totals.times_at_limit));
    CHECK(only || (totals.adoptions && totals.heads_waiting));
    /* The run reached every corner. observed_test.c has the kinds that follow. */
    for (int kind = 0; !only && kind < DECISION_OBSERVED; kind++)
        tap_check(totals.decisions[kind] > 0, decision_names[kind], __FILE__, __LINE__);
}

int main(void)
{
    RUN(invariants_hold_whatever_happens);
    return tap_done();
}
