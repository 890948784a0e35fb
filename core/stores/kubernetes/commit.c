/* One commit: for each changed app its object, its Secret and then its status.
 *
 * etcd cannot write several objects at once, so apps that give room up are stored before those that
 * take it. Wherever a crash cuts the commit, the same room is not stored as granted twice. */
#include <inttypes.h>

#include "base/os/log.h"
#include "stores/kubernetes/internal.h"

enum { LAUNCH_BYTES_MAX = 1000 << 10, LABEL_BYTES_MAX = 256 << 10 };

static size_t launch_bytes(const struct app *app, const struct app *except)
{
    size_t size = 0;
    app_each_profile (profile, app)
        if (!except || !app_profile(except, profile->id))
            size += strlen(text_or_empty(profile->launch));
    return size;
}

/* What etcd refuses fails the commit of every app, so it is refused here first. */
bool commit_check(const struct app *app, const struct app *known, struct error *error)
{
    size_t label_bytes = 0;
    for (size_t i = 0; i < app->labels.count; i++)
        label_bytes += strlen(text_or_empty(app->labels.items[i].key)) +
                       strlen(text_or_empty(app->labels.items[i].value));
    if (label_bytes > LABEL_BYTES_MAX)
        return fail(error, ERROR_TOO_LARGE,
                    "labels: the Kubernetes store keeps up to %d KiB of them",
                    LABEL_BYTES_MAX >> 10);
    if (launch_bytes(app, known) + (known ? launch_bytes(known, NULL) : 0) > LAUNCH_BYTES_MAX)
        return fail(error, ERROR_TOO_LARGE,
                    "profiles: the Kubernetes store keeps up to %d KiB of templates for one app",
                    LAUNCH_BYTES_MAX >> 10);
    return true;
}

static void app_fail(struct store_step *step, const char *part, const struct kube_reply *reply)
{
    char what[128];
    step_fail(step, text_format(what, sizeof what, "the %s of app %s", part, step->app->id), reply);
}

/* ---- The status ---- */

void commit_next_stamp(struct store_step *step)
{
    text_format(step->stamp, sizeof step->stamp, "%016" PRIx64 "-%" PRIu64, step->store->epoch,
                ++step->store->writes);
}

static void on_shrunk(struct store_step *step, const struct kube_reply *reply)
{
    if (reply->ok)
        step->start(step);
    else
        commit_on_stamped(step, reply);
}

/* etcd refuses objects over 1.5 MiB, and a user's edit may leave no space for our status. The
 * spec's templates are in the Secret too, so they can go. */
static void shrink_spec(struct store_step *step)
{
    const struct scaling_object *object = step->object;
    log_warn(
        "%s %s/%s is too large to hold its status, so its spec is put back, less its templates",
        SCALING_KIND, object->namespace, object->name);
    step->shrunk = true;
    step_send(step, KUBE_JSON_PATCH, object_path(object),
              patch_add(object_patch(object, false), "add", "/spec", render_spec(step->app)),
              on_shrunk);
}

static bool was_too_large(const struct kube_reply *reply)
{
    return reply->status == 413 || strstr(reply->message, "too large") ||
           strstr(reply->message, "larger than max");
}

void commit_on_stamped(struct store_step *step, const struct kube_reply *reply)
{
    struct scaling_object *object = step->object;
    if (reply->ok) {
        text_copy(object->stamp, sizeof object->stamp, step->stamp);
        kube_events_report(object, step->app);
    } else if (reply_says_missing(reply)) {
        object->gone = true; /* somebody deleted it, and that finishes the app */
    } else if (was_too_large(reply) && !object->registered && !step->shrunk) {
        shrink_spec(step);
        return;
    } else {
        app_fail(step, "status", reply);
        return;
    }
    step_done(step);
}

static void write_status(struct store_step *step)
{
    struct scaling_object *object = step->object;
    commit_next_stamp(step);
    if (object->registered && object->mirrored_generation == object->generation)
        object->observed_generation = object->generation;
    object->accepted_unwritten = false;
    json_t *status = render_status(object, step->store->committing, step->app, step->stamp);
    step_send(step, KUBE_JSON_PATCH, object_status_path(object),
              patch_add(object_patch(object, true), "add", "/status", status), commit_on_stamped);
}

/* ---- The Secret ---- */

/* A key for each profile: a patch then only ever adds, however late it lands. */
static json_t *render_secret(const struct scaling_object *object, const struct app *app)
{
    json_t *data = json_object();
    app_each_profile (profile, app)
        if (profile->launch)
            json_object_set_new(data, digest_of(profile->id).text, json_string(profile->launch));
    return json_pack("{s:{s:s, s:{s:s}}, s:o}", "metadata", "name", object->secret_name, "labels",
                     STORED_LABEL, "launch", "stringData", data);
}

static void write_secret(struct store_step *step);

static void on_secret_written(struct store_step *step, const struct kube_reply *reply)
{
    bool existed = !step->object->has_secret && reply->status == 409;
    bool vanished = step->object->has_secret && reply_says_missing(reply);
    step->object->has_secret = !vanished;
    if (reply->ok)
        write_status(step);
    else if (existed || vanished)
        write_secret(step);
    else
        app_fail(step, "Secret", reply);
}

static void write_secret(struct store_step *step)
{
    const struct scaling_object *object = step->object;
    step_send(step, object->has_secret ? KUBE_MERGE_PATCH : KUBE_CREATE,
              own_path(step->store, "secrets", object->has_secret ? object->secret_name : NULL),
              render_secret(object, step->app), on_secret_written);
}

