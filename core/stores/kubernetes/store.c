/* The store's life: the election, what the server calls, and handing the Lease back. */
#include <stdlib.h>
#include <unistd.h>

#include "base/os/log.h"
#include "stores/kubernetes/internal.h"

#define URL_ANNOTATION "damper.dev/url"
#define KEY_ANNOTATION "damper.dev/key"

#define LEASE_DEFAULT_MS (15 * SECOND_MS)
#define LEASE_LEAST_MS (3 * SECOND_MS)

struct kube_path own_path(const struct kube_store *store, const char *plural, const char *name)
{
    return kube_path(CORE_API, kube_namespace(store->kube), plural, name);
}

void store_fail_reading(struct kube_store *store, const char *what, const struct kube_reply *reply)
{
    struct error error;
    if (reply->status == 404)
        error_set(&error, ERROR_NOT_FOUND,
                  "cannot use %s: %s (it needs the namespace %s, and the CRD in "
                  "conf/helm/damper/crds)",
                  what, reply->message, kube_namespace(store->kube));
    else if (reply->status == 403)
        error_set(&error, ERROR_FORBIDDEN, "cannot use %s: %s (the Helm chart has the rights)",
                  what, reply->message);
    else
        error_set(&error, ERROR_UNAVAILABLE, "cannot use %s: %s", what, reply->message);
    steps_fail(store, &error);
}

/* ---- The election ---- */

static void on_lease_changed(void *context)
{
    struct kube_store *store = context;
    const char *url = lease_holder_annotation(store->lease, URL_ANNOTATION);
    if (store->task != TASK_ELECTION || store->outcome.kind)
        return;
    if (lease_is_held(store->lease)) {
        log_info("this replica leads");
        store->base.standby = false;
        store->task = TASK_LOAD;
        load_start(store);
    } else if (url) {
        log_info("this replica stands by for the leader at %s", url);
        store->base.standby = true;
    }
}

/* Whatever is under way was decided on a state that may be stale, so nothing of it may happen. */
static void on_lease_lapsed(void *context, const char *reason)
{
    (void)context;
    log_error("this replica has lost the Lease (%s), and exits; executors keep running", reason);
    _exit(EXIT_FAILURE);
}

/* A standby stays one: the leader may well be serving. */
static void on_lease_failed(void *context, const struct kube_reply *reply)
{
    struct kube_store *store = context;
    if (store->task == TASK_ELECTION && !store->base.standby)
        store_fail_reading(store, "the Lease", reply);
}

static void check_lease(void *context)
{
    struct kube_store *store = context;
    if (store->lease)
        lease_is_held(store->lease);
}

/* Standbys forward requests to the leader, and know it by its certificate's key. */
static void publish_key(struct kube_store *store)
{
    const struct http_tls *tls = host_tls(store->host);
    char pin[HTTP_PIN_SIZE] = "";
    if (tls)
        http_tls_pin(tls, pin);
    lease_set_annotation(store->lease, KEY_ANNOTATION, pin);
}

/* The identity is this machine and port, which only one process can have. So a replica that is
 * restarted in place need not wait its own Lease out. */
static void start_lease(struct kube_store *store)
{
    const struct host *host = store->host;
    char machine[256] = "", url[512];
    int port = host_port(host);
    bool is_v6 = strchr(store->address, ':');
    gethostname(machine, sizeof machine - 1);
    text_format(url, sizeof url, "%s://%s%s%s:%d", host_tls(host) ? "https" : "http",
                is_v6 ? "[" : "", store->address, is_v6 ? "]" : "", port);
    struct lease_options options = {.name = "damper",
                                    .duration_ms = store->lease_ms,
                                    .changed = on_lease_changed,
                                    .lapsed = on_lease_lapsed,
                                    .failed = on_lease_failed,
                                    .context = store};
    text_format(options.identity, sizeof options.identity, "%s_%s_%d", machine, store->address,
                port);
    if (!store->lease)
        store->lease = lease_start(host_loop(store->host), store->kube, &options);
    lease_set_annotation(store->lease, URL_ANNOTATION, *store->url ? store->url : url);
}

/* ---- What the server calls ---- */

static void kube_store_load(struct store *base, struct engine *engine)
{
    struct kube_store *store = store_of(base);
    store->loading = engine;
    store->task = TASK_ELECTION;
    start_lease(store);
    publish_key(store);
    on_lease_changed(store);
}

static struct leader kube_store_leader(struct store *base)
{
    struct kube_store *store = store_of(base);
    check_lease(store);
    if (!base->standby)
        return (struct leader){0};
    return (struct leader){lease_holder_annotation(store->lease, URL_ANNOTATION),
                           lease_holder_annotation(store->lease, KEY_ANNOTATION)};
}

static void kube_store_own_pod(struct store *base, const struct app *app, json_t *pod)
{
    const struct scaling_object *object = object_of_app(store_of(base), app->id);
    if (!object || object->gone || !text_equal(object->namespace, app->namespace))
        return;
    json_t *owners =
        json_pack("[{s:s, s:s, s:s, s:s, s:b}]", "apiVersion", SCALING_API_VERSION, "kind",
                  SCALING_KIND, "name", object->name, "uid", object->uid, "controller", true);
    json_object_set_new(json_object_get(pod, "metadata"), "ownerReferences", owners);
}

