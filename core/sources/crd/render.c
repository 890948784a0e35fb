/* An app as an ExecutorScaling's spec and status. The CRD's schema must have every field here, or
 * the API server drops it. */
#include "base/json/writer.h"
#include "engine/explain.h"
#include "sources/crd/internal.h"

const char *const condition_types[CONDITIONS] = {"Accepted", "Admitted", "Held", "Ready"};

struct status_totals {
    int requested, granted, running;
};

/* Takes the text. */
static json_t *parse_written(GString *out)
{
    json_t *value = json_loadb(out->str, out->len, 0, NULL);
    g_string_free(out, true);
    return value;
}

static void put_if_set(GString *out, const char *key, const char *text)
{
    if (text && *text)
        put_text(out, key, text);
}

static void put_if_counted(GString *out, const char *key, int count)
{
    if (count != NO_COUNT)
        put_integer(out, key, count);
}

/* ---- A view ---- */

static void put_profile_spec(GString *out, const struct profile *profile)
{
    put_object(out, profile->id);
    put_if_counted(out, "executors", profile->explicit);
    put_if_counted(out, "inferred", profile->inferred);
    put_if_counted(out, "min", profile->min ? profile->min : NO_COUNT);
    put_if_counted(out, "max", profile->max);
    if (profile->max_memory)
        put_text(out, "maxMemory", quantity_format("memory", profile->max_memory).text);
    put_object(out, "resources");
    for (size_t i = 0; i < profile->resources.count; i++) {
        const struct amount *amount = &profile->resources.items[i];
        put_text(out, amount->name, quantity_format(amount->name, amount->value).text);
    }
    end_object(out);
    end_object(out);
}

json_t *render_view_spec(const struct app *app)
{
    GString *out = g_string_new("");
    const struct hold *hold = &app->holds[HOLD_DRIVER];
    put_object(out, NULL);
    put_if_set(out, "name", app->name);
    put_text(out, "allocator", app->allocator);
    put_if_set(out, "queue", app->asked_queue);
    put_integer(out, "priority", app->priority);
    put_pairs(out, "labels", &app->labels);
    put_object(out, "features");
    put_boolean(out, "decommission", app->decommission);
    put_text(out, "shuffle", shuffle_names[app->shuffle]);
    end_object(out);
    if (hold->active) {
        put_object(out, "hold");
        put_if_set(out, "reason", hold->reason);
        put_boolean(out, "force", hold->force);
        end_object(out);
    }
    put_object(out, "profiles");
    app_each_profile (profile, app)
        put_profile_spec(out, profile);
    end_object(out);
    end_object(out);
    return parse_written(out);
}

json_t *render_view(const struct scaling_object *object, const struct app *app)
{
    json_t *metadata = json_pack("{ss s{ss ss}}", "name", object->name, "annotations",
                                 ANNOTATION_VIEW, object->name, ANNOTATION_NONCE, object->nonce);
    json_auto_t *driver = json_loads(text_or_empty(app->driver), 0, NULL);
    const char *pod = kube_text(driver, "pod"), *uid = kube_text(driver, "uid");
    /* An owner must be in the object's own namespace. */
    if (pod && uid && text_equal(object->namespace->name, app->namespace))
        json_object_set_new(metadata, "ownerReferences",
                            json_pack("[{ss ss ss ss}]", "apiVersion", "v1", "kind", "Pod", "name",
                                      pod, "uid", uid));
    return json_pack("{ss ss so so}", "apiVersion", SCALING_API_VERSION, "kind", SCALING_KIND,
                     "metadata", metadata, "spec", render_view_spec(app));
}

/* ---- Conditions ---- */

static void put_condition(GString *out, struct scaling_object *object, enum condition type,
                          bool holds, const char *reason, const char *message)
{
    struct transition *transition = &object->transitions[type];
    if (!transition->at_ms || transition->holds != holds)
        *transition = (struct transition){holds, host_now_ms()};
    put_object(out, NULL);
    put_text(out, "type", condition_types[type]);
    put_text(out, "status", holds ? "True" : "False");
    put_text(out, "reason", reason);
    put_text(out, "message", message);
    put_text(out, "lastTransitionTime", kube_time(transition->at_ms).text);
    end_object(out);
}

static void put_accepted(GString *out, struct scaling_object *object)
{
    const char *reason = "Accepted";
    if (object->awaits_name)
        reason = "Waiting";
    else if (object->problem)
        reason = object->app ? "EditRefused" : "Invalid";
    put_condition(out, object, CONDITION_ACCEPTED, !object->problem, reason, object->problem);
}

