/* A memo is a table of plain data. Between calls it is text in the app, outside any Lua state, so
 * that it is stored with the app and a hook that fails cannot leave it half changed. */
#pragma once

#include "bindings/lua/sandbox.h"

enum { MEMO_SIZE_MAX = 4096, MEMO_DEPTH_MAX = 8 };

struct packed_memo {
    size_t size;   /* of the data, which is what MEMO_SIZE_MAX bounds */
    size_t length; /* of the text: an escaped byte takes three characters */
    char text[3 * MEMO_SIZE_MAX + 1];
};

/* Raises. Packs the table on top of the stack. Equal tables give equal texts, an empty one "". */
void memo_pack(lua_State *lua, struct packed_memo *memo);

/* Raises, also if the text is damaged. Pushes the table. */
void memo_unpack(lua_State *lua, const char *text);
