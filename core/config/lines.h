/* Where each key stands in the config's text. A Lua table does not remember that, so the text is
 * scanned for table constructors and assignments. For a table that code built, the answer is the
 * key whose surroundings fit best. */
#pragma once

#include <stddef.h>

/* A value's position in the config, as a chain of keys. The file's own table is NULL. */
struct place {
    const struct place *parent;
    const char *key; /* NULL for an item of a list */
    size_t index;    /* of that item, from 1 */
};

#define KEY_AT(parent, key) (&(const struct place){parent, key, 0})
#define ITEM_AT(parent, index) (&(const struct place){parent, NULL, (index) + 1})

struct place_text {
    char text[200];
};

/* "queues.etl.weight", "policies[2]"; "" for NULL. */
struct place_text place_format(const struct place *place);

/* The text must be valid Lua, and must outlive the result. NULL for want of memory. */
struct lines *lines_scan(const char *text);
void lines_destroy(struct lines *lines);

/* The line of the place, else of the nearest table around it, else 0. Takes NULL. */
int lines_find(const struct lines *lines, const struct place *place);

/* A key that one constructor sets twice, of which Lua would silently keep the last. */
struct repeated_key {
    char key[64];
    int line, first_line; /* 0 if there is none */
};

struct repeated_key lines_repeated_key(const struct lines *lines);
