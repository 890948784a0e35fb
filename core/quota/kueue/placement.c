/* An admission only names flavors. Whoever makes the pods must send them to their nodes. */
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
static json_t *ensure(json_t *parent, const char *key, json_t *(*make)(void))
{
    json_t *value = json_object_get(parent, key);
    if (!value || json_is_null(value))
        json_object_set_new(parent, key, make());
    return json_object_get(parent, key);
}

static void merge(json_t *parent, const char *key, json_t *additions)
{
    if (additions)
        json_object_update(ensure(parent, key, json_object), additions);
}

static void add_toleration(json_t *spec, json_t *toleration)
{
    size_t index;
    json_t *present, *all = ensure(spec, "tolerations", json_array);
    json_array_foreach (all, index, present)
        if (json_equal(present, toleration))
            return;
    json_array_append(all, toleration);
}

static void add_placement(json_t *pod, json_t *node_labels, json_t *tolerations)
{
    size_t index;
    json_t *toleration, *spec = json_object_get(pod, "spec");
    json_array_foreach (tolerations, index, toleration)
        add_toleration(spec, toleration);
    merge(spec, "nodeSelector", node_labels);
}

void workload_place_pod(const struct kueue_claim *claim, const struct workload *workload,
                        json_t *pod)
{
    const char *resource;
    json_t *name, *check, *metadata = json_object_get(pod, "metadata");
    json_object_foreach (assigned_flavors(workload), resource, name) {
        json_t *flavor = flavor_named(claim->kueue, name);
        add_placement(pod, kube_field(flavor, "spec.nodeLabels"),
                      kube_field(flavor, "spec.tolerations"));
    }
    json_t *labels = ensure(metadata, "labels", json_object);
    json_object_del(labels, "kueue.x-k8s.io/queue-name"); /* or Kueue would charge the pod again */

    /* What admission checks, such as a ProvisioningRequest, want on the pods. */
    size_t index;
    json_array_foreach (kube_field(workload->json, "status.admissionChecks"), index, check) {
        json_t *update = json_array_get(json_object_get(check, "podSetUpdates"), 0);
        merge(metadata, "labels", json_object_get(update, "labels"));
        merge(metadata, "annotations", json_object_get(update, "annotations"));
        add_placement(pod, json_object_get(update, "nodeSelector"),
                      json_object_get(update, "tolerations"));
    }
    json_object_set_new(labels, WORKLOAD_LABEL, json_string(workload_name(workload)));
}
