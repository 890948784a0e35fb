/* The global `damper` of policies and their tests: quantities, durations and time zones. Both
 * functions raise. */
#pragma once

#include "bindings/lua/sandbox/sandbox.h"

/* Leaves the table on the stack, for more to be added. */
void helpers_open(lua_State *lua);

/* From now on damper.zone() reads no file, and gives only the zones that it has given before. */
void helpers_end_loading(lua_State *lua);
