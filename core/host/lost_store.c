/* Tells a first start from a store that was lost.
 *
 * With an empty store the server would forget holds, facts and usage, end the executors that it
 * finds, and charge nobody for those under the lost store's name. So when there is no store, it
 * looks for what an earlier one left: in the store's own place, in the allocators' folders, among
 * the batch jobs and among the pods. Only if it finds nothing may the store be made. */
#include "base/text_table.h"
#include "host/internal.h"
#include "net/kube/kube.h"

/* Allows the store to be made, unless there is a sign of an earlier one. */
static void conclude(struct host *host)
{
    struct store *store = host->store;
    const struct leftover *found = &host->lost_store.found;
    struct loss loss = {.sign = store->sign,
                        .instance = *store->instance ? store->instance : found->instance};
    if (!*loss.sign && host->passes.has_loaded)
        loss.sign = "this server's own state";
    if (!*loss.sign) {
        loss.sign = found->what;
        loss.may_be_foreign = *found->instance;
    }
    if (!*loss.sign) {
        passes_store_checked(host, NULL);
        return;
    }
    struct error refusal;
    store->type->describe_loss(store, &loss, &refusal);
    passes_store_checked(host, &refusal);
}

/* ---- Pods ---- */

static void on_pods_listed(void *context)
{
    struct host *host = context;
    g_clear_pointer(&host->lost_store.pods, kube_watches_stop);
    conclude(host);
}

/* A namespace that is gone or closed to Damper must not keep it from serving the others. */
static void on_reachable(void *context, G_GNUC_UNUSED const char *namespace)
{
    struct host *host = context;
    if (kube_watches_have_listed_all_allowed(host->lost_store.pods))
        on_pods_listed(host);
}

static void on_unreachable(void *host, const char *namespace,
                           G_GNUC_UNUSED const struct kube_reply *why)
{
    on_reachable(host, namespace);
}

/* One pod with an instance label is proof enough. */
static void on_pod(void *context, json_t *pod)
{
    struct leftover *found = &((struct host *)context)->lost_store.found;
    const char *instance = object_label(pod, LABEL_INSTANCE);
    if (!text_is_dns_label(instance))
        return;
    text_copy(found->instance, sizeof found->instance, instance);
    text_format(found->what, sizeof found->what, "the pod %s/%s",
                text_or_empty(kube_text(pod, "metadata.namespace")),
                text_or_empty(kube_text(pod, "metadata.name")));
    on_pods_listed(context);
}

/* ---- Folders and batch jobs ---- */

static void search_in_worker(uv_work_t *work)
{
    struct host *host = work->data;
    struct lost_store_check *check = &host->lost_store;
    for (size_t i = 0; i < json_object_size(check->values) && !*check->found.instance; i++) {
        const struct leftover_search search = {&check->allocators[i], host->state_dir.path,
                                               &check->users, &check->stop};
        if (search.allocator->type->find_leftover)
            search.allocator->type->find_leftover(&search, &check->found);
    }
    g_free(check->allocators);
    json_decref(check->values);
    names_clear(&check->users);
}

/* The pods of a gated allocator are not Damper's, and so name no store. */
static bool labels_pods(const struct config *config)
{
    for (size_t i = 0; i < config->allocator_count; i++)
        if (config->allocators[i].type->needs_kube && !config->allocators[i].type->can.gates)
            return true;
    return false;
}

static void on_searched(uv_work_t *work, G_GNUC_UNUSED int status)
{
    struct host *host = work->data;
    if (host->lost_store.closed)
        return;
    if (*host->lost_store.found.instance || !labels_pods(host->config)) {
        conclude(host);
        return;
    }
    /* While the API server is away this waits, as the allocators' own listing would. */
    const struct kube_watcher watcher = {.labels = LABEL_INSTANCE,
                                         .changed = on_pod,
                                         .unreadable = on_pod,
                                         .reachable = on_reachable,
                                         .unreachable = on_unreachable,
                                         .context = host};
    host->lost_store.pods = kube_watches_start(
        host->kube, (struct kube_collection){.api = "/api/v1", .plural = "pods"}, &watcher);
}

/* A sign alone does not end the search: the way out needs the lost store's instance name too. */
void lost_store_check(struct host *host)
{
    struct lost_store_check *check = &host->lost_store;
    const struct config *config = host->config;
    if (host->passes.has_loaded || (*host->store->sign && *host->store->instance)) {
        conclude(host);
        return;
    }
    g_autoptr(GHashTable) seen = text_table_create(NULL, NULL);
    for (size_t i = 0; i < config->settings.tenant_count; i++) {
        char *user = config->settings.tenants[i].run_as;
        if (user && g_hash_table_add(seen, user))
            names_add(&check->users, user);
    }
    check->values = json_incref(config_value(config, "allocators", NULL));
    check->allocators =
        g_memdup2(config->allocators, config->allocator_count * sizeof *config->allocators);
    check->found = (struct leftover){0};
    check->work.data = host;
    uv_queue_work(host->loop, &check->work, search_in_worker, on_searched);
}

void lost_store_close(struct lost_store_check *check)
{
    check->closed = true;
    check->stop = true;
    g_clear_pointer(&check->pods, kube_watches_stop);
}
