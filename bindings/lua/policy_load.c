/* From an entry of the config to a policy with its hooks. */
#include <stdlib.h>
#include <string.h>

#include "base/embedded.h"
#include "base/os/file.h"
#include "base/text.h"
#include "bindings/lua/helpers.h"
#include "bindings/lua/match.h"
#include "bindings/lua/policy.h"
#include "bindings/lua/views/view.h"

enum { POLICY_FILE_MAX = 1 << 20 };

#define SHIPPED_FOLDER "policies/"

struct loading {
    struct call call; /* first, as the sandbox's context */
    const struct policy_spec *spec;
    char file[LUA_IDSIZE];       /* as errors call it */
    char place[LUA_IDSIZE + 16]; /* of what is being checked */
    struct buffer text;
    struct error option_error; /* has the config's line, which Lua's errors do not */
};

bool spec_fail_at(const struct policy_spec *spec, const char *key, struct error *error)
{
    char path[REASON_SIZE];
    char *end = strchr(text_format(path, sizeof path, "%s", key), '\0');
    int line = 0;
    for (; end && !line; end = strrchr(path, '.')) {
        *end = '\0';
        line = (int)json_integer_value(json_object_get(spec->lines, path));
    }
    line = line ? line : spec->line;
    if (spec->file && line)
        error_prefix(error, "%s:%d", spec->file, line);
    else if (spec->file)
        error_prefix(error, "%s", spec->file);
    return false;
}

/* ---- The source ---- */

static bool fail_not_shipped(const char *name, struct error *error)
{
    char known[REASON_SIZE] = "", hint[REASON_SIZE] = "";
    for (const struct embedded_file *file = embedded_files; file->path; file++) {
        if (!text_starts_with(file->path, SHIPPED_FOLDER))
            continue;
        char shipped[POLICY_NAME_SIZE];
        const char *base = file->path + strlen(SHIPPED_FOLDER);
        struct suggestion suggestion = {.word = name};
        suggestion_offer(&suggestion, text_format(shipped, sizeof shipped, "%.*s",
                                                  (int)strcspn(base, "."), base));
        if (suggestion.best)
            text_format(hint, sizeof hint, "%s", suggestion_hint(&suggestion));
        text_format(known + strlen(known), sizeof known - strlen(known), "%s, ", shipped);
    }
    if (*hint)
        return fail(error, ERROR_INVALID, "no shipped policy is named \"%s\"%s", name, hint);
    return fail(error, ERROR_INVALID,
                "no shipped policy is named \"%s\": name one of %sor a file such as \"./%s.lua\"",
                name, known, name);
}

static bool read_source(struct loading *loading, struct error *error)
{
    const char *source = loading->spec->source, *slash = strrchr(source, '/');
    text_format(loading->file, sizeof loading->file, "%s%s", slash ? slash + 1 : source,
                slash ? "" : ".lua");
    if (slash)
        return OLD_file_read_text(source, POLICY_FILE_MAX, &loading->text, error);
    char path[REASON_SIZE];
    const struct embedded_file *file =
        embedded_find(text_format(path, sizeof path, SHIPPED_FOLDER "%s.lua", source));
    if (!file)
        return fail_not_shipped(source, error);
    return buffer_append(&loading->text, file->data, file->size) || fail_memory(error);
}

/* ---- Running it ---- */

/* damper.bad_option(key, message) */
static int damper_bad_option(lua_State *lua)
{
    const char *key = luaL_checkstring(lua, 1), *message = luaL_checkstring(lua, 2);
    struct call *call = sandbox_context(lua);
    if (!call->question) {
        struct loading *loading = container_of(call, struct loading, call);
        error_set(&loading->option_error, ERROR_INVALID, "policy %s: %s", call->policy->name,
                  message);
        spec_fail_at(loading->spec, key, &loading->option_error);
    }
    return luaL_error(lua, "%s", message);
}

static void push_queue_names(lua_State *lua, const struct settings *settings)
{
    const char *name;
    lua_newtable(lua);
    for (size_t i = 0; (name = configured_name(settings, "queue", i)); i++) {
        lua_pushstring(lua, name);
        append_item(lua);
    }
}

static void open_globals(lua_State *lua, const struct settings *settings)
{
    const struct embedded_file *options = embedded_find("bindings/lua/options.lua");
    views_open(lua);
    helpers_open(lua);
    policy_open_log(lua);
    lua_pushcfunction(lua, damper_bad_option);
    lua_setfield(lua, -2, "bad_option");
    sandbox_run_text(lua, "damper.options", options->data, options->size);
    push_queue_names(lua, settings);
    lua_call(lua, 1, 1);
    lua_setfield(lua, -2, "options");
    lua_pop(lua, 1);
}

