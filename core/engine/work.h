/* The engine's own bookkeeping inside each app, profile and executor. None of it is stored. */
#pragma once

#include "engine/line.h"
#include "engine/settings.h"

/* One for each queue up to the root, and one for the user in each. */
enum { ACCOUNTS_MAX = 2 * QUEUE_DEPTH_MAX + 1 };

struct executor_work {
    struct node by_id, by_deadline, in_profile;
    struct link changed, acting, gone;
    bool seen;     /* by its allocator, since the load */
    bool reported; /* in the report in hand */
    bool forgotten;
    bool young;          /* it runs, and has not yet run for min_runtime */
    uint32_t measured_s; /* when the cluster last gave its memory_used */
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
    int recorded_grant;
    int claims; /* while a report is checked */

    /* While a reclaim is tried on it. */
    struct {
        int executors;    /* that would drain */
        int plan_before;  /* to go back to */
        bool forced;      /* a step was taken for a forced cause */
        bool contestable; /* a step was taken that the victim might win back */
        struct link link;
    } trial;

    /* While room is granted. */
    int promised;        /* executors of its plan for which the accounts keep room */
    int promised_before; /* the same, when room was last granted */
    int certain;         /* of its drains, those that end whatever happens */
    int doomed;          /* and of the others, those whose room a forced cause needs */

    bool took_room;      /* others drained for it, and it has not yet shown that it can use that */
    int64_t progress_ms; /* when its grant last rose or an executor started; 0 once judged */

    int started;                     /* live executors that have run */
    int pinned, spared;              /* running ones that are pinned; that are pinned or young */
    int pinned_untimed;              /* in `untimed` */
    int64_t matures_ms;              /* when the oldest young executor has run for min_runtime */
    int64_t growth, draining_growth; /* of the launching and running ones; of the draining */
    struct tree drain_order;         /* the launching and running ones, the first to go first */
    struct tree untimed, timed;      /* draining ones that can get a deadline, or lose theirs */

    struct charge charged, planned; /* what the accounts hold for it */
    int wanted;
    struct profile_claim claim;
    struct profile_holding holding;
    struct link awaiting, draining;
};

/* Whether it takes turns with other apps at draining each other (backoff.c). */
struct churn {
    bool took, gave;
    int turns;
    int64_t until_ms; /* it does not preempt for priority or share before this */
};

struct app_work {
    struct capabilities can;
    struct queue *queue;                        /* NULL unless it is on the ledger */
    struct account *accounts[ACCOUNTS_MAX + 1]; /* that it counts against, lowest first */
    struct room planned;
    struct churn churn;
    int64_t metered[RESOURCE_GPU + 1];
    int64_t attached_ms, contact_ms, reviewed_ms, due_ms;
    int live;
    struct list gone;
    bool attached, revived, forgotten, registration_changed;
    bool driver_alive;  /* its allocator sees the driver's process, job or pod running */
    bool held_by_force; /* a hold may kill its executors */
    struct node by_id, by_hash, by_arrival, by_due, reviewing, ended, waiting;
    struct link changed, applying, deferred, in_account;
};
