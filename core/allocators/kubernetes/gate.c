#include "allocators/kubernetes/gate.h"

#include <string.h>

#include "allocators/kubernetes/template.h"
#include "base/text.h"
#include "net/kube/kube.h"

#define GATE OWN_PREFIX "executor-id"
#define ID_VARIABLE "DAMPER_EXECUTOR_ID"
#define DELETION_COST "controller.kubernetes.io/pod-deletion-cost"

/* Kubernetes expands $(NAME) in commands, arguments and later variables. */
static bool refer_to_variable(json_t *text)
{
    struct buffer referring = {0};
    bool ok = !json_is_string(text) ||
              (template_substitute(&referring, json_string_value(text), "$(" ID_VARIABLE ")") &&
               json_string_set(text, referring.data) == 0);
    buffer_clear(&referring);
    return ok;
}

/* Takes the item. */
static bool prepend(json_t *object, const char *key, json_t *item)
{
    json_t *items = json_object_get(object, key);
    if (json_is_array(items))
        return json_array_insert_new(items, 0, item) == 0;
    return json_object_set_new(object, key, json_pack("[o]", item)) == 0;
}

static bool pass_id(json_t *container)
{
    json_t *command = json_object_get(container, "command"), *item;
    json_t *arguments = json_object_get(container, "args");
    json_t *variables = json_object_get(container, "env");
    bool ok = true;
    size_t i;
    json_array_foreach (command, i, item)
        ok = ok && refer_to_variable(item);
    json_array_foreach (arguments, i, item)
        ok = ok && refer_to_variable(item);
    json_array_foreach (variables, i, item)
        ok = ok && refer_to_variable(json_object_get(item, "value"));
    return ok && prepend(container, "env",
                         json_pack("{ss s{s{ss}}}", "name", ID_VARIABLE, "valueFrom", "fieldRef",
                                   "fieldPath", "metadata.labels['" LABEL_EXECUTOR "']"));
}

static bool adapt_spec(json_t *spec)
{
    static const char *const lists[] = {"initContainers", "containers"};
    if (strstr(text_or_empty(kube_text(spec, "hostname")), EXECUTOR_MARK))
        json_object_del(spec, "hostname");
    for (size_t list = 0; list < G_N_ELEMENTS(lists); list++) {
        json_t *containers = json_object_get(spec, lists[list]), *container;
        size_t i;
        json_array_foreach (containers, i, container)
            if (!pass_id(container))
                return false;
    }
    /* Controllers allow no other policy. A pod whose executor has exited is removed instead. */
    return json_object_set_new(spec, "restartPolicy", json_string("Always")) == 0 &&
           prepend(spec, "schedulingGates", json_pack("{ss}", "name", GATE));
}

/* Extends `path` to the first mark inside the value. */
static bool find_mark(json_t *value, char *path, size_t size)
{
    size_t used = strlen(path), i;
    const char *key;
    json_t *item;
    json_object_foreach (value, key, item) {
        text_format(path + used, size - used, ".%s", key);
        if (find_mark(item, path, size))
            return true;
    }
    json_array_foreach (value, i, item) {
        text_format(path + used, size - used, ".%zu", i);
        if (find_mark(item, path, size))
            return true;
    }
    return json_is_string(value) && strstr(json_string_value(value), EXECUTOR_MARK);
}

static bool check_spec(const struct profile *profile, json_t *spec, struct error *error)
{
    static const char *const unfit[] = {"nodeName", "activeDeadlineSeconds"};
    char path[256];
    text_format(path, sizeof path, "profiles.%s.template.spec", profile->id);
    if (!spec || !adapt_spec(spec))
        return fail_memory(error);
    for (size_t i = 0; i < G_N_ELEMENTS(unfit); i++)
        if (json_object_get(spec, unfit[i]) && !json_is_null(json_object_get(spec, unfit[i])))
            return fail(error, ERROR_UNSUPPORTED,
                        "%s.%s: allocator %s cannot honour it; remove it, or use direct", path,
                        unfit[i], profile->app->allocator);
    if (find_mark(spec, path, sizeof path))
        return fail(error, ERROR_UNSUPPORTED,
                    "%s: allocator %s can put an id for " EXECUTOR_MARK
                    " only in labels, annotations, env, command and args; use direct",
                    path, profile->app->allocator);
    return true;
}

bool gate_prepare(struct allocator *allocator, const struct preparation *preparation,
                  struct error *error)
{
    if (!template_prepare(allocator, preparation, error))
        return false;
    app_each_profile (profile, preparation->app) {
        json_t *template = template_load(profile, EXECUTOR_MARK);
        bool ok = check_spec(profile, json_object_get(template, "spec"), error);
        json_decref(template);
        if (!ok)
            return false;
    }
    return true;
}

json_t *gate_template(const struct allocator *allocator, const struct profile *profile)
{
    json_t *pod = template_render(allocator, profile, NULL), *template = NULL;
    json_t *labels = kube_field(pod, "metadata.labels"), *spec = json_object_get(pod, "spec");
    json_t *annotations = kube_field(pod, "metadata.annotations");
    /* A Deployment that shrinks should drop the pods behind the gate first. */
    if (pod && adapt_spec(spec) &&
        json_object_set_new(annotations, DELETION_COST, json_string("-1")) == 0)
        template = json_pack("{s{sO sO} sO}", "metadata", "labels", labels, "annotations",
                             annotations, "spec", spec);
    json_decref(pod);
    return template;
}

json_t *gate_opening(const struct executor *executor, const char *uid, const char *version)
{
    json_t *template = template_load(executor->profile, executor->id);
    json_t *metadata = json_object_get(template, "metadata");
    json_t *patch =
        json_pack("{s{ss ss s{ss} s{sn}} s{s[{ss ss}]}}", "metadata", "uid", uid, "resourceVersion",
                  version, "labels", LABEL_EXECUTOR, executor->id, "annotations", DELETION_COST,
                  "spec", "schedulingGates", "name", GATE, "$patch", "delete");
    json_object_del(metadata, "name");
    if (json_object_update_recursive(json_object_get(patch, "metadata"), metadata) != 0) {
        json_decref(patch);
        patch = NULL;
    }
    json_decref(template);
    return patch;
}

bool gate_holds(const json_t *pod)
{
    json_t *gates = kube_field(pod, "spec.schedulingGates"), *gate;
    size_t i;
    json_array_foreach (gates, i, gate)
        if (text_equal(kube_text(gate, "name"), GATE))
            return !kube_text(pod, "metadata.deletionTimestamp");
    return false;
}
