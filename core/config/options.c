/* Checks values against the lists of option.h, and converts them. Each converter returns a new
 * reference, or NULL with the error set. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/text.h"
#include "base/units.h"
#include "config/loader.h"

/* A value and where it stands. */
struct item {
    const struct loader *loader;
    const struct place *place;
    json_t *value;
};

typedef json_t *converter(struct item item, const struct option_spec *spec);

static json_t *allocated(struct item item, json_t *value)
{
    if (!value)
        (void)fail_memory(item.loader->error);
    return value;
}

static json_t *expected(struct item item, const char *what)
{
    char found[80];
    json_t *value = item.value;
    if (json_is_string(value))
        text_format(found, sizeof found, "\"%.60s\"", json_string_value(value));
    else if (json_is_number(value))
        text_format(found, sizeof found, "%.15g", json_number_value(value));
    else if (json_is_boolean(value))
        text_format(found, sizeof found, "%s", json_is_true(value) ? "true" : "false");
    else
        text_format(found, sizeof found, "%s", json_is_array(value) ? "a list" : "a table");
    loader_error(item.loader, item.place, "expected %s, found %s", what, found);
    return NULL;
}

/* For a value that one of base/units.h has read, or has failed to. */
static json_t *parsed(struct item item, bool ok, const int64_t *value)
{
    if (ok)
        return allocated(item, json_integer(*value));
    (void)fail_here(item.loader, item.place);
    return NULL;
}

static json_t *convert_boolean(struct item item, const struct option_spec *spec)
{
    (void)spec;
    return json_is_boolean(item.value) ? item.value : expected(item, "true or false");
}

static json_t *convert_integer(struct item item, const struct option_spec *spec)
{
    double number = json_number_value(item.value);
    bool is_count = spec->type == OPTION_COUNT;
    if (!json_is_number(item.value) || number != floor(number) || (is_count && number < 0))
        return expected(item, is_count ? "a whole number from 0" : "a whole number");
    if (fabs(number) > INT_MAX)
        return expected(item, "a number within 2147483647 of 0");
    return allocated(item, json_integer((json_int_t)number));
}

static json_t *convert_number(struct item item, const struct option_spec *spec)
{
    (void)spec;
    if (json_number_value(item.value) <= 0)
        return expected(item, "a number above 0");
    return allocated(item, json_real(json_number_value(item.value)));
}

static json_t *convert_string(struct item item, const struct option_spec *spec)
{
    if (!spec->choices)
        return json_is_string(item.value) ? json_incref(item.value) : expected(item, "a string");
    struct buffer known = {0};
    for (const char *const *choice = spec->choices; *choice; choice++) {
        if (json_is_string(item.value) && text_equal(*choice, json_string_value(item.value))) {
            buffer_clear(&known);
            return json_incref(item.value);
        }
        buffer_printf(&known, "%s\"%s\"",
                      known.size == 0 ? ""
                      : choice[1]     ? ", "
                                      : " or ",
                      *choice);
    }
    expected(item, text_or_empty(known.data));
    buffer_clear(&known);
    return NULL;
}

static json_t *convert_path(struct item item, const struct option_spec *spec)
{
    (void)spec;
    if (json_string_length(item.value) == 0)
        return expected(item, "a path");
    char *path = path_from(item.loader->config->folder, json_string_value(item.value));
    json_t *value = allocated(item, path ? json_string_nocheck(path) : NULL);
    g_free(path);
    return value;
}

static json_t *convert_duration(struct item item, const struct option_spec *spec)
{
    (void)spec;
    int64_t ms;
    if (!json_is_string(item.value))
        return expected(item, "a duration with its unit, such as \"30s\"");
    return parsed(item, duration_parse(json_string_value(item.value), &ms, item.loader->error),
                  &ms);
}

/* In a table of amounts, the key names the resource. */
static json_t *convert_quantity(struct item item, const struct option_spec *spec)
{
    const char *resource = spec->type == OPTION_BYTES ? "memory" : item.place->key;
    struct error *error = item.loader->error;
    int64_t value;
    if (json_is_string(item.value))
        return parsed(item, quantity_parse(resource, json_string_value(item.value), &value, error),
                      &value);
    if (!json_is_number(item.value))
        return expected(item, "a number, or a quantity such as \"4Gi\"");
    return parsed(
        item, quantity_from_number(resource, json_number_value(item.value), &value, error), &value);
}

static bool put(struct item item, json_t *container, const char *key, json_t *value)
{
    if (!value)
        return false;
    int status =
        key ? json_object_set_new(container, key, value) : json_array_append_new(container, value);
    return status == 0 || fail_memory(item.loader->error);
}

