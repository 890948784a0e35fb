/* The table of ExecutorScalings: what the API server shows of each, and which app it stands for. */
#include "stores/kubernetes/internal.h"

static struct scaling_object *object_find(const struct kube_store *store, const json_t *json)
{
    const char *uid = kube_text(json, "metadata.uid");
    return owner_of(index_find(&store->by_uid, uid, NULL), struct scaling_object, by_uid);
}

struct scaling_object *object_of_app(const struct kube_store *store, const char *id)
{
    return owner_of(index_find(&store->by_app, id, NULL), struct scaling_object, by_app);
}

void object_destroy(struct scaling_object *object)
{
    workqueue_remove(&object->work);
    tree_remove(&object->by_uid.node);
    list_remove(&object->intake);
    object_unbind(object);
    json_decref(object->spec);
    json_decref(object->finalizers);
    json_decref(object->conditions);
    json_decref(object->mirror);
    g_free(object->uid);
    g_free(object->namespace);
    g_free(object->name);
    g_free(object->secret_name);
    g_free(object->problem);
    g_free(object);
}

static struct scaling_object *object_create(struct kube_store *store, const json_t *json)
{
    const char *uid = text_or_empty(kube_text(json, "metadata.uid"));
    if (!*uid || store->by_uid.count >= OBJECTS_MAX)
        return NULL;
    struct scaling_object *object = g_new0(struct scaling_object, 1);
    object->store = store;
    object->work = (struct work_item){.queue = &store->queue, .reconcile = object_reconcile};
    object->reported_state = APP_RUNNING;
    object->uid = g_strdup(uid);
    object->namespace = g_strdup(text_or_empty(kube_text(json, "metadata.namespace")));
    object->name = g_strdup(text_or_empty(kube_text(json, "metadata.name")));
    object->secret_name = g_strconcat("damper-launch-", uid, NULL);
    json_t *mark = json_object_get(kube_field(json, "metadata.annotations"), REGISTERED_ANNOTATION);
    object->registered = text_equal(json_string_value(mark), object->name);
    object->conditions = json_incref(kube_field(json, "status.conditions"));
    object->observed_generation = kube_integer(json, "status.observedGeneration");
    index_add(&store->by_uid, &object->by_uid, object->uid, NULL);
    return object;
}

static void keep(json_t **slot, json_t *value)
{
    json_incref(value);
    json_decref(*slot);
    *slot = value;
}

struct scaling_object *object_observe(struct kube_store *store, json_t *json)
{
    struct scaling_object *object = object_find(store, json);
    if (!object && !(object = object_create(store, json)))
        return NULL;
    /* The answer to a write may be ahead of the watch. */
    int64_t version = kube_version(json);
    if (version < object->version)
        return object;
    object->version = version;
    object->generation = kube_integer(json, "metadata.generation");
    object->terminating = kube_is_terminating(json);
    keep(&object->spec, kube_field(json, "spec"));
    keep(&object->finalizers, kube_field(json, "metadata.finalizers"));
    workqueue_add(&object->work);
    return object;
}

void object_deleted(void *store, json_t *json)
{
    struct scaling_object *object = object_find(store, json);
    if (!object)
        return;
    object->gone = true;
    workqueue_add(&object->work);
}

void object_bind(struct scaling_object *object, const char *app)
{
    text_set(&object->app, app);
    index_add(&object->store->by_app, &object->by_app, object->app, NULL);
}

void object_unbind(struct scaling_object *object)
{
    tree_remove(&object->by_app.node);
    text_set(&object->app, NULL);
    object->live = false;
}

struct footprint app_footprint(const struct app *app)
{
    struct footprint footprint = {.admitted = app->phase == PHASE_ADMITTED};
    app_each_profile (profile, app) {
        int active = profile->launching + profile->running;
        int charged = profile->draining + MAX(profile->granted, active);
        room_add(&footprint.room, &profile->work.size, charged);
        room_add(&footprint.room, &profile->work.extra, 1);
        room_add(&footprint.room, &profile->work.draining_extra, 1);
    }
    return footprint;
}

void object_follow(struct scaling_object *object, const struct app *app)
{
    object->footprint = app_footprint(app);
    object->ended = app_has_ended(app);
    object->live = !object->ended;
    app_each_profile (profile, app)
        object->live |= profile_live(profile) > 0;
    if (!object->registered)
        return;
    json_t *spec = render_spec(app);
    if (!json_equal(spec, object->mirror))
        object->mirrored_generation = json_equal(spec, object->spec) ? object->generation : 0;
    json_decref(object->mirror);
    object->mirror = spec;
}

struct kube_path object_path(const struct scaling_object *object)
{
    return kube_path(SCALING_API, object->namespace, SCALING_PLURAL, object->name);
}

struct kube_path object_status_path(const struct scaling_object *object)
{
    return kube_subresource(object_path(object), "status");
}

json_t *patch_add(json_t *patch, const char *op, const char *path, json_t *value)
{
    g_assert(value); /* or the operation would be left out, and it may be a precondition */
    json_array_append_new(patch,
                          json_pack("{s:s, s:s, s:o}", "op", op, "path", path, "value", value));
    return patch;
}

json_t *object_patch(const struct scaling_object *object, bool stamped)
{
    json_t *patch = patch_add(json_array(), "test", "/metadata/uid", json_string(object->uid));
    return stamped ? patch_add(patch, "test", "/status/stamp", json_string(object->stamp)) : patch;
}
