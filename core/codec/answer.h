/* Apps and executors as the API shows them. Launch values and templates are never among it. */
#pragma once

#include "base/json/writer.h"
#include "engine/engine.h"

/* `drain` lists no more than drain_max executors. */
void put_app(GString *out, const struct engine *engine, const struct app *app, bool with_logs,
             int drain_max);
void put_executor(GString *out, const struct executor *executor, bool with_logs);

/* The text, followed by `log` if there is one. Only some callers may see what executors logged. */
void put_with_log(GString *out, const char *key, const char *text, const char *log, bool with_logs);

/* Members for an open object: what was registered, and where the app stands. */
void put_app_identity(GString *out, const struct app *app);
void put_profile_shape(GString *out, const struct profile *profile);
void put_head_shape(GString *out, const struct app *app); /* nothing without a head */
void put_app_standing(GString *out, const struct app *app);

/* Whom its executors run as. NULL for an admin's app, and where Damper starts no processes. */
const char *app_unix_user(const struct settings *settings, const struct app *app);

/* What keeps the app from its target: its head while that waits for room, or else the profile that
 * lacks the most executors. NULL if it is granted its whole target. */
const struct profile *starved_profile(const struct app *app);
