/* One load: lists the ConfigMaps, Secrets and ExecutorScalings, restores them into the engine, and
 * gives each live app a new stamp. That is a fencing token: it fails any write that a former leader
 * still has in flight. The last listing goes on as the watch. */
#include "base/os/log.h"
#include "codec/record.h"
#include "net/kube/kube.h"
#include "stores/kubernetes/internal.h"

/* 429 means later, as while the API server fills its cache of a new CRD. The watch asks again. */
static void on_listing_failed(void *context, const struct kube_reply *reply)
{
    struct kube_store *store = context;
    if (store->records && reply->status != 429)
        store_fail_reading(store, "the stored state", reply);
}

static void start_listing(struct kube_store *store, struct kube_collection collection,
                          struct kube_watcher watcher)
{
    watcher.failed = on_listing_failed;
    watcher.context = store;
    g_clear_pointer(&store->watches, kube_watches_stop);
    if (!store->outcome.kind)
        store->watches = kube_watches_start(store->kube, collection, &watcher);
}

/* Notes the first thing that shows that there was a store, in case damper-instance is missing. */
static void note_sign(struct kube_store *store, const char *kind, const json_t *json)
{
    if (!*store->base.sign)
        text_format(store->base.sign, sizeof store->base.sign, "the %s %s", kind,
                    text_or_empty(kube_text(json, "metadata.name")));
}

/* ---- Apps ---- */

static bool fill_app(struct app *app, const json_t *record, const json_t *secret,
                     struct error *error)
{
    const char *id;
    json_t *executor;
    json_object_foreach (json_object_get(record, "executors"), id, executor)
        if (!record_read_executor(app, id, executor, error))
            return false;
    app_each_profile (profile, app) {
        const char *encoded = kube_text(secret, digest_of(profile->id).text);
        gsize size;
        g_autofree char *launch = (char *)g_base64_decode(text_or_empty(encoded), &size);
        if (size) {
            g_free(profile->launch);
            profile->launch = g_strndup(launch, size);
        }
    }
    return true;
}

static bool restore_app(struct scaling_object *object, const json_t *status, struct error *error)
{
    struct kube_store *store = object->store;
    const char *id = text_or_empty(kube_text(status, "app"));
    json_t *secret = json_object_get(store->secrets, object->secret_name);
    json_auto_t *record = unpack_record(kube_text(status, "record"), error);
    if (!record)
        return false;
    struct app *app = record_read_app(id, json_object_get(record, "registration"),
                                      json_object_get(record, "state"), error);
    if (!app || !fill_app(app, record, secret, error)) {
        app_destroy(app);
        return false;
    }
    object->has_secret = secret != NULL;
    object->registered = !app->unattended;
    if (!secret && kube_text(status, "launchSecret"))
        log_error("app %s can launch nothing more: its Secret %s is gone", id, object->secret_name);
    kube_events_remember(object, app);
    if (!engine_restore(store->loading, app, error))
        return false;
    object_bind(object, id);
    object_follow(object, app);
    return true;
}

static void fence(struct store_step *step)
{
    commit_next_stamp(step);
    json_t *patch = patch_add(object_patch(step->object, true), "add", "/status/stamp",
                              json_string(step->stamp));
    step_send(step, KUBE_JSON_PATCH, object_status_path(step->object), patch, commit_on_stamped);
}

static void load_object(struct scaling_object *object, const json_t *status)
{
    struct kube_store *store = object->store;
    struct error error;
    text_copy(object->stamp, sizeof object->stamp, kube_text(status, "stamp"));
    if (object_of_app(store, text_or_empty(kube_text(status, "app")))) {
        object->forgotten = true; /* its id has been used again since */
        return;
    }
    if (!restore_app(object, status, &error)) {
        if (error.kind != ERROR_UNAVAILABLE)
            error_prefix(&error, "cannot load %s %s/%s (deleting it drops the app)", SCALING_KIND,
                         object->namespace, object->name);
        steps_fail(store, &error);
        return;
    }
    json_object_del(store->secrets, object->secret_name);
    if (object->live) {
        struct store_step *step = steps_add(store, ROUND_SHRINKING, fence);
        step->object = object;
        step->app = engine_app(store->loading, object->app);
    }
}

static void on_tidied(struct store_step *step, const struct kube_reply *reply)
{
    (void)reply; /* it is tried again later */
    step_done(step);
}

static void on_finalizer_removed(struct store_step *step, const struct kube_reply *reply)
{
    if (reply->ok)
        step_send(step, KUBE_DELETE, object_path(step->object),
                  kube_delete_options(step->object->uid, NULL), on_tidied);
    else
        on_tidied(step, reply);
}

/* A registration that was cut short. Its driver is about to try again, and needs the name. */
static void discard(struct store_step *step)
{
    json_t *patch = object_patch(step->object, true);
    step_send(step, KUBE_JSON_PATCH, object_path(step->object),
              patch_add(patch, "add", "/metadata/finalizers", json_array()), on_finalizer_removed);
}

/* A spec that is in force is not applied again: the API may have changed the app since. */
static void load_accepted(struct scaling_object *object, json_t *status)
{
    json_t *accepted = kube_find(json_object_get(status, "conditions"), "type", "Accepted");
    if (text_equal(kube_text(accepted, "status"), "False"))
        text_set(&object->problem, kube_text(accepted, "message"));
    if (!object->app)
        object->reapply_ms = store_now_ms(object->store);
}

