/* `table`, `pairs` and `next`. Lengths and items are raw, and every item touched is charged: a
 * sparse table can have a length of 2^40, and __len can say anything. */
#include <lualib.h>

#include "bindings/lua/sandbox/library.h"
#include "bindings/lua/sandbox/state.h"
#include "bindings/lua/sandbox/values.h"

static lua_Integer length_to_read(lua_State *lua, int index)
{
    luaL_argexpected(lua, sandbox_to_table(lua, index), index, "table");
    return (lua_Integer)lua_rawlen(lua, index);
}

static lua_Integer length_to_change(lua_State *lua, int index)
{
    if (!lua_istable(lua, index) && sandbox_to_table(lua, index))
        luaL_argerror(lua, index, "it is read-only: make a copy with { table.unpack(...) }");
    return length_to_read(lua, index);
}

/* Charges for the items from first to last, and returns how many there are. */
static lua_Integer charge_range(lua_State *lua, lua_Integer first, lua_Integer last)
{
    if (first > last)
        return 0;
    lua_Unsigned span = (lua_Unsigned)last - (lua_Unsigned)first;
    lua_Integer count = span < LUA_MAXINTEGER ? (lua_Integer)span + 1 : LUA_MAXINTEGER;
    sandbox_charge(lua, count);
    return count;
}

/* Right for ranges that overlap, too. */
static void move_items(lua_State *lua, int from, lua_Integer first, lua_Integer last, int to,
                       lua_Integer start)
{
    lua_Integer count = charge_range(lua, first, last);
    if (count > 0 && start > LUA_MAXINTEGER - (count - 1))
        luaL_error(lua, "destination wrap around");
    for (lua_Integer done = 0; done < count; done++) {
        lua_Integer offset = start > first ? count - 1 - done : done;
        lua_rawgeti(lua, from, first + offset);
        lua_rawseti(lua, to, start + offset);
    }
}

static int table_move(lua_State *lua)
{
    int to = lua_isnoneornil(lua, 5) ? 1 : 5;
    length_to_change(lua, to);
    length_to_read(lua, 1);
    move_items(lua, 1, luaL_checkinteger(lua, 2), luaL_checkinteger(lua, 3), to,
               luaL_checkinteger(lua, 4));
    lua_pushvalue(lua, to);
    return 1;
}

static int table_insert(lua_State *lua)
{
    lua_Integer length = length_to_change(lua, 1);
    int arguments = lua_gettop(lua);
    if (arguments != 2 && arguments != 3)
        return luaL_error(lua, "wrong number of arguments to 'insert'");
    luaL_argcheck(lua, length < LUA_MAXINTEGER, 1, "it is too long");
    lua_Integer at = arguments == 3 ? luaL_checkinteger(lua, 2) : length + 1;
    luaL_argcheck(lua, at >= 1 && at - 1 <= length, 2, "position out of bounds");
    if (at <= length)
        move_items(lua, 1, at, length, 1, at + 1);
    lua_rawseti(lua, 1, at);
    return 0;
}

static int table_remove(lua_State *lua)
{
    lua_Integer length = length_to_change(lua, 1);
    lua_Integer at = luaL_optinteger(lua, 2, length);
    luaL_argcheck(lua, at == length || (at >= 1 && at - 1 <= length), 2, "position out of bounds");
    lua_rawgeti(lua, 1, at);
    if (at < length)
        move_items(lua, 1, at + 1, length, 1, at);
    lua_pushnil(lua);
    lua_rawseti(lua, 1, at < length ? length : at);
    return 1;
}

static int table_concat(lua_State *lua)
{
    lua_Integer length = length_to_read(lua, 1);
    size_t separator_size;
    const char *separator = luaL_optlstring(lua, 2, "", &separator_size);
    lua_Integer first = luaL_optinteger(lua, 3, 1);
    lua_Integer count = charge_range(lua, first, luaL_optinteger(lua, 4, length));
    luaL_Buffer text;
    luaL_buffinit(lua, &text);
    for (lua_Integer i = 0; i < count; i++) {
        if (i > 0)
            luaL_addlstring(&text, separator, separator_size);
        lua_rawgeti(lua, 1, first + i);
        if (!lua_isstring(lua, -1))
            return luaL_error(lua, "invalid value (%s) at index %I in table for 'concat'",
                              luaL_typename(lua, -1), first + i);
        sandbox_charge_bytes(lua, lua_rawlen(lua, -1) + separator_size);
        luaL_addvalue(&text);
    }
    luaL_pushresult(&text);
    return 1;
}

