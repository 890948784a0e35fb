/* The engine's own bookkeeping inside each app, profile and executor. None of it is stored. */
#pragma once

#include "engine/settings.h"
#include "util/tree.h"

/* One for each queue up to the root, and one for the user in each. */
enum { ACCOUNTS_MAX = 2 * QUEUE_DEPTH_MAX + 1 };

struct executor_work {
    struct node by_id, by_deadline, by_drain_order;
    struct link changed, acting, gone;
    bool seen;     /* by its allocator, since the load */
    bool reported; /* in the report in hand */
    bool forgotten;
    uint32_t measured_s; /* when the cluster last gave its memory_used */
};

/* A profile's place in its queue: among those who claim room, or those who could give it up.
 * Seats that agree down to `hesitant` are one kind: what holds for the first holds for all. */
struct seat {
    struct node node;
    struct seat *next_kind; /* set in the first seat of each kind */

    struct room size; /* a copy, like `arrival`: walking a line then stays in the cache */
    const void *user; /* its per-user account, or NULL */
    int executors;    /* the room that its next step takes or frees */
    bool protect;     /* a holding that is exempt from reclaim */
    bool yielded;     /* a claim that has just given way itself */
    bool hesitant;    /* a claim whose launches fail; a holding that has launched nothing yet */

    int priority;
    double share;
    int64_t arrival;
    struct profile *profile;
};

/* So many executors of the profile's size, and the memory that they have grown by. */
struct charge {
    int executors;
    int64_t growth;
};

struct profile_work {
    struct room size; /* of one executor, in the ledger's terms */
    int goal;         /* as much of the target as may be granted, given room */
    int plan;         /* what it will be granted once the drains are over */
    int yielding;     /* while a reclaim is tried: the executors that would drain */
    int plan_before;  /* and the plan to go back to */
    int recorded_grant;
    int claims; /* while a report is checked */
    int64_t blocked_round;
    int64_t yielded_ms, yielded_wishes; /* when it last gave way to a claim; 0 once that is past */

    int started;                     /* live executors that have run */
    int64_t growth, draining_growth; /* of the launching and running ones; of the draining */
    struct tree drain_order;         /* the launching and running ones */

    struct charge charged, planned; /* what the accounts hold for it */
    int wanted;
    struct seat claim, holding;
    struct link awaiting, giving;
};

struct app_work {
    struct capabilities can;
    struct queue *queue;                        /* NULL unless it is on the ledger */
    struct account *accounts[ACCOUNTS_MAX + 1]; /* that it counts against, lowest first */
    struct room planned;
    int64_t metered[RESOURCE_GPU + 1];
    int64_t attached_ms, contact_ms, reviewed_ms, due_ms;
    int live;
    struct list gone;
    bool attached, revived, forgotten, registration_changed;
    bool driver_alive; /* its allocator sees the driver's process, job or pod running */
    struct node by_id, by_hash, by_arrival, by_due, reviewing, ended;
    struct link changed, applying, waiting;
};
