/* A policy's `match`: which apps it applies to. */
#pragma once

#include "bindings/lua/call.h"
#include "bindings/lua/chain.h"

/* An error names the line of the config. */
bool match_check(const struct policy_spec *spec, struct error *error);

/* For a match that has passed the check. NULL accepts every app. */
bool match_accepts(json_t *match, const struct question *question);

/* The name of the config's "queue", "tenant" or "allocator" at this index; NULL past the last. */
const char *configured_name(const struct settings *settings, const char *kind, size_t index);
