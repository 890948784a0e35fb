/* The HTTP API as a source: it listens, and starts and stops the parts that keep requests waiting.
 * docs/api.md is its manual. */
#include "sources/http/call.h"

enum { STOP_GRACE_MS = 5000 };

static void on_request(struct http_request *request, void *api)
{
    api_handle(api, request);
}

/* A reload also counts as a change of the keyring, so this follows the limits too. */
static void on_keyring_changed(struct observer *observer)
{
    struct api *api = container_of(observer, struct api, observer);
    if (!host_is_stopping(api->host))
        http_server_configure(api->http, &host_config(api->host)->http, host_tls(api->host));
}

static bool start_listening(struct api *api, struct error *error)
{
    const struct config *config = host_config(api->host);
    const struct http_server_options options = {
        .host = config->listen.host,
        .port = config->listen.port,
        .limits = config->http,
        .tls = host_tls(api->host),
        .probe = "GET /healthz ",
        .handle = on_request,
        .context = api,
    };
    api->http = http_server_start(host_loop(api->host), &options, error);
    if (!api->http)
        return false;
    host_set_port(api->host, http_server_port(api->http));
    bool is_v6 = strchr(options.host, ':');
    log_info("damper " DAMPER_VERSION " is listening on %s://%s%s%s:%d, with its state in %s",
             options.tls ? "https" : "http", is_v6 ? "[" : "", options.host, is_v6 ? "]" : "",
             host_port(api->host), host_state_dir(api->host));
    return true;
}

static struct source *api_open(struct host *host, struct error *error)
{
    struct api *api = g_new0(struct api, 1);
    api->host = host;
    if (!start_listening(api, error)) {
        g_free(api);
        return NULL;
    }
    api->observer.keyring_changed = on_keyring_changed;
    host_observe(host, &api->observer);
    api->polls = polls_create(host);
    api->events = events_create(host);
    api->pacer = pacer_create(host);
    api->forwarder = forwarder_create(host);
    return &api->source;
}

static void on_http_closed(void *context)
{
    struct api *api = context;
    api->http = NULL;
    source_stopped(api->host, &api->source);
}

static void api_stop(struct source *source)
{
    struct api *api = container_of(source, struct api, source);
    polls_stop(api->polls);
    events_stop(api->events);
    forwarder_stop(api->forwarder);
    http_server_close(api->http, STOP_GRACE_MS, on_http_closed);
}

void free_handle_data(uv_handle_t *handle)
{
    g_free(handle->data);
}

static void api_close(struct source *source)
{
    struct api *api = container_of(source, struct api, source);
    list_remove(&api->observer.link);
    polls_close(api->polls);
    events_close(api->events);
    pacer_close(api->pacer);
    forwarder_close(api->forwarder);
    reviews_destroy(api->reviews);
    g_free(api);
}

const struct source_type http_source = {.open = api_open, .stop = api_stop, .close = api_close};
