/* The engine's working state inside each app, profile and executor: counts, caches, and the links
 * of the lists and trees that hold it. None of it is stored, so a load works it out again. */
#pragma once

#include "engine/index.h"
#include "engine/settings.h"

/* One for each queue up to the root, and one for the user in each. */
enum { ACCOUNTS_MAX = 2 * QUEUE_DEPTH_MAX + 1 };

/* How Damper can end a pod that somebody else made. */
enum departure {
    DEPARTURE_USUAL,    /* it is no such pod: its allocator's capabilities apply */
    DEPARTURE_GRACEFUL, /* by a drain, and by force */
    DEPARTURE_FORCED,   /* only by force: a graceful cause leaves it to finish */
    DEPARTURE_NEVER,
    DEPARTURES,
};

/* How Damper can end an executor. With neither, it stays until its driver releases it. */
struct ways_to_leave {
    bool drain; /* it can be asked to finish its tasks and exit */
    bool kill;  /* its allocator can remove it */
};

struct executor_work {
    struct node by_id, in_profile;
    struct link changed;
    uint32_t bytes; /* that its tenant is charged for it */
    struct ways_to_leave leaves_by;
    bool is_history; /* when they were charged, it was gone */
    bool seen;       /* by its allocator, since the load */
    bool sized;      /* its allocator has given its size, since the load */
    bool reported;   /* in the report in hand */
    bool forgotten;
    bool young;    /* it runs, and has not yet run for min_runtime */
    bool stranded; /* it drains, but is stuck or its app is suspended: nobody counts on its room */
};

/* So many executors, and the room that they take. */
struct charge {
    int executors;
    struct room room;
};

/* The same for executors of which there are nearly always none. */
struct rare_charge {
    int executors;
    struct sparse_room room;
};

/* What a profile needs besides while it is charged to a pool. */
struct pool_work {
    struct queue *queue; /* its app's, in the pool's tree */

    /* Its app's and the pool's together. At each level the pool's comes first. */
    struct account *accounts[ACCOUNTS_MAX + QUEUE_DEPTH_MAX + 2];
    struct holding_entry holding;
    struct room need; /* to start, as it is counted beside the pool's heads */
};

/* A profile's places among the unforced plans of its guaranteed queues (force.c). */
struct unforced_links {
    struct profile *profile;
    struct link overall[QUEUE_DEPTH_MAX], in_pool[QUEUE_DEPTH_MAX];
};

/* Each app has at least one, so what few profiles need at a time is on the heap. */
struct profile_work {
    struct pool_work *pool; /* NULL off the ledger, and outside any pool */

    /* What a new executor gets. Those that exist may differ: see `odd`. */
    struct room size;
    struct ways_to_leave leaves_by;
    struct capabilities can; /* of its allocator */
    bool held_by_force;      /* a hold may kill its executors */
    bool in_batch; /* many of its executors are changing, and ledger_update() follows the last */

    int goal; /* as much of the target as may be granted, given room */
    int plan; /* what it will be granted once the drains are over */
    int recorded_grant;
    int promised;    /* executors of its plan that it will get by force */
    int slots_asked; /* by the report that is being checked */

    /* While a reclaim is tried on it. */
    struct {
        int executors;               /* that would drain */
        int plan_before;             /* to go back to */
        struct sparse_room extra;    /* those executors' part of `extra` below */
        const struct executor *last; /* of them in the drain order; only kept while some are odd */
        bool forced;                 /* a step was taken for a forced cause */
        bool contestable;            /* a step was taken that the victim might win back */
        struct link link;
        struct node node; /* among the victims of a user's limit */
    } trial;

    /* While its plan waits for executors to drain. */
    struct {
        struct node node; /* in the line of the account that it is short of */
        int resource;     /* that is short there */
        bool forced;
        int64_t ticket;
    } wait;
    struct unforced_links *unforced; /* while it awaits more; else NULL */
    struct link regranting, forcing;

    /* Its drains that a forced cause counts on are those with a deadline, and so many more. */
    int counted_on;
    int counted_before; /* the two together, when deadlines were last set */
    struct link uncounted, needed;