static void kube_store_interrupt(struct store *base)
{
    struct kube_store *store = store_of(base);
    if (store->task != TASK_COMMIT)
        steps_fail(store, &(struct error){ERROR_UNAVAILABLE, "the server is stopping"});
}

static void on_state_dropped(struct observer *observer)
{
    load_stop(container_of(observer, struct kube_store, observer));
}

static void on_keyring_changed(struct observer *observer)
{
    struct kube_store *store = container_of(observer, struct kube_store, observer);
    if (store->lease)
        publish_key(store);
}

/* ---- Closing: the Lease goes back, then the handles close ---- */

static void on_timer_closed(uv_handle_t *timer)
{
    struct kube_store *store = timer->data;
    workqueue_close(&store->queue, store);
}

static void on_lease_closed(void *context)
{
    struct kube_store *store = context;
    kube_set_guard(store->kube, NULL, NULL);
    kube_close(store->kube);
    uv_close((uv_handle_t *)&store->steps_timer, on_timer_closed);
}

static void kube_store_close(struct store *base)
{
    struct kube_store *store = store_of(base);
    list_remove(&store->observer.link);
    if (store->lease)
        lease_close(store->lease, on_lease_closed);
    else
        on_lease_closed(store);
}

/* ---- Opening ---- */

static bool read_address(struct kube_store *store, const struct config *config, struct error *error)
{
    const char *url = json_string_value(config_value(config, "kubernetes", "advertise_url", NULL));
    const char *host = config->listen.host, *scheme = config->cert_file ? "https://" : "http://";
    if (text_equal(host, "0.0.0.0") || text_equal(host, "::"))
        host = getenv("POD_IP");
    if (url && (!g_str_has_prefix(url, scheme) || strlen(url) >= sizeof store->url ||
                strchr(url + strlen(scheme), '/')))
        return fail(error, ERROR_INVALID, "kubernetes.advertise_url must be %sHOST:PORT", scheme);
    if (!url && !*text_or_empty(host))
        return fail(error, ERROR_INVALID,
                    "the other replicas cannot find one that listens on %s: set "
                    "kubernetes.advertise_url, or the variable POD_IP",
                    config->listen.host);
    text_copy(store->url, sizeof store->url, url);
    text_copy(store->address, sizeof store->address, url ? url + strlen(scheme) : host);
    return true;
}

static bool read_options(struct kube_store *store, const struct config *config, struct error *error)
{
    json_t *lease = config_value(config, "kubernetes", "lease_duration", NULL);
    json_t *pace = config_value(config, "kubernetes", "demand_interval", NULL);
    store->lease_ms = lease ? json_integer_value(lease) : LEASE_DEFAULT_MS;
    store->base.demand_interval_ms = pace ? json_integer_value(pace) : SECOND_MS;
    if (store->lease_ms < LEASE_LEAST_MS || store->lease_ms > HOUR_MS)
        return fail(error, ERROR_INVALID, "kubernetes.lease_duration must be from 3s to 1h");
    if (store->base.demand_interval_ms > 10 * SECOND_MS)
        return fail(error, ERROR_INVALID, "kubernetes.demand_interval must be at most 10s");
    if (uv_random(NULL, NULL, &store->epoch, sizeof store->epoch, 0, NULL) != 0)
        return fail(error, ERROR_UNAVAILABLE, "the system gives no random numbers");
    return read_address(store, config, error);
}

static struct store *kube_store_open(struct host *host, struct error *error)
{
    const struct workqueue_options options = {.requests_max = 16,
                                              .tries = 1,
                                              .backoff_ms = 2 * SECOND_MS,
                                              .backoff_max_ms = 2 * SECOND_MS,
                                              .strict_backoff = true};
    struct kube_store *store = g_new0(struct kube_store, 1);
    if (!read_options(store, host_config(host), error)) {
        g_free(store);
        return NULL;
    }
    store->host = host;
    store->kube = kube_share(host_kube(host)); /* the Lease goes back after the server has closed */
    store->observer =
        (struct observer){.state_dropped = on_state_dropped, .keyring_changed = on_keyring_changed};
    uv_timer_init(host_loop(host), &store->steps_timer);
    store->steps_timer.data = store;
    workqueue_init(&store->queue, store->kube, options);
    workqueue_set_paused(&store->queue, true);
    kube_set_guard(store->kube, check_lease, store);
    host_observe(host, &store->observer);
    return &store->base;
}

const struct store_type kubernetes_store = {
    .name = "kubernetes",
    .needs_kube = true,
    .open = kube_store_open,
    .load = kube_store_load,
    .describe_loss = instance_describe_loss,
    .commit = commit_start,
    .check = commit_check,
    .leader = kube_store_leader,
    .own_pod = kube_store_own_pod,
    .interrupt = kube_store_interrupt,
    .close = kube_store_close,
};
