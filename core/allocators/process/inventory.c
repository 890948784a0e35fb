#include "allocators/process/inventory.h"

#include <inttypes.h>
#include <string.h>

#include "allocators/launch/addresses.h"
#include "base/json/fields.h"
#include "base/json/writer.h"
#include "base/text.h"
#include "base/units.h"

enum { ADDRESSES_MAX = 1024 };

const struct option_spec inventory_options[] = {
    {.name = "addresses", .type = OPTION_STRING, .shape = OPTION_LIST},
    {.name = "discovery_script", .type = OPTION_PATH},
    {0},
};

static bool read_addresses(const json_t *list, struct names *addresses, struct error *error)
{
    if (!json_is_array(list) || json_array_size(list) > ADDRESSES_MAX)
        return fail(error, ERROR_INVALID, "\"addresses\" must be a list of up to %d strings",
                    ADDRESSES_MAX);
    size_t index;
    const json_t *item;
    json_array_foreach (list, index, item) {
        const char *address = text_or_empty(json_string_value(item));
        if (!*address || strlen(address) >= ADDRESS_SIZE_MAX || strpbrk(address, ", \t\r\n"))
            return fail(error, ERROR_INVALID,
                        "address %zu must be a short string with no comma or space", index + 1);
        if (names_contain(addresses, address))
            return fail(error, ERROR_INVALID, "address %s is listed twice", address);
        if (!names_add(addresses, address))
            return fail_memory(error);
    }
    return true;
}

static bool read_discovered(const GString *output, const char *resource, struct names *addresses,
                            struct error *error)
{
    json_t *found = json_parse(output->str, output->len, error);
    bool ok = text_equal(option_text(found, "name", NULL), resource)
                  ? read_addresses(json_object_get(found, "addresses"), addresses, error)
                  : fail(error, ERROR_INVALID,
                         "it must print {\"name\": \"%s\", \"addresses\": [\"0\", ...]}", resource);
    json_decref(found);
    return ok;
}

static bool discover(const char *script, const char *resource, struct names *addresses,
                     struct error *error)
{
    struct child child = {.argv = (char *[]){(char *)script, NULL}, .timeout_ms = 30 * SECOND_MS};
    struct child_result result;
    bool ok = child_run(&child, &result, error) &&
              (result.status == 0 || child_fail(script, &result, error)) &&
              (read_discovered(result.output, resource, addresses, error) ||
               fail_within(error, "%s", script));
    child_result_clear(&result);
    return ok;
}

static bool list_addresses(const char *resource, const json_t *source, struct names *addresses,
                           struct error *error)
{
    const char *script = option_text(source, "discovery_script", NULL);
    const json_t *listed = json_object_get(source, "addresses");
    bool ok;
    if (!script == !listed)
        ok = fail(error, ERROR_INVALID, "give either addresses or a discovery_script");
    else if (script)
        ok = discover(script, resource, addresses, error);
    else
        ok = read_addresses(listed, addresses, error);
    return ok || fail_within(error, "allocators.process.resources.%s", resource);
}

bool inventory_count(const json_t *options, struct amounts *counts, struct error *error)
{
    const char *resource;
    const json_t *source;
    json_object_foreach (json_object_get(options, "resources"), resource, source) {
        struct names addresses = {0};
        bool ok = list_addresses(resource, source, &addresses, error) &&
                  (amounts_set(counts, resource, (int64_t)addresses.count) || fail_memory(error));
        names_clear(&addresses);
        if (!ok)
            return false;
    }
    return true;
}

static bool pick(const char *resource, int64_t needed, const struct names *all, const char *held,
                 struct pairs *assigned, struct error *error)
{
    struct buffer list = {0};
    int64_t picked = 0;
    for (size_t i = 0; i < all->count && picked < needed; i++)
        if (!addresses_contain(held, all->items[i]))
            buffer_printf(&list, "%s%s", picked++ ? "," : "", all->items[i]);
    bool ok = picked == needed
                  ? (!list.failed && pairs_set(assigned, resource, list.data)) || fail_memory(error)
                  : fail(error, ERROR_NO_ROOM,
                         "too few %s addresses: an executor needs %" PRId64
                         ", and this machine has %zu, with %" PRId64 " free",
                         resource, needed, all->count, picked);
    buffer_clear(&list);
    return ok;
}

bool inventory_assign(const struct launch *launch, const struct pairs *held, struct pairs *assigned,
                      struct error *error)
{
    const char *resource;
    const json_t *source;
    json_object_foreach (json_object_get(launch->options, "resources"), resource, source) {
        int64_t needed = amounts_get(&launch->resources, resource, 0);
        struct names all = {0};
        bool ok = needed == 0 ||
                  (list_addresses(resource, source, &all, error) &&
                   pick(resource, needed, &all, pairs_get(held, resource), assigned, error));
        names_clear(&all);
        if (!ok)
            return false;
    }
    return true;
}

void inventory_write_file(const struct pairs *assigned, struct buffer *out)
{
    put_array(out, NULL);
    for (size_t i = 0; i < assigned->count; i++) {
        put_object(out, NULL);
        put_object(out, "id");
        put_text(out, "componentName", "spark.executor");
        put_text(out, "resourceName", assigned->items[i].key);
        end_object(out);
        put_array(out, "addresses");
        const char *list = assigned->items[i].value;
        for (char address[ADDRESS_SIZE_MAX]; addresses_next(&list, address);)
            put_text(out, NULL, address);
        end_array(out);
        end_object(out);
    }
    end_array(out);
}