static int table_unpack(lua_State *lua)
{
    lua_Integer length = length_to_read(lua, 1), first = luaL_optinteger(lua, 2, 1);
    lua_Integer count = charge_range(lua, first, luaL_optinteger(lua, 3, length));
    if (count > INT_MAX || !lua_checkstack(lua, (int)count))
        return luaL_error(lua, "too many results to unpack");
    for (lua_Integer i = 0; i < count; i++)
        lua_rawgeti(lua, 1, first + i);
    return (int)count;
}

/* ---- A merge sort: Lua's own picks its pivots by the clock, so ties fall differently ---- */

struct merge_sort {
    lua_State *lua;
    int items, spare; /* the stack indexes of two tables */
    bool (*less)(lua_State *lua);
};

static bool goes_before(const struct merge_sort *sort, lua_Integer item, int table,
                        lua_Integer other)
{
    sandbox_charge(sort->lua, 2);
    lua_rawgeti(sort->lua, sort->items, item);
    lua_rawgeti(sort->lua, table, other);
    bool before = sort->less(sort->lua);
    lua_pop(sort->lua, 2);
    return before;
}

static void sort_range(const struct merge_sort *sort, lua_Integer first, lua_Integer last)
{
    if (first >= last)
        return;
    lua_Integer middle = first + (last - first) / 2;
    sort_range(sort, first, middle);
    sort_range(sort, middle + 1, last);
    if (!goes_before(sort, middle + 1, sort->items, middle))
        return;
    /* Merge the halves, with the left one moved out of the way. */
    lua_State *lua = sort->lua;
    move_items(lua, sort->items, first, middle, sort->spare, 1);
    for (lua_Integer left = 1, right = middle + 1, to = first; to < right; to++) {
        if (right <= last && goes_before(sort, right, sort->spare, left))
            lua_rawgeti(lua, sort->items, right++);
        else
            lua_rawgeti(lua, sort->spare, left++);
        lua_rawseti(lua, sort->items, to);
    }
}

/* Sorts the first `count` items of the table at the absolute `index`, keeping equal ones in order.
 * `less` says whether the value at -2 goes before the one at -1, and leaves both. */
static void sort_items(lua_State *lua, int index, lua_Integer count, bool (*less)(lua_State *lua))
{
    if (charge_range(lua, 1, count) < 2)
        return;
    lua_newtable(lua);
    sort_range(&(struct merge_sort){lua, index, lua_gettop(lua), less}, 1, count);
    lua_pop(lua, 1);
}

static bool less_by_operator(lua_State *lua)
{
    if (lua_type(lua, -1) == LUA_TSTRING)
        sandbox_charge_bytes(lua, lua_rawlen(lua, -1));
    return lua_compare(lua, -2, -1, LUA_OPLT);
}

static bool less_by_function(lua_State *lua)
{
    lua_pushvalue(lua, 2);
    lua_pushvalue(lua, -3);
    lua_pushvalue(lua, -3);
    lua_call(lua, 2, 1);
    bool less = lua_toboolean(lua, -1);
    lua_pop(lua, 1);
    return less;
}

static int table_sort(lua_State *lua)
{
    lua_Integer length = length_to_change(lua, 1);
    lua_settop(lua, 2);
    luaL_argexpected(lua, lua_isnil(lua, 2) || lua_isfunction(lua, 2), 2, "function");
    sort_items(lua, 1, length, lua_isnil(lua, 2) ? less_by_operator : less_by_function);
    return 0;
}

/* ---- Walking a table in order: false, true, numbers, then strings ----
 * Lua's own order depends on a hash seed that differs between runs. */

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
    sandbox_charge_bytes(lua, lua_rawlen(lua, a));
    return lua_compare(lua, a, b, LUA_OPLT);
}

static bool top_keys_are_in_order(lua_State *lua)
{
    return key_is_before(lua, -2, -1);
}

/* Finds the smallest key after the last one. That takes a pass over the table, so `pairs` sorts
 * the keys once instead. */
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
    sort_items(lua, keys, count, top_keys_are_in_order);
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

void library_open_tables(lua_State *lua)
{
    static const luaL_Reg functions[] = {
        {"concat", table_concat},
        {"insert", table_insert},
        {"move", table_move},
        {"remove", table_remove},
        {"sort", table_sort},
        {"unpack", table_unpack},
        {NULL, NULL},
    };
    luaL_requiref(lua, LUA_TABLIBNAME, luaopen_table, true);
    luaL_setfuncs(lua, functions, 0);
    lua_register(lua, "next", base_next);
    lua_register(lua, "pairs", base_pairs);
    lua_pop(lua, 1);
}
