/* What each object needs between commits. One look finds the first thing that is amiss and mends
 * it, and the answer brings the next look. */
#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"
#include "stores/kubernetes/internal.h"

enum { CHORES_MAX = 16 };

#define RETRY_MS (2 * SECOND_MS)
#define BUSY_MS 50

typedef void reply_handler(void *object, const struct kube_reply *reply);

static int compare_due(const void *due_ms, const struct node *node)
{
    return COMPARE(*(const int64_t *)due_ms, container_of(node, struct object, by_due)->due_ms);
}

static void on_timer(uv_timer_t *timer);

void upkeep_schedule(struct kube_store *store)
{
    const struct object *first = owner_of(tree_first(&store->by_due), struct object, by_due);
    if (!first || !store->loaded || store->chores >= CHORES_MAX)
        return;
    int64_t wait_ms = first->due_ms - store_now_ms(store);
    uv_timer_start(&store->upkeep_timer, on_timer, wait_ms > 0 ? (uint64_t)wait_ms : 0, 0);
}

static void wake_at(struct object *object, int64_t due_ms)
{
    due_ms = due_ms > object->retry_ms ? due_ms : object->retry_ms;
    if (!object->by_due.tree || due_ms < object->due_ms) {
        object->due_ms = due_ms;
        tree_insert(&object->store->by_due, &object->by_due, &due_ms, compare_due);
    }
    upkeep_schedule(object->store);
}

void upkeep_wake(struct object *object)
{
    wake_at(object, store_now_ms(object->store));
}

void upkeep_retry(struct object *object)
{
    object->retry_ms = store_now_ms(object->store) + RETRY_MS;
    tree_remove(&object->by_due);
    upkeep_wake(object);
}

/* ---- Chores ---- */

static void start_chore(struct object *object, enum kube_verb verb, const char *path, json_t *body,
                        reply_handler *done)
{
    struct kube_request request = {
        .verb = verb, .path = path, .tries = 1, .done = done, .context = object};
    if ((object->chore = store_send(object->store, request, body)))
        object->store->chores++;
    else
        upkeep_retry(object);
}

static void end_chore(void *context, const struct kube_reply *reply)
{
    struct object *object = context;
    object->chore = NULL;
    object->store->chores--;
    if (reply->ok || reply_says_missing(reply)) {
        upkeep_wake(object);
        return;
    }
    bool raced = reply->status == 409 || reply->status == 422; /* a precondition failed */
    log_write(raced ? LOG_DEBUG : LOG_WARN, "cannot update %s %s/%s, and will try again: %s",
              SCALING_KIND, object->namespace, object->name, reply->message);
    upkeep_retry(object);
}

static void on_patched(void *context, const struct kube_reply *reply)
{
    struct object *object = context;
    object->gone |= reply_says_missing(reply);
    if (reply->ok)
        object_observe(object->store, reply->body);
    end_chore(object, reply);
}

static void on_deleted(void *context, const struct kube_reply *reply)
{
    struct object *object = context;
    object->terminating |= reply->ok || reply_says_missing(reply);
    end_chore(object, reply);
}

static void on_secret_deleted(void *context, const struct kube_reply *reply)
{
    struct object *object = context;
    object->has_secret &= !reply->ok && !reply_says_missing(reply);
    end_chore(object, reply);
}

/* The index of Damper's finalizer, or -1. */
static int finalizer_index(const struct object *object)
{
    size_t index;
    json_t *finalizer;
    json_array_foreach (object->finalizers, index, finalizer)
        if (text_equal(json_string_value(finalizer), SCALING_FINALIZER))
            return (int)index;
    return -1;
}

/* It keeps the object, and so the charge, until the last executor is gone. */
static void toggle_finalizer(struct object *object)
{
    int index = finalizer_index(object);
    json_t *old = object->finalizers ? object->finalizers : json_null();
    json_t *new = object->finalizers ? json_copy(old) : json_array();
    if (index >= 0 ? json_array_remove(new, (size_t)index)
                   : json_array_append_new(new, json_string(SCALING_FINALIZER))) {
        json_decref(new);
        new = NULL;
    }
    json_t *patch = object_patch(object, false);
    patch = patch_add(patch, "test", "/metadata/finalizers", json_incref(old));
    patch = patch_add(patch, "add", "/metadata/finalizers", new);
    start_chore(object, KUBE_JSON_PATCH, object_path(object, "").text, patch, on_patched);
}

