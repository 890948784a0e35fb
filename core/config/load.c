/* Runs the config file, and has each part read from what it returns. */
#include "config/load.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/text.h"
#include "bindings/lua/sandbox.h"
#include "config/loader.h"
#include "host/store.h"

enum { CONFIG_BYTES_MAX = 4 << 20 };

struct run {
    struct loader *loader;
    struct buffer text;
    json_t *table;
};

static bool check_result(struct run *run, lua_State *lua)
{
    struct loader *loader = run->loader;
    if (!lua_istable(lua, -1))
        return fail_at(loader, NULL, "a config must return a table: write return { ... }");
    loader->lines = lines_scan(run->text.data);
    if (!loader->lines)
        return fail_memory(loader->error);
    struct repeated_key repeated = lines_repeated_key(loader->lines);
    return !repeated.line ||
           fail(loader->error, ERROR_INVALID, "%s:%d: the key \"%s\" is already set on line %d",
                loader->source->file, repeated.line, repeated.key, repeated.first_line);
}

static void run_text(lua_State *lua, void *context)
{
    struct run *run = context;
    sandbox_run_text(lua, run->loader->source->file, run->text.data, run->text.size);
    if (check_result(run, lua))
        run->table = table_to_json(run->loader, lua, -1);
}

static bool run_file(struct run *run)
{
    struct error *error = run->loader->error;
    if (!OLD_file_read_text(run->loader->source->file, CONFIG_BYTES_MAX, &run->text, error))
        return false;
    struct sandbox *sandbox = sandbox_create(&sandbox_load_limits);
    if (!sandbox)
        return fail_memory(error);
    struct error raised;
    bool ok = sandbox_call(sandbox, run_text, run, &raised);
    if (!ok)
        *error = raised;
    sandbox_destroy(sandbox);
    return ok && run->table;
}

static bool load_values(struct run *run)
{
    struct loader *loader = run->loader;
    const struct config_source *source = loader->source;
    if (source->table || !source->file) {
        run->table = source->table ? json_deep_copy(source->table) : json_object();
        if (!run->table)
            return fail_memory(loader->error);
    } else if (!run_file(run)) {
        return false;
    }
    loader->config->values = options_check(loader, NULL, config_options, run->table);
    return loader->config->values;
}

/* Links are not resolved: in a mounted ConfigMap they point somewhere new after each update. */
static bool find_folders(const struct loader *loader)
{
    const struct config_source *source = loader->source;
    struct config *config = loader->config;
    char here[PATH_MAX];
    if (!getcwd(here, sizeof here))
        return fail(loader->error, ERROR_UNAVAILABLE, "cannot find the working folder: %s",
                    strerror(errno));
    config->folder = path_from(here, source->file ? source->file : ".");
    if (!config->folder || !text_set(&config->file, source->file) ||
        (source->state_dir && !(config->state_dir = path_from(here, source->state_dir))))
        return fail_memory(loader->error);
    if (!source->file)
        return true;
    if (!loader_watch(loader, config->folder))
        return false;
    char *slash = strrchr(config->folder, '/');
    slash[slash == config->folder] = '\0';
    return true;
}

static bool load_state_dir(const struct loader *loader)
{
    struct config *config = loader->config;
    const char *given = json_string_value(config_value(config, "state_dir", NULL));
    if (!config->state_dir)
        config->state_dir = given ? g_strdup(given) : config_default_state_dir();
    return config->state_dir || fail_memory(loader->error);
}

static bool load_store(const struct loader *loader)
{
    const struct store_type *const *stores = loader->source->plugins->stores;
    json_t *given = config_value(loader->config, "store", NULL);
    g_autoptr(GPtrArray) names = g_ptr_array_new_null_terminated(0, NULL, true);
    for (const struct store_type *const *store = stores; *store; store++) {
        g_ptr_array_add(names, (char *)(*store)->name);
        if (store == stores || text_equal((*store)->name, json_string_value(given)))
            loader->config->store = *store;
    }
    const struct option_spec spec = {.type = OPTION_STRING,
                                     .choices = (const char *const *)names->pdata};
    json_auto_t *checked = given ? option_check(loader, KEY_AT(NULL, "store"), &spec, given) : NULL;
    return checked || !given;
}