static json_t *kept_if(bool ok, json_t *value)
{
    if (ok)
        return value;
    json_decref(value);
    return NULL;
}

static json_t *convert_map(struct item item, const struct option_spec *spec, converter *convert)
{
    if (!json_is_object(item.value))
        return expected(item, "a table of the form { name = value }");
    json_t *out = allocated(item, json_object()), *value;
    const char *key;
    bool ok = out;
    json_object_foreach (item.value, key, value) {
        struct item member = {item.loader, KEY_AT(item.place, key), value};
        ok = ok && put(item, out, key, convert(member, spec));
    }
    return kept_if(ok, out);
}

static json_t *convert_list(struct item item, const struct option_spec *spec, converter *convert)
{
    /* Lua has one empty table for both. */
    bool is_empty = json_is_object(item.value) && json_object_size(item.value) == 0;
    if (!json_is_array(item.value) && !is_empty)
        return expected(item, "a list of the form { a, b }");
    json_t *out = allocated(item, json_array());
    bool ok = out;
    for (size_t i = 0; ok && i < json_array_size(item.value); i++) {
        struct item member = {item.loader, ITEM_AT(item.place, i), json_array_get(item.value, i)};
        ok = put(item, out, NULL, convert(member, spec));
    }
    return kept_if(ok, out);
}

static json_t *convert_amounts(struct item item, const struct option_spec *spec)
{
    return convert_map(item, spec, convert_quantity);
}

static json_t *convert_table(struct item item, const struct option_spec *spec)
{
    return options_check(item.loader, item.place, spec->fields, item.value);
}

static json_t *convert_any(struct item item, const struct option_spec *spec)
{
    (void)spec;
    return allocated(item, json_deep_copy(item.value));
}

static json_t *convert_option(struct item item, const struct option_spec *spec)
{
    static converter *const converters[] = {
        [OPTION_BOOLEAN] = convert_boolean,   [OPTION_INTEGER] = convert_integer,
        [OPTION_COUNT] = convert_integer,     [OPTION_NUMBER] = convert_number,
        [OPTION_STRING] = convert_string,     [OPTION_PATH] = convert_path,
        [OPTION_DURATION] = convert_duration, [OPTION_BYTES] = convert_quantity,
        [OPTION_AMOUNTS] = convert_amounts,   [OPTION_TABLE] = convert_table,
        [OPTION_ANY] = convert_any,
    };
    converter *convert = converters[spec->type];
    if (spec->shape == OPTION_LIST)
        return convert_list(item, spec, convert);
    return spec->shape == OPTION_MAP ? convert_map(item, spec, convert) : convert(item, spec);
}

json_t *option_check(const struct loader *loader, const struct place *place,
                     const struct option_spec *spec, json_t *value)
{
    return convert_option((struct item){loader, place, value}, spec);
}

static const struct option_spec *find_spec(struct item item, const struct option_spec *specs)
{
    const struct place *table = item.place->parent;
    struct suggestion suggestion = {.word = item.place->key};
    char known[256] = "";
    for (const struct option_spec *spec = specs; spec && spec->name; spec++) {
        if (text_equal(spec->name, item.place->key))
            return spec;
        suggestion_offer(&suggestion, spec->name);
        size_t used = strlen(known);
        text_format(known + used, sizeof known - used, "%s%s", used ? ", " : "; it takes ",
                    spec->name);
    }
    const char *hint = suggestion.best ? suggestion_hint(&suggestion) : table ? known : "";
    error_set(item.loader->error, ERROR_INVALID, "unknown key \"%s\"%s%s%s", item.place->key,
              table ? " in " : "", place_format(table).text, hint);
    loader_locate(item.loader, item.place);
    return NULL;
}

json_t *options_check(const struct loader *loader, const struct place *place,
                      const struct option_spec *specs, json_t *table)
{
    struct item item = {loader, place, table};
    if (!json_is_object(table))
        return expected(item, "a table of the form { key = value }");
    json_t *out = allocated(item, json_object()), *value;
    const char *key;
    bool ok = out;
    json_object_foreach (table, key, value) {
        struct item member = {loader, KEY_AT(place, key), value};
        const struct option_spec *spec = ok ? find_spec(member, specs) : NULL;
        ok = spec && put(item, out, key, convert_option(member, spec));
    }
    for (const struct option_spec *spec = specs; ok && spec && spec->name; spec++)
        if (spec->required && !json_object_get(table, spec->name))
            ok = fail_at(loader, place, "it needs the key \"%s\"", spec->name);
    return kept_if(ok, out);
}
