/* The seeded simulation: an engine among make-believe drivers, policies, a cluster and a store,
 * joined by a network that delays, repeats and reorders. */
#pragma once

#include "base/text.h"
#include "engine/engine.h"

enum { SLOTS = 10, SLOT_PROFILES = 2, PODS_MAX = 512, MESSAGES_MAX = 2048, STORED_MAX = 256 };
enum { TRACE_LINES = 120, ID_SIZE = 24 };

/* What a driver and its operator have been told was stored. */
struct intent {
    int counts[SLOT_PROFILES][SOURCES];
    int64_t seq[SOURCES];
    bool holds[HOLD_POLICY];
};

/* One driver at a time, and what the policies say of it. */
struct slot {
    char id[ID_SIZE]; /* "" while it is empty */
    struct intent intent, acknowledged;
    int64_t next_seq;
    int next_executor;
    bool silent;
    bool has_adopted;              /* since the last pass */
    int surcharge;                 /* cores that the cluster adds to each of its new pods */
    int64_t last_before_stillness; /* the last executor that it had been given by then */
    struct {
        const char *queue; /* whose guarantee owed it room, or NULL */
        int granted;
    } debts[SLOT_PROFILES]; /* as they were before drain_timeout passed */

    struct admit_advice admit;
    const char *warning;
    struct rank rank;
    struct scale_advice scale;
    struct hold_advice hold;
};

struct pod {
    char app[ID_SIZE], id[ID_SIZE], allocator[ID_SIZE];
    bool started, stuck;
    int surcharge;
};

/* What the config lacks, although stored apps may use it. Each is a bit. */
enum gone {
    GONE_WEB = 1,
    GONE_SERVING = 2,
    GONE_TENANT = 4,
    GONE_DEPLOYMENT = 8,
    GONE_POOLS = 16,
};

/* The limits of the one tenant. */
enum { LAB_APPS = 3, LAB_EXECUTORS = 8, LAB_LAUNCHES = 2 };

struct message {
    enum { MESSAGE_ACTION, MESSAGE_OBSERVATION, MESSAGE_DEMAND, MESSAGE_REPORT } type;
    int kind; /* of action or observation; a demand's source; a report's state */
    char app[ID_SIZE], executor[ID_SIZE], allocator[ID_SIZE];
    int profile, count;
    int64_t number; /* a generation, a seq or an amount of memory or a surcharge */
};

struct world {
    uint64_t seed, random;
    uint64_t settings_random; /* what `random` was when the settings were rolled */
    int64_t now_ms, steady_ms, step;
    unsigned gone;
    bool has_pools;            /* every other seed does */
    char unreachable[ID_SIZE]; /* the app that its allocator cannot reach, or "" */
    int64_t millicores;        /* that run, as of the last pass */
    double core_hours;         /* that have been used since the last restart */
    struct settings *settings;
    struct engine *engine;
    struct slot slots[SLOTS];
    int apps_made;
    struct pod pods[PODS_MAX];
    size_t pod_count;
    struct message messages[MESSAGES_MAX];
    size_t message_count;
    struct app *stored[STORED_MAX]; /* detached copies, kept up from the changes alone */
    size_t stored_count;
    bool calm;     /* nothing fails, and nothing is sent twice */
    bool is_still; /* calm, and nobody has wanted anything new since it began */
    bool tasks_never_end;
    const struct app *overrunner; /* the one app that has acted since the last pass, or NULL */
    bool overrunner_claimed;      /* it wanted more than it ran */

    int64_t decisions[DECISION_KINDS], restarts, stale_actions, settlings, claims_owed, overruns;
    int64_t clock_steps, odd_sizes, stuck_pods, times_at_limit, adoptions, heads_waiting;
    int64_t owed_in_pools, reclaims_in_pools, waits_across_pools;
    int decided; /* in this pass */
    char trace[TRACE_LINES][200];
    size_t traced;
};

/* world.c */
struct world *world_create(uint64_t seed);
void world_destroy(struct world *world);
int roll(struct world *world, int below);
bool chance(struct world *world, int percent);
void trace(struct world *world, const char *format, ...) PRINTF_LIKE(2);
struct slot *slot_of(struct world *world, const char *app);
void world_reload(struct world *world);
void world_ask_policies(struct world *world); /* about every app */
void world_restart(struct world *world);

/* Decides, stores (or fails to), checks and acts. Says whether there was anything to store. */
bool world_pass(struct world *world);

/* Prints the seed and the trace, and ends the program. */
_Noreturn void world_fail(struct world *world, const char *format, ...) PRINTF_LIKE(2);
#define MUST(condition, ...) ((condition) ? (void)0 : world_fail(world, __VA_ARGS__))

/* store.c */
struct app *stored_app(const struct world *world, const char *id);
void store_commit(struct world *world);

/* cluster.c */
void post(struct world *world, struct message message);
void deliver(struct world *world, size_t at);
void cluster_act(void *world, const struct action *action);
void cluster_start_pod(struct world *world, struct pod *pod);
void cluster_end_pod(struct world *world, struct pod *pod, enum observation_kind how);
void cluster_list(struct world *world);
struct pod *cluster_find(struct world *world, const char *app, const char *id);

void cluster_list_app(struct world *world, const char *app);
void cluster_jam_pod(struct world *world, struct pod *pod);

/* troubles.c */
void make_trouble(struct world *world);
void end_troubles(struct world *world);
bool is_out_of_reach(const struct world *world, const struct app *app);
void check_isolated_decision(struct world *world, const struct decision *decision);
void check_isolation(struct world *world);  /* before the commit */
void check_meter(struct world *world);      /* and notes what runs from now on */
void check_times(struct world *world);      /* after a start */
void check_real_sizes(struct world *world); /* once settled */

/* gates.c */
void roll_head_and_gate(struct world *world, struct app *app);

/* The gated app's controller makes the pods that it lacks. Says whether it made any. */
bool make_pods_of(struct world *world, struct slot *slot, struct app *app);
void check_head(struct world *world, const struct app *app); /* as it is let through */
void check_no_deadlock(struct world *world);                 /* once settled */

/* drivers.c */
void make_a_move(struct world *world);
void driver_receive(struct world *world, const struct message *message);
void let_time_pass(struct world *world, int64_t ms);

/* A driver reports on an executor, or claims a new one. Each says whether the engine took it. */
bool report_executor(struct world *world, struct app *app, const char *id, int profile,
                     enum executor_state state);
bool claim_executor(struct world *world, struct slot *slot, struct profile *profile);

/* Moves the executor along as a healthy cluster and driver would. Says whether there was a step. */
bool advance_executor(struct world *world, const struct executor *executor);

/* quiet.c */

/* Lets everything in flight finish, with no new requests, until the engine has nothing to store. */
void world_settle(struct world *world);

/* promises.c */
void check_promises(struct world *world, const struct decision *decision);

/* Call these before and after drain_timeout passes. */
void note_what_is_owed(struct world *world);
void check_debts_are_paid(struct world *world);

/* invariants.c */
void check_decision(struct world *world, const struct decision *decision);
void check_transition(struct world *world); /* before the commit: the engine against the store */
void check_stored(struct world *world);
void check_settled(struct world *world);
