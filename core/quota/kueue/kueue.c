/* Kueue as the host's quota system: its table of claims, its watches, and the port. It runs while
 * an engine is loaded and a queue names it. */
#include "base/text_table.h"
#include "quota/kueue/internal.h"

enum {
    SPARE_WORKLOADS = 64, /* that a profile may have beyond one for each executor */
    SURPLUS_MAX = 1024,   /* others that are followed at one time, in each namespace */
};

struct quota {
    struct host *host;
    struct observer observer;
    struct pod_decorator decorator;
    struct kueue *kueue; /* or NULL */
};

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

const char *kueue_trouble(const struct kueue *kueue, const char *namespace)
{
    for (int watch = 0; watch < KUEUE_WATCHES; watch++) {
        const json_t *why = json_object_get(kueue->unreachable[watch], "");
        why = why ? why : json_object_get(kueue->unreachable[watch], text_or_empty(namespace));
        if (why)
            return json_string_value(why);
    }
    return NULL;
}

/* ---- Claims ---- */

bool claim_is_visible(const struct kueue_claim *claim)
{
    const struct kueue *kueue = claim->kueue;
    return !kueue->unlisted && !kueue_trouble(kueue, claim->namespace) &&
           (!claim->namespace || kube_works_in(kueue->queue.kube, claim->namespace));
}

static struct kueue_claim *claim_find(struct kueue *kueue, const char *app, const char *profile)
{
    return owner_of(index_find(&kueue->claims, app, profile), struct kueue_claim, by_key);
}

void claim_destroy(struct kueue_claim *claim)
{
    workqueue_remove(&claim->work);
    tree_remove(&claim->by_key.node);
    list_remove(&claim->in_pass);
    list_each (workload, &claim->workloads, struct workload, link)
        workload_destroy(workload);
    json_decref(claim->assignments);
    g_free(claim->app);
    g_free(claim->profile);
    g_free(claim->namespace);
    g_free(claim->flow);
    g_free(claim->subject);
    g_free(claim->failure);
    g_free(claim);
}

void claim_touch(struct kueue_claim *claim)
{
    list_append(&claim->kueue->stale, &claim->in_pass);
    host_request_pass(claim->kueue->host);
}

static void on_claim_due(struct work_item *work)
{
    claim_touch(container_of(work, struct kueue_claim, work));
}

/* Finds or makes it. One of another namespace was made for copied labels, and is replaced. */
static struct kueue_claim *claim_open(struct kueue *kueue, const char *app, const char *profile,
                                      const char *namespace)
{
    struct kueue_claim *claim = claim_find(kueue, app, profile);
    if (claim && text_equal(claim->namespace, namespace))
        return claim;
    if (claim)
        claim_destroy(claim);
    const struct app *known = engine_app(kueue->engine, text_or_empty(app));
    claim = g_new0(struct kueue_claim, 1);
    claim->kueue = kueue;
    claim->namespace = g_strdup(namespace);
    claim->flow = g_strdup(known && known->tenant ? known->tenant : namespace);
    claim->work =
        (struct work_item){.queue = &kueue->queue, .reconcile = on_claim_due, .flow = claim->flow};
    claim->app = g_strdup(text_or_empty(app));
    claim->profile = g_strdup(text_or_empty(profile));
    claim->assignments = json_object();
    index_add(&kueue->claims, &claim->by_key, claim->app, claim->profile);
    claim_touch(claim);
    return claim;
}

/* Has every app looked at again. */
static void review_all(struct kueue *kueue)
{
    kueue->review_all = true;
    host_request_pass(kueue->host);
}

/* ---- Watching ---- */

/* The profile that the object's labels name, or NULL. */
static const struct profile *profile_of_object(const struct kueue *kueue, const json_t *object)
{
    const struct app *app =
        engine_app(kueue->engine, text_or_empty(object_label(object, LABEL_APP)));
    return app ? app_profile(app, text_or_empty(object_label(object, LABEL_PROFILE))) : NULL;
}

/* NULL if the object is not in its app's namespace, since anybody can copy labels. */
static struct kueue_claim *claim_of_object(struct kueue *kueue, const json_t *object)
{
    const char *id = object_label(object, LABEL_APP),
               *profile = object_label(object, LABEL_PROFILE);
    const char *namespace = kube_text(object, "metadata.namespace");
    const struct app *app = id ? engine_app(kueue->engine, id) : NULL;
    const struct kueue_claim *claim = claim_find(kueue, id, profile);
    if (app ? !text_equal(app->namespace, namespace)
            : claim && !text_equal(claim->namespace, namespace))
        return NULL;
    return claim_open(kueue, id, profile, namespace);
}

