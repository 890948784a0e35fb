/* The operator's config, loaded and checked. Loading blocks and shares no state, so it may run on
 * any thread. A loaded config never changes. */
#pragma once

#include <jansson.h>

#include "bindings/lua/chain.h"
#include "engine/settings.h"
#include "http/http.h"
#include "os/log.h"

enum role { ROLE_ADMIN, ROLE_TENANT, ROLE_VIEWER, ROLE_FACT_WRITER };

/* A caller that shows a token. */
struct credential {
    enum role role;
    char *name;        /* the tenant's, viewer's or fact writer's; or "admin" */
    char *file;        /* that holds the token; absolute */
    bool is_generated; /* state_dir/admin.token, which the server makes if it is missing */
};

struct listen_address {
    char host[48]; /* an IP address, without brackets */
    int port;
    bool is_loopback;
};

struct config {
    char *file;      /* as it was given; NULL for the defaults */
    char *folder;    /* absolute: what paths are relative to */
    char *state_dir; /* absolute */
    struct listen_address listen;
    const char *cert_file, *key_file; /* both NULL without TLS */
    struct http_limits http;
    enum log_level log_level;
    enum log_format log_format;

    /* To hand it to an owner, copy the struct and zero this one. */
    struct settings settings;

    struct credential *credentials; /* the admin's first; none offline */
    size_t credential_count;
    struct policy_spec *policies; /* for chain_load(); a path is absolute */
    size_t policy_count;

    /* Every key that was set, converted as option.h says. A section that is added to the list in
     * schema.c is read from here. "allocators" is always there, with each one's options. */
    json_t *values;

    /* What a reload watches: the config, policy files, token files, the certificate and its key. */
    struct names files;
};

struct config_source {
    const char *file;      /* NULL for the defaults */
    const char *listen;    /* these two override the file's; NULL for no override */
    const char *state_dir; /* relative to the working folder */
    bool offline; /* for a simulation or a test: reads no token, and allows any run_as or listen */

    /* In place of the file's text: what it would have returned, as config_table_to_json() gives it.
     * `file` still says what paths are relative to. */
    const json_t *table;

    /* If not NULL, gains the files to watch as they are found, so also when loading fails. */
    struct names *files;
};

/* An error names the file and the line. */
struct config *config_load(const struct config_source *source, struct error *error);
void config_free(struct config *config);

/* The value at a path of keys that ends with NULL, or NULL if it is not set:
 * config_value(config, "tenants", name, "service_accounts", NULL). */
json_t *config_value(const struct config *config, ...) __attribute__((sentinel));

struct lua_State;

/* The Lua table at `index` as JSON: a sequence is an array, and any other table an object, in which
 * the key [1] is "1". An empty table is an empty object. It raises no Lua error. */
json_t *config_table_to_json(struct lua_State *lua, int index, struct error *error);

/* ${XDG_STATE_HOME:-~/.local/state}/damper, or SYSTEM_STATE_DIR with no home. The caller frees it.
 */
char *config_default_state_dir(void);

#define SYSTEM_STATE_DIR "/var/lib/damper"
#define DEFAULT_LISTEN "127.0.0.1:7411"
