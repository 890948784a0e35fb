/* Makes the client from the config's options. */
#include "net/kube/client.h"

#include <stdlib.h>

#include "base/text.h"
#include "base/units.h"

const struct option_spec kube_options[] = {
    {.name = "kubeconfig", .type = OPTION_PATH},
    {.name = "context", .type = OPTION_STRING},
    {.name = "namespace", .type = OPTION_STRING},
    {.name = "namespaces", .type = OPTION_STRING, .shape = OPTION_LIST},
    {.name = "requests_per_second", .type = OPTION_NUMBER},
    {.name = "burst", .type = OPTION_COUNT},
    {.name = "parallel_requests", .type = OPTION_COUNT},
    {.name = "request_timeout", .type = OPTION_DURATION},
    {.name = "watch_timeout", .type = OPTION_DURATION},
    {.name = "exec_timeout", .type = OPTION_DURATION},
    /* The Kubernetes store reads these. */
    {.name = "lease_duration", .type = OPTION_DURATION},
    {.name = "advertise_url", .type = OPTION_STRING},
    {.name = "demand_interval", .type = OPTION_DURATION},
    {0},
};

static bool read_positive(const json_t *options, const char *key, int64_t otherwise, int64_t *value,
                          struct error *error)
{
    const json_t *given = json_object_get(options, key);
    *value = given ? json_integer_value(given) : otherwise;
    return *value > 0 || fail(error, ERROR_INVALID, "%s must be above zero", key);
}

static bool read_limits(struct kube *kube, const json_t *options, struct error *error)
{
    int64_t burst, parallel;
    if (!read_positive(options, "burst", 200, &burst, error) ||
        !read_positive(options, "parallel_requests", 32, &parallel, error) ||
        !read_positive(options, "request_timeout", 15 * SECOND_MS, &kube->request_timeout_ms,
                       error) ||
        !read_positive(options, "watch_timeout", 30 * SECOND_MS, &kube->watch_timeout_ms, error))
        return false;
    const json_t *rate = json_object_get(options, "requests_per_second");
    kube->rate = rate ? json_number_value(rate) : 100;
    kube->allowance = kube->burst = (double)burst;
    kube->parallel = (size_t)parallel;
    return true;
}

static bool check_namespace(const char *name, struct error *error)
{
    return text_is_dns_label(name) ||
           fail(error, ERROR_INVALID,
                "\"%s\" cannot be a namespace: use lower-case letters, digits and '-'", name);
}

static bool read_namespaces(struct kube *kube, const json_t *options, const char *own,
                            struct error *error)
{
    json_t *names = json_object_get(options, "namespaces"), *item;
    size_t i;
    json_array_foreach (names, i, item) {
        const char *name = text_or_empty(json_string_value(item));
        if (!check_namespace(name, error))
            return false;
        if (!names_contain(&kube->namespaces, name) && !names_add(&kube->namespaces, name))
            return fail_memory(error);
    }
    if (kube_text(options, "namespace"))
        own = kube_text(options, "namespace");
    own = own ? own : "default";
    return check_namespace(own, error) && (text_set(&kube->namespace, own) || fail_memory(error));
}

static bool read_access(struct kube *kube, const json_t *options, struct error *error)
{
    const char *path = kube_text(options, "kubeconfig"), *context = kube_text(options, "context");
    struct access access = {0};
    struct credential_options renewal = {
        .loop = kube->timer.loop,
        .renewed = calls_credential_renewed,
        .context = kube,
    };
    if (context && !path)
        return fail(error, ERROR_INVALID, "context needs kubeconfig");
    if (read_positive(options, "exec_timeout", 30 * SECOND_MS, &renewal.plugin_timeout_ms, error) &&
        (path ? access_from_kubeconfig(&access, path, context, error)
              : access_from_pod(&access, error)) &&
        read_namespaces(kube, options, access.namespace, error))
        kube->credential = credential_create(&access, &renewal, error);
    access_clear(&access);
    return kube->credential;
}

struct kube *kube_create(uv_loop_t *loop, const json_t *options, struct error *error)
{
    struct kube *kube = calloc(1, sizeof *kube);
    if (!kube) {
        (void)fail_memory(error);
        return NULL;
    }
    uv_timer_init(loop, &kube->timer);
    if (read_limits(kube, options, error) && read_access(kube, options, error) &&
        ((kube->transfers = transfers_create(loop)) || fail_memory(error)))
        return kube;
    error_prefix(error, "kubernetes");
    kube_close(kube);
    return NULL;
}

static void on_closed(uv_handle_t *timer)
{
    struct kube *kube = container_of(timer, struct kube, timer);
    calls_drop(kube);
    transfers_close(kube->transfers);
    credential_close(kube->credential);
    names_clear(&kube->namespaces);
    g_free(kube->namespace);
    g_free(kube);
}

void kube_close(struct kube *kube)
{
    if (kube && kube->shares-- == 0)
        uv_close((uv_handle_t *)&kube->timer, on_closed);
}

struct kube *kube_share(struct kube *kube)
{
    kube->shares++;
    return kube;
}

void kube_set_guard(struct kube *kube, void (*guard)(void *context), void *context)
{
    kube->guard = guard;
    kube->guard_context = context;
}

const char *kube_namespace(const struct kube *kube)
{
    return kube->namespace;
}

const struct names *kube_namespaces(const struct kube *kube)
{
    return &kube->namespaces;
}

bool kube_works_in(const struct kube *kube, const char *namespace)
{
    return !kube->namespaces.count || names_contain(&kube->namespaces, namespace);
}

int64_t kube_timeout_ms(const struct kube *kube)
{
    return kube->request_timeout_ms;
}
