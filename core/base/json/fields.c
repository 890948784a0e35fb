/* Each reader checks the type first and the bounds second, and puts the path before its error. */
#include "base/json/fields.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "base/units.h"

enum { KEY_SIZE_MAX = 317 }; /* the longest name that Kubernetes gives a label or a resource */

/* Looks at the bytes, so that a deep document is refused before anything recurses into it. */
static bool nests_too_deep(const char *bytes, size_t size)
{
    int depth = 0;
    bool in_string = false;
    for (size_t i = 0; i < size && depth <= JSON_DEPTH_MAX; i++) {
        if (bytes[i] == '"')
            in_string = !in_string;
        else if (in_string)
            i += bytes[i] == '\\';
        else
            depth += (bytes[i] == '{' || bytes[i] == '[') - (bytes[i] == '}' || bytes[i] == ']');
    }
    return depth > JSON_DEPTH_MAX;
}

/* Out of memory, jansson would drop bytes or blame the text. This makes it abort, as GLib does. */
__attribute__((constructor)) static void use_glib_allocator(void)
{
    json_set_alloc_funcs(g_malloc, free);
}

json_t *json_parse(const char *bytes, size_t size, struct error *error)
{
    if (size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0) {
        bytes += 3;
        size -= 3;
    }
    if (nests_too_deep(bytes, size)) {
        error_set(error, ERROR_INVALID, "the JSON is nested more than %d deep", JSON_DEPTH_MAX);
        return NULL;
    }
    json_error_t why;
    json_t *value = json_loadb(bytes, size, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &why);
    if (value)
        return value;
    /* jansson ends its message with a piece of the input, which may be a secret. */
    char *quote = strstr(why.text, " near '");
    if (quote)
        *quote = '\0';
    if (json_error_code(&why) == json_error_null_character)
        error_set(error, ERROR_INVALID, "a string at line %d holds \\u0000: remove it", why.line);
    else
        error_set(error, ERROR_INVALID, "malformed JSON at line %d, column %d: %s", why.line,
                  why.column, why.text);
    return NULL;
}

static const char *kind_of(const json_t *value)
{
    static const char *const kinds[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "an array", [JSON_STRING] = "a string",
        [JSON_INTEGER] = "a number", [JSON_REAL] = "a number",  [JSON_TRUE] = "true",
        [JSON_FALSE] = "false",      [JSON_NULL] = "null",
    };
    return kinds[json_typeof(value)];
}

static const char *dot(const struct fields *fields)
{
    return fields->path[0] ? "." : "";
}

/* Puts the field's path before the error that is already set. */
static bool fail_at(const struct fields *fields, const char *key)
{
    return fail_within(fields->error, "%s%s%s", fields->path, dot(fields), key);
}

void field_error(const struct fields *fields, const char *key, enum error_kind kind,
                 const char *format, ...)
{
    char message[sizeof fields->error->message];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(message, sizeof message, format, arguments);
    va_end(arguments);
    error_set(fields->error, kind, "%s", message);
    fail_at(fields, key);
}

static bool fail_type(const struct fields *fields, const char *key, const char *expected)
{
    return field_fail(fields, key, ERROR_INVALID, "expected %s, not %s", expected,
                      kind_of(json_object_get(fields->object, key)));
}

/* The caller has set the path and the error. */
static bool open_value(struct fields *fields, const json_t *value, const char *const *keys)
{
    fields->object = NULL;
    if (!value || json_is_null(value))
        return true;
    if (!json_is_object(value))
        return fail(fields->error, ERROR_INVALID, "%s%sexpected an object, not %s", fields->path,
                    fields->path[0] ? ": " : "", kind_of(value));
    fields->object = (json_t *)value; /* jansson cannot walk a const object */
    if (!keys)
        return true;
    const char *key;
    json_t *member;
    json_object_foreach (fields->object, key, member) {
        if (g_strv_contains(keys, key))
            continue;
        struct suggestion suggestion = {.word = key};
        for (const char *const *known = keys; *known; known++)
            suggestion_offer(&suggestion, *known);
        return field_fail(fields, key, ERROR_INVALID, "unknown field%s",
                          suggestion_hint(&suggestion));
    }
    return true;
}

bool fields_open(struct fields *fields, const json_t *value, const char *path,
                 const char *const *keys, struct error *error)
{
    fields->error = error;
    text_copy(fields->path, sizeof fields->path, path);
    return open_value(fields, value, keys);
}

bool fields_enter(const struct fields *fields, const char *key, const char *const *keys,
                  struct fields *inner)
{
    inner->error = fields->error;
    char *end = g_stpcpy(inner->path, fields->path); /* without printf: every request comes here */
    if (end > inner->path && end + 1 < inner->path + sizeof inner->path)
        *end++ = '.';
    text_copy(end, (size_t)(inner->path + sizeof inner->path - end), key);
    return open_value(inner, field_value(fields, key), keys);
}

bool fields_enter_item(const struct fields *fields, const char *key, size_t index,
                       const char *const *keys, struct fields *inner)
{
    inner->error = fields->error;
    text_format(inner->path, sizeof inner->path, "%s%s%s[%zu]", fields->path, dot(fields), key,
                index);
    return open_value(inner, json_array_get(field_value(fields, key), index), keys);
}

json_t *field_value(const struct fields *fields, const char *key)
{
    json_t *value = json_object_get(fields->object, key);
    return json_is_null(value) ? NULL : value;
}

bool field_required(const struct fields *fields, const char *key)
{
    return field_value(fields, key) || field_fail(fields, key, ERROR_INVALID, "is required");
}

