/* Facts from outside, for the policies: prices, carbon, a freeze. The engine keeps each value as
 * text and never reads it. */
#pragma once

#include "base/error.h"
#include "base/tree.h"

#include <stdint.h>

enum { FACTS_MAX = 1024, FACT_SIZE_MAX = 65536 };

struct engine;

struct fact {
    char *name;
    char *value; /* JSON; NULL only in the changes, for a fact that is gone */
    int64_t updated_ms;
    int64_t expires_ms; /* 0 for never */
    struct node by_name;
    struct link changed;
};

/* A NULL value deletes the fact. Every app is then put to the policies again. */
bool engine_put_fact(struct engine *engine, const char *name, const char *value, int64_t expires_ms,
                     struct error *error);

/* False for an empty name or value. */
bool engine_restore_fact(struct engine *engine, const char *name, const char *value,
                         int64_t updated_ms, int64_t expires_ms);

const struct fact *engine_fact(const struct engine *engine, const char *name);

/* Of struct fact, through by_name. */
const struct tree *engine_facts(const struct engine *engine);

/* Rises with each change, for those who cache. */
int64_t engine_facts_version(const struct engine *engine);
