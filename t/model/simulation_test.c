/* Runs the server against a model of Kubernetes at random, and checks the invariants from outside.
 * SEED=N runs that seed alone; SEEDS=N runs more of them; TRACE=1 prints all that happens. */
#include <signal.h>
#include <stdio.h>

#include "model.h"
#include "tap.h"

enum { ROUNDS = 3, ROUND_S = 60, PATIENCE_S = 600, SEEDS_FOR_AN_IDLE_HOUR = 8 };
enum { SEEDS_TO_REACH_ALL = 100 };

#ifdef __SANITIZE_ADDRESS__
enum { SEEDS = 2 };
#else
enum { SEEDS = 10 };
#endif

/* Lets the time pass, with nothing new, until nothing is amiss. */
static void await(const char *(*amiss)(void), bool ends_all_troubles, int patience_s)
{
    for (int waited_s = 0;; waited_s++) {
        troubles_end(ends_all_troubles);
        sim_run(SECOND_MS);
        const char *problem = amiss();
        if (!problem)
            return;
        REQUIRE(waited_s < patience_s, "%s", problem);
    }
}

/* In a round that is not rough, only the rogue and the nodes cause trouble, and all of the good
 * tenant's requests must succeed. */
static void run_round(bool is_first)
{
    sim.weather = (struct weather){.link_faults = (const int[]){0, 0, 3, 15}[sim_roll(4)],
                                   .replicas_fail = sim_chance(65),
                                   .merges_stall = sim_chance(20),
                                   .tasks_never_end = sim_chance(30)};
    if (is_first || sim.weather.link_faults || sim.weather.replicas_fail)
        sim.rough_until_us = INT64_MAX;
    sim_trace("a round begins: %d%% link faults, replicas fail: %d", sim.weather.link_faults,
              sim.weather.replicas_fail);
    sim_run(ROUND_S * SECOND_MS);

    sim_trace("all troubles end but the rogue's");
    sim.weather = (struct weather){.is_calm = true, .tasks_never_end = true};
    await(good_tenant_lacks, false, PATIENCE_S);

    /* What was delayed or paused in the round must have come to its end. */
    sim_trace("all troubles end");
    sim.weather.tasks_never_end = false;
    troubles_end(true);
    replicas_reload();
    sim_run(sim.rough_until_us == INT64_MAX ? 25 * SECOND_MS : 0);
    await(unsettled, true, PATIENCE_S);
    sim.rough_until_us = MIN(sim.rough_until_us, sim.now_us);
    deployment.most_capacity = deployment.capacity;
    deployment.most_rogue_cores = deployment.rogue_cores;
}

static guint run_seed(uint64_t seed, int rounds)
{
    sim_begin(seed);
    cluster_start();
    replicas_start();
    tenants_start();
    troubles_start();
    for (int round = 0; round < rounds; round++)
        run_round(round == 0);

    troubles_stop();
    tenants_stop();
    if (seed % SEEDS_FOR_AN_IDLE_HOUR == 0)
        await(left_over, false, 80 * 60);
    alarm_clear(&cluster.tick);
    sim.rough_until_us = INT64_MAX;
    replicas_stop();
    sim_run(2 * MINUTE_MS);
    REQUIRE(sim_is_idle(), "a process does not stop");

    etcd_clear();
    api_forget_listings();
    journal_forget();
    histories_clear();
    tenants_forget();
    return sim.digest;
}

static bool reached_every_corner(void)
{
    for (int kind = 0; kind < REACHED_KINDS; kind++)
        if (!reached[kind])
            return false;
    return true;
}

/* Any change to the server gives each seed another course, and some corners are rare. So a full
 * run goes on past its last seed until it has reached them all. */
static void invariants_hold_whatever_happens(void)
{
    static const char *const names[REACHED_KINDS] = {
        "writes of the head",
        "loads",
        "lapsed Leases",
        "writes that met the fence",
        "writes to the store that took effect unheard",
        "heads with a full list of segments",
        "watches that were too old",
        "pods",
        "pods that were larger than their template",
        "pods of controllers",
        "strays",
        "kills at drain_timeout",
        "stuck executors",
        "sightings of a suspended app",
        "trespasses",
        "objects that outlived their apps",
    };
    uint64_t only = tap_env_number("SEED", 0), last = only ? only : tap_env_number("SEEDS", SEEDS);
    bool is_full = !only && last >= 10;
    for (uint64_t seed = only ? only : 1;
         seed <= last || (is_full && seed <= SEEDS_TO_REACH_ALL && !reached_every_corner()); seed++)
        run_seed(seed, ROUNDS);
    for (int kind = 0; kind < REACHED_KINDS; kind++) {
        printf("# %" PRId64 " %s\n", reached[kind], names[kind]);
        if (is_full)
            tap_check(reached[kind] > 0, names[kind], __FILE__, __LINE__);
    }
}

static void a_seed_takes_the_same_course_again(void)
{
    uint64_t seed = tap_env_number("SEED", 1);
    guint first = run_seed(seed, 1);
    CHECK_INT(run_seed(seed, 1), first);
}

/* For an assertion in the server. */
static void on_abort(G_GNUC_UNUSED int signal)
{
    sim_fail("the server aborted"); /* NOLINT(bugprone-signal-handler): the program ends here */
}

int main(void)
{
    signal(SIGABRT, on_abort);
    replicas_prepare();
    RUN(invariants_hold_whatever_happens);
    RUN(a_seed_takes_the_same_course_again);
    replicas_clean_up();
    return tap_done();
}
