/* Takes in what the API server shows of the objects. Little is kept of each: fingerprints of what
 * Damper may have to rewrite, and an authored spec only until it is applied. */
#include "sources/crd/internal.h"

/* ---- One object ---- */

static const char *annotation(const json_t *json, const char *key)
{
    return json_string_value(json_object_get(kube_field(json, "metadata.annotations"), key));
}

static int find_finalizer(const json_t *json)
{
    size_t index;
    json_t *finalizer;
    json_array_foreach (kube_field(json, "metadata.finalizers"), index, finalizer)
        if (text_equal(json_string_value(finalizer), FORMAT_1_FINALIZER))
            return (int)index;
    return -1;
}

/* Goes on from the status that an earlier leader wrote, so that only what differs is rewritten. */
static void resume_status(struct scaling_object *object, const json_t *json)
{
    for (int type = 0; type < CONDITIONS; type++) {
        struct transition *transition = &object->transitions[type];
        transition->holds = kube_condition_holds(json, condition_types[type]);
        transition->at_ms =
            kube_time_at(kube_condition(json, condition_types[type]), "lastTransitionTime");
    }
    if (object->is_tied && !object->is_view)
        return; /* the tie has the rest, and is never behind the status */

    const json_t *accepted = kube_condition(json, condition_types[CONDITION_ACCEPTED]);
    struct error problem;
    text_copy(problem.message, sizeof problem.message, kube_text(accepted, "message"));
    text_set(&object->problem, problem.message);
    object->awaits_name = text_equal(kube_text(accepted, "reason"), "Waiting");
    object->observed_generation = kube_integer(json, "status.observedGeneration");

    /* A tie from the migration has no generation: in format 1 the status was the record. */
    if (object->app)
        object->applied_generation = object->observed_generation;

    /* It must not run a second time, also where the store has no note of it, as after a restore. */
    const char *state = kube_text(json, "status.state");
    if (!object->app && (text_equal(state, app_state_names[APP_FINISHED]) ||
                         text_equal(state, app_state_names[APP_REJECTED])))
        object->has_expired = true;
}

static bool keep_spec(struct scaling_object *object, const json_t *json, bool is_readable,
                      struct error *error)
{
    const json_t *spec = json_object_get(json, "spec");
    if (!is_readable)
        return fail(error, ERROR_INVALID,
                    "Damper cannot read it: it has an integer beyond 64 bits, a key with \\u0000, "
                    "or very deep nesting; take that out");
    size_t bytes = json_dumpb(spec, NULL, 0, JSON_COMPACT);
    if (!bytes)
        return fail(error, ERROR_INVALID, "it has no spec");
    if (bytes > SPEC_BYTES_MAX)
        return fail(error, ERROR_TOO_LARGE, "spec: it is over %d KiB; make its templates smaller",
                    SPEC_BYTES_MAX >> 10);
    if (!namespace_admit(object->namespace, (struct backlog){.bytes = bytes}, error))
        return false;
    scaling_keep_spec(object, json_dumps(spec, JSON_COMPACT));
    return true;
}

static void note_version(struct scaling_object *object, const json_t *json)
{
    int64_t generation = kube_integer(json, "metadata.generation");
    bool is_edited = generation != object->generation;
    if (is_edited)
        scaling_keep_spec(object, NULL);
    object->generation = generation;
    object->version = kube_version(json);
    object->is_terminating = kube_is_terminating(json);
    object->finalizer = find_finalizer(json);
    object->bytes = json_dumpb(json, NULL, 0, JSON_COMPACT);
    if (!object->app)
        object->is_view = text_equal(annotation(json, ANNOTATION_VIEW), object->name);
    if (object->is_view && is_edited)
        object->shown_spec = fingerprint_json(json_object_get(json, "spec"));
    object->shown_status = fingerprint_json(json_object_get(json, "status"));
}

void scaling_update(struct scaling_object *object, const json_t *json, bool is_readable)
{
    if (kube_version(json) < object->version)
        return; /* the answer to a write was ahead of the watch */
    if (kube_version(json) > object->version)
        note_version(object, json);
    bool needs_spec = !object->is_view && !object->has_expired && !object->is_terminating &&
                      !object->spec && object->generation != object->applied_generation;
    struct error error;
    if (needs_spec && !keep_spec(object, json, is_readable, &error))
        scaling_judge(object, error.message, false);
    workqueue_add(&object->work);
}

