#include "allocators/kubernetes/template.h"

#include <stdlib.h>
#include <string.h>

#include "allocators/kubernetes/privilege.h"
#include "base/json/fields.h"
#include "base/text.h"
#include "net/kube/kube.h"
#include "net/kube/pod_size.h"
#include <jansson.h>

enum { TEMPLATE_MAX = 512 << 10, UID_MAX = 63 };

bool template_substitute(struct buffer *out, const char *text, const char *id)
{
    for (const char *mark; (mark = strstr(text, EXECUTOR_MARK));
         text = mark + strlen(EXECUTOR_MARK))
        buffer_printf(out, "%.*s%s", (int)(mark - text), text, id);
    return buffer_append_text(out, text);
}

/* ---- Registration ---- */

/* Sorted, so that the same registration gives the same text. */
static bool keep_json(char **slot, json_t *value, struct error *error)
{
    char *text = value ? json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    bool ok = text && text_set(slot, text);
    g_free(text);
    json_decref(value);
    return ok || fail_memory(error);
}

/* A pod in Damper's namespace could mount its account and every launch secret. "default" is what a
 * kubeconfig falls back to, and is nobody's own. */
static bool is_reserved(const struct kube *kube, const char *namespace,
                        const struct tenant_settings *tenant)
{
    return tenant && text_equal(namespace, kube_namespace(kube)) &&
           !text_equal(namespace, "default") && !names_contain(&tenant->namespaces, namespace);
}

static bool check_namespace(const struct kube *kube, const char *namespace,
                            const struct tenant_settings *tenant, struct error *error)
{
    if (is_reserved(kube, namespace, tenant))
        return fail(error, ERROR_FORBIDDEN,
                    "namespace: \"%s\" is Damper's own, which \"*\" leaves out; use another",
                    namespace);
    if (!text_is_dns_label(namespace))
        return fail(error, ERROR_INVALID, "namespace: name the one that the pods are to run in");
    if (!kube_works_in(kube, namespace))
        return fail(error, ERROR_FORBIDDEN,
                    "namespace: Damper does not work in \"%s\"; add it to kubernetes.namespaces",
                    namespace);
    return true;
}

static bool prepare_driver(struct app *app, const json_t *given, struct error *error)
{
    struct fields driver;
    const char *pod = NULL, *uid = NULL;
    if (!given || json_is_null(given))
        return true;
    if (!fields_open(&driver, given, "driver", KEYS("pod", "uid"), error) ||
        !field_required(&driver, "pod") || !field_required(&driver, "uid") ||
        !field_text(&driver, "pod", KUBE_PATH_MAX, &pod) ||
        !field_text(&driver, "uid", UID_MAX, &uid))
        return false;
    if (!kube_name_is_valid(pod))
        return field_fail(&driver, "pod", ERROR_INVALID, "expected the name of the driver's pod");
    if (!kube_name_is_valid(uid))
        return field_fail(&driver, "uid", ERROR_INVALID, "expected that pod's metadata.uid");
    return keep_json(&app->driver, json_pack("{ss ss}", "pod", pod, "uid", uid), error);
}

static bool check_name(const struct fields *metadata)
{
    const char *name = NULL;
    if (!field_text(metadata, "name", KUBE_PATH_MAX, &name) || !name)
        return !field_value(metadata, "name");
    struct buffer sample = {0};
    bool ok = template_substitute(&sample, name, "1000000") || fail_memory(metadata->error);
    if (ok && (!strstr(name, EXECUTOR_MARK) || !kube_name_is_valid(sample.data)))
        ok = field_fail(metadata, "name", ERROR_INVALID,
                        "expected a pod's name with " EXECUTOR_MARK
                        " where the executor's number goes, or none");
    buffer_clear(&sample);
    return ok;
}

static bool check_texts(const struct fields *metadata, const char *key)
{
    struct fields texts;
    const char *name, *text;
    json_t *value;
    if (!fields_enter(metadata, key, NULL, &texts))
        return false;
    json_object_foreach (texts.object, name, value) {
        if (text_starts_with(name, OWN_PREFIX))
            return field_fail(&texts, name, ERROR_INVALID, "only Damper sets " OWN_PREFIX " keys");
        if (!field_text(&texts, name, TEMPLATE_MAX, &text))
            return false;
    }
    return true;
}

