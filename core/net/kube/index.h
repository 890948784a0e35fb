/* A tree of records by one string, or by two such as an app and a profile. The records of one key
 * lie side by side, so they can be gone through without a search for each. A NULL string reads as
 * "". Use tree_remove() and tree_each() on an entry's `node`. */
#pragma once

#include "base/tree.h"

/* A member of the record. It borrows the strings, which must not change while it is in a tree. */
struct index_entry {
    struct node node;
    const char *key, *subkey;
};

void index_add(struct tree *index, struct index_entry *entry, const char *key, const char *subkey);
struct index_entry *index_find(const struct tree *index, const char *key, const char *subkey);

/* The entries of one key that have a subkey, one after another. */
struct index_entry *index_first(const struct tree *index, const char *key);
struct index_entry *index_next(const struct index_entry *entry);
