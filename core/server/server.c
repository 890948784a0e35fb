#include "server/server.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "api/api.h"
#include "kube/kube.h"
#include "util/text.h"

enum { STOP_GRACE_MS = 5000 };

int64_t server_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* ---- Stopping ---- */

static void on_http_closed(void *context)
{
    struct server *server = context;
    server->http = NULL;
    cycle_wake(server);
}

void server_stop(struct server *server, const struct error *failure)
{
    if (server->stopping)
        return;
    server->stopping = true;
    if (failure)
        server->failure = *failure;
    api_stop(server->api);
    http_server_close(server->http, STOP_GRACE_MS, on_http_closed);
    if (server->store && server->store->type->interrupt)
        server->store->type->interrupt(server->store);
    cycle_wake(server);
}

void server_close(struct server *server)
{
    cycle_close(server);
    leftovers_close(&server->leftovers);
    reload_close(server);
    api_close(server->api);
    hosting_close(&server->hosting);
    if (server->store)
        server->store->type->close(server->store);
    kube_close(server->kube);
    for (size_t i = 0; i < COUNT_OF(server->signals); i++)
        if (server->signals[i].data)
            uv_close((uv_handle_t *)&server->signals[i], NULL);
}

/* ---- Starting ---- */

static void on_signal(uv_signal_t *handle, int number)
{
    struct server *server = handle->data;
    if (server->stopping)
        return;
    if (number == SIGHUP) {
        reload_request(server, NULL);
        return;
    }
    log_info("stopping; executors keep running");
    server_stop(server, NULL);
}

static bool catch_signals(struct server *server, struct error *error)
{
    static const int numbers[COUNT_OF(server->signals)] = {SIGTERM, SIGINT, SIGHUP};
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        int status = uv_signal_init(&server->loop, &server->signals[i]);
        if (status == 0) {
            server->signals[i].data = server;
            status = uv_signal_start(&server->signals[i], on_signal, numbers[i]);
        }
        if (status != 0)
            return fail(error, ERROR_UNAVAILABLE, "cannot catch signals: %s", uv_strerror(status));
    }
    return true;
}

static bool needs_kube(const struct config *config, const struct store_type *store)
{
    for (size_t i = 0; i < config->settings.allocator_count; i++)
        if (allocator_type_find(config->settings.allocators[i].name)->needs_kube)
            return true;
    return store->needs_kube || config_value(config, "kubernetes", NULL);
}

static bool open_store(struct server *server, struct error *error)
{
    const struct config *config = server->setup.config;
    const struct store_type *type =
        store_type_find(json_string_value(config_value(config, "store", NULL)));
    if (needs_kube(config, type) &&
        !(server->kube =
              kube_create(&server->loop, config_value(config, "kubernetes", NULL), error)))
        return false;
    server->store_host = (struct store_host){
        .loop = &server->loop,
        .state_dir = server->state_dir.path,
        .kube = server->kube,
        .server = server,
        .done = cycle_store_done,
        .outdated = cycle_outdated,
    };
    if (!(server->store = type->open(&server->store_host, config, error)))
        return false;
    server->store->type = type;
    return true;
}

static void on_request(struct http_request *request, void *context)
{
    api_handle(((struct server *)context)->api, request);
}

static bool start_listening(struct server *server, struct error *error)
{
    const struct config *config = server->setup.config;
    const struct http_server_options options = {
        .host = config->listen.host,
        .port = config->listen.port,
        .limits = config->http,
        .tls = server->keyring.tls,
        .probe = "GET /healthz ",
        .handle = on_request,
        .context = server,
    };
    if (!(server->http = http_server_start(&server->loop, &options, error)))
        return false;
    const char *file = server->setup.config->file;
    log_info("the config is %s", file ? file : "the default one");
    bool is_v6 = strchr(options.host, ':');
    log_info("damper " DAMPER_VERSION " is listening on %s://%s%s%s:%d, with its state in %s",
             options.tls ? "https" : "http", is_v6 ? "[" : "", options.host, is_v6 ? "]" : "",
             http_server_port(server->http), server->state_dir.path);
    return true;
}

static bool serve(struct server *server, struct error *error)
{
    int status = uv_loop_init(&server->loop);
    if (status != 0)
        return fail(error, ERROR_UNAVAILABLE, "cannot start the loop: %s", uv_strerror(status));
    cycle_start(server);
    reload_start(server);
    admitter_start(server);
    if (!catch_signals(server, error) || !open_store(server, error) ||
        !(server->api = api_create(server, error)) || !start_listening(server, error))
        server_stop(server, error);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    *error = server->failure;
    return error->kind == ERROR_NONE;
}

bool server_run(const struct config_source *source, struct error *error)
{
    struct server *server = calloc(1, sizeof *server);
    if (!server)
        return fail_memory(error);
    server->source = *source;
    server->started_ms = server_now_ms();
    bool ok = setup_load(&server->setup, source, &server->reload.watched, error);
    if (ok) {
        const struct config *config = server->setup.config;
        log_configure(config->log_level, config->log_format);
        ok = state_dir_open(&server->state_dir, config->state_dir, error) &&
             keyring_load(&server->keyring, config, error) && serve(server, error);
    }
    api_destroy(server->api);
    hosting_clear(&server->hosting);
    reload_clear(&server->reload);
    keyring_clear(&server->keyring);
    setup_clear(&server->setup);
    state_dir_close(&server->state_dir);
    free(server);
    return ok;
}
