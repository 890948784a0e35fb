/* The table of ExecutorScalings: what the API server shows of each, and which app it stands for. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "stores/kubernetes/internal.h"

static int compare_uid(const void *uid, const struct node *node)
{
    return strcmp(uid, container_of(node, struct object, by_uid)->uid);
}

static int compare_app(const void *id, const struct node *node)
{
    return strcmp(id, container_of(node, struct object, by_app)->app);
}

static struct object *object_find(const struct kube_store *store, const json_t *json)
{
    const char *uid = text_or_empty(kube_text(json, "metadata.uid"));
    return owner_of(tree_find(&store->by_uid, uid, compare_uid), struct object, by_uid);
}

struct object *object_of_app(const struct kube_store *store, const char *id)
{
    return owner_of(tree_find(&store->by_app, id, compare_app), struct object, by_app);
}

void object_destroy(struct object *object)
{
    object->store->chores -= object->chore != NULL;
    kube_cancel(object->chore);
    tree_remove(&object->by_uid);
    tree_remove(&object->by_due);
    list_remove(&object->intake);
    object_unbind(object);
    json_decref(object->spec);
    json_decref(object->finalizers);
    json_decref(object->conditions);
    json_decref(object->mirror);
    g_free(object->uid);
    g_free(object->namespace);
    g_free(object->name);
    g_free(object->problem);
    g_free(object);
}

static struct object *object_create(struct kube_store *store, const json_t *json)
{
    struct object *object = store->by_uid.count < OBJECTS_MAX ? calloc(1, sizeof *object) : NULL;
    if (!object)
        return NULL;
    object->store = store;
    object->told_state = APP_RUNNING;
    if (!text_set(&object->uid, kube_text(json, "metadata.uid")) || !object->uid ||
        !text_set(&object->namespace, kube_text(json, "metadata.namespace")) ||
        !text_set(&object->name, kube_text(json, "metadata.name"))) {
        object_destroy(object);
        return NULL;
    }
    json_t *mark = json_object_get(kube_field(json, "metadata.annotations"), REGISTERED_ANNOTATION);
    object->registered = text_equal(json_string_value(mark), object->name);
    object->conditions = json_incref(kube_field(json, "status.conditions"));
    object->judged_generation = json_integer_value(kube_field(json, "status.observedGeneration"));
    tree_insert(&store->by_uid, &object->by_uid, object->uid, compare_uid);
    return object;
}

static void keep(json_t **slot, json_t *value)
{
    json_incref(value);
    json_decref(*slot);
    *slot = value;
}

struct object *object_observe(struct kube_store *store, json_t *json)
{
    struct object *object = object_find(store, json);
    if (!object && !(object = object_create(store, json)))
        return NULL;
    /* The answer to a write may be ahead of the watch. */
    int64_t version = kube_version(json);
    if (version < object->version)
        return object;
    object->version = version;
    object->generation = json_integer_value(kube_field(json, "metadata.generation"));
    object->terminating = kube_text(json, "metadata.deletionTimestamp") != NULL;
    keep(&object->spec, kube_field(json, "spec"));
    keep(&object->finalizers, kube_field(json, "metadata.finalizers"));
    upkeep_wake(object);
    return object;
}

void object_deleted(struct kube_store *store, const json_t *json)
{
    struct object *object = object_find(store, json);
    if (!object)
        return;
    object->gone = true;
    upkeep_wake(object);
}

bool object_bind(struct object *object, const char *app)
{
    if (!text_set(&object->app, app))
        return false;
    tree_insert(&object->store->by_app, &object->by_app, app, compare_app);
    return true;
}

void object_unbind(struct object *object)
{
    tree_remove(&object->by_app);
    text_set(&object->app, NULL);
    object->live = false;
}

struct footprint app_footprint(const struct app *app)
{
    struct footprint footprint = {.admitted = app->phase == PHASE_ADMITTED};
    app_each_profile (profile, app) {
        int active = profile->launching + profile->running;
        int charged = profile->draining + (profile->granted > active ? profile->granted : active);
        room_add(&footprint.room, &profile->work.size, charged);
        footprint.room.of[RESOURCE_MEMORY] += profile->work.growth + profile->work.draining_growth;
    }
    return footprint;
}

bool object_follow(struct object *object, const struct app *app)
{
    object->footprint = app_footprint(app);
    object->ended = app_has_ended(app);
    object->live = !object->ended;
    app_each_profile (profile, app)
        object->live |= profile_live(profile) > 0;
    if (!object->registered)
        return true;
    json_t *spec = render_spec(app);
    if (!spec)
        return false;
    if (!json_equal(spec, object->mirror))
        object->mirrored_generation = json_equal(spec, object->spec) ? object->generation : 0;
    json_decref(object->mirror);
    object->mirror = spec;
    return true;
}

struct path scalings_path(const char *namespace)
{
    struct path path;
    kube_path(path.text, SCALING_API, namespace, SCALING_PLURAL, NULL);
    return path;
}

struct path object_path(const struct object *object, const char *suffix)
{
    struct path path;
    text_format(path.text, sizeof path.text, "%s/%s%s", scalings_path(object->namespace).text,
                object->name, suffix);
    return path;
}

struct path object_secret_name(const struct object *object)
{
    struct path name;
    text_format(name.text, sizeof name.text, "damper-launch-%s", object->uid);
    return name;
}

json_t *patch_add(json_t *patch, const char *op, const char *path, json_t *value)
{
    json_t *operation = json_pack("{s:s, s:s, s:o}", "op", op, "path", path, "value", value);
    if (json_array_append_new(patch, operation) == 0)
        return patch;
    json_decref(patch);
    return NULL;
}

json_t *object_patch(const struct object *object, bool stamped)
{
    json_t *patch = patch_add(json_array(), "test", "/metadata/uid", json_string(object->uid));
    return stamped ? patch_add(patch, "test", "/status/stamp", json_string(object->stamp)) : patch;
}

json_t *object_deletion(const struct object *object)
{
    return json_pack("{s:{s:s}}", "preconditions", "uid", object->uid);
}
