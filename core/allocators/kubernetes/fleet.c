#include "allocators/kubernetes/fleet.h"

#include <stdlib.h>

#include "allocators/kubernetes/driver_pods.h"
#include "allocators/kubernetes/member.h"
#include "allocators/kubernetes/template.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"

const struct engine *fleet_engine(const struct fleet *fleet)
{
    return host_engine(fleet->allocator.host);
}

const struct app *fleet_app(const struct fleet *fleet, const char *id)
{
    const struct engine *engine = fleet_engine(fleet);
    const struct app *app = engine && id ? engine_app(engine, id) : NULL;
    return app && text_equal(app->allocator, fleet->allocator.name) ? app : NULL;
}

bool fleet_disowns(const struct fleet *fleet, const json_t *object)
{
    const struct app *app = fleet_app(fleet, object_label(object, LABEL_APP));
    return app && !text_equal(app->namespace, kube_text(object, "metadata.namespace"));
}

void fleet_observe(struct fleet *fleet, const struct observation *observation)
{
    allocator_observe(&fleet->allocator, observation);
}

int64_t option_ms(const json_t *options, const char *key, int64_t otherwise)
{
    const json_t *value = json_object_get(options, key);
    return value ? json_integer_value(value) : otherwise;
}

json_t *delete_options(const char *uid, const char *version)
{
    return json_pack("{ss s{ss ss*}}", "propagationPolicy", "Background", "preconditions", "uid",
                     uid, "resourceVersion", version);
}

/* Only a pod's first deletion sets its deadline, so it must be the one that Damper can wait for. No
 * grace at all would remove the object while the container still runs. */
json_t *pod_delete_options(const struct fleet *fleet, const char *uid, const char *version,
                           int64_t own_grace_s)
{
    json_t *options = delete_options(uid, version);
    int64_t grace_s = fleet->stop_timeout_ms > SECOND_MS ? fleet->stop_timeout_ms / SECOND_MS : 1;
    if (own_grace_s > grace_s &&
        json_object_set_new(options, "gracePeriodSeconds", json_integer(grace_s)) != 0) {
        json_decref(options);
        return NULL;
    }
    return options;
}

/* ---- Following the pods ---- */

/* Two pods cannot be one executor, and only one of them is charged. */
static void remove_double(struct fleet *fleet, const json_t *pod)
{
    char path[KUBE_PATH_MAX];
    if (kube_text(pod, "metadata.deletionTimestamp") || !fleet_engine(fleet))
        return;
    kube_path(path, CORE_API, kube_text(pod, "metadata.namespace"), "pods",
              kube_text(pod, "metadata.name"));
    log_warn("kubernetes: removing %s, which has the labels of another executor's pod", path);
    json_t *options = pod_delete_options(
        fleet, kube_text(pod, "metadata.uid"), NULL,
        json_integer_value(kube_field(pod, "spec.terminationGracePeriodSeconds")));
    if (options)
        kube_send(fleet->chores.kube,
                  &(struct kube_request){.verb = KUBE_DELETE, .path = path, .body = options});
    json_decref(options);
}

/* Takes in a pod that no member has yet. False for want of memory. */
static bool claim_pod(struct fleet *fleet, const json_t *pod)
{
    const char *app = object_label(pod, LABEL_APP), *id = object_label(pod, LABEL_EXECUTOR);
    if (!app || !id)
        return true;
    struct member *member = member_find(fleet, app, id);
    if (member && member_has_pod(member)) {
        if (!text_equal(member->name, kube_text(pod, "metadata.name"))) {
            remove_double(fleet, pod);
            return true;
        }
        member_end_deleted(member); /* this is a new pod of the same name */
        member = NULL;
    }
    if (!member)
        member = member_create(fleet, app, id, object_label(pod, LABEL_PROFILE),
                               kube_text(pod, "metadata.namespace"));
    if (member)
        member_see_pod(member, pod);
    return member;
}

static void on_pod_changed(void *context, json_t *pod)
{
    struct fleet *fleet = context;
    struct member *member = member_of_pod(fleet, pod);
    if (!member && fleet_disowns(fleet, pod))
        return;
    if (fleet->style->pod_seen)
        fleet->style->pod_seen(fleet, pod, false);
    if (member) {
        member_see_pod(member, pod);
    } else if (!claim_pod(fleet, pod)) {
        fleet->missed_pod = true;
        chore_retry(&fleet->start);
    }
}