static bool prepare_template(struct profile *profile, const struct fields *template, bool trusted)
{
    struct fields metadata, spec;
    if (!fields_enter(template, "metadata", NULL, &metadata) || !check_name(&metadata) ||
        !check_texts(&metadata, "labels") || !check_texts(&metadata, "annotations") ||
        !field_required(template, "spec") || !fields_enter(template, "spec", NULL, &spec) ||
        !size_read(&spec, &profile->resources) || (!trusted && !privilege_check(&metadata, &spec)))
        return false;
    json_t *kept =
        json_pack("{s{sO* sO* sO*} sO}", "metadata", "name", field_value(&metadata, "name"),
                  "labels", field_value(&metadata, "labels"), "annotations",
                  field_value(&metadata, "annotations"), "spec", spec.object);
    if (!keep_json(&profile->launch, kept, template->error))
        return false;
    return strlen(profile->launch) <= TEMPLATE_MAX ||
           fail(template->error, ERROR_TOO_LARGE, "%s: it is over %d KiB", template->path,
                TEMPLATE_MAX >> 10);
}

static bool prepare_profile(struct profile *profile, const struct fields *profiles, bool trusted)
{
    struct fields given, template;
    if (!fields_enter(profiles, profile->id, NULL, &given))
        return false;
    if (!field_value(&given, "template"))
        return field_fail(&given, "template", ERROR_INVALID, "allocator %s needs a pod template",
                          profile->app->allocator);
    const char *surplus = field_value(&given, "resources") ? "resources" : "launch";
    if (field_value(&given, surplus))
        return field_fail(&given, surplus, ERROR_INVALID,
                          "leave it out: on Kubernetes the template says it all");
    return fields_enter(&given, "template",
                        KEYS("apiVersion", "kind", "metadata", "spec", "status"), &template) &&
           prepare_template(profile, &template, trusted);
}

bool template_prepare(struct allocator *allocator, const struct preparation *preparation,
                      struct error *error)
{
    struct app *app = preparation->app;
    struct fields profiles;
    bool trusted = !preparation->tenant || preparation->tenant->host_access;
    if (!check_namespace(host_kube(allocator->host), app->namespace, preparation->tenant, error) ||
        !prepare_driver(app, preparation->driver, error) ||
        !fields_open(&profiles, preparation->profiles, "profiles", NULL, error))
        return false;
    app_each_profile (profile, app)
        if (!prepare_profile(profile, &profiles, trusted))
            return false;
    return true;
}

/* ---- Making pods ---- */

json_t *template_load(const struct profile *profile, const char *id)
{
    struct buffer text = {0};
    json_t *template = template_substitute(&text, text_or_empty(profile->launch), id)
                           ? json_loadb(text.data, text.size, 0, NULL)
                           : NULL;
    buffer_clear(&text);
    return template;
}

static json_t *driver_as_owner(const struct app *app)
{
    json_t *driver = json_loads(app->driver, 0, NULL);
    json_t *owners =
        json_pack("[{ss ss ss ss sb}]", "apiVersion", "v1", "kind", "Pod", "name",
                  kube_text(driver, "pod"), "uid", kube_text(driver, "uid"), "controller", true);
    json_decref(driver);
    return owners;
}

json_t *template_metadata(const struct allocator *allocator, const struct profile *profile)
{
    const struct app *app = profile->app;
    json_t *metadata = json_pack("{ss s{ss ss ss ss}}", "namespace", app->namespace, "labels",
                                 LABEL_INSTANCE, host_instance(allocator->host), LABEL_ALLOCATOR,
                                 allocator->name, LABEL_APP, app->id, LABEL_PROFILE, profile->id);
    if (app->driver &&
        json_object_set_new(metadata, "ownerReferences", driver_as_owner(app)) != 0) {
        json_decref(metadata);
        return NULL;
    }
    return metadata;
}

/* Merges `patch` into `object` at every depth, and releases it. */
static bool merge(json_t *object, json_t *patch)
{
    bool ok = json_object_update_recursive(object, patch) == 0;
    json_decref(patch);
    return ok;
}

static json_t *identity(const json_t *pod, const struct app *app, const char *id)
{
    char usual[128];
    const char *name = kube_text(pod, "metadata.name");
    text_format(usual, sizeof usual, "%s-exec-%s", app->id, id);
    return json_pack("{ss s{ss}}", "name", name ? name : usual, "labels", LABEL_EXECUTOR, id);
}

json_t *template_render(const struct allocator *allocator, const struct profile *profile,
                        const char *id)
{
    json_t *pod = template_load(profile, id ? id : EXECUTOR_MARK);
    json_t *metadata = json_object_get(pod, "metadata");
    const json_t *container = size_executor_container(json_object_get(pod, "spec"));
    /* A restarted container would come back under an id that is used up. */
    bool ok =
        merge(pod, json_pack("{ss ss s{s{ss}} s{ss}}", "apiVersion", "v1", "kind", "Pod",
                             "metadata", "annotations", ANNOTATION_CONTAINER,
                             kube_text(container, "name"), "spec", "restartPolicy", "Never")) &&
        merge(metadata, template_metadata(allocator, profile)) &&
        (!id || merge(metadata, identity(pod, profile->app, id)));
    if (!ok) {
        json_decref(pod);
        return NULL;
    }
    if (!id)
        json_object_del(metadata, "name");
    return pod;
}
