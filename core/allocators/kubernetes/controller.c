/* The `deployment` and `statefulset` allocators: a controller makes the pods. See group.h for how
 * it is scaled, and gate.h for how its pods become executors. */
#include "allocators/kubernetes/gate.h"
#include "allocators/kubernetes/group.h"

struct controllers {
    struct fleet fleet;
    struct groups groups;
    struct kube_watches *watches;
};

static struct controllers *controllers_of(struct fleet *fleet)
{
    return container_of(fleet, struct controllers, fleet);
}

static void launch(struct member *member)
{
    groups_launch(&controllers_of(member->fleet)->groups, member);
}

static void pod_seen(struct fleet *fleet, const json_t *pod, bool deleted)
{
    groups_see_pod(&controllers_of(fleet)->groups, pod, deleted);
}

static void member_changed(struct member *member)
{
    groups_see_member(&controllers_of(member->fleet)->groups, member);
}

static void on_controller_changed(void *groups, json_t *controller)
{
    groups_see_controller(groups, controller, false);
}

static void on_controller_deleted(void *groups, json_t *controller)
{
    groups_see_controller(groups, controller, true);
}

static bool start(struct fleet *fleet)
{
    struct controllers *controllers = controllers_of(fleet);
    struct kube_collection collection = {.api = APPS_API,
                                         .plural = controllers->groups.kind->plural};
    struct kube_watcher watcher = {
        .labels = fleet->selector,
        .changed = on_controller_changed,
        .deleted = on_controller_deleted,
        .context = &controllers->groups,
    };
    if (!controllers->watches)
        controllers->watches = kube_watches_start(fleet->chores.kube, collection, &watcher);
    return controllers->watches;
}

static void stop(struct fleet *fleet)
{
    struct controllers *controllers = controllers_of(fleet);
    kube_watches_stop(controllers->watches);
    controllers->watches = NULL;
    groups_clear(&controllers->groups);
}

static void app_changed(struct allocator *allocator, const struct app *app)
{
    fleet_app_changed(allocator, app);
    groups_see_app(&controllers_of(fleet_of(allocator))->groups, app);
}

static struct allocator *create(const struct controller_kind *kind, struct host *host,
                                const char *name, json_t *options, struct error *error)
{
    (void)name;
    static const struct fleet_style style = {
        .launch = launch,
        .start = start,
        .stop = stop,
        .pod_seen = pod_seen,
        .member_changed = member_changed,
    };
    struct allocator *allocator = fleet_create(sizeof(struct controllers), &style, host, error);
    if (!allocator)
        return NULL;
    struct fleet *fleet = fleet_of(allocator);
    controllers_of(fleet)->groups = (struct groups){.fleet = fleet, .kind = kind};
    fleet_configure(allocator, options);
    return allocator;
}

static struct allocator *create_deployments(struct host *host, const char *name, json_t *options,
                                            struct error *error)
{
    static const struct controller_kind kind = {
        .name = "Deployment", .plural = "deployments", .spec = "{\"revisionHistoryLimit\": 0}"};
    return create(&kind, host, name, options, error);
}

static struct allocator *create_statefulsets(struct host *host, const char *name, json_t *options,
                                             struct error *error)
{
    static const struct controller_kind kind = {
        .name = "StatefulSet",
        .plural = "statefulsets",
        .has_ordinals = true,
        .spec = "{\"podManagementPolicy\": \"Parallel\","
                " \"updateStrategy\": {\"type\": \"OnDelete\"}}",
    };
    return create(&kind, host, name, options, error);
}

static const struct option_spec options[] = {FLEET_OPTIONS, {0}};

#define CONTROLLER_ALLOCATOR(allocator_name, create_function)                                      \
    {                                                                                              \
        .name = (allocator_name), .can = {.launches = true, .observes = true, .namespaced = true}, \
        .needs_kube = true, .options = options, .create = (create_function), .close = fleet_close, \
        .prepare = gate_prepare, .configure = fleet_configure, .list = fleet_list,                 \
        .act = fleet_act, .remove_stray = fleet_remove_stray, .app_changed = app_changed,          \
    }

const struct allocator_type deployment_allocator =
    CONTROLLER_ALLOCATOR("deployment", create_deployments);
const struct allocator_type statefulset_allocator =
    CONTROLLER_ALLOCATOR("statefulset", create_statefulsets);
