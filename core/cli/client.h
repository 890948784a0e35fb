/* The commands' side of the HTTP API. Calls block. One that fails says why on standard error and
 * sets the exit status, so a command only has to stop. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "cli/command.h"

struct client {
    const struct invocation *invocation;
    char *url;               /* with no slash at its end */
    char *token;             /* or NULL */
    char *token_file;        /* read for each call; NULL if the token came from no file */
    const char *ca_file;     /* or NULL */
    const char *subject;     /* what the next failure is about, where it may not say; or NULL */
    bool quiet;              /* failures are not told */
    bool patient;            /* only a refused token is told, since the caller will try again */
    long timeout_ms;         /* of one call */
    enum exit_status status; /* of the last failure */
    void *curl;
};

/* Finds the server and the token from the flags and the environment. It sends nothing. Close the
 * client also after a failure. */
bool client_open(struct client *client, const struct invocation *invocation);
void client_close(struct client *client);

/* Opens a client, runs the command's body, and returns the exit status. */
int client_run(const struct invocation *invocation, void (*body)(struct client *client));

#define client_fail(...) (client_report(__VA_ARGS__), failed())
void client_report(struct client *client, enum exit_status status, const char *format, ...)
    PRINTF_LIKE(3);

#define client_fail_memory(client) client_fail(client, EXIT_FAILED, "out of memory")

/* A path and its query, built with the text of users escaped. */
struct route {
    struct buffer text;
};

/* In the pattern, each "*" stands for the next of the strings. */
struct route route_of(const char *pattern, ...);

/* Adds to the query, unless the value is NULL. */
void route_query(struct route *route, const char *name, const char *value);

/* Frees the route. `body` is JSON text, or NULL. Returns the answer, which is JSON null if it was
 * empty, or NULL after a failure. */
json_t *client_call(struct client *client, const char *method, struct route route,
                    const struct buffer *body);

/* A GET for which 404 is no failure: it gives JSON null. */
json_t *client_find(struct client *client, struct route route);

/* A GET whose answer is handed over piece by piece, with no time limit, until it ends or `take`
 * returns false. */
typedef bool client_reader(void *context, const char *bytes, size_t size);
bool client_stream(struct client *client, struct route route, client_reader *take, void *context);
