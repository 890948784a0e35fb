/* Takes what people did to ExecutorScalings to the engine: new objects, edits and deletions. */
#include "codec/request.h"
#include "host/allocator.h"
#include "stores/kubernetes/internal.h"

enum { INTAKE_BATCH = 256, SPEC_BYTES_MAX = 256 << 10 };

#define REAPPLY_MS (10 * SECOND_MS)

/* ---- From a spec to a registration ---- */

/* An object acts for the tenant that has its namespace, by name or else by "*". */
static bool find_tenant(const struct settings *settings, const char *namespace,
                        struct caller *caller, struct error *error)
{
    const char *const entries[] = {namespace, "*"}, *found = NULL;
    for (size_t e = 0; e < G_N_ELEMENTS(entries) && !found; e++)
        for (size_t i = 0; i < settings->tenant_count; i++) {
            const struct tenant_settings *tenant = &settings->tenants[i];
            if (!names_contain(&tenant->namespaces, entries[e]))
                continue;
            if (found)
                return fail(error, ERROR_FORBIDDEN,
                            "tenants %s and %s both have namespace %s: give it to one of them",
                            found, tenant->name, namespace);
            found = tenant->name;
        }
    if (!found)
        return fail(error, ERROR_FORBIDDEN,
                    "no tenant has namespace %s: add it to one's namespaces in Damper's config",
                    namespace);
    caller->role = ROLE_TENANT;
    text_copy(caller->tenant, sizeof caller->tenant, found);
    text_copy(caller->user, sizeof caller->user, found);
    return true;
}

/* For a spec that names none: the config's one allocator of the type `direct`, or with several the
 * one that has that name. */
static const char *default_allocator(const struct config *config)
{
    const char *name = "direct";
    size_t count = 0;
    for (size_t i = 0; i < config->allocator_count; i++) {
        if (text_equal(config->allocators[i].type->name, "direct")) {
            name = config->allocators[i].name;
            count++;
        }
    }
    return count == 1 ? name : "direct";
}

/* The body that a driver would have sent. */
static json_t *translate_spec(const struct scaling_object *object)
{
    const char *id, *allocator = default_allocator(host_config(object->store->host));
    json_t *profile, *body = json_deep_copy(object->spec);
    json_object_update_missing_new(
        body, json_pack("{s:s, s:s}", "allocator", allocator, "namespace", object->namespace));
    json_object_del(body, "hold");
    json_object_foreach (json_object_get(body, "profiles"), id, profile) {
        if (json_object_get(profile, "maxMemory"))
            json_object_set(profile, "max_memory", json_object_get(profile, "maxMemory"));
        json_object_del(profile, "maxMemory");
        json_object_del(profile, "executors");
        json_object_del(profile, "inferred");
    }
    return body;
}

static struct app *register_object(struct scaling_object *object, struct engine *engine,
                                   const struct caller *caller, struct error *error)
{
    const struct app *known = engine_app(engine, object->name);
    if (json_dumpb(object->spec, NULL, 0, JSON_COMPACT) > SPEC_BYTES_MAX) {
        error_set(error, ERROR_TOO_LARGE, "spec: over %d KiB leaves too little room for the status",
                  SPEC_BYTES_MAX >> 10);
        return NULL;
    }
    if (!object->app && (known || object_of_app(object->store, object->name))) {
        error_set(error, ERROR_CONFLICT, "the id %s is taken: choose another name", object->name);
        return NULL;
    }
    json_auto_t *body = translate_spec(object);
    bool was_bound = object->app != NULL;
    object_bind(object, object->name);
    const struct app_spec spec = {.id = object->name, .body = body, .unattended = true};
    struct app *app = host_register(object->store->host, caller, &spec, error);
    if (!app && !was_bound)
        object_unbind(object);
    return app;
}

/* ---- The parts that may change ---- */

static bool apply_hold(const json_t *spec, struct engine *engine, struct app *app,
                       struct error *error)
{
    const json_t *hold = json_object_get(spec, "hold");
    struct hold_request request = {.owner = HOLD_DRIVER, .generation = -1, .by = app->user};
    struct fields fields;
    if (!hold)
        return !app->holds[HOLD_DRIVER].active || engine_resume(engine, app, &request, error);
    return fields_open(&fields, hold, "hold", NULL, error) &&
           field_text(&fields, "reason", REASON_SIZE_MAX, &request.reason) &&
           field_boolean(&fields, "force", &request.force) &&
           engine_hold(engine, app, &request, error);
}