static void on_mirrored(void *context, const struct kube_reply *reply)
{
    struct object *object = context;
    if (reply->ok && json_equal(kube_field(reply->body, "spec"), object->mirror))
        object->mirrored_generation =
            json_integer_value(kube_field(reply->body, "metadata.generation"));
    on_patched(object, reply);
}

static void mirror_spec(struct object *object)
{
    int64_t now_ms = store_now_ms(object->store);
    if (now_ms < object->next_mirror_ms) {
        wake_at(object, object->next_mirror_ms);
        return;
    }
    object->next_mirror_ms = now_ms + MIRROR_PACE_MS;
    start_chore(object, KUBE_JSON_PATCH, object_path(object, "").text,
                patch_add(object_patch(object, false), "add", "/spec", json_incref(object->mirror)),
                on_mirrored);
}

static void on_verdict_written(void *context, const struct kube_reply *reply)
{
    struct object *object = context;
    object->verdict_unwritten |= !reply->ok;
    on_patched(object, reply);
}

/* It leaves the stamp as it is, so it can lose to a commit but never make one fail. */
static void write_verdict(struct object *object)
{
    json_t *patch = render_verdict(object) ? object_patch(object, true) : NULL;
    patch = patch_add(patch, "add", "/status/conditions", json_incref(object->conditions));
    patch = patch_add(patch, "add", "/status/observedGeneration",
                      json_integer(object->judged_generation));
    if (!object->app) {
        patch = patch_add(patch, "add", "/status/state", json_string("invalid"));
        patch = patch_add(patch, "add", "/status/reason", json_string(object->problem));
    }
    start_chore(object, KUBE_JSON_PATCH, object_path(object, "/status").text, patch,
                on_verdict_written);
    object->verdict_unwritten = !object->chore;
}

/* ---- Looking ---- */

static void tend_absent(struct object *object)
{
    if (object->live)
        return;
    if (object->app && !object->registered)
        intake_add(object); /* its name is free again */
    else
        object_destroy(object);
}

/* One that stands for no app is a registration that was never acknowledged. */
static void tend_registered(struct object *object)
{
    if (!object->app && object->store->work == WORK_COMMIT) {
        wake_at(object, store_now_ms(object->store) + BUSY_MS); /* it may be this commit's */
    } else if (!object->app) {
        start_chore(object, KUBE_DELETE, object_path(object, "").text, object_deletion(object),
                    on_deleted);
    } else if (object->mirrored_generation < object->generation) {
        mirror_spec(object);
    } else if (object->judged_generation != object->generation || object->verdict_unwritten) {
        object->judged_generation = object->generation;
        write_verdict(object);
    }
}

static void tend_declared(struct object *object)
{
    bool again = object->rejudge_ms && object->rejudge_ms <= store_now_ms(object->store);
    if (object->judged_generation != object->generation || again)
        intake_add(object);
    else if (object->verdict_unwritten)
        write_verdict(object);
    else if (object->rejudge_ms)
        wake_at(object, object->rejudge_ms);
}

static void tend(struct object *object)
{
    bool leaving = object->terminating || object->gone;
    bool guarded = finalizer_index(object) >= 0;
    if (object->chore || object->writing || object->intake.list)
        return; /* each of these wakes it when it is over */
    if (leaving && object->app && !object->ended)
        intake_add(object);
    else if (object->has_secret && !object->live)
        start_chore(object, KUBE_DELETE,
                    own_path(object->store, "secrets", object_secret_name(object).text).text,
                    json_object(), on_secret_deleted);
    else if (object->gone)
        tend_absent(object);
    else if (object->live ? !guarded && !leaving : guarded && (object->app || leaving))
        toggle_finalizer(object);
    else if (leaving || object->forgotten)
        return;
    else if (object->registered)
        tend_registered(object);
    else
        tend_declared(object);
}

static void on_timer(uv_timer_t *timer)
{
    struct kube_store *store = timer->data;
    for (struct node *first; store->loaded && (first = tree_first(&store->by_due));) {
        struct object *object = container_of(first, struct object, by_due);
        if (store->chores >= CHORES_MAX || object->due_ms > store_now_ms(store))
            break;
        tree_remove(first);
        tend(object);
    }
    upkeep_schedule(store);
}
