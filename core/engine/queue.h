/* The queue tree and the accounts of the ledger. Read-only outside the engine.
 *
 * The overall tree counts everything, across all pools. Each pool has a copy of the tree, with the
 * limits and guarantees that hold there. A profile in a pool counts in both. */
#pragma once

#include "engine/index.h"
#include "engine/settings.h"

/* The heads under an account (heads.c, head_rules.c). */
struct account_heads {
    int count;         /* that are admitted */
    struct room size;  /* of those together */
    struct tree needs; /* what their apps need to start executors */

    struct tree line;        /* of those that wait, through its child queues or users */
    struct head_entry entry; /* in the line above it */
    bool is_full;            /* the first in line does not fit here */
};

/* A guarantee has two sizes: what it names, and what it covers. */
enum { GUARANTEE_NAMED, GUARANTEE_COVERED, GUARANTEE_SIZES };

/* One limit and what counts against it: a queue's, or that of one user in a queue. */
struct account {
    struct queue *queue;
    char *user;   /* NULL for the queue's own */
    char *tenant; /* the user's; NULL for an admin's apps */
    struct room limit;
    struct room charged;   /* now */
    struct room planned;   /* once the drains are over and their room is handed on */
    struct room withheld;  /* the part that stuck executors and suspended apps hold */
    struct room ungranted; /* the part that was found past the gate: nobody gives way for it */
    int apps;              /* admitted, and not ended */
    struct tree waiters;   /* apps kept out by per_user.apps, by arrival */

    /* What the planner found out. It holds until something under the account changes. */
    struct room reserved;       /* free room that is kept for claims that do not fit yet */
    const struct app *reserver; /* the first of them */
    resource_set exhausted;     /* of these, no room is left for any other claim */
    struct list parked;         /* claims that do not fit, and for which nothing is kept */

    /* Plans that wait for drains, and the drains that they wait for. */
    struct tree awaiting;        /* by resource; forced plans first, and then the oldest */
    struct room promised;        /* to the forced plans under it */
    struct room leaving;         /* draining room that is certain to come, or is counted on */
    struct room unliftable;      /* the part of that which a forced hold or an eviction ends */
    struct room overrun;         /* of apps in its child queues; it limits no grant here */
    struct list needed;          /* profiles whose drains must end for this limit to hold */
    struct room smallest_needed; /* none of those executors is smaller */

    /* The part of `promised` for the plans in `awaiting`, by the resource that they wait for. */
    struct room promised_in_line[RESOURCES_MAX];

    struct tree claims;         /* of its child queues, its users or its profiles */
    struct claim_summary offer; /* those of them that might pass its limit */
    struct claim_entry entry;   /* in the line above it */

    struct account_heads heads;

    /* A user's accounts form a tree like the queues. The lowest ones list the user's apps. */
    struct account *parent;
    struct list children, members;

    size_t references;
    struct node by_user;
    struct link in_parent, overdrawn, shedding, stale, regranting;
};

struct queue {
    const char *name; /* "" for the root, whose limit is the capacity */
    const struct queue_settings *settings;
    struct queue *parent, *first_child, *last_child, *next_sibling;
    int depth, index;
    const struct pool_settings *pool; /* whose tree it is in; NULL in the overall tree */
    struct queue *overall;            /* the same queue in the overall tree; NULL there */
    struct queue *next_pool;          /* the same queue in the next pool, by name; or NULL */
    double weight;
    struct reclaim_rules reclaim; /* with what it inherits filled in */

    struct room guaranteed; /* what it names, or its children together if that is more */
    struct room covered;    /* the same, and its part of the resources that are not named */
    bool guarantees;        /* anything */
    bool declares;          /* it has a guarantee of its own, and not only its children's */
    struct room in_use;     /* the part of `covered` that is planned */
    struct room children_in_use;

    double head_share;

    /* What cannot be taken back from under it: for each child the larger of its guarantee and its
     * own `pledged`, and in a leaf the heads. And the same if there were no heads. */
    struct room pledged[GUARANTEE_SIZES], pledged_at_least[GUARANTEE_SIZES];

    struct account account;
    struct room user_limit;
    bool limits_users;  /* it or a queue above has per_user amounts */
    struct tree users;  /* of struct account, where there is a per_user limit */
    struct room wanted; /* the targets of its apps, each cut to the capacity */

    /* What the apps that are only observed run here. They are in none of the other sums. */
    struct room observed;
    int observed_apps;

    struct room
        capacity; /* the tightest limits from here up: what shares inside it are shares of */
    double share; /* its dominant share of its parent's capacity, over its weight */

    struct tree holdings;         /* of its child queues or its profiles, the first to give first */
    struct holding_summary offer; /* those of them that its guarantee does not shield */
    struct holding_entry entry;   /* in its parent's holdings */

    struct list unforced; /* plans under it that wait for room and are not all forced */
    struct room smallest_unforced;

    /* What this round has found out. Claims that need as much of some resource are skipped. */
    struct room no_victim;       /* a claim under its guarantee found too little to take */
    struct room no_victim_below; /* the same, for the guarantees of all its children */
    struct room cannot_be_met;   /* a claim of this leaf does not fit beside others' guarantees */
    bool has_nested_guarantees;  /* a grandchild has one */
    struct link denied, unsettled;
};

/* For a queue of the overall tree: the same in the pool of that name, or NULL if there is none. */
struct queue *queue_in_pool(const struct queue *queue, const char *pool);

/* That of its tree. The limit of a pool's root is the pool's capacity. */
static inline struct queue *queue_root(const struct queue *queue)
{
    return (struct queue *)queue - queue->index;
}

/* What people are shown as its use: what is charged, and what is only observed. */
struct room queue_used(const struct queue *queue);

/* False if other queues' guarantees leave the leaf no room for even a very small head. */
bool queue_can_have_head(const struct queue *leaf);

/* The whole tree, parents first: for (q = root; q; q = queue_next(q, root)). */
struct queue *queue_next(const struct queue *queue, const struct queue *top);
