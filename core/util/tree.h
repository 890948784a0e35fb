/* An intrusive ordered set (a treap): the map, the priority queue and the timer wheel of this
 * program. It never allocates, so no operation can fail. A zeroed tree is empty. */
#pragma once

#include "util/list.h"

struct node {
    struct node *child[2], *parent;
    struct tree *tree; /* NULL when it is in none */
};

struct tree {
    struct node *root;
    size_t count;
};

/* Negative when the key sorts before the node, zero when it is the node's, else positive. */
typedef int tree_compare(const void *key, const struct node *node);

/* Moves the node, from wherever it was, to the place of `key`: after any equal nodes. */
void tree_insert(struct tree *tree, struct node *node, const void *key, tree_compare *compare);

/* Does nothing if the node is in no tree. */
void tree_remove(struct node *node);

struct node *tree_find(const struct tree *tree, const void *key, tree_compare *compare);

/* The first node that sorts after the key. */
struct node *tree_after(const struct tree *tree, const void *key, tree_compare *compare);

struct node *tree_first(const struct tree *tree);
struct node *tree_next(const struct node *node);

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* The body may remove or free `item`, but not the one after it. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define tree_each(item, tree, type, member)                                                        \
    for (type *item = owner_of(tree_first(tree), type, member), *item##_next;                      \
         item && (item##_next = owner_of(tree_next(&item->member), type, member), true);           \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