    int64_t took_ms;         /* when others drained for it; 0 once it has used the room */
    int64_t unused_since_ms; /* since when it has had a grant that it does not use; else 0 */
    int64_t retrial_ms;      /* it does not try to preempt before this */
    int64_t progress_ms;     /* when its grant last rose or an executor started; 0 once judged */

    /* By how much its executors' own sizes differ from `size`: those that launch or run, and those
     * that drain. */
    struct sparse_room extra, draining_extra;
    int odd; /* live executors whose size differs */

    struct rare_charge stranded;
    struct sparse_room untimed_room; /* of the executors in `untimed` */
    struct room started;             /* of the live executors that have run and are not stuck */
    int pinned, exempt;              /* running ones that are pinned; that are pinned or young */
    int pinned_untimed;              /* in `untimed` */
    int evicted;                     /* draining ones whose deadline never lifts */
    int64_t matures_ms;              /* when the oldest young executor has run for min_runtime */
    struct tree drain_order;         /* the launching and running ones, the first to go first */
    struct tree untimed, timed;      /* draining ones that can get a deadline, or lose theirs */
    struct rare_charge overrun;      /* draining ones that were started beyond the grant */
    int departures[DEPARTURES];      /* its live executors, by how they can leave */
    struct list offers;              /* its pods that wait at the gate, the next first */

    /* Its part of the sums of the same names in its accounts and queues (queue.h). */
    struct charge charged, planned;
    struct sparse_room leaving, unliftable, withheld, ungranted, posted_overrun;
    int wanted;
    int slots; /* its part of its tenant's */
    struct profile_claim claim;
    struct profile_holding holding;
};

/* Whether it takes turns with other apps at draining each other (backoff.c). */
struct churn {
    bool took, gave;
    int turns;
    int64_t requested; /* by its driver, when it last took or gave */
    int64_t until_ms;  /* it does not preempt for priority or share before this */
};

/* Why an app is suspended (suspension.c). */
enum suspension {
    SUSPENSION_NONE,
    SUSPENSION_MISPLACED,   /* its queue or pool is gone, or its tenant has lost what it uses */
    SUSPENSION_REFUSED,     /* its driver cannot sign in any more */
    SUSPENSION_UNREACHABLE, /* its executors can be neither seen, started nor removed */
};

/* An app's part of its accounts' heads (heads.c, head_rules.c). */
struct head_work {
    bool is_counted;
    struct room size, need;
    struct head_entry entry; /* while it waits */
    struct queue *waits_in;  /* its app's queue, in the tree whose line that is */
};

struct app_work {
    struct tenant *tenant;                      /* NULL unless it is attached */
    struct tenant_user *user;                   /* the same */
    struct queue *queue;                        /* NULL unless it is on the ledger */
    struct account *accounts[ACCOUNTS_MAX + 1]; /* that it counts against, lowest first */
    struct room planned;
    struct churn churn;
    struct tree offers;   /* of all its profiles, by id */
    struct list postings; /* the meter's: what it runs in each pool */
    int64_t attached_ms, contact_ms, reviewed_ms, due_ms;
    int live;
    struct list gone; /* executors, the oldest first */
    struct list
        left_out; /* live ones, through their `gone`, that a long report has yet to release */
    bool attached, revived, forgotten, registration_changed;
    bool has_new_version;    /* since the last commit */
    bool driver_alive;       /* its allocator sees the driver's process, job or pod running */
    bool restrained;         /* a policy keeps it from executors that it asks for */
    bool was_held;           /* by a policy, when its targets were last worked out */
    const char *awaits_turn; /* why the policies cannot be asked about it yet; else NULL */
    bool preempts_later;     /* this pass has no time left for its claims to preempt */

    enum suspension suspension;
    bool lacks_queue, lacks_allocator; /* in the present settings */
    int64_t unwatched_ms,
        watched_ms; /* the last time in which nobody saw its executors: from, until */
    bool suspension_changed, suspension_recorded;

    size_t registration_bytes, bytes; /* that its tenant is charged for it; the first is a part */
    bool is_history;                  /* when they were charged, it had ended */
    int64_t served_in;                /* the last pass that gave it a step */

    struct node by_id, by_arrival, by_due, reviewing, ended, ended_in_tenant, waiting, by_driver;
    struct node observed;
    struct link changed, applying, deferred, in_account, launching, unfinished, resuming, unindexed;
};
