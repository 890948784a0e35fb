/* The queue tree and the accounts of the ledger. Read-only outside the engine. */
#pragma once

#include "engine/settings.h"
#include "util/tree.h"

/* One limit and what counts against it: a queue's, or that of one user in a queue. */
struct account {
    struct queue *queue;
    char *user; /* NULL for the queue's own */
    struct room limit;
    struct room charged; /* now */
    struct room planned; /* once the drains are over and their room is handed on */
    int apps;            /* admitted, and not ended */

    struct room saved;       /* free room that is put aside for blocked claimants */
    resource_set saving;     /* what they lack */
    const struct app *saver; /* the first of them */
    struct room promised;    /* while granting: free room that is owed to earlier plans */
    struct list waiters;     /* apps kept out by per_user.apps */
    size_t references;
    struct node by_user;
    struct link overdrawn, saves;
};

/* Seats sorted by kind and then by rank (work.h). */
struct lineup {
    struct tree seats;
    bool indexed; /* `first` and each `next_kind` after it are up to date */
    struct seat *first;
};

struct queue {
    const char *name; /* "" for the root, whose limit is the capacity */
    const struct queue_settings *settings;
    struct queue *parent, *first_child, *next_sibling;
    int depth;
    double weight;
    struct room guaranteed;  /* its own, or its children's if that is more */
    resource_set guarantees; /* those of which that is more than nothing */
    struct account account;
    struct room user_limit;
    struct tree users;  /* of struct account, where there is a per_user limit */
    struct room wanted; /* the targets of its apps, each cut to the capacity */

    struct room pool; /* the tightest limits from here up: what shares inside it are shares of */
    double share;     /* its dominant share of its parent's pool, over its weight */
    struct lineup claims, holdings;
    struct node by_name;
    struct tree named; /* in the root: every queue */

    struct {
        struct profile *profile;
        int64_t arrival;
        bool guaranteed;
        struct link unknown;  /* in its parent's list, until it is worked out again */
        struct node in_order; /* or in its parent's tree, if it has a claimant */
    } next;                   /* the claimant to serve first in this round */
    struct list unknown_children;
    struct tree children_in_order;

    struct {
        bool known;
        double own, of_children; /* the largest, after any one step that could be taken from it */
    } share_left;
};

/* The whole tree, parents first: for (q = root; q; q = queue_next(q, root)). */
struct queue *queue_next(const struct queue *queue, const struct queue *top);
