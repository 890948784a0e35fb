/* Whoever can make objects chooses the keys, so it is a tree: no choice of names makes it slow. */
#include "net/kube/index.h"

#include "base/text.h"

static int compare(const void *wanted, const struct node *node)
{
    const struct index_entry *a = wanted, *b = container_of(node, struct index_entry, node);
    int order = strcmp(text_or_empty(a->key), text_or_empty(b->key));
    return order ? order : strcmp(text_or_empty(a->subkey), text_or_empty(b->subkey));
}

void index_add(struct tree *index, struct index_entry *entry, const char *key, const char *subkey)
{
    entry->key = key;
    entry->subkey = subkey;
    tree_insert(index, &entry->node, entry, compare);
}

struct index_entry *index_find(const struct tree *index, const char *key, const char *subkey)
{
    const struct index_entry wanted = {.key = key, .subkey = subkey};
    return owner_of(tree_find(index, &wanted, compare), struct index_entry, node);
}

static struct index_entry *if_of_key(const struct node *node, const char *key)
{
    struct index_entry *entry = owner_of(node, struct index_entry, node);
    return entry && text_equal(entry->key, key) ? entry : NULL;
}

struct index_entry *index_first(const struct tree *index, const char *key)
{
    return if_of_key(tree_after(index, &(struct index_entry){.key = key}, compare), key);
}

struct index_entry *index_next(const struct index_entry *entry)
{
    return if_of_key(tree_next(&entry->node), entry->key);
}
