/* A memo is a table of plain data. Between calls it is kept as bytes, outside any Lua state, so
 * that it survives a reload and a hook that fails cannot leave it half changed. */
#pragma once

#include "bindings/lua/sandbox.h"

enum { MEMO_SIZE_MAX = 4096, MEMO_DEPTH_MAX = 8 };

struct packed_memo {
    size_t size; /* 0 for an empty table */
    char bytes[MEMO_SIZE_MAX];
};

/* Raises. Packs the table on top of the stack. */
void memo_pack(lua_State *lua, struct packed_memo *memo);

/* Raises. Pushes the table. */
void memo_unpack(lua_State *lua, const char *bytes, size_t size);
