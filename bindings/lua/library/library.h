/* The sandbox's standard library: Lua's own, less what does I/O or varies between runs, and with
 * counted versions of what could work without end. Everything here raises. */
#pragma once

#include "bindings/lua/sandbox.h"

/* Copying or comparing this many bytes is charged as one step. */
enum { BYTES_PER_STEP = 16 };

void library_open_base(lua_State *lua);
void library_open_strings(lua_State *lua);
void library_open_tables(lua_State *lua);

/* Sorts the first `count` items of the table at the absolute `index`, keeping equal ones in order.
 * `less` says whether the value at -2 goes before the one at -1, and leaves both. */
void library_sort(lua_State *lua, int index, lua_Integer count, bool (*less)(lua_State *lua));

/* Pushes a list of the keys of the table at the absolute `index`, in the order of `pairs`. */
void library_push_keys(lua_State *lua, int index);

/* From sandbox.c. */
int64_t sandbox_steps_left(lua_State *lua);

/* Raises again if the protected call that gave this status was ended by a bound. */
void sandbox_pass_on_stop(lua_State *lua, int status);