static void on_pod_deleted(void *context, json_t *pod)
{
    struct fleet *fleet = context;
    struct member *member = member_of_pod(fleet, pod);
    if (fleet->style->pod_seen)
        fleet->style->pod_seen(fleet, pod, true);
    if (member)
        member_lose_pod(member, pod);
}

static void on_pods_listed(void *context)
{
    struct fleet *fleet = context;
    if (fleet->listed || fleet->missed_pod)
        return;
    fleet->listed = true;
    allocator_listed(&fleet->allocator);
}

static void start(struct chore *chore)
{
    struct fleet *fleet = container_of(chore, struct fleet, start);
    struct kube_collection pods = {.api = CORE_API, .plural = "pods"};
    struct kube_watcher watcher = {
        .labels = fleet->selector,
        .changed = on_pod_changed,
        .deleted = on_pod_deleted,
        .listed = on_pods_listed,
        .context = fleet,
    };
    kube_watches_stop(fleet->pods);
    fleet->missed_pod = false;
    fleet->pods = kube_watches_start(fleet->chores.kube, pods, &watcher);
    if (!fleet->pods || !fleet->style->start(fleet))
        chore_retry(chore);
}

static void stop(struct fleet *fleet)
{
    chore_stop(&fleet->start);
    kube_watches_stop(fleet->pods);
    fleet->pods = NULL;
    fleet->listed = false;
    tree_each (member, &fleet->members, struct member, by_key)
        member_destroy(member);
    driver_pods_clear(fleet);
    fleet->style->stop(fleet);
}

/* ---- The allocator's functions ---- */

struct allocator *fleet_create(size_t size, const struct fleet_style *style, struct host *host,
                               struct error *error)
{
    struct fleet *fleet = calloc(1, size);
    if (!fleet) {
        (void)fail_memory(error);
        return NULL;
    }
    fleet->style = style;
    fleet->start = (struct chore){.chores = &fleet->chores, .run = start};
    chores_init(&fleet->chores, host_loop(host), host_kube(host));
    return &fleet->allocator;
}

static void on_closed(uv_handle_t *timer)
{
    g_free(container_of(timer, struct fleet, chores.timer));
}

void fleet_close(struct allocator *allocator)
{
    struct fleet *fleet = fleet_of(allocator);
    stop(fleet);
    uv_close((uv_handle_t *)&fleet->chores.timer, on_closed);
}

void fleet_configure(struct allocator *allocator, json_t *options)
{
    struct fleet *fleet = fleet_of(allocator);
    fleet->retention_ms = option_ms(options, "ended_pod_retention", 10 * MINUTE_MS);
    fleet->stop_timeout_ms = option_ms(options, "stop_timeout", 10 * SECOND_MS);
    tree_each (member, &fleet->members, struct member, by_key)
        if (pod_has_ended(member->pod.state))
            chore_schedule(&member->chore, 0);
}

void fleet_list(struct allocator *allocator)
{
    struct fleet *fleet = fleet_of(allocator);
    const struct engine *engine = fleet_engine(fleet);
    stop(fleet);
    text_format(fleet->selector, sizeof fleet->selector,
                LABEL_INSTANCE "=%s," LABEL_ALLOCATOR "=%s", host_instance(allocator->host),
                allocator->name);
    chore_schedule(&fleet->start, 0);
    for (struct app *app = engine ? engine_app_after(engine, "") : NULL; app;
         app = engine_next_app(app))
        if (text_equal(app->allocator, allocator->name))
            driver_pods_follow(fleet, app);
}

void fleet_act(struct allocator *allocator, const struct action *action)
{
    struct fleet *fleet = fleet_of(allocator);
    const struct executor *executor = action->executor;
    struct member *member = member_find(fleet, executor->app->id, executor->id);
    /* A pod of another namespace had these labels before the app was registered. */
    if (member && !text_equal(member->namespace, executor->app->namespace)) {
        member_destroy(member);
        member = NULL;
    }
    if (!member)
        member = member_create(fleet, executor->app->id, executor->id, executor->profile->id,
                               executor->app->namespace);
    if (member)
        member_act(member, action);
    else
        log_error("kubernetes: out of memory for executor %s of app %s", executor->id,
                  executor->app->id);
}

void fleet_remove_stray(struct allocator *allocator, const char *app, const char *executor)
{
    struct member *member = member_find(fleet_of(allocator), app, executor);
    if (member)
        member_discard(member);
}

void fleet_app_changed(struct allocator *allocator, const struct app *app)
{
    driver_pods_follow(fleet_of(allocator), app);
}