static void write_app(struct store_step *step)
{
    object_follow(step->object, step->app);
    if (step->object->gone)
        step_done(step);
    else if (step->object->live && app_registration_changed(step->app) &&
             launch_bytes(step->app, NULL) > 0)
        write_secret(step);
    else
        write_status(step);
}

/* ---- The object ---- */

static json_t *render_object(const struct store_step *step, bool at_home)
{
    char name[128];
    text_format(name, sizeof name, "%s%s%s", step->app->id, step->displaced ? "." : "",
                step->displaced ? step->stamp : "");
    json_t *metadata = json_pack("{s:s, s:{s:s}, s:[s]}", "name", name, "annotations",
                                 REGISTERED_ANNOTATION, name, "finalizers", SCALING_FINALIZER);
    /* An owner must be in the object's own namespace. */
    json_auto_t *driver =
        at_home && step->app->driver ? json_loads(step->app->driver, 0, NULL) : NULL;
    const char *pod = kube_text(driver, "pod"), *uid = kube_text(driver, "uid");
    if (pod && uid)
        json_object_set_new(metadata, "ownerReferences",
                            json_pack("[{s:s, s:s, s:s, s:s}]", "apiVersion", "v1", "kind", "Pod",
                                      "name", pod, "uid", uid));
    return json_pack("{s:s, s:s, s:o, s:o}", "apiVersion", SCALING_API_VERSION, "kind",
                     SCALING_KIND, "metadata", metadata, "spec", render_spec(step->app));
}

static void create_object(struct store_step *step);

/* A namespace that is missing, full or has the name taken must not fail everybody's commit. */
static bool was_refused(const struct kube_reply *reply)
{
    return !reply->uncertain && reply->status >= 400 && !kube_is_retryable(reply->status);
}

static void on_created(struct store_step *step, const struct kube_reply *reply)
{
    if (!step->displaced && was_refused(reply)) {
        log_warn("app %s is stored in Damper's namespace under a longer name: %s", step->app->id,
                 reply->message);
        step->displaced = true;
        commit_next_stamp(step);
        create_object(step);
    } else if (!reply->ok) {
        app_fail(step, SCALING_KIND, reply);
    } else if (!(step->object = object_observe(step->store, reply->body))) {
        steps_fail(step->store, &TOO_MANY_OBJECTS);
    } else {
        object_bind(step->object, step->app->id);
        step->object->writing = true;
        step->object->next_mirror_ms = store_now_ms(step->store) + MIRROR_PACE_MS;
        write_app(step);
    }
}

static void create_object(struct store_step *step)
{
    const char *home = step->app->namespace;
    bool at_home =
        !step->displaced && text_is_dns_label(home) && kube_works_in(step->store->kube, home);
    const char *namespace = at_home ? home : kube_namespace(step->store->kube);
    step_send(step, KUBE_CREATE, kube_path(SCALING_API, namespace, SCALING_PLURAL, NULL),
              render_object(step, at_home), on_created);
}

static void on_deleted(struct store_step *step, const struct kube_reply *reply)
{
    if (reply->ok || reply_says_missing(reply) || reply->status == 409)
        step_done(step);
    else
        app_fail(step, "deletion", reply);
}

static void delete_object(struct store_step *step)
{
    struct scaling_object *object = step->object;
    object_unbind(object);
    object->forgotten = true;
    if (object->gone)
        step_done(step);
    else
        step_send(step, KUBE_DELETE, object_path(object), kube_delete_options(object->uid, NULL),
                  on_deleted);
}

/* ---- The order ---- */

static enum round round_of(const struct scaling_object *object, const struct app *app)
{
    struct footprint before = object ? object->footprint : (struct footprint){0};
    struct footprint after = app_footprint(app);
    bool grows = after.admitted > before.admitted, shrinks = after.admitted < before.admitted;
    for (int r = 0; r < RESOURCES_MAX; r++) {
        grows |= after.room.of[r] > before.room.of[r];
        shrinks |= after.room.of[r] < before.room.of[r];
    }
    if (!grows)
        return ROUND_SHRINKING;
    return shrinks ? ROUND_MIXED : ROUND_GROWING;
}

static void plan_app(struct kube_store *store, const struct app *app)
{
    struct scaling_object *object = object_of_app(store, app->id);
    bool forgotten = app_is_forgotten(app);
    if (!object && (forgotten || !app_registration_changed(app)))
        return; /* it has ended, and its object was deleted */
    void (*change)(struct store_step *) = forgotten ? delete_object : write_app;
    struct store_step *step =
        steps_add(store, round_of(object, app), object ? change : create_object);
    step->app = app;
    step->object = object;
    if (object)
        object->writing = true;
}

void commit_start(struct store *base, const struct engine *engine)
{
    struct kube_store *store = store_of(base);
    const struct changes *changes = engine_changes(engine);
    store->task = TASK_COMMIT;
    store->committing = engine;
    list_each (app, &changes->apps, struct app, work.changed)
        plan_app(store, app);
    list_each (fact, &changes->facts, struct fact, changed)
        steps_add(store, ROUND_SHRINKING, fact_write)->fact = fact;
    list_each (series, &changes->series, struct series, changed)
        shards_note(store, series);
    if (changes->series.count)
        steps_add(store, ROUND_SHRINKING, shards_write_recent);
    steps_run(store);
}
