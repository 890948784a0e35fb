/* The admitter's watches, and its table of claims. */
#include <stdlib.h>
#include <string.h>

#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"
#include "quota/kueue/internal.h"

const struct option_spec kueue_options[] = {
    {.name = "local_queue", .type = OPTION_STRING, .required = true},
    {.name = "increment", .type = OPTION_COUNT},
    {.name = "priority", .type = OPTION_INTEGER},
    {0},
};

bool kueue_is_configured(const struct settings *settings)
{
    for (size_t i = 0; i < settings->queue_count; i++)
        if (settings->queues[i].outside_quota)
            return true;
    return false;
}

const json_t *kueue_settings(const struct config *config, const struct app *app)
{
    const json_t *queue = config->values, *nearest = NULL;
    for (const char *name = text_or_empty(app->queue); *name; name += *name == '.') {
        size_t length = strcspn(name, ".");
        queue = json_object_getn(json_object_get(queue, "queues"), name, length);
        if (json_object_get(queue, "kueue"))
            nearest = json_object_get(queue, "kueue");
        name += length;
    }
    return nearest;
}

/* ---- Claims ---- */

struct key {
    const char *app, *profile;
};

static int compare_key(const void *wanted, const struct node *node)
{
    const struct key *key = wanted;
    const struct claim *claim = container_of(node, struct claim, by_key);
    int order = strcmp(key->app, claim->app);
    return order ? order : strcmp(key->profile, claim->profile);
}

static struct claim *claim_find(struct kueue *kueue, const char *app, const char *profile)
{
    struct key key = {text_or_empty(app), text_or_empty(profile)};
    return owner_of(tree_find(&kueue->claims, &key, compare_key), struct claim, by_key);
}

void claim_destroy(struct claim *claim)
{
    kube_cancel(claim->call);
    tree_remove(&claim->by_key);
    list_remove(&claim->queued);
    list_each (workload, &claim->workloads, struct workload, link)
        workload_destroy(workload);
    json_decref(claim->seats);
    g_free(claim->app);
    g_free(claim->profile);
    g_free(claim->failure);
    g_free(claim);
}

/* Finds or makes it. NULL for want of memory. */
static struct claim *claim_open(struct kueue *kueue, const char *app, const char *profile)
{
    struct claim *claim = claim_find(kueue, app, profile);
    if (claim || !(claim = calloc(1, sizeof *claim)))
        return claim;
    claim->kueue = kueue;
    if (!(claim->app = g_strdup(text_or_empty(app))) ||
        !(claim->profile = g_strdup(text_or_empty(profile))) || !(claim->seats = json_object())) {
        claim_destroy(claim);
        return NULL;
    }
    tree_insert(&kueue->claims, &claim->by_key, &(struct key){claim->app, claim->profile},
                compare_key);
    claim_touch(claim);
    return claim;
}

void claim_touch(struct claim *claim)
{
    struct kueue *kueue = claim->kueue;
    list_append(&kueue->stale, &claim->queued);
    kueue->host.wake(kueue->host.context);
}

static void on_rested(uv_timer_t *timer)
{
    struct kueue *kueue = timer->data;
    list_each (claim, &kueue->resting, struct claim, queued)
        claim_touch(claim);
}

void claim_rest(struct claim *claim)
{
    struct kueue *kueue = claim->kueue;
    list_append(&kueue->resting, &claim->queued);
    if (!uv_is_active((uv_handle_t *)&kueue->timer))
        uv_timer_start(&kueue->timer, on_rested, SECOND_MS / 2, 0);
}

/* ---- Watching ---- */

/* Anybody can copy an app's labels onto an object in a namespace of their own. */
static bool is_foreign(const struct kueue *kueue, const json_t *object)
{
    const char *id = object_label(object, LABEL_APP);
    const struct app *app = id ? engine_app(kueue->host.engine, id) : NULL;
    return app && !text_equal(app->namespace, kube_text(object, "metadata.namespace"));
}

