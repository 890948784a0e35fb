#include "base/names.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

bool names_add(struct names *names, const char *name)
{
    char **items = realloc(names->items, (names->count + 2) * sizeof *items);
    if (!items)
        return false;
    names->items = items;
    items[names->count] = g_strdup(name);
    if (!items[names->count])
        return false;
    items[++names->count] = NULL;
    return true;
}

bool names_contain(const struct names *names, const char *name)
{
    for (size_t i = 0; i < names->count; i++)
        if (text_equal(names->items[i], name))
            return true;
    return false;
}

void names_clear(struct names *names)
{
    for (size_t i = 0; i < names->count; i++)
        g_free(names->items[i]);
    g_free(names->items);
    *names = (struct names){0};
}

static bool insert_pair(struct pairs *pairs, size_t at, const char *key)
{
    struct pair *items = realloc(pairs->items, (pairs->count + 1) * sizeof *items);
    if (!items)
        return false;
    pairs->items = items;
    char *copy = g_strdup(key);
    if (!copy)
        return false;
    memmove(items + at + 1, items + at, (pairs->count++ - at) * sizeof *items);
    items[at] = (struct pair){.key = copy};
    return true;
}

bool pairs_set(struct pairs *pairs, const char *key, const char *value)
{
    size_t at = 0;
    while (at < pairs->count && strcmp(pairs->items[at].key, key) < 0)
        at++;
    bool known = at < pairs->count && text_equal(pairs->items[at].key, key);
    char *copy = g_strdup(value);
    if (!copy || (!known && !insert_pair(pairs, at, key))) {
        g_free(copy);
        return false;
    }
    g_free(pairs->items[at].value);
    pairs->items[at].value = copy;
    return true;
}

void pairs_remove(struct pairs *pairs, const char *key)
{
    for (size_t i = 0; i < pairs->count; i++) {
        if (!text_equal(pairs->items[i].key, key))
            continue;
        g_free(pairs->items[i].key);
        g_free(pairs->items[i].value);
        pairs->count--;
        memmove(pairs->items + i, pairs->items + i + 1, (pairs->count - i) * sizeof *pairs->items);
        return;
    }
}

const char *pairs_get(const struct pairs *pairs, const char *key)
{
    for (size_t i = 0; i < pairs->count; i++)
        if (text_equal(pairs->items[i].key, key))
            return pairs->items[i].value;
    return NULL;
}

bool pairs_equal(const struct pairs *a, const struct pairs *b)
{
    if (a->count != b->count)
        return false;
    for (size_t i = 0; i < a->count; i++)
        if (!text_equal(a->items[i].key, b->items[i].key) ||
            !text_equal(a->items[i].value, b->items[i].value))
            return false;
    return true;
}

bool pairs_copy(struct pairs *to, const struct pairs *from)
{
    struct pairs copy = {0};
    for (size_t i = 0; i < from->count; i++) {
        if (!pairs_set(&copy, from->items[i].key, from->items[i].value)) {
            pairs_clear(&copy);
            return false;
        }
    }
    pairs_clear(to);
    *to = copy;
    return true;
}

void pairs_clear(struct pairs *pairs)
{
    for (size_t i = 0; i < pairs->count; i++) {
        g_free(pairs->items[i].key);
        g_free(pairs->items[i].value);
    }
    g_free(pairs->items);
    *pairs = (struct pairs){0};
}