static void load_log(struct config *config)
{
    static const char *const levels[] = {
        [LOG_DEBUG] = "debug", [LOG_INFO] = "info", [LOG_WARN] = "warn", [LOG_ERROR] = "error"};
    const char *format = json_string_value(config_value(config, "log", "format", NULL));
    config->log_format = text_equal(format, "json") ? LOG_JSON : LOG_TEXT;
    config->log_level = LOG_INFO;
    for (enum log_level level = LOG_DEBUG; level <= LOG_ERROR; level++)
        if (text_equal(json_string_value(config_value(config, "log", "level", NULL)),
                       levels[level]))
            config->log_level = level;
}

static bool load_timing(const struct loader *loader)
{
    struct timing *timing = &loader->config->settings.timing;
    const struct {
        const char *key;
        int64_t *ms;
        bool may_be_zero;
    } slots[] = {
        {"tick", &timing->tick_ms, false},
        {"driver_timeout", &timing->driver_timeout_ms, false},
        {"lost_timeout", &timing->lost_timeout_ms, true},
        {"launch_timeout", &timing->launch_timeout_ms, false},
        {"drain_timeout", &timing->drain_timeout_ms, true},
        {"launch_backoff", &timing->launch_backoff_ms, false},
        {"max_launch_backoff", &timing->max_launch_backoff_ms, false},
        {"ended_retention", &timing->ended_retention_ms, true},
        {"usage_retention", &timing->usage_retention_ms, false},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(slots); i++) {
        json_t *value = config_value(loader->config, slots[i].key, NULL);
        if (value && json_integer_value(value) == 0 && !slots[i].may_be_zero)
            return fail_at(loader, KEY_AT(NULL, slots[i].key), "it must be above 0");
        if (value)
            *slots[i].ms = json_integer_value(value);
    }
    timing->times_out_queued = config_value(loader->config, "launch_timeout", NULL) != NULL;
    return true;
}

static bool load_bounds(const struct loader *loader)
{
    struct settings *settings = &loader->config->settings;
    json_t *apps = config_value(loader->config, "max_apps", NULL);
    json_t *ended = config_value(loader->config, "max_ended_apps", NULL);
    if (apps)
        settings->max_apps = (size_t)json_integer_value(apps);
    if (ended)
        settings->max_ended_apps = (size_t)json_integer_value(ended);
    json_t *pending = config_value(loader->config, "max_pending_requests", NULL);
    if (pending && json_integer_value(pending) == 0)
        return fail_at(loader, KEY_AT(NULL, "max_pending_requests"), "it must be above 0");
    return settings->max_apps > 0 ||
           fail_at(loader, KEY_AT(NULL, "max_apps"), "it must be above 0");
}

struct config *config_load(const struct config_source *source, struct error *error)
{
    struct config *config = calloc(1, sizeof *config);
    if (!config) {
        (void)fail_memory(error);
        return NULL;
    }
    config->settings = settings_defaults();
    struct loader loader = {.source = source, .config = config, .error = error};
    struct run run = {.loader = &loader};
    bool ok = find_folders(&loader) && load_values(&run) && load_state_dir(&loader) &&
              load_store(&loader) && load_timing(&loader) && load_bounds(&loader) &&
              load_network(&loader) && load_allocators(&loader) && load_resources(&loader) &&
              load_queues(&loader) && load_tenants(&loader) && load_credentials(&loader) &&
              load_policies(&loader);
    load_log(config);
    lines_destroy(loader.lines);
    json_decref(run.table);
    buffer_clear(&run.text);
    if (ok)
        return config;
    config_free(config);
    return NULL;
}

char *config_default_state_dir(void)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    if (text_starts_with(state, "/"))
        return path_from(state, "damper");
    if (text_starts_with(home, "/") && !text_equal(home, "/"))
        return path_from(home, ".local/state/damper");
    return g_strdup(SYSTEM_STATE_DIR);
}
