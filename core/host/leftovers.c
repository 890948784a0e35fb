/* Tells a first start from a store that was lost.
 *
 * With an empty store the server would forget holds, facts and usage, end the executors that it
 * finds, and charge nobody for those under the lost store's name. So when there is no store, it
 * looks for what an earlier one left: in the store's own place, in the allocators' folders, among
 * the batch jobs and among the pods. Only if it finds nothing may the store be made. */
#include "host/internal.h"

#include "base/text.h"
#include "net/kube/labels.h"
#include "net/kube/watches.h"

static void conclude(struct host *host)
{
    struct store *store = host->store;
    const struct leftover *found = &host->leftovers.found;
    struct loss loss = {.sign = store->sign,
                        .instance = *store->instance ? store->instance : found->instance};
    if (!*loss.sign && host->cycle.has_loaded)
        loss.sign = "this server's own state";
    if (!*loss.sign) {
        loss.sign = found->what;
        loss.may_be_foreign = *found->instance;
    }
    if (!*loss.sign) {
        cycle_store_checked(host, NULL);
        return;
    }
    struct error refusal;
    store->type->describe_loss(store, &loss, &refusal);
    cycle_store_checked(host, &refusal);
}

static void give_up(struct host *host)
{
    struct error error;
    (void)fail_memory(&error);
    cycle_store_checked(host, &error);
}

/* ---- Pods ---- */

static void on_pods_listed(void *context)
{
    struct host *host = context;
    kube_watches_stop(host->leftovers.pods);
    host->leftovers.pods = NULL;
    conclude(host);
}

static void on_pod(void *context, json_t *pod)
{
    struct leftover *found = &((struct host *)context)->leftovers.found;
    const char *instance = object_label(pod, LABEL_INSTANCE);
    if (!text_is_dns_label(instance))
        return;
    text_format(found->instance, sizeof found->instance, "%s", instance);
    text_format(found->what, sizeof found->what, "the pod %s/%s",
                text_or_empty(kube_text(pod, "metadata.namespace")),
                text_or_empty(kube_text(pod, "metadata.name")));
    on_pods_listed(context);
}

static bool makes_pods(const struct config *config)
{
    for (size_t i = 0; i < config->allocator_count; i++)
        if (config->allocators[i].type->needs_kube)
            return true;
    return false;
}

/* While the API server is away this waits, as the allocators' own listing would. */
static void search_pods(struct host *host)
{
    const struct kube_watcher watcher = {
        .labels = LABEL_INSTANCE, .changed = on_pod, .listed = on_pods_listed, .context = host};
    host->leftovers.pods = kube_watches_start(
        host->kube, (struct kube_collection){.api = "/api/v1", .plural = "pods"}, &watcher);
    if (!host->leftovers.pods)
        give_up(host);
}

/* ---- Folders and batch jobs ---- */

static void search_in_worker(uv_work_t *work)
{
    struct host *host = work->data;
    struct leftovers *leftovers = &host->leftovers;
    for (size_t i = 0; i < leftovers->allocator_count; i++) {
        const struct allocator_config *allocator = &leftovers->allocators[i];
        const struct leftover_search search = {
            .options = allocator->options,
            .state_dir = host->state_dir.path,
            .users = &leftovers->users,
            .stop = &leftovers->stop,
        };
        if (allocator->type->find_leftover && !*leftovers->found.instance)
            allocator->type->find_leftover(&search, &leftovers->found);
    }
}

static void clear_copies(struct leftovers *leftovers)
{
    while (leftovers->allocator_count) {
        struct allocator_config *allocator = &leftovers->allocators[--leftovers->allocator_count];
        g_free((char *)allocator->name);
        json_decref(allocator->options);
    }
    g_clear_pointer(&leftovers->allocators, g_free);
    names_clear(&leftovers->users);
}

static void on_searched(uv_work_t *work, int status)
{
    (void)status; /* it is never cancelled */
    struct host *host = work->data;
    clear_copies(&host->leftovers);
    if (host->leftovers.closed)
        return;
    if (!*host->leftovers.found.instance && makes_pods(host->setup.config))
        search_pods(host);
    else
        conclude(host);
}

static bool make_copies(struct leftovers *leftovers, const struct config *config)
{
    for (size_t i = 0; i < config->settings.tenant_count; i++) {
        const char *user = config->settings.tenants[i].run_as;
        if (user && !names_contain(&leftovers->users, user) && !names_add(&leftovers->users, user))
            return false;
    }
    leftovers->allocators = g_new(struct allocator_config, config->allocator_count);
    for (size_t i = 0; i < config->allocator_count; i++) {
        const struct allocator_config *allocator = &config->allocators[i];
        leftovers->allocators[leftovers->allocator_count++] = (struct allocator_config){
            g_strdup(allocator->name), allocator->type, json_deep_copy(allocator->options)};
    }
    return true;
}

/* Even with a sign in hand it goes on, to learn the name that the lost store's executors carry. */
void leftovers_search(struct host *host)
{
    struct leftovers *leftovers = &host->leftovers;
    if (host->cycle.has_loaded || (*host->store->sign && *host->store->instance)) {
        conclude(host);
        return;
    }
    if (!make_copies(leftovers, host->setup.config)) {
        clear_copies(leftovers);
        give_up(host);
        return;
    }
    leftovers->found = (struct leftover){0};
    leftovers->work.data = host;
    uv_queue_work(host->loop, &leftovers->work, search_in_worker, on_searched);
}

void leftovers_close(struct leftovers *leftovers)
{
    leftovers->closed = true;
    leftovers->stop = true;
    kube_watches_stop(leftovers->pods);
    leftovers->pods = NULL;
}