static void put_conditions(GString *out, struct scaling_object *object, const struct app *app,
                           const struct status_totals *sum, const char *why)
{
    static const char *const states[APP_STATES] = {"Waiting", "Running",  "Draining", "Held",
                                                   "Lost",    "Rejected", "Finished", "Suspended"};
    const char *state = states[app_state(app)];
    bool admitted = app->phase == PHASE_ADMITTED, held = app_is_held(app);
    bool runs = app_state(app) == APP_RUNNING, ready = runs;
    app_each_profile (profile, app)
        ready &= profile->running >= profile_requested(profile);
    const char *lack = sum->granted < sum->requested ? "PartlyGranted" : "Launching";
    const char *readiness = ready ? "AllRunning" : lack;
    put_array(out, "conditions");
    put_accepted(out, object);
    put_condition(out, object, CONDITION_ADMITTED, admitted, admitted ? "Admitted" : state,
                  admitted ? "" : why);
    put_condition(out, object, CONDITION_HELD, held, held ? state : "NotHeld", held ? why : "");
    put_condition(out, object, CONDITION_READY, ready, runs ? readiness : state, ready ? "" : why);
    end_array(out);
}

/* ---- The status ---- */

static void put_holds(GString *out, const struct app *app)
{
    put_array(out, "holds");
    for (int owner = 0; owner < HOLD_OWNERS; owner++) {
        const struct hold *hold = &app->holds[owner];
        if (!hold->active)
            continue;
        put_object(out, NULL);
        put_text(out, "owner", hold_owner_names[owner]);
        put_if_set(out, "by", hold->by);
        put_if_set(out, "reason", hold->reason);
        put_boolean(out, "force", hold->force);
        put_text(out, "since", kube_time(hold->since_ms).text);
        end_object(out);
    }
    end_array(out);
}

static struct status_totals put_profiles(GString *out, const struct app *app)
{
    struct status_totals sum = {0};
    put_object(out, "profiles");
    app_each_profile (profile, app) {
        put_object(out, profile->id);
        put_if_counted(out, "override", profile->override);
        put_integer(out, "requested", profile_requested(profile));
        put_integer(out, "target", profile->target);
        put_integer(out, "granted", profile->granted);
        put_integer(out, "launching", profile->launching);
        put_integer(out, "running", profile->running);
        put_integer(out, "draining", profile->draining);
        put_if_set(out, "lastError", profile->last_error);
        end_object(out);
        sum.requested += profile_requested(profile);
        sum.granted += profile->granted;
        sum.running += profile->running;
    }
    end_object(out);
    put_integer(out, "requested", sum.requested);
    put_integer(out, "granted", sum.granted);
    put_integer(out, "running", sum.running);
    return sum;
}

static void put_app(GString *out, struct scaling_object *object, const struct engine *engine,
                    const struct app *app)
{
    char why[EXPLAIN_TEXT_SIZE];
    text_copy(why, sizeof why, app_reason(app));
    app_each_profile (profile, app)
        if (!*why)
            engine_profile_reason(engine, profile, why);
    put_text(out, "app", app->id);
    put_text(out, "state", app_state_names[app_state(app)]);
    put_if_set(out, "reason", why);
    put_if_set(out, "queue", app->queue);
    put_if_set(out, "tenant", app->tenant);
    put_if_set(out, "user", app->user);
    put_integer(out, "holdGeneration", app->hold_generation);
    put_holds(out, app);
    struct status_totals sum = put_profiles(out, app);
    put_conditions(out, object, app, &sum, why);
}

static void put_refusal(GString *out, struct scaling_object *object)
{
    put_text(out, "state", object->awaits_name ? "waiting" : "invalid");
    put_text(out, "reason", object->problem);
    put_array(out, "conditions");
    put_accepted(out, object);
    end_array(out);
}

json_t *render_scaling_status(struct scaling_object *object, const struct engine *engine,
                              const struct app *app)
{
    GString *out = g_string_new("");
    put_object(out, NULL);
    put_integer(out, "observedGeneration", object->observed_generation);
    if (app)
        put_app(out, object, engine, app);
    else
        put_refusal(out, object);
    end_object(out);
    return parse_written(out);
}

/* ---- Fingerprints ---- */

fingerprint fingerprint_text(const char *text)
{
    g_autofree char *hex =
        g_compute_checksum_for_string(G_CHECKSUM_SHA256, text_or_empty(text), -1);
    hex[2 * sizeof(fingerprint)] = '\0';
    return g_ascii_strtoull(hex, NULL, 16);
}

fingerprint fingerprint_json(const json_t *value)
{
    g_autofree char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS);
    return fingerprint_text(text);
}
