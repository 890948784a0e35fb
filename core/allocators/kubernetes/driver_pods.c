#include "allocators/kubernetes/driver_pods.h"

#include <stdlib.h>
#include <string.h>

#include "allocators/kubernetes/template.h"
#include "base/os/log.h"
#include "base/text.h"
#include <jansson.h>

/* The drivers of one namespace. */
struct lookout {
    struct fleet *fleet;
    struct node by_namespace;
    struct kube_watch *watch;
    struct tree by_app, by_pod;
    char namespace[];
};

struct driver {
    struct lookout *lookout;
    struct node by_app, by_pod;
    struct chore check;
    bool complained;
    bool is_alive;          /* as the engine was last told */
    struct kube_time since; /* when its app was registered */
    char *app, *pod, *uid;
};

static int compare_namespace(const void *namespace, const struct node *node)
{
    return strcmp(namespace, container_of(node, struct lookout, by_namespace)->namespace);
}

static int compare_app(const void *app, const struct node *node)
{
    return strcmp(app, container_of(node, struct driver, by_app)->app);
}

struct pod_key {
    const char *pod, *app; /* several apps may share a driver's pod */
};

static int compare_pod(const void *key, const struct node *node)
{
    const struct pod_key *a = key;
    const struct driver *b = container_of(node, struct driver, by_pod);
    int order = strcmp(a->pod, b->pod);
    return order ? order : strcmp(a->app, b->app);
}

/* ---- One driver ---- */

static void driver_destroy(struct driver *driver)
{
    chore_stop(&driver->check);
    tree_remove(&driver->by_app);
    tree_remove(&driver->by_pod);
    g_free(driver->app);
    g_free(driver->pod);
    g_free(driver->uid);
    g_free(driver);
}

/* What became of it, or NULL if it lives. */
static const char *driver_fate(const struct driver *driver, const json_t *pod)
{
    const char *phase = kube_text(pod, "status.phase");
    if (!text_equal(kube_text(pod, "metadata.uid"), driver->uid))
        return "was deleted";
    if (text_equal(phase, "Succeeded"))
        return "completed";
    return text_equal(phase, "Failed") ? "failed" : NULL;
}

/* Whether the driver's process is known to run: its pod does, and the driver's container has not
 * ended since the app was registered. In a pod that Spark did not make, any container may be it. */
static bool driver_is_alive(const struct driver *driver, const json_t *pod)
{
    if (driver_fate(driver, pod) || kube_text(pod, "metadata.deletionTimestamp") ||
        !text_equal(kube_text(pod, "status.phase"), "Running"))
        return false;
    json_t *statuses = kube_field(pod, "status.containerStatuses"), *status;
    bool all_run = true;
    size_t i;
    json_array_foreach (statuses, i, status) {
        const char *ended = text_or_empty(kube_text(status, "lastState.terminated.finishedAt"));
        bool runs = kube_field(status, "state.running") && strcmp(ended, driver->since.text) < 0;
        if (text_equal(kube_text(status, "name"), "spark-kubernetes-driver"))
            return runs;
        all_run &= runs;
    }
    return all_run;
}

static void on_checked(struct chore *chore, const struct kube_reply *reply)
{
    struct driver *driver = container_of(chore, struct driver, check);
    bool is_missing = reply_says_missing(reply);
    if (!reply->ok && !is_missing) {
        if (!driver->complained)
            log_warn("kubernetes: cannot read the driver's pod of app %s: %s", driver->app,
                     reply->message);
        driver->complained = true;
        chore_retry(chore);
        return;
    }
    char message[320];
    const json_t *pod = is_missing ? NULL : reply->body;
    const char *fate = driver_fate(driver, pod);
    driver->is_alive = driver_is_alive(driver, pod);
    if (!fate)
        fleet_observe(driver->lookout->fleet,
                      &(struct observation){.kind = driver->is_alive ? OBSERVED_DRIVER_ALIVE
                                                                     : OBSERVED_DRIVER_UNSEEN,
                                            .app = driver->app});
    else
        fleet_observe(driver->lookout->fleet,
                      &(struct observation){.kind = OBSERVED_DRIVER_GONE,
                                            .app = driver->app,
                                            .message = text_format(message, sizeof message,
                                                                   "its driver's pod %s %s",
                                                                   driver->pod, fate)});
}