/* For a new Workload that its profile cannot have needed: its namespace's count. Else NULL. */
static size_t *surplus_count(struct kueue *kueue, const json_t *json)
{
    const char *namespace = text_or_empty(kube_text(json, "metadata.namespace"));
    const struct profile *profile = profile_of_object(kueue, json);
    const struct kueue_claim *claim =
        claim_find(kueue, object_label(json, LABEL_APP), object_label(json, LABEL_PROFILE));
    size_t count = claim ? claim->workloads.count : 0;
    if ((profile && count < (size_t)profile_live(profile) + SPARE_WORKLOADS) ||
        (claim && workload_find(claim, kube_text(json, "metadata.name"))))
        return NULL;
    if (!g_hash_table_contains(kueue->surplus, namespace))
        g_hash_table_insert(kueue->surplus, g_strdup(namespace), g_new0(size_t, 1));
    return g_hash_table_lookup(kueue->surplus, namespace);
}

static void on_workload(void *kueue, json_t *json)
{
    size_t *surplus = surplus_count(kueue, json);
    struct kueue_claim *claim =
        surplus && *surplus >= SURPLUS_MAX ? NULL : claim_of_object(kueue, json);
    if (!claim)
        return;
    struct workload *workload = workload_observe(claim, json);
    if (surplus) {
        workload->surplus = surplus;
        ++*surplus;
    }
    claim_touch(claim);
}

static void mark_gone(struct kueue_claim *claim, const json_t *json)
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
    struct kueue_claim *known =
        claim_find(kueue, object_label(json, LABEL_APP), object_label(json, LABEL_PROFILE));
    if (known)
        mark_gone(known, json);
    else if (!object_label(json, LABEL_APP)) /* it went while the watch was broken */
        tree_each (claim, &kueue->claims, struct kueue_claim, by_key.node)
            mark_gone(claim, json);
}

static void on_flavor(void *context, json_t *flavor)
{
    struct kueue *kueue = context;
    json_object_set_new(kueue->flavors, kube_text(flavor, "metadata.name"),
                        json_pack("{s:O*}", "spec", json_object_get(flavor, "spec")));
    review_all(kueue);
}

static void on_pod(void *context, json_t *pod)
{
    const struct profile *profile = profile_of_object(context, pod);
    const char *id = text_or_empty(object_label(pod, LABEL_EXECUTOR));
    bool is_known = profile && app_executor(profile->app, id);
    struct kueue_claim *claim = is_known ? claim_of_object(context, pod) : NULL;
    if (claim)
        json_object_set_new(claim->assignments, id, json_string(object_label(pod, WORKLOAD_LABEL)));
}

static void on_listed(void *context)
{
    struct kueue *kueue = context;
    kueue->unlisted--;
    review_all(kueue);
}

static void set_unreachable(struct kueue *kueue, enum kueue_watch watch, const char *namespace,
                            const struct kube_reply *reply)
{
    char why[640];
    if (reply->status == 404)
        text_format(why, sizeof why,
                    UNREADABLE ": install " KUEUE_API_VERSION
                               " in the cluster, or take kueue out of the queue");
    else
        text_format(why, sizeof why, UNREADABLE "%s: %s",
                    reply->status == 403 ? ", so give Damper its rights (the chart's rbac.kueue)"
                                         : "",
                    reply->message);
    json_object_set_new(kueue->unreachable[watch], text_or_empty(namespace), json_string(why));
    review_all(kueue);
}

static void set_reachable(struct kueue *kueue, enum kueue_watch watch, const char *namespace)
{
    if (json_object_del(kueue->unreachable[watch], text_or_empty(namespace)) == 0)
        review_all(kueue);
}

static void on_workloads_unreachable(void *kueue, const char *namespace,
                                     const struct kube_reply *why)
{
    set_unreachable(kueue, WATCH_WORKLOADS, namespace, why);
}

static void on_workloads_reachable(void *kueue, const char *namespace)
{
    set_reachable(kueue, WATCH_WORKLOADS, namespace);
}

static void on_flavors_unreachable(void *kueue, const char *namespace, const struct kube_reply *why)
{
    set_unreachable(kueue, WATCH_FLAVORS, namespace, why);
}

