/* The HTTP API as a source: it listens, and starts and stops the parts that keep requests waiting.
 * docs/api.md is its manual. */
#include "base/text_table.h"
#include "net/kube/transfer.h"
#include "sources/http/internal.h"

enum { STOP_GRACE_MS = 5000 };

/* A reload also counts as a change of the keyring, so this follows the limits too. */
static void on_keyring_changed(struct observer *observer)
{
    struct api *api = container_of(observer, struct api, observer);
    if (!host_is_stopping(api->host))
        http_server_configure(api->http, &host_config(api->host)->http, host_tls(api->host));
    polls_end_stale(api);
    streams_end_stale(api);
}

static void on_pass_stored(struct observer *observer)
{
    struct api *api = container_of(observer, struct api, observer);
    api->polls_began_ns = 0;
    streams_wake(api);
}

static void open_timer(struct api *api, uv_timer_t *timer)
{
    uv_timer_init(host_loop(api->host), timer);
    timer->data = api;
    api->open_handles++;
}

static struct source *api_open(struct host *host, struct error *error)
{
    struct api *api = g_new0(struct api, 1);
    api->host = host;
    const struct config *config = host_config(host);
    const struct http_server_options options = {
        .host = config->listen.host,
        .port = config->listen.port,
        .limits = config->http,
        .tls = host_tls(host),
        .on_head = api_on_head,
        .handle = api_handle,
        .context = api,
    };
    api->http = http_server_start(host_loop(host), &options, error);
    if (!api->http) {
        g_free(api);
        return NULL;
    }
    host_set_port(host, http_server_port(api->http));
    bool is_v6 = strchr(options.host, ':');
    log_info("damper " DAMPER_VERSION " is listening on %s://%s%s%s:%d, with its state in %s",
             options.tls ? "https" : "http", is_v6 ? "[" : "", options.host, is_v6 ? "]" : "",
             host_port(host), host_state_dir(host));

    api->observer = (struct observer){.app_stored = polls_app_stored,
                                      .pass_stored = on_pass_stored,
                                      .keyring_changed = on_keyring_changed};
    host_observe(host, &api->observer);
    api->parties = text_table_create(NULL, party_free);
    api->throttles_by_key = text_table_create(NULL, NULL);
    open_timer(api, &api->poll_timer);
    open_timer(api, &api->heartbeat_timer);
    open_timer(api, &api->throttle_timer);
    open_timer(api, &api->leader_timer);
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
    polls_end_stale(api);
    streams_end_stale(api);
    forwards_stop(api);
    http_server_close(api->http, STOP_GRACE_MS, on_http_closed);
}

void api_release(struct api *api)
{
    if (--api->open_handles > 0)
        return;
    g_hash_table_destroy(api->parties);
    g_free(api);
}

static void on_timer_closed(uv_handle_t *timer)
{
    api_release(timer->data);
}

static void api_close(struct source *source)
{
    struct api *api = container_of(source, struct api, source);
    list_remove(&api->observer.link);
    throttles_end(api);
    g_hash_table_destroy(api->throttles_by_key);
    g_clear_pointer(&api->transfers, transfers_close);
    g_free(api->leader_url);
    reviews_destroy(api->reviews);
    sign_ins_close(api);
    uv_close((uv_handle_t *)&api->poll_timer, on_timer_closed);
    uv_close((uv_handle_t *)&api->heartbeat_timer, on_timer_closed);
    uv_close((uv_handle_t *)&api->throttle_timer, on_timer_closed);
    uv_close((uv_handle_t *)&api->leader_timer, on_timer_closed);
}

const struct source_type http_source = {.open = api_open, .stop = api_stop, .close = api_close};
