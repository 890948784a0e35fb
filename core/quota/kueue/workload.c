/* Reads and writes Kueue's Workloads. */
#include <stdlib.h>

#include "base/text.h"
#include "base/units.h"
#include "net/kube/pod_size.h"
#include "quota/kueue/internal.h"
#include <jansson.h>

const char *workload_name(const struct workload *workload)
{
    return kube_text(workload->json, "metadata.name");
}

struct workload *workload_find(const struct claim *claim, const char *name)
{
    list_each (workload, &claim->workloads, struct workload, link)
        if (text_equal(workload_name(workload), name))
            return workload;
    return NULL;
}

bool workload_observe(struct claim *claim, json_t *json)
{
    struct workload *workload = workload_find(claim, kube_text(json, "metadata.name"));
    if (!workload && !(workload = calloc(1, sizeof *workload)))
        return false;
    list_append(&claim->workloads, &workload->link);
    if (kube_version(json) < kube_version(workload->json))
        return true; /* the answer to a write was ahead of the watch */
    json_decref(workload->json);
    workload->json = json_incref(json);
    return true;
}

void workload_destroy(struct workload *workload)
{
    list_remove(&workload->link);
    json_decref(workload->json);
    g_free(workload);
}

/* A number of the first entry of a list. There is one pod set. */
static int first_number(const struct workload *workload, const char *list, const char *field)
{
    json_t *first = json_array_get(kube_field(workload->json, list), 0);
    return (int)json_integer_value(json_object_get(first, field));
}

int workload_asked(const struct workload *workload, const char *field)
{
    return first_number(workload, "spec.podSets", field);
}

/* Reclaimable pods count down from the number that was asked, not from the number admitted. */
int workload_held(const struct workload *workload)
{
    int admitted = first_number(workload, "status.admission.podSetAssignments", "count");
    int left = workload_asked(workload, "count") -
               first_number(workload, "status.reclaimablePods", "count");
    return admitted < left ? admitted : left;
}

const char *workload_eviction(const struct workload *workload)
{
    const char *const endings[] = {"Evicted", "Finished"};
    if (workload->gone || workload->deleted ||
        kube_text(workload->json, "metadata.deletionTimestamp"))
        return "its Workload was deleted";
    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++)
        if (kube_condition_holds(workload->json, endings[i]))
            return text_or_empty(kube_text(kube_condition(workload->json, endings[i]), "message"));
    bool admitted = kube_condition_holds(workload->json, "Admitted");
    return workload->counted && !admitted ? "its Workload is no longer admitted" : NULL;
}

static json_t *render_requests(const struct profile *profile)
{
    json_t *requests = json_object();
    for (size_t i = 0; i < profile->resources.count; i++) {
        const struct amount *amount = &profile->resources.items[i];
        json_t *quantity = json_string(quantity_format(amount->name, amount->value).text);
        if (json_object_set_new(requests, amount->name, quantity) != 0) {
            json_decref(requests);
            return NULL;
        }
    }
    return requests;
}

/* Only what Kueue needs to choose a flavor, and the image, without which a ProvisioningRequest
 * cannot be made from it. The rest of a template may be secret. */
static json_t *render_pod_spec(const struct profile *profile)
{
    json_t *template = json_loads(profile->launch, 0, NULL);
    json_t *spec = json_object_get(template, "spec"), *requests = render_requests(profile);
    const char *image = kube_text(size_executor_container(spec), "image");
    json_t *pod = !spec ? NULL
                        : json_pack("{s:s, s:[{s:s, s:s*, s:{s:O, s:O}}], s:O*, s:O*, s:O*}",
                                    "restartPolicy", "Never", "containers", "name", POD_SET,
                                    "image", image, "resources", "requests", requests, "limits",
                                    requests, "nodeSelector", json_object_get(spec, "nodeSelector"),
                                    "affinity", json_object_get(spec, "affinity"), "tolerations",
                                    json_object_get(spec, "tolerations"));
    json_decref(requests);
    json_decref(template);
    return pod;
}

json_t *workload_render(const struct claim *claim, const struct profile *profile,
                        const json_t *settings)
{
    json_int_t priority =
        json_integer_value(json_object_get(settings, "priority")) + profile->app->rank.priority;
    priority = priority > INT32_MAX ? INT32_MAX : priority;
    priority = priority < INT32_MIN ? INT32_MIN : priority;
    json_t *metadata = json_pack("{s:s+, s:{s:s, s:s, s:s}}", "generateName", claim->app, "-",
                                 "labels", LABEL_INSTANCE, claim->kueue->host.instance, LABEL_APP,
                                 claim->app, LABEL_PROFILE, claim->profile);
    json_t *pod_set =
        json_pack("{s:s, s:i, s:i, s:{s:o}}", "name", POD_SET, "count", claim->ask, "minCount",
                  claim->ask_least, "template", "spec", render_pod_spec(profile));
    return json_pack("{s:s, s:s, s:o, s:{s:s, s:I, s:[o]}}", "apiVersion", KUEUE_API_VERSION,
                     "kind", "Workload", "metadata", metadata, "spec", "queueName",
                     kube_text(settings, "local_queue"), "priority", priority, "podSets", pod_set);
}