static struct claim *claim_of_object(struct kueue *kueue, const json_t *object)
{
    return claim_open(kueue, object_label(object, LABEL_APP), object_label(object, LABEL_PROFILE));
}

static void on_workload(void *context, json_t *json)
{
    if (is_foreign(context, json))
        return;
    struct claim *claim = claim_of_object(context, json);
    if (claim && workload_observe(claim, json))
        claim_touch(claim);
    else
        log_error("out of memory: a change of a Workload was missed");
}

static void mark_gone(struct claim *claim, const json_t *json)
{
    struct workload *workload = workload_find(claim, kube_text(json, "metadata.name"));
    if (!workload ||
        !text_equal(kube_text(workload->json, "metadata.uid"), kube_text(json, "metadata.uid")))
        return;
    workload->gone = true;
    claim_touch(claim);
}

static void on_workload_deleted(void *context, json_t *json)
{
    struct kueue *kueue = context;
    struct claim *known =
        claim_find(kueue, object_label(json, LABEL_APP), object_label(json, LABEL_PROFILE));
    if (known)
        mark_gone(known, json);
    else if (!object_label(json, LABEL_APP)) /* it went while the watch was broken */
        tree_each (claim, &kueue->claims, struct claim, by_key)
            mark_gone(claim, json);
}

static void on_flavor(void *context, json_t *flavor)
{
    struct kueue *kueue = context;
    json_object_set_new(kueue->flavors, kube_text(flavor, "metadata.name"),
                        json_pack("{s:O*}", "spec", json_object_get(flavor, "spec")));
    kueue_review_all(kueue);
}

static void on_pod(void *context, json_t *pod)
{
    struct claim *claim = is_foreign(context, pod) ? NULL : claim_of_object(context, pod);
    if (claim)
        json_object_set_new(claim->seats, object_label(pod, LABEL_EXECUTOR),
                            json_string(object_label(pod, WORKLOAD_LABEL)));
}

static void on_listed(struct kueue *kueue, enum listing listing)
{
    kueue->unlisted &= ~listing;
    kueue->host.wake(kueue->host.context);
}

static void on_workloads_listed(void *kueue)
{
    on_listed(kueue, LISTING_WORKLOADS);
}

static void on_flavors_listed(void *kueue)
{
    on_listed(kueue, LISTING_FLAVORS);
}

static void on_pods_listed(void *context)
{
    struct kueue *kueue = context;
    kube_watches_stop(kueue->pods);
    kueue->pods = NULL;
    on_listed(kueue, LISTING_PODS);
}

static void on_failed(void *context, const struct kube_reply *reply)
{
    struct kueue *kueue = context;
    char text[600];
    if (!kueue->unlisted)
        return;
    text_set(&kueue->failure,
             text_format(text, sizeof text, "Kueue cannot be read: %s",
                         reply->status == 404 ? KUEUE_API_VERSION " is not installed in the cluster"
                                              : reply->message));
    kueue_review_all(kueue);
}

/* A flavor that is in use cannot be deleted, and pods matter only as they were at the start. */
static bool start_watches(struct kueue *kueue)
{
    char ours[128], seated[160];
    struct kube *kube = kueue->host.kube;
    text_format(ours, sizeof ours, LABEL_INSTANCE "=%s", kueue->host.instance);
    text_format(seated, sizeof seated, "%s," WORKLOAD_LABEL, ours);
    kueue->workloads =
        kube_watches_start(kube, (struct kube_collection){.api = KUEUE_API, .plural = "workloads"},
                           &(struct kube_watcher){.labels = ours,
                                                  .changed = on_workload,
                                                  .deleted = on_workload_deleted,
                                                  .listed = on_workloads_listed,
                                                  .failed = on_failed,
                                                  .context = kueue});
    kueue->pods =
        kube_watches_start(kube, (struct kube_collection){.api = "/api/v1", .plural = "pods"},
                           &(struct kube_watcher){.labels = seated,
                                                  .changed = on_pod,
                                                  .listed = on_pods_listed,
                                                  .failed = on_failed,
                                                  .context = kueue});
    kueue->flavor_watch =
        kube_watch_start(kube, &(struct kube_watcher){.path = KUEUE_API "/resourceflavors",
                                                      .changed = on_flavor,
                                                      .listed = on_flavors_listed,
                                                      .failed = on_failed,
                                                      .context = kueue});
    return kueue->workloads && kueue->pods && kueue->flavor_watch;
}