static void on_flavors_reachable(void *kueue, const char *namespace)
{
    set_reachable(kueue, WATCH_FLAVORS, namespace);
}

static void on_pods_unreachable(void *kueue, const char *namespace, const struct kube_reply *why)
{
    set_unreachable(kueue, WATCH_PODS, namespace, why);
}

/* Pods matter only as they were at the start. */
static void stop_pods_once_all_are_listed(struct kueue *kueue)
{
    if (kueue->has_listed_pods && !json_object_size(kueue->unreachable[WATCH_PODS]))
        g_clear_pointer(&kueue->pods, kube_watches_stop);
}

static void on_pods_reachable(void *kueue, const char *namespace)
{
    set_reachable(kueue, WATCH_PODS, namespace);
    stop_pods_once_all_are_listed(kueue);
}

static void on_pods_listed(void *context)
{
    struct kueue *kueue = context;
    kueue->has_listed_pods = true;
    stop_pods_once_all_are_listed(kueue);
    on_listed(kueue);
}

/* A flavor that is in use cannot be deleted. */
static void start_watches(struct kueue *kueue)
{
    struct kube *kube = host_kube(kueue->host);
    g_autofree char *ours = g_strconcat(LABEL_INSTANCE "=", host_instance(kueue->host), NULL);
    g_autofree char *assigned = g_strconcat(ours, "," WORKLOAD_LABEL, NULL);
    const struct kube_watcher workloads = {.labels = ours,
                                           .changed = on_workload,
                                           .unreadable = on_workload,
                                           .deleted = on_workload_deleted,
                                           .listed = on_listed,
                                           .unreachable = on_workloads_unreachable,
                                           .reachable = on_workloads_reachable,
                                           .context = kueue};
    const struct kube_watcher pods = {.labels = assigned,
                                      .changed = on_pod,
                                      .unreadable = on_pod,
                                      .listed = on_pods_listed,
                                      .unreachable = on_pods_unreachable,
                                      .reachable = on_pods_reachable,
                                      .context = kueue};
    const struct kube_watcher flavors = {.changed = on_flavor,
                                         .unreadable = on_flavor,
                                         .listed = on_listed,
                                         .unreachable = on_flavors_unreachable,
                                         .reachable = on_flavors_reachable,
                                         .context = kueue};
    kueue->unlisted = KUEUE_WATCHES;
    kueue->workloads = kube_watches_start(
        kube, (struct kube_collection){.api = KUEUE_API, .plural = "workloads"}, &workloads);
    kueue->pods = kube_watches_start(
        kube, (struct kube_collection){.api = CORE_API, .plural = "pods"}, &pods);
    kueue->flavor_watch = kube_watches_start(
        kube, (struct kube_collection){KUEUE_API, "resourceflavors", IN_CLUSTER}, &flavors);
}

/* ---- The life of one `struct kueue` ---- */

static bool is_configured(const struct settings *settings)
{
    for (size_t i = 0; i < settings->queue_count; i++)
        if (settings->queues[i].outside_quota)
            return true;
    return false;
}

static struct kueue *kueue_create(struct host *host, const struct engine *engine)
{
    const struct workqueue_options options = {.requests_max = SIZE_MAX,
                                              .tries = 1,
                                              .backoff_ms = 2 * SECOND_MS,
                                              .backoff_max_ms = 2 * SECOND_MS,
                                              .strict_backoff = true};
    struct kueue *kueue = g_new0(struct kueue, 1);
    kueue->host = host;
    kueue->engine = engine;
    kueue->flavors = json_object();
    kueue->surplus = text_table_create(g_free, g_free);
    for (int watch = 0; watch < KUEUE_WATCHES; watch++)
        kueue->unreachable[watch] = json_object();
    kueue->review_all = true;
    workqueue_init(&kueue->queue, host_kube(host), options);
    start_watches(kueue);
    return kueue;
}

/* Leaves the Workloads as they are. */
static void kueue_close(struct kueue *kueue)
{
    kube_watches_stop(kueue->workloads);
    kube_watches_stop(kueue->pods);
    kube_watches_stop(kueue->flavor_watch);
    tree_each (claim, &kueue->claims, struct kueue_claim, by_key.node)
        claim_destroy(claim);
    json_decref(kueue->flavors);
    g_hash_table_destroy(kueue->surplus);
    for (int watch = 0; watch < KUEUE_WATCHES; watch++)
        json_decref(kueue->unreachable[watch]);
    workqueue_close(&kueue->queue, kueue);
}

