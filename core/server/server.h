/* The server: its parts, and its life from start to stop. All of it belongs to the loop's thread.
 */
#pragma once

#include "server/admitter.h"
#include "server/cycle.h"
#include "server/hosting.h"
#include "server/keyring.h"
#include "server/leftovers.h"
#include "server/reload.h"
#include "server/setup.h"
#include "server/state_dir.h"
#include "store/store.h"

struct server {
    uv_loop_t loop;
    struct config_source source;
    struct setup setup;
    struct keyring keyring; /* of setup.config */
    struct state_dir state_dir;
    struct kube *kube; /* NULL unless the store or an allocator needs it */
    struct store_host store_host;
    struct store *store;
    struct engine *engine; /* read it only where cycle.h allows */
    struct cycle cycle;
    struct leftovers leftovers;
    struct hosting hosting;
    struct admitter admitter;
    struct reload reload;
    struct http_server *http; /* NULL once it has closed */
    struct api *api;
    uv_signal_t signals[3];
    int64_t started_ms;
    bool stopping;
    struct error failure; /* what stopped it; ERROR_NONE for a signal */
};

/* Serves until SIGTERM or SIGINT. Executors keep running. */
bool server_run(const struct config_source *source, struct error *error);

/* Answers what it has taken, then closes. `failure` is NULL for a clean stop. */
void server_stop(struct server *server, const struct error *failure);

/* For the cycle: nothing is under way any more, and the server is stopping. */
void server_close(struct server *server);

/* Milliseconds since 1970. */
int64_t server_now_ms(void);
