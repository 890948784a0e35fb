/* The global functions, `math` and `utf8`. */
#include <lualib.h>
#include <string.h>

#include "base/text.h"
#include "bindings/lua/library/library.h"

static const struct absence {
    const char *name, *instead;
} absences[] = {
    {"collectgarbage", "memory is collected for you"},
    {"coroutine", "use plain functions"},
    {"debug", "use damper.log in a policy"},
    {"dofile", "keep it all in one file"},
    {"io", "a policy reads what it needs from ctx.facts"},
    {"load", "keep it all in one file"},
    {"loadfile", "keep it all in one file"},
    {"os", "a policy has the time in ctx.now"},
    {"package", "keep it all in one file"},
    {"print", "only a policy has a log"},
    {"require", "keep it all in one file"},
    {"warn", "use damper.warn in a policy"},
    {"xpcall", "use pcall"},
};

/* This and read_missing_global() share an upvalue: the set of the names that were ever assigned to,
 * if only with nil. */
static int write_new_global(lua_State *lua)
{
    lua_pushvalue(lua, 2);
    lua_pushboolean(lua, true);
    lua_rawset(lua, lua_upvalueindex(1));
    lua_rawset(lua, 1);
    return 0;
}

/* Plain Lua gives nil, so that `{ cap = limt }` would be no cap at all. */
static int read_missing_global(lua_State *lua)
{
    lua_pushvalue(lua, 2);
    if (lua_rawget(lua, lua_upvalueindex(1)) != LUA_TNIL)
        return 0;
    const char *name = lua_type(lua, 2) == LUA_TSTRING ? lua_tostring(lua, 2) : "";
    for (size_t i = 0; i < G_N_ELEMENTS(absences); i++)
        if (text_equal(name, absences[i].name))
            return luaL_error(lua, "the sandbox has no \"%s\": %s", name, absences[i].instead);
    return luaL_error(lua, "\"%s\" is not defined: check its spelling, or declare it with `local`",
                      name);
}

static int refuse_random(lua_State *lua)
{
    return luaL_error(lua,
                      "the sandbox has no random numbers: every run must give the same answer");
}

static bool passes_for_table(lua_State *lua, int index)
{
    if (lua_type(lua, index) != LUA_TUSERDATA ||
        luaL_getmetafield(lua, index, SANDBOX_ENTRIES) == LUA_TNIL)
        return false;
    lua_pop(lua, 1);
    return true;
}

bool sandbox_to_table(lua_State *lua, int index)
{
    index = lua_absindex(lua, index);
    if (passes_for_table(lua, index) && luaL_callmeta(lua, index, SANDBOX_ENTRIES))
        lua_replace(lua, index);
    return lua_istable(lua, index);
}

static const char *type_name(lua_State *lua, int index)
{
    return passes_for_table(lua, index) ? "table" : luaL_typename(lua, index);
}

static int base_type(lua_State *lua)
{
    luaL_checkany(lua, 1);
    lua_pushstring(lua, type_name(lua, 1));
    return 1;
}

/* Lua's own shows an address, which differs between runs. */
const char *sandbox_to_text(lua_State *lua, int index, size_t *size)
{
    index = lua_absindex(lua, index);
    if (lua_isstring(lua, index) || lua_isboolean(lua, index) || lua_isnil(lua, index))
        return luaL_tolstring(lua, index, size);
    if (!luaL_callmeta(lua, index, "__tostring"))
        lua_pushstring(lua, type_name(lua, index));
    if (!lua_isstring(lua, -1))
        luaL_error(lua, "'__tostring' must return a string");
    return lua_tolstring(lua, -1, size);
}

static int base_tostring(lua_State *lua)
{
    luaL_checkany(lua, 1);
    sandbox_to_text(lua, 1, NULL);
    return 1;
}

static int base_pcall(lua_State *lua)
{
    luaL_checkany(lua, 1);
    lua_pushboolean(lua, true);
    lua_insert(lua, 1);
    int status = lua_pcall(lua, lua_gettop(lua) - 2, LUA_MULTRET, 0);
    sandbox_pass_on_stop(lua, status);
    if (status != LUA_OK) {
        lua_pushboolean(lua, false);
        lua_replace(lua, 1);
    }
    return lua_gettop(lua);
}

/* Finalizers run with the hook off, and what a weak table holds depends on the collector. */
static int base_setmetatable(lua_State *lua)
{
    static const char *const refused[] = {"__gc", "__mode"};
    luaL_checktype(lua, 1, LUA_TTABLE);
    luaL_argexpected(lua, lua_isnil(lua, 2) || lua_istable(lua, 2), 2, "nil or table");
    for (size_t i = 0; lua_istable(lua, 2) && i < G_N_ELEMENTS(refused); i++) {
        lua_pushstring(lua, refused[i]);
        if (lua_rawget(lua, 2) != LUA_TNIL)
            return luaL_error(lua, "the sandbox allows no %s in a metatable", refused[i]);
    }
    if (luaL_getmetafield(lua, 1, "__metatable") != LUA_TNIL)
        return luaL_error(lua, "cannot change a protected metatable");
    lua_settop(lua, 2);
    lua_setmetatable(lua, 1);
    return 1;
}

