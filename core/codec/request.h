/* What a driver sends, from JSON to the engine's terms. Not only routes bring it: so does an object
 * that was made with kubectl. */
#pragma once

#include "base/json/fields.h"
#include "engine/engine.h"

enum { USER_SIZE = 256, NAME_SIZE_MAX = 1024, REASON_SIZE_MAX = 1024, ID_SIZE_MAX = 63 };

/* The part of a registration that does not depend on the caller or the allocator. */
bool description_read(const struct fields *fields, struct app *app);

/* These borrow from the JSON, and leave demand->by alone. `path` is for errors: "" at the top. */
bool demand_read(const json_t *value, const char *path, struct demand *demand, struct error *error);
bool override_read(const json_t *value, struct demand *demand, struct error *error);

/* Whether the text can be a profile's, an executor's or a fact's name. */
bool name_check(const char *what, const char *name, struct error *error);