/* ---- The port ---- */

static struct quota *quota_of(struct observer *observer)
{
    return container_of(observer, struct quota, observer);
}

static void on_app_stored(struct observer *observer, const struct app *app)
{
    struct kueue *kueue = quota_of(observer)->kueue;
    if (!kueue)
        return;
    bool asks = app->phase == PHASE_ADMITTED && kueue_settings(host_config(kueue->host), app);
    app_each_profile (profile, app)
        if (asks || claim_find(kueue, app->id, profile->id))
            claim_touch(claim_open(kueue, app->id, profile->id, app->namespace));
}

static void plan(struct quota *quota, struct engine *engine)
{
    const struct config *config = host_config(quota->host);
    if (!quota->kueue && host_kube(quota->host) && is_configured(&config->settings))
        quota->kueue = kueue_create(quota->host, engine);
    struct kueue *kueue = quota->kueue;
    if (!kueue)
        return;
    if (kueue->review_all) {
        kueue->review_all = false;
        for (struct app *app = engine_app_after(engine, ""); app; app = engine_next_app(app))
            on_app_stored(&quota->observer, app);
        tree_each (claim, &kueue->claims, struct kueue_claim, by_key.node)
            list_append(&kueue->stale, &claim->in_pass);
    }
    list_each (claim, &kueue->stale, struct kueue_claim, in_pass) {
        list_append(&kueue->planned, &claim->in_pass);
        claim_plan(claim, engine, config);
    }
}

static void on_pass_stored(struct observer *observer)
{
    struct kueue *kueue = quota_of(observer)->kueue;
    /* If a listing ended during the commit, the plans were made without it. An admitted Workload
     * would then look like one that nobody asked for, and be deleted. */
    if (!kueue || kueue->review_all)
        return;
    list_each (claim, &kueue->planned, struct kueue_claim, in_pass) {
        const struct app *app = engine_app(kueue->engine, claim->app);
        list_remove(&claim->in_pass);
        if (!app && !claim->workloads.count)
            claim_destroy(claim);
        else if (claim_is_visible(claim)) /* else its return has every claim planned again */
            claim_reconcile(claim, app ? app_profile(app, claim->profile) : NULL,
                            app ? kueue_settings(host_config(kueue->host), app) : NULL);
    }
}

static void on_state_dropped(struct observer *observer)
{
    g_clear_pointer(&quota_of(observer)->kueue, kueue_close);
}

static void on_reloaded(struct observer *observer, const struct config *before)
{
    (void)before;
    struct quota *quota = quota_of(observer);
    if (quota->kueue)
        review_all(quota->kueue);
    host_request_pass(quota->host);
}

static bool place_pod(struct pod_decorator *decorator, const struct executor *executor, json_t *pod)
{
    struct quota *quota = container_of(decorator, struct quota, decorator);
    if (!kueue_settings(host_config(quota->host), executor->app))
        return true;
    if (!quota->kueue)
        return false;
    struct kueue_claim *claim = claim_find(quota->kueue, executor->app->id, executor->profile->id);
    if (!claim || !claim_is_visible(claim))
        return false;
    if (!claim_workload_of(claim, executor))
        claim_assign(claim, executor->profile);
    const struct workload *workload = claim_workload_of(claim, executor);
    if (!workload || workload_eviction(workload) || workload->outdated)
        return false;
    workload_place_pod(claim, workload, pod);
    return true;
}

static struct quota *open_quota(struct host *host)
{
    struct quota *quota = g_new0(struct quota, 1);
    quota->host = host;
    quota->observer = (struct observer){.app_stored = on_app_stored,
                                        .pass_stored = on_pass_stored,
                                        .state_dropped = on_state_dropped,
                                        .reloaded = on_reloaded};
    quota->decorator.decorate = place_pod;
    host_observe(host, &quota->observer);
    host_decorate_pods(host, &quota->decorator);
    return quota;
}

static void close_quota(struct quota *quota)
{
    list_remove(&quota->observer.link);
    list_remove(&quota->decorator.link);
    g_free(quota);
}

static const struct option_spec queue_options[] = {
    {.name = "local_queue", .type = OPTION_STRING, .required = true},
    {.name = "increment", .type = OPTION_COUNT},
    {.name = "priority", .type = OPTION_INTEGER},
    {0},
};

const struct quota_type kueue_quota = {
    .name = "kueue",
    .queue_options = queue_options,
    .open = open_quota,
    .plan = plan,
    .close = close_quota,
};