/* ---- The server's calls ---- */

struct kueue *kueue_create(const struct kueue_host *host)
{
    struct kueue *kueue = calloc(1, sizeof *kueue);
    if (!kueue)
        return NULL;
    kueue->host = *host;
    kueue->unlisted = LISTING_WORKLOADS | LISTING_FLAVORS | LISTING_PODS;
    kueue->review_all = true;
    uv_timer_init(host->loop, &kueue->timer);
    kueue->timer.data = kueue;
    if ((kueue->flavors = json_object()) && start_watches(kueue))
        return kueue;
    kueue_close(kueue);
    return NULL;
}

static void on_closed(uv_handle_t *timer)
{
    g_free(timer->data);
}

void kueue_close(struct kueue *kueue)
{
    if (!kueue)
        return;
    kube_watches_stop(kueue->workloads);
    kube_watches_stop(kueue->pods);
    kube_watch_stop(kueue->flavor_watch);
    tree_each (claim, &kueue->claims, struct claim, by_key)
        claim_destroy(claim);
    json_decref(kueue->flavors);
    g_free(kueue->failure);
    uv_close((uv_handle_t *)&kueue->timer, on_closed);
}

void kueue_review_all(struct kueue *kueue)
{
    kueue->review_all = true;
    kueue->host.wake(kueue->host.context);
}

void kueue_app_changed(struct kueue *kueue, const struct app *app, const struct config *config)
{
    bool asks = app->phase == PHASE_ADMITTED && kueue_settings(config, app);
    app_each_profile (profile, app) {
        struct claim *claim = (asks ? claim_open : claim_find)(kueue, app->id, profile->id);
        kueue->review_all |= asks && !claim;
        if (claim)
            claim_touch(claim);
    }
}

void kueue_plan(struct kueue *kueue, struct engine *engine, const struct config *config)
{
    if (kueue->review_all) {
        kueue->review_all = false;
        for (struct app *app = engine_app_after(engine, ""); app; app = engine_next_app(app))
            kueue_app_changed(kueue, app, config);
        tree_each (claim, &kueue->claims, struct claim, by_key)
            list_append(&kueue->stale, &claim->queued);
    }
    list_each (claim, &kueue->stale, struct claim, queued) {
        list_append(&kueue->planned, &claim->queued);
        claim_plan(claim, engine, config);
    }
}

void kueue_act(struct kueue *kueue, const struct engine *engine, const struct config *config)
{
    list_each (claim, &kueue->planned, struct claim, queued) {
        const struct app *app = engine_app(engine, claim->app);
        list_remove(&claim->queued);
        if (kueue->unlisted)
            claim_rest(claim);
        else
            claim_act(claim, app ? app_profile(app, claim->profile) : NULL,
                      app ? kueue_settings(config, app) : NULL);
    }
}

bool kueue_place_pod(struct kueue *kueue, const struct executor *executor, json_t *pod)
{
    struct claim *claim = claim_find(kueue, executor->app->id, executor->profile->id);
    if (!claim || kueue->unlisted)
        return false;
    if (!claim_workload_of(claim, executor))
        claim_seat(claim, executor->profile);
    const struct workload *workload = claim_workload_of(claim, executor);
    return workload && !workload_eviction(workload) && workload_place_pod(claim, workload, pod);
}
