/* Plain arrays that are searched from their start, which is fastest for a few items. */
#include "base/names.h"

#include "base/text.h"

void names_add(struct names *names, const char *name)
{
    names->items = g_renew(char *, names->items, names->count + 2);
    names->items[names->count++] = g_strdup(text_or_empty(name));
    names->items[names->count] = NULL;
}

bool names_contain(const struct names *names, const char *name)
{
    return names->items && g_strv_contains((const char *const *)names->items, text_or_empty(name));
}

void names_clear(struct names *names)
{
    g_strfreev(names->items);
    *names = (struct names){0};
}

void pairs_set(struct pairs *pairs, const char *key, const char *value)
{
    size_t at = 0;
    while (at < pairs->count && strcmp(pairs->items[at].key, key) < 0)
        at++;
    if (at == pairs->count || !text_equal(pairs->items[at].key, key)) {
        struct pair *items = g_renew(struct pair, pairs->items, pairs->count + 1);
        memmove(items + at + 1, items + at, (pairs->count - at) * sizeof *items);
        items[at] = (struct pair){.key = g_strdup(key)};
        *pairs = (struct pairs){items, pairs->count + 1};
    }
    char *copy = g_strdup(text_or_empty(value)); /* first, since `value` may be the old value */
    g_free(pairs->items[at].value);
    pairs->items[at].value = copy;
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

void pairs_copy(struct pairs *to, const struct pairs *from)
{
    struct pairs copy = {g_new(struct pair, from->count), from->count};
    for (size_t i = 0; i < from->count; i++)
        copy.items[i] = (struct pair){g_strdup(from->items[i].key), g_strdup(from->items[i].value)};
    pairs_clear(to);
    *to = copy;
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
