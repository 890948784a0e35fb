/* It follows PodRequests() in Kubernetes' component-helpers, which ResourceQuota uses too. */
#include "net/kube/pod_size.h"

#include "base/text.h"
#include "base/units.h"
#include "net/kube/kube.h"

enum { CONTAINERS_MAX = 64, KINDS_MAX = 32 };

enum combination { SUM, GREATER, REPLACE };

static void combine(struct amounts *total, const struct amounts *part, enum combination how)
{
    for (size_t i = 0; i < part->count; i++) {
        const struct amount *amount = &part->items[i];
        int64_t before = amounts_get(total, amount->name, 0), after = amount->value;
        if (how == SUM)
            after += before;
        else if (how == GREATER)
            after = MAX(before, after);
        /* Kept from overflowing; the engine refuses such a size. */
        amounts_set(total, amount->name, MIN(after, QUANTITY_MAX));
    }
}

static bool add_amounts(const struct fields *fields, const char *key, struct amounts *total,
                        enum combination how)
{
    struct amounts part = {0};
    bool ok = field_amounts(fields, key, KINDS_MAX, &part);
    combine(total, &part, how);
    amounts_clear(&part);
    return ok;
}

static bool add_container(const struct fields *spec, const char *key, size_t index,
                          struct amounts *total)
{
    struct fields container, resources;
    if (!fields_enter_item(spec, key, index, NULL, &container))
        return false;
    if (!text_is_dns_label(kube_text(container.object, "name")))
        return field_fail(&container, "name", ERROR_INVALID, "expected a DNS label");
    struct amounts requests = {0};
    bool ok =
        fields_enter(&container, "resources", KEYS("limits", "requests", "claims"), &resources) &&
        add_amounts(&resources, "limits", &requests, REPLACE) &&
        add_amounts(&resources, "requests", &requests, REPLACE);
    combine(total, &requests, SUM);
    amounts_clear(&requests);
    return ok;
}

static bool is_sidecar(const json_t *init_container)
{
    return text_equal(kube_text(init_container, "restartPolicy"), "Always");
}

static bool add_containers(const struct fields *spec, struct amounts *size)
{
    json_t *containers = NULL, *init_containers = NULL;
    if (!field_array(spec, "containers", CONTAINERS_MAX, &containers))
        return false;
    if (json_array_size(containers) == 0)
        return field_fail(spec, "containers", ERROR_INVALID, "expected the executor's container");
    bool ok = field_array(spec, "initContainers", CONTAINERS_MAX, &init_containers);

    /* An init container runs beside the sidecars that come before it, which are in `size`. */
    struct amounts peak = {0};
    for (size_t i = 0; ok && i < json_array_size(init_containers); i++) {
        struct amounts step = {0};
        bool stays = is_sidecar(json_array_get(init_containers, i));
        ok = add_container(spec, "initContainers", i, stays ? size : &step);
        combine(&step, size, SUM);
        combine(&peak, &step, GREATER);
        amounts_clear(&step);
    }
    for (size_t i = 0; ok && i < json_array_size(containers); i++)
        ok = add_container(spec, "containers", i, size);
    combine(size, &peak, GREATER);
    amounts_clear(&peak);
    return ok;
}

/* The pod's own limits count only where nothing is requested. */
static bool apply_pod_resources(const struct fields *spec, struct amounts *size)
{
    struct fields resources;
    struct amounts limits = {0};
    bool ok = fields_enter(spec, "resources", NULL, &resources) &&
              add_amounts(&resources, "limits", &limits, REPLACE);
    combine(&limits, size, REPLACE);
    combine(size, &limits, REPLACE);
    amounts_clear(&limits);
    return ok && add_amounts(&resources, "requests", size, GREATER);
}

bool size_read(const struct fields *spec, struct amounts *size)
{
    static const char *const needed[] = {"cpu", "memory"};
    amounts_clear(size);
    if (!add_containers(spec, size) || !apply_pod_resources(spec, size))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(needed); i++)
        if (amounts_get(size, needed[i], 0) == 0)
            return field_fail(spec, "containers", ERROR_INVALID,
                              "set resources.requests.%s, so that the executor can be counted",
                              needed[i]);
    return add_amounts(spec, "overhead", size, SUM);
}

/* ---- The memory of a spec that has passed the above, or that the API server gave ---- */

int64_t size_bytes(const json_t *object, const char *path)
{
    const json_t *value = kube_field(object, path);
    struct error ignored;
    int64_t bytes = 0;
    bool ok = json_is_string(value)
                  ? quantity_parse("memory", json_string_value(value), &bytes, &ignored)
                  : quantity_from_number("memory", json_number_value(value), &bytes, &ignored);
    return ok ? bytes : 0;
}

struct pod_memory size_container_memory(const json_t *container)
{
    struct pod_memory memory = {.limit = size_bytes(container, "resources.limits.memory")};
    memory.request = kube_field(container, "resources.requests.memory")
                         ? size_bytes(container, "resources.requests.memory")
                         : memory.limit;
    return memory;
}

json_t *size_executor_container(const json_t *spec)
{
    json_t *containers = json_object_get(spec, "containers"), *container, *largest = NULL;
    size_t i;
    json_array_foreach (containers, i, container) {
        if (kube_find(json_object_get(container, "env"), "name", "SPARK_EXECUTOR_ID"))
            return container;
        if (!largest ||
            size_container_memory(container).request > size_container_memory(largest).request)
            largest = container;
    }
    return largest;
}

struct pod_memory size_grow_container(const json_t *spec, int64_t total)
{
    const json_t *executor = size_executor_container(spec);
    struct pod_memory own = size_container_memory(executor);
    if (!total)
        return own;
    int64_t request = total - size_bytes(spec, "overhead.memory");
    json_t *containers = json_object_get(spec, "containers"), *container;
    json_t *init_containers = json_object_get(spec, "initContainers");
    size_t i;
    json_array_foreach (containers, i, container)
        request -= container == executor ? 0 : size_container_memory(container).request;
    json_array_foreach (init_containers, i, container)
        request -= is_sidecar(container) ? size_container_memory(container).request : 0;
    return (struct pod_memory){request, own.limit ? own.limit + request - own.request : 0};
}