static bool apply_counts(const json_t *spec, struct engine *engine, struct app *app,
                         enum demand_source source, struct error *error)
{
    const char *key = source == SOURCE_EXPLICIT ? "executors" : "inferred";
    struct demand demand = {.source = source, .active_jobs = NO_COUNT, .seq = -1, .by = app->user};
    struct fields profiles, fields;
    if (!fields_open(&profiles, json_object_get(spec, "profiles"), "profiles", NULL, error))
        return false;
    app_each_profile (profile, app) {
        struct demand_count *count = &demand.counts[demand.count++];
        *count = (struct demand_count){profile->id, NO_COUNT};
        if (!fields_enter(&profiles, profile->id, NULL, &fields) ||
            !field_count(&fields, key, EXECUTORS_MAX, &count->count))
            return false;
    }
    return engine_demand(engine, app, &demand, error);
}

/* The hold goes first, so that an app whose hold is refused does not grow instead. */
static bool apply_spec(struct scaling_object *object, struct engine *engine, struct error *error)
{
    struct caller caller;
    if (!find_tenant(engine_settings(engine), object->namespace, &caller, error))
        return false;
    struct app *app = register_object(object, engine, &caller, error);
    return app && apply_hold(object->spec, engine, app, error) &&
           apply_counts(object->spec, engine, app, SOURCE_INFERRED, error) &&
           apply_counts(object->spec, engine, app, SOURCE_EXPLICIT, error);
}

static void apply_object(struct scaling_object *object, struct engine *engine)
{
    struct error error = {0};
    bool ok = apply_spec(object, engine, &error);
    text_repair_utf8(error.message);
    const char *problem = ok ? NULL : error.message;
    bool is_new = !text_equal(problem, object->problem);
    object->accepted_unwritten |= is_new || object->observed_generation != object->generation;
    object->observed_generation = object->generation;
    text_set(&object->problem, problem);
    bool retryable = !object->app || error.kind == ERROR_UNAVAILABLE;
    object->reapply_ms = !ok && retryable ? store_now_ms(object->store) + REAPPLY_MS : 0;
    if (!ok && is_new)
        kube_event_send(object, true, "Invalid", problem);
}

static void take_in(struct scaling_object *object, struct engine *engine)
{
    struct app *app = object->app ? engine_app(engine, object->app) : NULL;
    if (!object->terminating && !object->gone)
        apply_object(object, engine);
    else if (app && !app_has_ended(app))
        engine_finish(engine, app, "its " SCALING_KIND " was deleted", "kubernetes");
    else if (app && object->gone && !object->registered)
        engine_forget(engine, app);
}

/* ---- The job ---- */

static bool apply_intake(struct job *job, struct engine *engine, struct error *error)
{
    (void)error; /* each object has its own */
    struct kube_store *store = container_of(job, struct kube_store, intake_job);
    while (store->intake.first && store->applied.count < INTAKE_BATCH) {
        struct scaling_object *object =
            container_of(store->intake.first, struct scaling_object, intake);
        list_append(&store->applied, &object->intake);
        take_in(object, engine);
    }
    return true;
}

static void submit(struct kube_store *store);

static void finish_intake(struct job *job, const struct error *error)
{
    (void)error; /* a failed commit has dropped the objects; any other leaves them waiting */
    struct kube_store *store = container_of(job, struct kube_store, intake_job);
    list_each (object, &store->applied, struct scaling_object, intake) {
        list_remove(&object->intake);
        workqueue_add(&object->work);
    }
    submit(store);
}

static void submit(struct kube_store *store)
{
    struct host *host = store->host;
    struct error error;
    if (store->intake_job.waiting.list || !store->intake.count || host_is_stopping(host))
        return;
    store->intake_job = (struct job){.apply = apply_intake, .finish = finish_intake};
    if (host_submit(host, &store->intake_job, &error))
        return;
    list_each (object, &store->intake, struct scaling_object, intake) {
        list_remove(&object->intake);
        workqueue_add_rate_limited(&object->work);
    }
}

void intake_add(struct scaling_object *object)
{
    list_append(&object->store->intake, &object->intake);
    submit(object->store);
}
