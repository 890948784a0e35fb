/* Each value is a tag and its bytes. A table is its keys and values in turn, then TAG_END. */
#include "bindings/lua/memo.h"

#include <string.h>

enum tag { TAG_FALSE, TAG_TRUE, TAG_INTEGER, TAG_FLOAT, TAG_STRING, TAG_TABLE, TAG_END };

static void put(lua_State *lua, struct packed_memo *memo, const void *bytes, size_t size)
{
    if (size > MEMO_SIZE_MAX - memo->size)
        luaL_error(lua, "ctx.memo is larger than %d bytes: keep less in it", MEMO_SIZE_MAX);
    memcpy(memo->bytes + memo->size, bytes, size);
    memo->size += size;
}

static void put_tag(lua_State *lua, struct packed_memo *memo, enum tag tag)
{
    put(lua, memo, &(char){(char)tag}, 1);
}

static void pack_scalar(lua_State *lua, int index, struct packed_memo *memo)
{
    if (lua_isboolean(lua, index)) {
        put_tag(lua, memo, lua_toboolean(lua, index) ? TAG_TRUE : TAG_FALSE);
    } else if (lua_isinteger(lua, index)) {
        put_tag(lua, memo, TAG_INTEGER);
        put(lua, memo, &(lua_Integer){lua_tointeger(lua, index)}, sizeof(lua_Integer));
    } else if (lua_type(lua, index) == LUA_TNUMBER) {
        put_tag(lua, memo, TAG_FLOAT);
        put(lua, memo, &(lua_Number){lua_tonumber(lua, index)}, sizeof(lua_Number));
    } else if (lua_type(lua, index) == LUA_TSTRING) {
        size_t size;
        const char *text = lua_tolstring(lua, index, &size);
        put_tag(lua, memo, TAG_STRING);
        put(lua, memo, &(uint16_t){(uint16_t)size}, sizeof(uint16_t));
        put(lua, memo, text, size);
    } else {
        luaL_error(lua, "ctx.memo has a %s where only a boolean, number or string can be kept",
                   luaL_typename(lua, index));
    }
}

static void pack_entries(lua_State *lua, struct packed_memo *memo, int depth)
{
    if (depth > MEMO_DEPTH_MAX)
        luaL_error(lua, "ctx.memo contains itself, or is more than %d tables deep", MEMO_DEPTH_MAX);
    luaL_checkstack(lua, LUA_MINSTACK, NULL);
    for (lua_pushnil(lua); lua_next(lua, -2); lua_pop(lua, 1)) {
        pack_scalar(lua, -2, memo);
        if (sandbox_to_table(lua, -1)) {
            put_tag(lua, memo, TAG_TABLE);
            pack_entries(lua, memo, depth + 1);
            put_tag(lua, memo, TAG_END);
        } else {
            pack_scalar(lua, -1, memo);
        }
    }
}

void memo_pack(lua_State *lua, struct packed_memo *memo)
{
    memo->size = 0;
    pack_entries(lua, memo, 1);
}

static const char *unpack_table(lua_State *lua, const char *at, const char *end);

static const char *unpack_value(lua_State *lua, const char *at, const char *end)
{
    enum tag tag = (enum tag)at[0];
    lua_Integer integer;
    lua_Number number;
    uint16_t size;
    at++;
    switch (tag) {
    case TAG_INTEGER:
        memcpy(&integer, at, sizeof integer);
        lua_pushinteger(lua, integer);
        return at + sizeof integer;
    case TAG_FLOAT:
        memcpy(&number, at, sizeof number);
        lua_pushnumber(lua, number);
        return at + sizeof number;
    case TAG_STRING:
        memcpy(&size, at, sizeof size);
        lua_pushlstring(lua, at + sizeof size, size);
        return at + sizeof size + size;
    case TAG_TABLE:
        return unpack_table(lua, at, end) + 1;
    default:
        lua_pushboolean(lua, tag == TAG_TRUE);
        return at;
    }
}

static const char *unpack_table(lua_State *lua, const char *at, const char *end)
{
    luaL_checkstack(lua, 3, NULL);
    lua_newtable(lua);
    while (at != end && *at != TAG_END) {
        at = unpack_value(lua, at, end);
        at = unpack_value(lua, at, end);
        lua_rawset(lua, -3);
    }
    return at;
}

void memo_unpack(lua_State *lua, const char *bytes, size_t size)
{
    unpack_table(lua, bytes, size ? bytes + size : bytes);
}
