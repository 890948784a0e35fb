/* Lists and maps of a few strings, such as an app's labels. Unlike GLib's containers they need no
 * constructor: zeroed, they are empty. They own copies of their strings, and NULL is added as "".
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* In the order of adding; items[count] is NULL once there are any. */
struct names {
    char **items;
    size_t count;
};

void names_add(struct names *names, const char *name);
bool names_contain(const struct names *names, const char *name);
void names_clear(struct names *names);

struct pair {
    char *key, *value;
};

/* Sorted by key. */
struct pairs {
    struct pair *items;
    size_t count;
};

void pairs_set(struct pairs *pairs, const char *key, const char *value);
void pairs_remove(struct pairs *pairs, const char *key);
const char *pairs_get(const struct pairs *pairs, const char *key);
bool pairs_equal(const struct pairs *a, const struct pairs *b);
void pairs_copy(struct pairs *to, const struct pairs *from);
void pairs_clear(struct pairs *pairs);
