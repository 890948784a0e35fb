/* What a hook returned: checked, and put into words. */
#pragma once

#include "bindings/lua/call.h"

enum { ANSWER_TEXT_SIZE = 640 };

/* No opinion. */
void answer_clear(struct answer *answer);

/* Raises, naming the mistake. Reads the value on top of the stack into a clear answer. */
void answer_read(lua_State *lua, enum hook hook, struct answer *answer);

/* "cap 20", "hold", or "" for no opinion. With the reason it is "cap 20: spot price is high". */
const char *answer_describe(const struct answer *answer, bool with_reason,
                            char out[ANSWER_TEXT_SIZE]);
