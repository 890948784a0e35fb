/* What each object needs between commits: its finalizer, its mirrored spec, its Accepted condition,
 * and clearing up after it. One reconcile mends the first thing that is amiss, and the answer to
 * its request brings the next. */
#include "base/os/log.h"
#include "stores/kubernetes/internal.h"

enum { BUSY_MS = 50 };

static struct scaling_object *object_of(struct work_item *work)
{
    return container_of(work, struct scaling_object, work);
}

static void end_request(struct scaling_object *object, const struct kube_reply *reply)
{
    if (reply->ok || reply_says_missing(reply)) {
        workqueue_add(&object->work);
        return;
    }
    bool raced = reply->status == 409 || reply->status == 422; /* a precondition failed */
    log_write(raced ? LOG_DEBUG : LOG_WARN, "cannot update %s %s/%s, and will try again: %s",
              SCALING_KIND, object->namespace, object->name, reply->message);
    workqueue_add_rate_limited(&object->work);
}

static void on_patched(struct work_item *work, const struct kube_reply *reply)
{
    struct scaling_object *object = object_of(work);
    object->gone |= reply_says_missing(reply);
    if (reply->ok)
        object_observe(object->store, reply->body);
    end_request(object, reply);
}

static void on_deleted(struct work_item *work, const struct kube_reply *reply)
{
    struct scaling_object *object = object_of(work);
    object->terminating |= reply->ok || reply_says_missing(reply);
    end_request(object, reply);
}

static void on_secret_deleted(struct work_item *work, const struct kube_reply *reply)
{
    struct scaling_object *object = object_of(work);
    object->has_secret &= !reply->ok && !reply_says_missing(reply);
    end_request(object, reply);
}

/* The index of Damper's finalizer, or -1. */
static int finalizer_index(const struct scaling_object *object)
{
    size_t index;
    json_t *finalizer;
    json_array_foreach (object->finalizers, index, finalizer)
        if (text_equal(json_string_value(finalizer), SCALING_FINALIZER))
            return (int)index;
    return -1;
}

/* It keeps the object, and so the charge, until the last executor is gone. */
static void toggle_finalizer(struct scaling_object *object)
{
    int index = finalizer_index(object);
    json_t *old = object->finalizers ? object->finalizers : json_null();
    json_t *new = object->finalizers ? json_copy(old) : json_array();
    if (index >= 0)
        json_array_remove(new, (size_t)index);
    else
        json_array_append_new(new, json_string(SCALING_FINALIZER));
    json_t *patch = object_patch(object, false);
    patch_add(patch, "test", "/metadata/finalizers", json_incref(old));
    patch_add(patch, "add", "/metadata/finalizers", new);
    workqueue_send(&object->work, KUBE_JSON_PATCH, object_path(object), patch, NULL, on_patched);
}

static void on_mirrored(struct work_item *work, const struct kube_reply *reply)
{
    struct scaling_object *object = object_of(work);
    if (reply->ok && json_equal(kube_field(reply->body, "spec"), object->mirror))
        object->mirrored_generation = kube_integer(reply->body, "metadata.generation");
    on_patched(work, reply);
}

static void mirror_spec(struct scaling_object *object)
{
    int64_t now_ms = store_now_ms(object->store);
    if (now_ms < object->next_mirror_ms) {
        workqueue_add_after(&object->work, object->next_mirror_ms - now_ms);
        return;
    }
    object->next_mirror_ms = now_ms + MIRROR_PACE_MS;
    workqueue_send(
        &object->work, KUBE_JSON_PATCH, object_path(object),
        patch_add(object_patch(object, false), "add", "/spec", json_incref(object->mirror)), NULL,
        on_mirrored);
}

static void on_accepted_written(struct work_item *work, const struct kube_reply *reply)
{
    struct scaling_object *object = object_of(work);
    object->accepted_unwritten |= !reply->ok;
    on_patched(work, reply);
}

/* It leaves the stamp as it is, so it can lose to a commit but never make one fail. */
static void write_accepted(struct scaling_object *object)
{
    json_t *patch = object_patch(object, true);
    render_accepted(object);
    patch_add(patch, "add", "/status/conditions", json_incref(object->conditions));
    patch_add(patch, "add", "/status/observedGeneration",
              json_integer(object->observed_generation));
    if (!object->app) {
        patch_add(patch, "add", "/status/state", json_string("invalid"));
        patch_add(patch, "add", "/status/reason", json_string(text_or_empty(object->problem)));
    }
    workqueue_send(&object->work, KUBE_JSON_PATCH, object_status_path(object), patch, NULL,
                   on_accepted_written);
    object->accepted_unwritten = !object->work.call;
}

/* ---- What is amiss ---- */

static void reconcile_absent(struct scaling_object *object)
{
    if (object->live)
        return;
    if (object->app && !object->registered)
        intake_add(object); /* its name is free again */
    else
        object_destroy(object);
}

/* One that stands for no app is a registration that was never acknowledged. */
static void reconcile_registered(struct scaling_object *object)
{
    if (!object->app && object->store->task == TASK_COMMIT) {
        workqueue_add_after(&object->work, BUSY_MS); /* it may be this commit's */
    } else if (!object->app) {
        workqueue_send(&object->work, KUBE_DELETE, object_path(object),
                       kube_delete_options(object->uid, NULL), NULL, on_deleted);
    } else if (object->mirrored_generation < object->generation) {
        mirror_spec(object);
    } else if (object->observed_generation != object->generation || object->accepted_unwritten) {
        object->observed_generation = object->generation;
        write_accepted(object);
    }
}

/* One that a person wrote, whose spec is what the app should be. */
static void reconcile_declared(struct scaling_object *object)
{
    bool again = object->reapply_ms && object->reapply_ms <= store_now_ms(object->store);
    if (object->observed_generation != object->generation || again)
        intake_add(object);
    else if (object->accepted_unwritten)
        write_accepted(object);
    else if (object->reapply_ms)
        workqueue_add_after(&object->work, object->reapply_ms - store_now_ms(object->store));
}

void object_reconcile(struct work_item *work)
{
    struct scaling_object *object = object_of(work);
    bool leaving = object->terminating || object->gone;
    bool has_finalizer = finalizer_index(object) >= 0;
    bool lacks_finalizer = object->live && !has_finalizer && !leaving;
    bool outlived_finalizer = !object->live && has_finalizer && (object->app || leaving);
    if (object->writing || object->intake.list)
        return; /* each of these adds it again when it is over */
    if (leaving && object->app && !object->ended)
        intake_add(object);
    else if (object->has_secret && !object->live)
        workqueue_send(&object->work, KUBE_DELETE,
                       own_path(object->store, "secrets", object->secret_name), json_object(), NULL,
                       on_secret_deleted);
    else if (object->gone)
        reconcile_absent(object);
    else if (lacks_finalizer || outlived_finalizer)
        toggle_finalizer(object);
    else if (leaving || object->forgotten)
        return;
    else if (object->registered)
        reconcile_registered(object);
    else
        reconcile_declared(object);
}
