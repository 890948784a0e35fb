/* The sandbox's pattern matcher, against Lua's own. An input has three lines: a pattern, the start
 * for find and its kin with gsub's replacement after it, and the subject. */
#include <lualib.h>

#include "base/text.h"
#include "bindings/lua/sandbox/pattern.h"
#include "bindings/lua/sandbox/sandbox.h"
#include "fuzz.h"

const int mutation_count = 50000;

/* Lua's matcher has no bound, so it gets only what ours finished within these. */
static const struct sandbox_limits limits = {5000, 60000, 64 << 20};

struct trial {
    const char *function;
    struct bytes pattern, replacement, subject;
    int start;
    GString *results;
};

static void note_results(lua_State *lua, int first, GString *results)
{
    for (int i = first; i <= lua_gettop(lua); i++) {
        size_t size = 0;
        g_string_append_printf(results, "%s ", luaL_typename(lua, i));
        const char *text = lua_tolstring(lua, i, &size);
        g_string_append_printf(results, "%zu ", size);
        g_string_append_len(results, text, (gssize)size);
        g_string_append(results, "\n");
    }
    lua_settop(lua, first - 1);
}

static void run_iterator(lua_State *lua, GString *results)
{
    int iterator = lua_gettop(lua);
    for (bool found = true; found;) {
        lua_pushvalue(lua, iterator);
        lua_call(lua, 0, LUA_MULTRET);
        found = lua_gettop(lua) > iterator;
        note_results(lua, iterator + 1, results);
    }
}

static void call_function(lua_State *lua, void *context)
{
    struct trial *trial = context;
    lua_pushlstring(lua, trial->subject.data, trial->subject.size);
    int subject = lua_gettop(lua);
    lua_getfield(lua, subject, trial->function);
    lua_pushvalue(lua, subject);
    lua_pushlstring(lua, trial->pattern.data, trial->pattern.size);
    if (text_equal(trial->function, "gsub"))
        lua_pushlstring(lua, trial->replacement.data, trial->replacement.size);
    else
        lua_pushinteger(lua, trial->start);
    lua_call(lua, 3, LUA_MULTRET);
    if (text_equal(trial->function, "gmatch"))
        run_iterator(lua, trial->results);
    else
        note_results(lua, subject + 1, trial->results);
}

static int call_plainly(lua_State *lua)
{
    call_function(lua, lua_touserdata(lua, 1));
    return 0;
}

/* False if Lua gave up, which it does past 200 levels of recursion. */
static bool ask_lua(struct trial *trial)
{
    static lua_State *lua;
    if (!lua) {
        REQUIRE(lua = luaL_newstate());
        luaL_requiref(lua, LUA_STRLIBNAME, luaopen_string, true);
    }
    lua_settop(lua, 0);
    lua_pushcfunction(lua, call_plainly);
    lua_pushlightuserdata(lua, trial);
    if (lua_pcall(lua, 1, 0, 0) == LUA_OK)
        return true;
    g_string_append(trial->results, "error");
    return !strstr(lua_tostring(lua, -1), "pattern too complex");
}

/* Lua finds this out only if matching gets that far. The sandbox always does. */
static bool is_malformed(const struct trial *trial)
{
    static struct pattern compiled;
    return pattern_compile(&compiled, trial->pattern.data, trial->pattern.size,
                           !text_equal(trial->function, "gmatch"));
}

/* False if it was stopped, or refused the pattern. */
static bool ask_sandbox(struct trial *trial)
{
    static struct sandbox *sandbox;
    struct error error = {0};
    if (!sandbox)
        sandbox = sandbox_create(&limits);
    if (sandbox_call(sandbox, call_function, trial, &error))
        return true;
    require_input_blamed(&error);
    g_string_append(trial->results, "error");
    return !sandbox_ran_away(sandbox) && !is_malformed(trial);
}

static void compare(struct trial ours)
{
    g_autoptr(GString) our_results = g_string_new("");
    g_autoptr(GString) their_results = g_string_new("");
    struct trial theirs = ours;
    ours.results = our_results;
    theirs.results = their_results;
    if (ask_sandbox(&ours) && ask_lua(&theirs))
        REQUIRE(g_string_equal(our_results, their_results));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const functions[] = {"find", "match", "gmatch", "gsub"};
    struct trial trial = {.subject = {(const char *)data, size}};
    trial.pattern = bytes_take(&trial.subject, '\n');
    trial.replacement = bytes_take(&trial.subject, '\n');
    int number = bytes_take_number(&trial.replacement);
    trial.start = number % 2 ? -number / 2 : number / 2; /* an odd one counts from the end */
    for (size_t i = 0; i < G_N_ELEMENTS(functions); i++) {
        trial.function = functions[i];
        compare(trial);
    }
    return 0;
}
