/* Brings objects in line with their apps. An object that may be out of date waits for a turn at the
 * pacer, and only then is it rendered, so all changes up to that moment share one write. A turn
 * mends the first thing that differs, and the answer brings the next turn. */
#include "sources/crd/internal.h"

enum {
    STATUS_PACE_MS = 200,
    SPEC_PACE_MS = 5000,
    BACKOFF_FIRST_MS = 250,
    BACKOFF_MAX_MS = 30000,
    RECHECK_FIRST_MS = 1000,
    RECHECK_MAX_MS = 60000,
    WATCH_WAIT_MS = 10000, /* for a new view to show, before it is made again */
    CONFLICTS_MAX = 5,     /* enough for a leftover view of the same name to be deleted first */
    METADATA_BYTES = 1024, /* that the API server adds to a new object */
};

static struct scaling_object *object_of(struct paced_item *write)
{
    return container_of(write, struct scaling_object, write);
}

/* If the time has not come, the object is reconciled again when it has. */
static bool has_come(struct scaling_object *object, int64_t time_ms)
{
    int64_t wait_ms = time_ms - crd_now_ms(object->source);
    if (wait_ms > 0)
        workqueue_add_after(&object->work, wait_ms);
    return wait_ms <= 0;
}

void publish_schedule(struct scaling_object *object)
{
    bool is_writable = object->presence == SCALING_UNMADE || object->presence == SCALING_PRESENT;
    if (is_writable && !object->is_observed && has_come(object, object->write_at_ms))
        pacer_add(object->source->pacer, &object->write, scaling_payer(object),
                  object->namespace->name);
}

/* ---- Requests ---- */

static void back_off(struct scaling_object *object)
{
    object->backoff_ms = CLAMP(object->backoff_ms * 2, BACKOFF_FIRST_MS, BACKOFF_MAX_MS);
    object->write_at_ms = crd_now_ms(object->source) + object->backoff_ms;
    workqueue_add(&object->work);
}

static void send_write(struct scaling_object *object, enum kube_verb verb, struct kube_path path,
                       json_t *body, size_t stored_bytes, paced_done *done)
{
    if (!pacer_send(&object->write, verb, path, body, stored_bytes, done))
        back_off(object);
}

static void end_write(struct scaling_object *object, const struct kube_reply *reply)
{
    if (reply->ok) {
        object->backoff_ms = 0;
        workqueue_add(&object->work);
        return;
    }
    bool lost_race = reply->status == 409 || (object->uid && reply_says_missing(reply));
    if (!lost_race)
        namespace_warn(object->namespace,
                       "cannot write " SCALING_KIND " %s/%s, and will try again: %s",
                       object->namespace->name, object->name, reply->message);
    back_off(object);
}

static struct kube_path object_path(const struct scaling_object *object)
{
    return kube_path(SCALING_API, object->namespace->name, SCALING_PLURAL, object->name);
}

/* A JSON patch for this very object, and no later one of its name. It takes the value. */
static json_t *make_patch(const struct scaling_object *object, const char *op, const char *path,
                          json_t *value)
{
    return json_pack("[{ss ss ss} {ss ss so}]", "op", "test", "path", "/metadata/uid", "value",
                     object->uid, "op", op, "path", path, "value", value);
}

/* `shown` is the fingerprint of the part that was written, or NULL. */
static void end_patch(struct scaling_object *object, const struct kube_reply *reply,
                      fingerprint *shown)
{
    if (reply->ok && object->presence == SCALING_PRESENT) {
        scaling_update(object, reply->body, !reply->unreadable);
        /* If a webhook or an older CRD has altered what was sent, another write would not help. */
        if (shown && kube_version(reply->body) == object->version)
            *shown = object->sent;
    }
    end_write(object, reply);
}

/* ---- Making and deleting ---- */

static bool is_displaced(const struct scaling_object *object)
{
    return !text_equal(object->name, object->app);
}

static void on_created(struct paced_item *write, const struct kube_reply *reply)
{
    struct scaling_object *object = object_of(write);
    if (object->presence != SCALING_UNMADE) {
        workqueue_add(&object->work); /* the watch was ahead of the answer */
        return;
    }
    if (reply->ok) {
        object->was_created = true;
        object->write_at_ms = crd_now_ms(object->source) + WATCH_WAIT_MS;
    } else if (reply->status == 409) {
        object->conflicts += !object->was_created;
    } else if (!kube_is_retryable(reply->status)) {
        object->conflicts = CONFLICTS_MAX;
    }
    end_write(object, reply);
}

/* Where one place refuses the view, the other is tried. */
static void create_view(struct scaling_object *object, const struct app *app)
{
    const struct scaling_object *holder = scaling_named(object->namespace, object->name);
    if (object->conflicts >= CONFLICTS_MAX || (holder && !holder->is_view && !holder->has_expired))
        scaling_place(object, app, !is_displaced(object));
    send_write(object, KUBE_CREATE,
               kube_path(SCALING_API, object->namespace->name, SCALING_PLURAL, NULL),
               render_view(object, app), METADATA_BYTES, on_created);
}