/* ---- Walking a table in order: false, true, numbers, then strings ---- */

static void check_key(lua_State *lua, int index)
{
    if (!lua_isstring(lua, index) && !lua_isboolean(lua, index))
        luaL_error(lua, "cannot walk a table that has a %s as a key: such keys have no fixed order",
                   luaL_typename(lua, index));
}

static bool key_is_before(lua_State *lua, int a, int b)
{
    int type = lua_type(lua, a);
    if (type != lua_type(lua, b))
        return type < lua_type(lua, b);
    if (type == LUA_TBOOLEAN)
        return lua_toboolean(lua, a) < lua_toboolean(lua, b);
    sandbox_charge(lua, (int64_t)(lua_rawlen(lua, a) / BYTES_PER_STEP));
    return lua_compare(lua, a, b, LUA_OPLT);
}

static bool top_keys_are_in_order(lua_State *lua)
{
    return key_is_before(lua, -2, -1);
}

static int base_next(lua_State *lua)
{
    enum { TABLE = 1, LAST, BEST, KEY };
    luaL_argexpected(lua, sandbox_to_table(lua, TABLE), TABLE, "table");
    lua_settop(lua, LAST);
    if (!lua_isnil(lua, LAST))
        check_key(lua, LAST);
    lua_settop(lua, KEY);
    while (lua_next(lua, TABLE)) {
        lua_pop(lua, 1);
        sandbox_charge(lua, 2);
        check_key(lua, KEY);
        if ((lua_isnil(lua, LAST) || key_is_before(lua, LAST, KEY)) &&
            (lua_isnil(lua, BEST) || key_is_before(lua, KEY, BEST)))
            lua_copy(lua, KEY, BEST);
    }
    if (lua_isnil(lua, BEST))
        return 1;
    lua_pushvalue(lua, BEST);
    lua_rawget(lua, TABLE);
    return 2;
}

/* Its upvalues are the table, its keys, and how many of them have been given. */
static int give_next_pair(lua_State *lua)
{
    lua_Integer given = lua_tointeger(lua, lua_upvalueindex(3));
    while (lua_rawgeti(lua, lua_upvalueindex(2), ++given) != LUA_TNIL) {
        lua_pushinteger(lua, given);
        lua_replace(lua, lua_upvalueindex(3));
        lua_pushvalue(lua, -1);
        if (lua_rawget(lua, lua_upvalueindex(1)) != LUA_TNIL)
            return 2;
        lua_pop(lua, 2);
    }
    return 1;
}

void library_push_keys(lua_State *lua, int index)
{
    lua_newtable(lua);
    int keys = lua_gettop(lua);
    lua_Integer count = 0;
    for (lua_pushnil(lua); lua_next(lua, index);) {
        sandbox_charge(lua, 1);
        check_key(lua, -2);
        lua_copy(lua, -2, -1);
        lua_rawseti(lua, keys, ++count);
    }
    library_sort(lua, keys, count, top_keys_are_in_order);
}

static int base_pairs(lua_State *lua)
{
    lua_settop(lua, 1);
    if (luaL_getmetafield(lua, 1, "__pairs") != LUA_TNIL) {
        lua_insert(lua, 1);
        lua_call(lua, 1, 3);
        return 3;
    }
    luaL_argexpected(lua, sandbox_to_table(lua, 1), 1, "table");
    library_push_keys(lua, 1);
    lua_pushinteger(lua, 0);
    lua_pushcclosure(lua, give_next_pair, 3);
    return 1;
}

void library_open_base(lua_State *lua)
{
    static const luaL_Reg globals[] = {
        {"next", base_next},
        {"pairs", base_pairs},
        {"pcall", base_pcall},
        {"setmetatable", base_setmetatable},
        {"tostring", base_tostring},
        {"type", base_type},
        {NULL, NULL},
    };
    static const luaL_Reg math[] = {
        {"random", refuse_random},
        {"randomseed", refuse_random},
        {NULL, NULL},
    };
    static const luaL_Reg strictness[] = {
        {"__index", read_missing_global},
        {"__newindex", write_new_global},
        {NULL, NULL},
    };
    luaL_requiref(lua, LUA_UTF8LIBNAME, luaopen_utf8, true);
    luaL_requiref(lua, LUA_MATHLIBNAME, luaopen_math, true);
    luaL_setfuncs(lua, math, 0);
    luaL_requiref(lua, LUA_GNAME, luaopen_base, true);
    luaL_setfuncs(lua, globals, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(absences); i++) {
        lua_pushnil(lua);
        lua_setfield(lua, -2, absences[i].name);
    }
    lua_newtable(lua);
    lua_newtable(lua);
    luaL_setfuncs(lua, strictness, 1);
    lua_setmetatable(lua, -2);
    lua_pop(lua, 3);
}