static void check(struct chore *chore)
{
    struct driver *driver = container_of(chore, struct driver, check);
    char path[KUBE_PATH_MAX];
    kube_path(path, CORE_API, driver->lookout->namespace, "pods", driver->pod);
    chore_send(chore, &(struct errand){.path = path, .done = on_checked});
}

static bool driver_add(struct lookout *lookout, const struct app *app)
{
    struct driver *driver = calloc(1, sizeof *driver);
    if (!driver)
        return false;
    json_t *given = json_loads(app->driver, 0, NULL);
    driver->lookout = lookout;
    driver->check = (struct chore){.chores = &lookout->fleet->chores, .run = check};
    driver->since = kube_time(app->created_ms);
    text_set(&driver->app, app->id);
    text_set(&driver->pod, kube_text(given, "pod"));
    text_set(&driver->uid, kube_text(given, "uid"));
    json_decref(given);
    if (!driver->app || !driver->pod || !driver->uid) {
        driver_destroy(driver);
        return false;
    }
    tree_insert(&lookout->by_app, &driver->by_app, driver->app, compare_app);
    tree_insert(&lookout->by_pod, &driver->by_pod, &(struct pod_key){driver->pod, driver->app},
                compare_pod);
    chore_schedule(&driver->check, 0);
    return true;
}

/* ---- One namespace ---- */

static void suspect(struct lookout *lookout, const json_t *pod, bool deleted)
{
    const char *name = text_or_empty(kube_text(pod, "metadata.name"));
    struct node *node = tree_after(&lookout->by_pod, &(struct pod_key){name, ""}, compare_pod);
    for (; node; node = tree_next(node)) {
        struct driver *driver = container_of(node, struct driver, by_pod);
        if (!text_equal(driver->pod, name))
            return;
        if (deleted || driver_fate(driver, pod) || driver_is_alive(driver, pod) != driver->is_alive)
            chore_schedule(&driver->check, 0);
    }
}

static void on_changed(void *lookout, json_t *pod)
{
    suspect(lookout, pod, false);
}

static void on_deleted(void *lookout, json_t *pod)
{
    suspect(lookout, pod, true);
}

/* A pod that came and went while the watch was broken is never told of. */
static void on_listed(void *context)
{
    struct lookout *lookout = context;
    tree_each (driver, &lookout->by_app, struct driver, by_app)
        chore_schedule(&driver->check, 0);
}

static struct lookout *lookout_create(struct fleet *fleet, const char *namespace)
{
    char path[KUBE_PATH_MAX];
    struct lookout *lookout = calloc(1, sizeof *lookout + strlen(namespace) + 1);
    struct kube_watcher watcher = {
        .path = kube_path(path, CORE_API, namespace, "pods", NULL),
        .labels = "spark-role!=executor,!" LABEL_INSTANCE,
        .changed = on_changed,
        .deleted = on_deleted,
        .listed = on_listed,
        .context = lookout,
    };
    if (!lookout || !(lookout->watch = kube_watch_start(fleet->chores.kube, &watcher))) {
        g_free(lookout);
        return NULL;
    }
    lookout->fleet = fleet;
    memcpy(lookout->namespace, namespace, strlen(namespace) + 1);
    tree_insert(&fleet->drivers, &lookout->by_namespace, namespace, compare_namespace);
    return lookout;
}

static void lookout_destroy(struct lookout *lookout)
{
    tree_each (driver, &lookout->by_app, struct driver, by_app)
        driver_destroy(driver);
    kube_watch_stop(lookout->watch);
    tree_remove(&lookout->by_namespace);
    g_free(lookout);
}

void driver_pods_follow(struct fleet *fleet, const struct app *app)
{
    if (!app->driver)
        return;
    struct lookout *lookout =
        owner_of(tree_find(&fleet->drivers, app->namespace, compare_namespace), struct lookout,
                 by_namespace);
    struct node *known = lookout ? tree_find(&lookout->by_app, app->id, compare_app) : NULL;
    if (known && app_has_ended(app))
        driver_destroy(container_of(known, struct driver, by_app));
    if (!known && !app_has_ended(app)) {
        lookout = lookout ? lookout : lookout_create(fleet, app->namespace);
        if (!lookout || !driver_add(lookout, app))
            log_error("kubernetes: out of memory to follow the driver of app %s", app->id);
    }
    if (lookout && !lookout->by_app.count)
        lookout_destroy(lookout);
}

void driver_pods_clear(struct fleet *fleet)
{
    tree_each (lookout, &fleet->drivers, struct lookout, by_namespace)
        lookout_destroy(lookout);
}
