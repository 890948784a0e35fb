/* Finds the apps that a command line names. Each returns a new reference, or NULL after a failure.
 */
#pragma once

#include "cli/client.h"

#define SELECTION_FLAGS                                                                            \
    {"queue", 'q', "QUEUE", "the apps in this queue and those below it"},                          \
        {"user", 'u', "USER", "this user's apps"},                                                 \
    {                                                                                              \
        "label", 'l', "KEY[=VALUE]", "the apps with this label; may be repeated"                   \
    }

#define UNENDED_STATES "waiting,running,draining,held,lost"

/* By id, else by name: the one of that name that has not ended, else the last that has. */
json_t *lookup_app(struct client *client, const char *word);

/* Whether any of SELECTION_FLAGS was given. */
bool has_selection(const struct client *client);

/* An array of all that SELECTION_FLAGS select, oldest first. `states` and `search` may be NULL. */
json_t *lookup_apps(struct client *client, const char *states, const char *search);

/* Looks up the app that the first operand names, and calls the route, whose first "*" is its id and
 * whose second, if any, is the second operand. */
json_t *call_for_app(struct client *client, const char *method, const char *pattern,
                     const struct buffer *body);