static void on_deleted(struct paced_item *write, const struct kube_reply *reply)
{
    object_of(write)->is_terminating |= reply->ok;
    end_write(object_of(write), reply);
}

/* Only for an object that stands for no app: views from format 1 own their apps' pods. */
static void delete_object(struct scaling_object *object)
{
    g_assert(!object->app);
    send_write(object, KUBE_DELETE, object_path(object), kube_delete_options(object->uid, NULL), 0,
               on_deleted);
}

static void on_finalizer_removed(struct paced_item *write, const struct kube_reply *reply)
{
    /* Where this lets a deletion go ahead, the answer shows the object as it was before. */
    end_patch(object_of(write), reply, NULL);
    if (reply->ok)
        object_of(write)->finalizer = -1;
}

static void remove_finalizer(struct scaling_object *object)
{
    char path[48];
    text_format(path, sizeof path, "/metadata/finalizers/%d", object->finalizer);
    json_t *patch = make_patch(object, "test", path, json_string(FORMAT_1_FINALIZER));
    json_array_append_new(patch, json_pack("{ss ss}", "op", "remove", "path", path));
    send_write(object, KUBE_JSON_PATCH, object_path(object), patch, object->bytes,
               on_finalizer_removed);
}

/* ---- The spec and the status ---- */

static void on_spec_written(struct paced_item *write, const struct kube_reply *reply)
{
    end_patch(object_of(write), reply, &object_of(write)->shown_spec);
}

/* Whether it sent a write. */
static bool mirror_spec(struct scaling_object *object, const struct app *app)
{
    json_auto_t *spec = render_view_spec(app);
    object->sent = fingerprint_json(spec);
    if (object->sent == object->shown_spec) {
        object->observed_generation = object->generation;
        return false;
    }
    if (!has_come(object, object->next_spec_ms))
        return false;
    object->next_spec_ms = crd_now_ms(object->source) + SPEC_PACE_MS;
    send_write(object, KUBE_JSON_PATCH, object_path(object),
               make_patch(object, "add", "/spec", json_incref(spec)), object->bytes,
               on_spec_written);
    return true;
}

static void on_status_written(struct paced_item *write, const struct kube_reply *reply)
{
    end_patch(object_of(write), reply, &object_of(write)->shown_status);
}

static void write_status(struct scaling_object *object, const struct engine *engine,
                         const struct app *app)
{
    json_auto_t *status = render_scaling_status(object, engine, app);
    object->sent = fingerprint_json(status);
    if (object->sent == object->shown_status || !has_come(object, object->next_status_ms))
        return;
    object->next_status_ms = crd_now_ms(object->source) + STATUS_PACE_MS;
    send_write(object, KUBE_JSON_PATCH, kube_subresource(object_path(object), "status"),
               make_patch(object, "add", "/status", json_incref(status)), object->bytes,
               on_status_written);
}

/* ---- A turn ---- */

/* Why the cluster starts no pod is not stored, so nothing tells this source when that becomes
 * known. While none of a profile's pods runs, it looks again, less and less often. */
static void recheck_pending(struct scaling_object *object, const struct app *app)
{
    app_each_profile (profile, app)
        if (profile->launching && !profile->running) {
            int64_t quiet_ms = crd_now_ms(object->source) - object->changed_ms;
            workqueue_add_after(&object->work, CLAMP(quiet_ms, RECHECK_FIRST_MS, RECHECK_MAX_MS));
            return;
        }
}

/* The status waits for the tie. So once an object shows an app, its deletion is always noticed. */
static void publish_app(struct scaling_object *object, const struct engine *engine,
                        const struct app *app)
{
    events_report(object, app);
    if (!object->is_tied)
        return;
    if (object->is_view && !object->is_terminating && mirror_spec(object, app))
        return;
    write_status(object, engine, app);
    recheck_pending(object, app);
}

static void publish_without_app(struct scaling_object *object, const struct engine *engine)
{
    if (object->is_terminating)
        return;
    if (object->is_view || object->has_expired)
        delete_object(object);
    else if (object->problem)
        write_status(object, engine, NULL);
}

void publish_take_turn(struct paced_item *write)
{
    struct scaling_object *object = object_of(write);
    const struct engine *engine = host_engine(object->source->host);
    const struct app *app = engine_app(engine, object->app);
    if (object->presence == SCALING_UNMADE && app)
        create_view(object, app);
    else if (object->presence != SCALING_PRESENT)
        return;
    else if (object->finalizer >= 0)
        remove_finalizer(object);
    else if (app)
        publish_app(object, engine, app);
    else
        publish_without_app(object, engine);
}
