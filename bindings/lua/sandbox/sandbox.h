/* The sandbox: a Lua state that does no I/O, gives the same results on every run, and ends every
 * call within a bound on steps, time and memory. Policies, their tests and the config run in one.
 * It guards against mistakes, not against its authors. */
#pragma once

#include "bindings/lua/sandbox/state.h"
#include "bindings/lua/sandbox/values.h"

/* A bounded state with the standard library in it. */
struct sandbox *sandbox_create(const struct sandbox_limits *limits);
