/* The sandbox's own string and table functions, against Lua's. */
#include <lualib.h>

#include "base/os/file.h"
#include "bindings/lua/sandbox/sandbox.h"
#include "tap.h"

#define CASES "t/policy/library_cases.lua"

struct comparison {
    GString *text;
    lua_State *plain; /* has its lines on top */
    int compared, matched, differences;
};

/* Lua finds a malformed pattern only if matching gets that far. The sandbox always does. */
static bool is_only_stricter(const char *ours)
{
    return g_str_has_prefix(ours, "junk") && g_str_has_suffix(ours, "-> error");
}

static void compare_lines(lua_State *lua, void *context)
{
    struct comparison *comparison = context;
    sandbox_run_text(lua, CASES, comparison->text->str, comparison->text->len);
    CHECK_INT((int64_t)lua_rawlen(lua, -1), (int64_t)lua_rawlen(comparison->plain, -1));
    for (int i = 1; comparison->differences < 10 && lua_rawgeti(lua, -1, i) != LUA_TNIL; i++) {
        lua_rawgeti(comparison->plain, -1, i);
        const char *ours = lua_tostring(lua, -1), *theirs = lua_tostring(comparison->plain, -1);
        if (!is_only_stricter(ours))
            comparison->differences += !CHECK_TEXT(ours, theirs);
        comparison->compared++;
        comparison->matched += !g_str_has_suffix(ours, "nil") && !g_str_has_suffix(ours, "error");
        lua_pop(lua, 1);
        lua_pop(comparison->plain, 1);
    }
}

static void seeded_calls_give_what_lua_gives(void)
{
    struct error error = {0};
    g_autoptr(GString) text = file_read_text(CASES, 1 << 20, &error);
    struct comparison comparison = {.text = text, .plain = luaL_newstate()};
    struct sandbox *sandbox = sandbox_create(&(struct sandbox_limits){INT64_MAX, 60000, 1 << 28});
    luaL_openlibs(comparison.plain);
    if (CHECK(text != NULL) && CHECK(!luaL_dofile(comparison.plain, CASES)))
        sandbox_call(sandbox, compare_lines, &comparison, &error);
    CHECK_TEXT(error.message, "");
    CHECK_INT(comparison.compared, 62000);
    CHECK(comparison.matched > comparison.compared / 2);
    sandbox_destroy(sandbox);
    lua_close(comparison.plain);
}

int main(void)
{
    RUN(seeded_calls_give_what_lua_gives);
    return tap_done();
}