bool field_boolean(const struct fields *fields, const char *key, bool *out)
{
    const json_t *value = field_value(fields, key);
    if (!value)
        return true;
    if (!json_is_boolean(value))
        return fail_type(fields, key, "true or false");
    *out = json_is_true(value);
    return true;
}

bool field_text(const struct fields *fields, const char *key, size_t size_max, const char **out)
{
    const json_t *value = field_value(fields, key);
    if (!value)
        return true;
    if (!json_is_string(value))
        return fail_type(fields, key, "a string");
    if (json_string_length(value) > size_max)
        return field_fail(fields, key, ERROR_TOO_LARGE, "is longer than %zu bytes", size_max);
    *out = json_string_value(value);
    return true;
}

bool field_copy(const struct fields *fields, const char *key, size_t size_max, char **slot)
{
    const char *text = *slot;
    if (!field_text(fields, key, size_max, &text))
        return false;
    text_set(slot, text);
    return true;
}

bool field_integer(const struct fields *fields, const char *key, int64_t least, int64_t most,
                   int64_t *out)
{
    const json_t *value = field_value(fields, key);
    if (!value)
        return true;
    if (!json_is_number(value))
        return fail_type(fields, key, "an integer");
    /* Beyond 2^53 a double no longer holds every integer. */
    double real = json_real_value(value); /* 0 for an integer */
    bool is_whole = real == floor(real) && fabs(real) <= 0x1p53;
    int64_t number = json_is_real(value) && is_whole ? (int64_t)real : json_integer_value(value);
    if (!is_whole || number < least || number > most)
        return field_fail(fields, key, ERROR_INVALID,
                          "expected an integer from %" PRId64 " to %" PRId64 ", not %.15g", least,
                          most, json_number_value(value));
    *out = number;
    return true;
}

bool field_count(const struct fields *fields, const char *key, int most, int *out)
{
    int64_t number = *out;
    if (!field_integer(fields, key, 0, most, &number))
        return false;
    *out = (int)number;
    return true;
}

bool field_choice(const struct fields *fields, const char *key, const char *const *names,
                  size_t count, int *out)
{
    const char *text = NULL;
    if (!field_text(fields, key, KEY_SIZE_MAX, &text))
        return false;
    if (!text)
        return true;
    for (size_t i = 0; i < count; i++) {
        if (text_equal(names[i], text)) {
            *out = (int)i;
            return true;
        }
    }
    g_autoptr(GString) list = g_string_new("");
    for (size_t i = 0; i < count; i++)
        g_string_append_printf(list, "%s\"%s\"", i ? ", " : "", text_or_empty(names[i]));
    return field_fail(fields, key, ERROR_INVALID, "\"%s\" is not one of %s", text, list->str);
}

bool field_duration(const struct fields *fields, const char *key, int64_t *out_ms)
{
    const json_t *value = field_value(fields, key);
    if (!value)
        return true;
    char seconds[48];
    const char *text = json_string_value(value);
    if (json_is_number(value))
        text = text_format(seconds, sizeof seconds, "%.3fs", json_number_value(value));
    if (!text)
        return fail_type(fields, key, "a duration such as \"30s\"");
    return duration_parse(text, out_ms, fields->error) || fail_at(fields, key);
}

bool field_quantity(const struct fields *fields, const char *key, const char *resource,
                    int64_t *out)
{
    const json_t *value = field_value(fields, key);
    if (!value)
        return true;
    if (json_is_string(value))
        return quantity_parse(resource, json_string_value(value), out, fields->error) ||
               fail_at(fields, key);
    if (json_is_number(value))
        return quantity_from_number(resource, json_number_value(value), out, fields->error) ||
               fail_at(fields, key);
    return fail_type(fields, key, "a quantity");
}

bool field_array(const struct fields *fields, const char *key, size_t count_max, json_t **out)
{
    json_t *value = field_value(fields, key);
    if (!value)
        return true;
    if (!json_is_array(value))
        return fail_type(fields, key, "an array");
    if (json_array_size(value) > count_max)
        return field_fail(fields, key, ERROR_TOO_LARGE, "has more than %zu items", count_max);
    *out = value;
    return true;
}

/* Opens an object whose keys the user chooses, and checks their number and length. */
static bool enter_map(const struct fields *fields, const char *key, size_t count_max,
                      struct fields *map)
{
    if (!fields_enter(fields, key, NULL, map))
        return false;
    if (json_object_size(map->object) > count_max)
        return field_fail(fields, key, ERROR_TOO_LARGE, "has more than %zu entries", count_max);
    const char *name;
    json_t *value;
    json_object_foreach (map->object, name, value) {
        if (!*name || strlen(name) > KEY_SIZE_MAX)
            return field_fail(fields, key, ERROR_INVALID, "each name must have 1 to %d bytes",
                              KEY_SIZE_MAX);
        if (json_is_null(value))
            return field_fail(map, name, ERROR_INVALID, "is null: give a value or leave it out");
    }
    return true;
}

bool field_amounts(const struct fields *fields, const char *key, size_t count_max,
                   struct amounts *out)
{
    struct fields map;
    if (!enter_map(fields, key, count_max, &map))
        return false;
    const char *name;
    json_t *value;
    json_object_foreach (map.object, name, value) {
        int64_t amount = 0;
        if (!field_quantity(&map, name, name, &amount))
            return false;
        amounts_set(out, name, amount);
    }
    return true;
}

bool field_pairs(const struct fields *fields, const char *key, size_t count_max, size_t size_max,
                 struct pairs *out)
{
    struct fields map;
    if (!enter_map(fields, key, count_max, &map))
        return false;
    const char *name;
    json_t *value;
    json_object_foreach (map.object, name, value) {
        const char *text = "";
        if (!field_text(&map, name, size_max, &text))
            return false;
        pairs_set(out, name, text);
    }
    return true;
}