/* Replaces what the file returned with its table of hooks. */
static void apply_options(lua_State *lua, struct loading *loading)
{
    json_t *options = loading->spec->options;
    if (lua_isfunction(lua, -1)) {
        if (options)
            push_json(lua, options);
        else
            lua_newtable(lua);
        lua_call(lua, 1, 1);
    } else if (lua_istable(lua, -1) && json_object_size(options) > 0) {
        lua_getglobal(lua, "damper");
        lua_getfield(lua, -1, "options");
        push_json(lua, options);
        lua_newtable(lua);
        lua_call(lua, 2, 0); /* fails, as nothing is a known option */
    }
}

static int last_line(const char *text)
{
    int line = 1;
    for (; (text = strchr(text, '\n')) && text[1]; text++)
        line++;
    return line;
}

/* What has no line of its own is put down to the last, where the file returns it. */
static void set_place(lua_State *lua, struct loading *loading, int line)
{
    sandbox_set_place(lua,
                      text_format(loading->place, sizeof loading->place, "%s:%d", loading->file,
                                  line > 0 ? line : last_line(loading->text.data)));
}

/* Takes the entry on top of the stack. */
static void add_hook(lua_State *lua, struct loading *loading)
{
    lua_Debug function = {.linedefined = -1};
    if (lua_isfunction(lua, -1)) {
        lua_pushvalue(lua, -1);
        lua_getinfo(lua, ">S", &function);
    }
    set_place(lua, loading, function.linedefined);
    size_t index = key_index(lua, "the table of hooks has", hook_names, HOOKS);
    if (!lua_isfunction(lua, -1))
        luaL_error(lua, "%s must be a function, not a %s", hook_names[index],
                   luaL_typename(lua, -1));
    struct policy_hook *hook = &loading->call.policy->hooks[index];
    text_format(hook->place, sizeof hook->place, "%s", loading->place);
    hook->reference = luaL_ref(lua, LUA_REGISTRYINDEX);
}

static void run_file(lua_State *lua, void *context)
{
    struct loading *loading = context;
    open_globals(lua, loading->spec->settings);
    sandbox_run_text(lua, loading->file, loading->text.data, loading->text.size);
    set_place(lua, loading, 0);
    apply_options(lua, loading);
    if (!lua_istable(lua, -1))
        luaL_error(lua,
                   "the policy gave %s in place of its table of hooks: end it with `return policy`",
                   luaL_typename(lua, -1));
    for (lua_pushnil(lua); lua_next(lua, -2);)
        add_hook(lua, loading);
    helpers_end_loading(lua);
}

static bool run_source(struct loading *loading, struct error *error)
{
    struct policy *policy = loading->call.policy;
    struct sandbox_limits limits = sandbox_load_limits;
    limits.memory_bytes = policy_hook_limits.memory_bytes;
    policy->sandbox = sandbox_create(&limits);
    if (!policy->sandbox)
        return fail_memory(error);
    bool ok = sandbox_call(policy->sandbox, run_file, loading, error);
    sandbox_set_limits(policy->sandbox, &policy_hook_limits);
    if (loading->option_error.kind)
        *error = loading->option_error;
    return ok && !loading->option_error.kind;
}

static struct policy *policy_create(const struct policy_spec *spec, const char *name)
{
    struct policy *policy = calloc(1, sizeof *policy);
    if (!policy)
        return NULL;
    text_format(policy->name, sizeof policy->name, "%s", name);
    policy->dry_run = spec->dry_run;
    policy->history = calloc(1, sizeof *policy->history);
    policy->match = json_deep_copy(spec->match);
    if (policy->history && (policy->match || !spec->match) &&
        text_set(&policy->source, spec->source))
        return policy;
    policy_destroy(policy);
    return NULL;
}

struct policy *policy_load(const struct policy_spec *spec, const char *name, struct error *error)
{
    struct policy *policy = policy_create(spec, name);
    struct loading loading = {.call.policy = policy, .spec = spec};
    bool ok = (policy || fail_memory(error)) && match_check(spec, error) &&
              (read_source(&loading, error) || spec_fail_at(spec, "", error)) &&
              run_source(&loading, error);
    buffer_clear(&loading.text);
    if (ok)
        return policy;
    if (error->kind == ERROR_NOT_FOUND)
        error->kind = ERROR_INVALID; /* it is the config that is wrong */
    policy_destroy(policy);
    return NULL;
}

void policy_destroy(struct policy *policy)
{
    if (!policy)
        return;
    if (policy->history)
        notes_clear(&policy->history->notes);
    g_free(policy->history);
    sandbox_destroy(policy->sandbox);
    json_decref(policy->match);
    g_free(policy->source);
    g_free(policy);
}