/* ---- The watch ---- */

/* The view that this leader asked for, if the object is that. */
static struct scaling_object *find_unmade_view(const struct crd_namespace *namespace,
                                               const json_t *json)
{
    const char *name = text_or_empty(kube_text(json, "metadata.name"));
    g_autofree char *app = g_strndup(name, strcspn(name, "."));
    struct scaling_object *object = scaling_of_app(namespace->source, app);
    bool matches = object && object->presence == SCALING_UNMADE && object->namespace == namespace &&
                   text_equal(object->name, name) &&
                   text_equal(object->nonce, annotation(json, ANNOTATION_NONCE));
    return matches ? object : NULL;
}

static void report_skipped(struct crd_namespace *namespace, const json_t *json, const char *why)
{
    const struct kube_event event = {
        .api_version = SCALING_API_VERSION,
        .kind = SCALING_KIND,
        .namespace = namespace->name,
        .name = text_or_empty(kube_text(json, "metadata.name")),
        .uid = text_or_empty(kube_text(json, "metadata.uid")),
        .tenant = namespace_payer(namespace),
        .is_warning = true,
        .reason = "Invalid",
        .message = why,
    };
    namespace_warn(namespace, SCALING_KIND " %s/%s is skipped: %s", namespace->name, event.name,
                   why);
    event_recorder_add(namespace->source->recorder, &event);
}

/* For a uid that is not known. NULL if the object's namespace has no room for it. */
static struct scaling_object *add_object(struct crd_source *source, const json_t *json)
{
    struct crd_namespace *namespace = namespace_get(source, kube_text(json, "metadata.namespace"));
    struct scaling_object *object = find_unmade_view(namespace, json);
    struct error error;
    if (!object && !namespace_admit(namespace, (struct backlog){.objects = 1}, &error)) {
        report_skipped(namespace, json, error.message);
        return NULL;
    }
    if (!object)
        object = scaling_create(source, namespace->name, kube_text(json, "metadata.name"));
    scaling_set_uid(object, kube_text(json, "metadata.uid"));
    return object;
}

static void observe(struct crd_source *source, const json_t *json, bool is_readable)
{
    struct scaling_object *object = scaling_of_uid(source, kube_text(json, "metadata.uid"));
    if (!object)
        object = add_object(source, json);
    if (!object)
        return;
    if (object->presence != SCALING_PRESENT) {
        object->presence = SCALING_PRESENT;
        object->write_at_ms = 0;
        index_add(&source->by_name, &object->by_name, object->namespace->name, object->name);
        resume_status(object, json);
    }
    scaling_update(object, json, is_readable);
}

static void on_changed(void *source, json_t *json)
{
    observe(source, json, true);
}

/* It exists, so an app that it has goes on, and only its spec is refused. */
static void on_unreadable(void *source, json_t *json)
{
    observe(source, json, false);
}

static void note_gone(struct scaling_object *object)
{
    object->presence = SCALING_GONE;
    tree_remove(&object->by_name.node);
    scaling_keep_spec(object, NULL);
    workqueue_add(&object->work);
}

static void on_deleted(void *source, json_t *json)
{
    struct scaling_object *object = scaling_of_uid(source, kube_text(json, "metadata.uid"));
    if (object)
        note_gone(object);
}

/* What a whole listing did not have was deleted while no leader watched. */
static void note_listed(struct crd_namespace *namespace)
{
    list_each (object, &namespace->objects, struct scaling_object, in_namespace)
        if (object->presence == SCALING_UNSEEN)
            note_gone(object);
}

/* A namespace that cannot be listed never gets here. `name` is NULL for the whole cluster. */
static void on_reachable(void *context, const char *name)
{
    struct crd_source *source = context;
    tree_each (namespace, &source->namespaces, struct crd_namespace, by_name.node)
        if (!name || text_equal(namespace->name, name))
            note_listed(namespace);
}

struct kube_watches *scalings_watch(struct crd_source *source)
{
    const struct kube_collection collection = {SCALING_API, SCALING_PLURAL,
                                               IN_WORKING_AND_OWN_NAMESPACES};
    const struct kube_watcher watcher = {.changed = on_changed,
                                         .deleted = on_deleted,
                                         .unreadable = on_unreadable,
                                         .reachable = on_reachable,
                                         .context = source};
    return kube_watches_start(source->kube, collection, &watcher);
}
