/* What the parts of the config loader share. The file's table becomes JSON (table.c), which is
 * checked against the lists of keys (options.c, schema.c) and then read into struct config. */
#pragma once

#include "base/option.h"
#include "config/lines.h"
#include "config/load.h"

struct loader {
    const struct config_source *source;
    struct config *config;
    struct lines *lines; /* NULL if there is no text */
    struct error *error;
};

/* Fails with "FILE:LINE: PLACE: MESSAGE". */
#define fail_at(...) (loader_error(__VA_ARGS__), failed())
void loader_error(const struct loader *loader, const struct place *place, const char *format, ...)
    PRINTF_LIKE(3);

/* The same for the message that is in the error already. */
#define fail_here(loader, place) fail_at(loader, place, "%s", (loader)->error->message)

/* Puts "FILE:LINE: " before the message that is in the error. */
void loader_locate(const struct loader *loader, const struct place *place);

/* Adds a file to those that a reload watches. */
bool loader_watch(const struct loader *loader, const char *path);

/* Absolute, with no "." parts. NULL for want of memory. */
char *path_from(const char *folder, const char *path);

/* config_table_to_json(), with the file and line in its errors. */
json_t *table_to_json(const struct loader *loader, struct lua_State *lua, int index);

/* Checks a table against a list of keys, and returns its converted copy. */
json_t *options_check(const struct loader *loader, const struct place *place,
                      const struct option_spec *specs, json_t *table);

/* The same for one value. */
json_t *option_check(const struct loader *loader, const struct place *place,
                     const struct option_spec *spec, json_t *value);

/* Every key of the file. */
extern const struct option_spec config_options[];

/* Each fills in its part of the config from config->values. They run in this order. */
bool load_network(const struct loader *loader);
bool load_allocators(const struct loader *loader);
bool load_resources(const struct loader *loader);
bool load_queues(const struct loader *loader);
bool load_tenants(const struct loader *loader);
bool load_credentials(const struct loader *loader);
bool load_policies(const struct loader *loader);

/* Adds the amounts under a key of `table`, which is at `place`, by the names that the ledger uses.
 */
bool load_amounts(const struct loader *loader, const struct place *place, json_t *table,
                  const char *key, struct amounts *out);

/* Adds a list of strings, which may be NULL. */
bool load_names(const struct loader *loader, json_t *list, struct names *out);

/* Fails unless each name is "*" or a configured allocator's. */
bool check_allocator_names(const struct loader *loader, const struct place *place,
                           const struct names *names);
