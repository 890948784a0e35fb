/* An admission names flavors only. Whoever makes the pods must send them to those flavors' nodes.
 */
#include "base/text.h"
#include "quota/kueue/internal.h"

/* The flavor of each resource. */
static json_t *assigned_flavors(const struct workload *workload)
{
    json_t *assignments = kube_field(workload->json, "status.admission.podSetAssignments");
    return json_object_get(json_array_get(assignments, 0), "flavors");
}

static json_t *flavor_named(const struct kueue *kueue, const json_t *name)
{
    return json_object_get(kueue->flavors, text_or_empty(json_string_value(name)));
}

bool workload_flavors_are_known(const struct kueue *kueue, const struct workload *workload)
{
    const char *resource;
    json_t *name;
    json_object_foreach (assigned_flavors(workload), resource, name)
        if (!flavor_named(kueue, name))
            return false;
    return true;
}

/* The value under a key, which is made if need be. */
static json_t *member(json_t *parent, const char *key, json_t *(*make)(void))
{
    json_t *value = json_object_get(parent, key);
    if (!value || json_is_null(value))
        json_object_set_new(parent, key, make());
    return json_object_get(parent, key);
}

static bool merge(json_t *parent, const char *key, json_t *additions)
{
    return !additions || json_object_update(member(parent, key, json_object), additions) == 0;
}

static bool add_toleration(json_t *spec, json_t *toleration)
{
    size_t index;
    json_t *present, *all = member(spec, "tolerations", json_array);
    json_array_foreach (all, index, present)
        if (json_equal(present, toleration))
            return true;
    return json_array_append(all, toleration) == 0;
}

static bool add_placement(json_t *pod, json_t *node_labels, json_t *tolerations)
{
    size_t index;
    json_t *toleration, *spec = json_object_get(pod, "spec");
    json_array_foreach (tolerations, index, toleration)
        if (!add_toleration(spec, toleration))
            return false;
    return merge(spec, "nodeSelector", node_labels);
}

/* What admission checks, such as a ProvisioningRequest, want on the pods. */
static bool add_updates(const struct workload *workload, json_t *pod)
{
    size_t index;
    json_t *check, *metadata = json_object_get(pod, "metadata");
    json_array_foreach (kube_field(workload->json, "status.admissionChecks"), index, check) {
        json_t *update = json_array_get(json_object_get(check, "podSetUpdates"), 0);
        if (!merge(metadata, "labels", json_object_get(update, "labels")) ||
            !merge(metadata, "annotations", json_object_get(update, "annotations")) ||
            !add_placement(pod, json_object_get(update, "nodeSelector"),
                           json_object_get(update, "tolerations")))
            return false;
    }
    return true;
}

bool workload_place_pod(const struct claim *claim, const struct workload *workload, json_t *pod)
{
    const char *resource;
    json_t *name, *metadata = json_object_get(pod, "metadata");
    json_object_foreach (assigned_flavors(workload), resource, name) {
        json_t *flavor = flavor_named(claim->kueue, name);
        if (!add_placement(pod, kube_field(flavor, "spec.nodeLabels"),
                           kube_field(flavor, "spec.tolerations")))
            return false;
    }
    json_t *labels = member(metadata, "labels", json_object);
    json_object_del(labels, "kueue.x-k8s.io/queue-name"); /* or Kueue would charge the pod again */
    return add_updates(workload, pod) &&
           json_object_set_new(labels, WORKLOAD_LABEL, json_string(workload_name(workload))) == 0;
}
