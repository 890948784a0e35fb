/* A treap: a binary search tree by key that is also a heap by a pseudo-random priority, which keeps
 * its expected depth logarithmic. */
#include "base/tree.h"

#include <stdint.h>

/* A hash of the node's address. It affects the tree's shape, and never the order of its nodes. */
static uint64_t priority(const struct node *node)
{
    uint64_t bits = (uintptr_t)node * UINT64_C(0x9e3779b97f4a7c15);
    return (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

/* The pointer that leads to the node: in its parent, or the tree's root. */
static struct node **slot_of(const struct node *node)
{
    struct node *parent = node->parent;
    return parent ? &parent->child[parent->child[1] == node] : &node->tree->root;
}

/* Makes the node its parent's parent, and keeps the order. */
static void rotate_up(struct node *node)
{
    struct node *parent = node->parent;
    int side = parent->child[1] == node;
    *slot_of(parent) = node;
    node->parent = parent->parent;
    parent->child[side] = node->child[!side];
    if (parent->child[side])
        parent->child[side]->parent = parent;
    node->child[!side] = parent;
    parent->parent = node;
}

/* The nodes below `unmoved` are in new places, so their old summaries say nothing of those above.
 */
static void summarize_upwards(const struct tree *tree, struct node *node,
                              const struct node *unmoved)
{
    if (!tree->summarize)
        return;
    for (; node != unmoved; node = node->parent)
        tree->summarize(node);
    while (node && tree->summarize(node))
        node = node->parent;
}

void tree_insert(struct tree *tree, struct node *node, const void *key, tree_compare *compare)
{
    tree_remove(node);
    struct node *parent = NULL, **slot = &tree->root;
    while (*slot) {
        parent = *slot;
        slot = &parent->child[compare(key, parent) >= 0];
    }
    *node = (struct node){.parent = parent, .tree = tree};
    *slot = node;
    tree->count++;
    while (node->parent && priority(node) > priority(node->parent)) {
        struct node *old_parent = node->parent;
        rotate_up(node);
        if (tree->summarize)
            tree->summarize(old_parent);
    }
    summarize_upwards(tree, node, node->parent);
}

void tree_remove(struct node *node)
{
    if (!node->tree)
        return;
    const struct node *unmoved = node->parent;
    while (node->child[0] && node->child[1])
        rotate_up(node->child[priority(node->child[1]) > priority(node->child[0])]);
    struct node *child = node->child[0] ? node->child[0] : node->child[1];
    *slot_of(node) = child;
    if (child)
        child->parent = node->parent;
    node->tree->count--;
    summarize_upwards(node->tree, node->parent, unmoved);
    *node = (struct node){0};
}

struct node *tree_find(const struct tree *tree, const void *key, tree_compare *compare)
{
    struct node *node = tree->root;
    for (int order; node && (order = compare(key, node)) != 0;)
        node = node->child[order > 0];
    return node;
}

struct node *tree_after(const struct tree *tree, const void *key, tree_compare *compare)
{
    struct node *after = NULL;
    for (struct node *node = tree->root; node;) {
        bool before = compare(key, node) < 0;
        if (before)
            after = node;
        node = node->child[!before];
    }
    return after;
}

/* A NULL filter rules nothing out. */
static struct node *leftmost(struct node *node, tree_filter *filter, const void *context)
{
    struct node *found = NULL;
    for (; node && (!filter || filter(context, node)); node = node->child[0])
        found = node;
    return found;
}

struct node *tree_first_where(const struct tree *tree, tree_filter *filter, const void *context)
{
    return leftmost(tree->root, filter, context);
}

struct node *tree_next_where(const struct node *node, tree_filter *filter, const void *context)
{
    struct node *below = leftmost(node->child[1], filter, context);
    if (below)
        return below;
    while (node->parent && node->parent->child[1] == node)
        node = node->parent;
    return node->parent;
}

struct node *tree_first(const struct tree *tree)
{
    return tree_first_where(tree, NULL, NULL);
}

struct node *tree_next(const struct node *node)
{
    return tree_next_where(node, NULL, NULL);
}
