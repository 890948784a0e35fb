/* Apps and executors as the API shows them. Launch values and templates are never among it. */
#pragma once

#include "api/caller.h"
#include "engine/engine.h"
#include "util/buffer.h"

void put_app(struct buffer *out, const struct engine *engine, const struct app *app,
             const struct caller *caller);
void put_executor(struct buffer *out, const struct executor *executor, const struct caller *caller);

/* The text, followed by `log` if there is one and the caller may see what executors logged. */
void put_with_log(struct buffer *out, const char *key, const char *text, const char *log,
                  const struct caller *caller);

/* Members for an open object: what was registered, and where the app stands. */
void put_app_identity(struct buffer *out, const struct app *app);
void put_profile_shape(struct buffer *out, const struct profile *profile);
void put_app_standing(struct buffer *out, const struct app *app);
