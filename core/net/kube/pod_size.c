#include "net/kube/pod_size.h"

#include "base/text.h"
#include "base/units.h"
#include "net/kube/kube.h"

enum { CONTAINERS_MAX = 64, KINDS_MAX = 32 };

enum combination { SUM, GREATER, REPLACE };

static bool combine(struct amounts *total, const struct amounts *part, enum combination how,
                    struct error *error)
{
    for (size_t i = 0; i < part->count; i++) {
        const struct amount *amount = &part->items[i];
        int64_t before = amounts_get(total, amount->name, 0);
        int64_t after = amount->value + (how == SUM ? before : 0);
        if (how == GREATER && before > after)
            after = before;
        /* Kept from overflowing; the engine refuses such a size. */
        if (!amounts_set(total, amount->name, after < QUANTITY_MAX ? after : QUANTITY_MAX))
            return fail_memory(error);
    }
    return true;
}

static bool add_amounts(const struct fields *fields, const char *key, struct amounts *total,
                        enum combination how)
{
    struct amounts part = {0};
    bool ok =
        field_amounts(fields, key, KINDS_MAX, &part) && combine(total, &part, how, fields->error);
    amounts_clear(&part);
    return ok;
}

static bool add_container(const struct fields *spec, const char *key, size_t index,
                          struct amounts *total)
{
    struct fields container, resources;
    struct amounts requests = {0};
    bool ok =
        fields_enter_item(spec, key, index, NULL, &container) &&
        (text_is_dns_label(kube_text(container.object, "name")) ||
         field_fail(&container, "name", ERROR_INVALID, "expected a DNS label")) &&
        fields_enter(&container, "resources", KEYS("limits", "requests", "claims"), &resources) &&
        add_amounts(&resources, "limits", &requests, REPLACE) &&
        add_amounts(&resources, "requests", &requests, REPLACE) &&
        combine(total, &requests, SUM, spec->error);
    amounts_clear(&requests);
    return ok;
}

static bool is_sidecar(const json_t *init_container)
{
    return text_equal(kube_text(init_container, "restartPolicy"), "Always");
}

/* An init step runs beside the sidecars that come before it. */
static bool add_init_containers(const struct fields *spec, struct amounts *sidecars,
                                struct amounts *peak)
{
    json_t *containers = NULL;
    bool ok = field_array(spec, "initContainers", CONTAINERS_MAX, &containers);
    for (size_t i = 0; ok && i < json_array_size(containers); i++) {
        struct amounts step = {0};
        if (is_sidecar(json_array_get(containers, i)))
            ok = add_container(spec, "initContainers", i, sidecars);
        else
            ok = add_container(spec, "initContainers", i, &step) &&
                 combine(&step, sidecars, SUM, spec->error) &&
                 combine(peak, &step, GREATER, spec->error);
        amounts_clear(&step);
    }
    return ok;
}

static bool add_containers(const struct fields *spec, struct amounts *size)
{
    json_t *containers = NULL;
    struct amounts peak = {0};
    bool ok =
        field_array(spec, "containers", CONTAINERS_MAX, &containers) &&
        (json_array_size(containers) > 0 ||
         field_fail(spec, "containers", ERROR_INVALID, "expected the executor's container")) &&
        add_init_containers(spec, size, &peak);
    for (size_t i = 0; ok && i < json_array_size(containers); i++)
        ok = add_container(spec, "containers", i, size);
    ok = ok && combine(size, &peak, GREATER, spec->error);
    amounts_clear(&peak);
    return ok;
}

/* The pod's own limits count only where nothing is requested. */
static bool apply_pod_resources(const struct fields *spec, struct amounts *size)
{
    struct fields resources;
    struct amounts limits = {0};
    bool ok = fields_enter(spec, "resources", NULL, &resources) &&
              add_amounts(&resources, "limits", &limits, REPLACE) &&
              combine(&limits, size, REPLACE, spec->error) &&
              combine(size, &limits, REPLACE, spec->error) &&
              add_amounts(&resources, "requests", size, GREATER);
    amounts_clear(&limits);
    return ok;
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

struct memory size_container_memory(const json_t *container)
{
    struct memory memory = {.limit = size_bytes(container, "resources.limits.memory")};
    memory.request = kube_field(container, "resources.requests.memory")
                         ? size_bytes(container, "resources.requests.memory")
                         : memory.limit;
    return memory;
}

static bool has_executor_id(const json_t *container)
{
    json_t *variables = json_object_get(container, "env"), *variable;
    size_t i;
    json_array_foreach (variables, i, variable)
        if (text_equal(kube_text(variable, "name"), "SPARK_EXECUTOR_ID"))
            return true;
    return false;
}

json_t *size_executor_container(const json_t *spec)
{
    json_t *containers = json_object_get(spec, "containers"), *container, *largest = NULL;
    size_t i;
    json_array_foreach (containers, i, container) {
        if (has_executor_id(container))
            return container;
        if (!largest ||
            size_container_memory(container).request > size_container_memory(largest).request)
            largest = container;
    }
    return largest;
}

struct memory size_grow_container(const json_t *spec, int64_t total)
{
    const json_t *executor = size_executor_container(spec);
    struct memory own = size_container_memory(executor);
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
    return (struct memory){request, own.limit ? own.limit + request - own.request : 0};
}
