/* An intrusive ordered set, used as a map, a priority queue and a list of timers. Unlike GTree it
 * never allocates, and a node can be moved or removed without its key. A zeroed tree is empty. */
#pragma once

#include "base/list.h"

struct node {
    struct node *child[2], *parent;
    struct tree *tree; /* NULL when it is in none */
};

struct tree {
    struct node *root;
    size_t count;

    /* If set, it is called for each node whose subtree has changed, children first. It may keep a
     * summary of the subtree beside the node, for tree_each_where(). It returns whether that has
     * changed: if not, the nodes above are left as they are. */
    bool (*summarize)(struct node *node);
};

/* Negative when the key sorts before the node, zero when it is the node's, else positive. */
typedef int tree_compare(const void *key, const struct node *node);

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Moves the node, from wherever it was, to the place of `key`: after any equal nodes. */
void tree_insert(struct tree *tree, struct node *node, const void *key, tree_compare *compare);

/* Does nothing if the node is in no tree. */
void tree_remove(struct node *node);

struct node *tree_find(const struct tree *tree, const void *key, tree_compare *compare);

/* The first node that sorts after the key. */
struct node *tree_after(const struct tree *tree, const void *key, tree_compare *compare);

struct node *tree_first(const struct tree *tree);
struct node *tree_next(const struct node *node);

/* Says from a node's summary whether its subtree may hold what is looked for. */
typedef bool tree_filter(const void *context, const struct node *node);

struct node *tree_first_where(const struct tree *tree, tree_filter *filter, const void *context);
struct node *tree_next_where(const struct node *node, tree_filter *filter, const void *context);

/* Goes through the nodes in order, and skips each subtree that the filter rules out. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define tree_each_where(item, tree, filter, context)                                               \
    for (const struct node *item = tree_first_where(tree, filter, context); item;                  \
         item = tree_next_where(item, filter, context))

/* The body may remove or free `item`, but not the one after it. */
#define tree_each(item, tree, type, member)                                                        \
    for (type *item = owner_of(tree_first(tree), type, member), *item##_next;                      \
         item && (item##_next = owner_of(tree_next(&item->member), type, member), true);           \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
