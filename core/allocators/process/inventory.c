/* This machine's GPUs and other resources with addresses: the option `resources`. A discovery
 * script is run again for each launch, so a device that has failed is no longer given out. */
#include <inttypes.h>

#include "allocators/process/internal.h"
#include "base/json/fields.h"
#include "base/text.h"
#include "base/units.h"

enum { ADDRESSES_MAX = 1024, ADDRESS_SIZE_MAX = 128 };

static bool read_addresses(const json_t *list, struct names *addresses, struct error *error)
{
    if (!json_is_array(list) || json_array_size(list) > ADDRESSES_MAX)
        return fail(error, ERROR_INVALID, "\"addresses\" must be a list of up to %d strings",
                    ADDRESSES_MAX);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *address = text_or_empty(json_string_value(json_array_get(list, i)));
        if (!*address || strlen(address) >= ADDRESS_SIZE_MAX || strpbrk(address, ", \t\r\n"))
            return fail(error, ERROR_INVALID,
                        "address %zu must be a short string with no comma or space", i + 1);
        if (names_contain(addresses, address))
            return fail(error, ERROR_INVALID, "address %s is listed twice", address);
        names_add(addresses, address);
    }
    return true;
}

/* `source` is the resource's table in the options. */
static bool list_addresses(const char *resource, const json_t *source, struct names *addresses,
                           struct error *error)
{
    const char *script = option_text(source, "discovery_script", NULL);
    const json_t *listed = json_object_get(source, "addresses");
    if (!script == !listed)
        return fail(error, ERROR_INVALID, "give either addresses or a discovery_script");
    if (listed)
        return read_addresses(listed, addresses, error);

    struct child child = {.argv = (char *[]){(char *)script, NULL}, .timeout_ms = 30 * SECOND_MS};
    g_auto(child_result) result = {0};
    if (!child_run(&child, &result, error))
        return false;
    if (result.status != 0)
        return child_fail(script, &result, error);
    json_auto_t *found = json_parse(result.output->str, result.output->len, error);
    if (!text_equal(option_text(found, "name", NULL), resource))
        return fail(error, ERROR_INVALID,
                    "%s: it must print {\"name\": \"%s\", \"addresses\": [\"0\", ...]}", script,
                    resource);
    if (!read_addresses(json_object_get(found, "addresses"), addresses, error))
        return fail_within(error, "%s", script);
    return true;
}

/* Two allocators may list the same devices, so the larger count holds and not the sum. */
bool inventory_count(const json_t *options, struct amounts *counts, struct error *error)
{
    const char *resource;
    const json_t *source;
    json_object_foreach (json_object_get(options, "resources"), resource, source) {
        struct names all = {0};
        bool ok = list_addresses(resource, source, &all, error);
        int64_t count = (int64_t)all.count;
        names_clear(&all);
        if (!ok)
            return fail_within(error, "a process allocator's resources.%s", resource);
        amounts_set(counts, resource, MAX(count, amounts_get(counts, resource, 0)));
    }
    return true;
}

bool inventory_pick(struct process_run *run, struct error *error)
{
    const char *resource;
    const json_t *source;
    json_object_foreach (json_object_get(run->launch->options, "resources"), resource, source) {
        int64_t needed = amounts_get(&run->launch->resources, resource, 0), picked = 0;
        if (needed == 0)
            continue;
        struct names all = {0};
        bool ok = list_addresses(resource, source, &all, error);
        g_auto(GStrv) held = g_strsplit(text_or_empty(pairs_get(&run->held, resource)), ",", -1);
        g_autoptr(GString) list = g_string_new("");
        for (size_t i = 0; i < all.count && picked < needed; i++)
            if (!g_strv_contains((const char *const *)held, all.items[i]))
                g_string_append_printf(list, "%s%s", picked++ ? "," : "", all.items[i]);
        size_t total = all.count;
        names_clear(&all);
        if (!ok)
            return fail_within(error, "allocators.%s.resources.%s", run->process->common.base.name,
                               resource);
        if (picked < needed)
            return fail(error, ERROR_NO_ROOM,
                        "too few %s addresses: an executor needs %" PRId64
                        ", and this machine has %zu, with %" PRId64 " free",
                        resource, needed, total, picked);
        pairs_set(&run->picked, resource, list->str);
    }
    return true;
}
