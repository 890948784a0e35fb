/* The parts of Lua's standard library that the sandbox replaces, because Lua's own could work
 * without end or differ between runs. Everything here raises. */
#pragma once

#include <lua.h>

void library_open_strings(lua_State *lua);
void library_open_tables(lua_State *lua);

/* Pushes a list of the keys of the table at the absolute `index`, in the order of `pairs`. */
void library_push_keys(lua_State *lua, int index);
