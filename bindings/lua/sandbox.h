/* A Lua state that does no I/O, gives the same results on every run, and ends every call within a
 * bound on steps, time and memory. It guards against mistakes, not against its authors.
 *
 * Touch the state only inside sandbox_call(). Functions marked "Raises" may longjmp out of the
 * body, as may any Lua function that allocates: keep what must be freed in the body's context. A
 * sandbox may move between threads, but serves one at a time. */
#pragma once

#include <lauxlib.h>
#include <lua.h>
#include <stdint.h>

#include "base/error.h"

struct sandbox_limits {
    int64_t steps;       /* for each call: Lua instructions, and the like work in its library */
    int64_t time_ms;     /* of processor time, for each call */
    size_t memory_bytes; /* for the whole state */
};

/* Room enough for running a file once: a config, or the top level of a policy. */
extern const struct sandbox_limits sandbox_load_limits;

/* NULL for want of memory. */
struct sandbox *sandbox_create(const struct sandbox_limits *limits);
void sandbox_destroy(struct sandbox *sandbox);

/* For the calls that follow. */
void sandbox_set_limits(struct sandbox *sandbox, const struct sandbox_limits *limits);

/* Runs the body, protected and bounded, on an empty stack. An error raised while Lua code runs, a
 * passed bound included, reads "FILE:LINE: what happened"; one that the body itself raises reads as
 * it was written. The kind is ERROR_INVALID, or ERROR_UNAVAILABLE if the machine ran out of memory.
 */
typedef void sandbox_body(lua_State *lua, void *context);
bool sandbox_call(struct sandbox *sandbox, sandbox_body *body, void *context, struct error *error);

/* Whether the last call was stopped by a bound. */
bool sandbox_ran_away(const struct sandbox *sandbox);

/* Raises. Compiles source text, as OLD_file_read_text() gives it, runs it, and pushes its first
 * result. Errors call the file by `name`. */
void sandbox_run_text(lua_State *lua, const char *name, const char *text, size_t size);

/* Raises if it passes a bound. For C functions whose work grows with their input. */
void sandbox_charge(lua_State *lua, int64_t steps);

/* Raises. Pushes the value at `index` as text, as the sandbox's tostring gives it. */
const char *sandbox_to_text(lua_State *lua, int index, size_t *size);

/* Until the call ends, an error with no line of its own is put down to this "FILE:LINE". */
void sandbox_set_place(lua_State *lua, const char *place);

/* The context of the call that is running, and a number that no other call has had. */
void *sandbox_context(lua_State *lua);
int64_t sandbox_call_number(lua_State *lua);

/* A userdata whose metatable has this function passes for a table that cannot be changed. The
 * function returns the entries as a real table. */
#define SANDBOX_ENTRIES "__entries"

/* Raises. True if the value is a table or passes for one, which is then replaced by its entries. */
bool sandbox_to_table(lua_State *lua, int index);
