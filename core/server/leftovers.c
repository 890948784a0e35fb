#include "server/leftovers.h"

#include "allocators/kubernetes/template.h"
#include "kube/watches.h"
#include "server/server.h"
#include "util/text.h"

static void conclude(struct server *server)
{
    struct store *store = server->store;
    const struct leftover *found = &server->leftovers.found;
    struct loss loss = {.sign = store->sign,
                        .instance = *store->instance ? store->instance : found->instance};
    if (!*loss.sign && server->cycle.has_loaded)
        loss.sign = "this server's own state";
    if (!*loss.sign) {
        loss.sign = found->what;
        loss.may_be_foreign = *found->instance;
    }
    if (!*loss.sign) {
        cycle_store_checked(server, NULL);
        return;
    }
    struct error refusal;
    store->type->describe_loss(store, &loss, &refusal);
    cycle_store_checked(server, &refusal);
}

static void give_up(struct server *server)
{
    struct error error;
    (void)fail_memory(&error);
    cycle_store_checked(server, &error);
}

/* ---- Pods ---- */

static void on_pods_listed(void *context)
{
    struct server *server = context;
    kube_watches_stop(server->leftovers.pods);
    server->leftovers.pods = NULL;
    conclude(server);
}

static void on_pod(void *context, json_t *pod)
{
    struct leftover *found = &((struct server *)context)->leftovers.found;
    const char *instance = object_label(pod, LABEL_INSTANCE);
    if (!text_is_dns_label(instance))
        return;
    text_format(found->instance, sizeof found->instance, "%s", instance);
    text_format(found->what, sizeof found->what, "the pod %s/%s",
                text_or_empty(kube_text(pod, "metadata.namespace")),
                text_or_empty(kube_text(pod, "metadata.name")));
    on_pods_listed(context);
}

static bool makes_pods(const struct settings *settings)
{
    for (size_t i = 0; i < settings->allocator_count; i++)
        if (allocator_type_find(settings->allocators[i].name)->needs_kube)
            return true;
    return false;
}

/* While the API server is away this waits, as the allocators' own listing would. */
static void search_pods(struct server *server)
{
    const struct kube_watcher watcher = {
        .labels = LABEL_INSTANCE, .changed = on_pod, .listed = on_pods_listed, .context = server};
    server->leftovers.pods = kube_watches_start(
        server->kube, (struct kube_collection){.api = "/api/v1", .plural = "pods"}, &watcher);
    if (!server->leftovers.pods)
        give_up(server);
}

/* ---- Folders and batch jobs ---- */

static void search_in_worker(uv_work_t *work)
{
    struct server *server = work->data;
    struct leftovers *leftovers = &server->leftovers;
    for (const struct allocator_type *const *type = allocator_types; *type; type++) {
        const struct leftover_search search = {
            .options = json_object_get(leftovers->allocators, (*type)->name),
            .state_dir = server->state_dir.path,
            .users = &leftovers->users,
            .stop = &leftovers->stop,
        };
        if (search.options && (*type)->find_leftover && !*leftovers->found.instance)
            (*type)->find_leftover(&search, &leftovers->found);
    }
}

static void clear_copies(struct leftovers *leftovers)
{
    json_decref(leftovers->allocators);
    leftovers->allocators = NULL;
    names_clear(&leftovers->users);
}

static void on_searched(uv_work_t *work, int status)
{
    (void)status; /* it is never cancelled */
    struct server *server = work->data;
    clear_copies(&server->leftovers);
    if (server->leftovers.closed)
        return;
    if (!*server->leftovers.found.instance && makes_pods(&server->setup.config->settings))
        search_pods(server);
    else
        conclude(server);
}

static bool make_copies(struct leftovers *leftovers, const struct config *config)
{
    for (size_t i = 0; i < config->settings.tenant_count; i++) {
        const char *user = config->settings.tenants[i].run_as;
        if (user && !names_contain(&leftovers->users, user) && !names_add(&leftovers->users, user))
            return false;
    }
    leftovers->allocators = json_deep_copy(config_value(config, "allocators", NULL));
    return leftovers->allocators;
}

/* Even with a sign in hand it goes on, to learn the name that the lost store's executors carry. */
void leftovers_search(struct server *server)
{
    struct leftovers *leftovers = &server->leftovers;
    if (server->cycle.has_loaded || (*server->store->sign && *server->store->instance)) {
        conclude(server);
        return;
    }
    if (!make_copies(leftovers, server->setup.config)) {
        clear_copies(leftovers);
        give_up(server);
        return;
    }
    leftovers->found = (struct leftover){0};
    leftovers->work.data = server;
    uv_queue_work(&server->loop, &leftovers->work, search_in_worker, on_searched);
}

void leftovers_close(struct leftovers *leftovers)
{
    leftovers->closed = true;
    leftovers->stop = true;
    kube_watches_stop(leftovers->pods);
    leftovers->pods = NULL;
}
