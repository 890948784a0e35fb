/* Apps and executors as the API shows them. Launch values and templates are never among it. */
#pragma once

#include "engine/engine.h"
#include "util/buffer.h"

void put_app(struct buffer *out, const char *key, const struct engine *engine,
             const struct app *app);
void put_executor(struct buffer *out, const char *key, const struct executor *executor);

/* Members for an open object: what was registered, and where the app stands. */
void put_app_identity(struct buffer *out, const struct app *app);
void put_profile_shape(struct buffer *out, const struct profile *profile);
void put_app_standing(struct buffer *out, const struct app *app);