static void load_objects(struct kube_store *store, bool terminating)
{
    tree_each (object, &store->by_uid, struct scaling_object, by_uid.node) {
        json_t *status = json_object_get(store->records, object->uid);
        if (object->terminating != terminating || store->outcome.kind)
            continue;
        if (kube_text(status, "record"))
            load_object(object, status);
        else if (object->registered)
            steps_add(store, ROUND_SHRINKING, discard)->object = object;
        load_accepted(object, status);
    }
}

/* A Secret whose registration was cut short, or whose object went while no Damper ran. */
static void delete_orphan(struct store_step *step)
{
    json_t *secrets = step->store->secrets;
    const char *name = json_object_iter_key(json_object_iter(secrets));
    struct kube_path path = own_path(step->store, "secrets", name);
    json_object_del(secrets, name);
    step_send(step, KUBE_DELETE, path, json_object(), on_tidied);
}

static void on_objects_listed(void *context)
{
    struct kube_store *store = context;
    if (!store->has_instance && !store->base.may_create && !store->outcome.kind) {
        store->base.is_missing = true;
        steps_fail(store, &(struct error){ERROR_NOT_FOUND, "damper-instance is missing"});
    }
    if (store->outcome.kind)
        return;
    /* Where an id was used again, the object that is not being deleted must get it. */
    load_objects(store, false);
    load_objects(store, true);
    g_clear_pointer(&store->records, json_decref);
    for (size_t i = 0; i < json_object_size(store->secrets); i++)
        steps_add(store, ROUND_SHRINKING, delete_orphan);
    if (!store->has_instance)
        steps_add(store, ROUND_SHRINKING, instance_create);
    steps_run(store);
}

static void on_object(void *context, json_t *json)
{
    struct kube_store *store = context;
    struct scaling_object *object = object_observe(store, json);
    json_t *status = json_object_get(json, "status");
    if (store->records && kube_text(status, "record"))
        note_sign(store, SCALING_KIND, json);
    if (!object && store->records)
        steps_fail(store, &TOO_MANY_OBJECTS);
    else if (!object)
        log_error("%s %s is passed over: there are too many", SCALING_KIND,
                  text_or_empty(kube_text(json, "metadata.name")));
    else if (store->records && status)
        json_object_set(store->records, object->uid, status);
}

/* ---- Secrets and ConfigMaps ---- */

static void on_secrets_listed(void *store)
{
    start_listing(
        store, (struct kube_collection){SCALING_API, SCALING_PLURAL, IN_WORKING_AND_OWN_NAMESPACES},
        (struct kube_watcher){
            .changed = on_object, .deleted = object_deleted, .listed = on_objects_listed});
}

static void on_secret(void *context, json_t *secret)
{
    struct kube_store *store = context;
    json_t *data = json_object_get(secret, "data");
    if (data)
        json_object_set(store->secrets, kube_text(secret, "metadata.name"), data);
}

static void on_maps_listed(void *context)
{
    struct kube_store *store = context;
    struct error error;
    if (!store->outcome.kind && !shards_restore(store, &error)) {
        error_prefix(&error, "cannot load the ConfigMaps damper-usage-*");
        steps_fail(store, &error);
    }
    start_listing(store, (struct kube_collection){CORE_API, "secrets", IN_OWN_NAMESPACE},
                  (struct kube_watcher){.labels = STORED_LABEL "=launch",
                                        .changed = on_secret,
                                        .listed = on_secrets_listed});
}

static bool restore_map(struct kube_store *store, const json_t *map, const json_t *record,
                        struct error *error)
{
    const char *kind = object_label(map, STORED_LABEL);
    if (text_equal(kind, "fact"))
        return fact_restore(store, map, record, error);
    if (!text_equal(kind, "usage"))
        return instance_restore(store, record, error);
    shards_gather(store, record);
    return true;
}

static void on_map(void *context, json_t *map)
{
    struct kube_store *store = context;
    struct error error;
    if (store->outcome.kind)
        return;
    note_sign(store, "ConfigMap", map);
    json_auto_t *record = unpack_record(kube_text(map, "data.record"), &error);
    if (!record || !restore_map(store, map, record, &error)) {
        error_prefix(&error, "cannot load ConfigMap %s/%s", kube_namespace(store->kube),
                     text_or_empty(kube_text(map, "metadata.name")));
        steps_fail(store, &error);
    }
}

void load_stop(struct kube_store *store)
{
    workqueue_set_paused(&store->queue, true);
    g_clear_pointer(&store->watches, kube_watches_stop);
    tree_each (object, &store->by_uid, struct scaling_object, by_uid.node)
        object_destroy(object);
    kube_events_stop(store);
    shards_stop(store);
    g_clear_pointer(&store->secrets, json_decref);
    g_clear_pointer(&store->records, json_decref);
    g_clear_pointer(&store->fact_versions, json_decref);
    g_clear_pointer(&store->usage, json_decref);
    g_clear_pointer(&store->recent_usage, json_decref);
}

void load_start(struct kube_store *store)
{
    store->has_instance = false;
    shards_start(store);
    store->secrets = json_object();
    store->records = json_object();
    store->fact_versions = json_object();
    store->usage = json_object();
    store->recent_usage = json_object();
    start_listing(store, (struct kube_collection){CORE_API, "configmaps", IN_OWN_NAMESPACE},
                  (struct kube_watcher){.labels = STORED_LABEL " in (instance,fact,usage)",
                                        .changed = on_map,
                                        .listed = on_maps_listed});
}
