/* Strict reading of JSON from outside. Every error is ERROR_INVALID, or ERROR_TOO_LARGE for a
 * bound, and starts with the field's path: `profiles.0.min: expected an integer from 0 to 100000`.
 *
 * A field that is absent or null leaves *out alone and succeeds, so set the default first. Strings
 * and values are borrowed from the JSON. */
#pragma once

#include <jansson.h>

#include "base/amounts.h"
#include "base/error.h"
#include "base/names.h"

enum { JSON_DEPTH_MAX = 64 };

/* Reads one value of any type. It skips a byte-order mark, and refuses repeated keys and deep
 * nesting. */
json_t *json_parse(const char *bytes, size_t size, struct error *error);

/* An object that is being read. */
struct fields {
    json_t *object; /* NULL reads as empty */
    struct error *error;
    char path[160];
};

/* The keys that an object may have. Where one is expected, NULL allows any. */
#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* `path` is "" at the top. A NULL or null value opens as an empty object. */
bool fields_open(struct fields *fields, const json_t *value, const char *path,
                 const char *const *keys, struct error *error);

/* Opens the object under a key. */
bool fields_enter(const struct fields *fields, const char *key, const char *const *keys,
                  struct fields *inner);

/* Opens an item of the array under a key. */
bool fields_enter_item(const struct fields *fields, const char *key, size_t index,
                       const char *const *keys, struct fields *inner);

/* NULL if it is absent or null. */
json_t *field_value(const struct fields *fields, const char *key);

/* Fails with "PATH.KEY: MESSAGE". */
#define field_fail(...) (field_error(__VA_ARGS__), failed())
void field_error(const struct fields *fields, const char *key, enum error_kind kind,
                 const char *format, ...) PRINTF_LIKE(4);

bool field_required(const struct fields *fields, const char *key);
bool field_boolean(const struct fields *fields, const char *key, bool *out);
bool field_text(const struct fields *fields, const char *key, size_t size_max, const char **out);

/* The same into a heap string, as text_set(). */
bool field_copy(const struct fields *fields, const char *key, size_t size_max, char **slot);

/* These two take 4.0 as well as 4. A count is from 0. */
bool field_integer(const struct fields *fields, const char *key, int64_t least, int64_t most,
                   int64_t *out);
bool field_count(const struct fields *fields, const char *key, int most, int *out);

/* The index of one of `count` names. */
bool field_choice(const struct fields *fields, const char *key, const char *const *names,
                  size_t count, int *out);

/* "30s", or a number of seconds. */
bool field_duration(const struct fields *fields, const char *key, int64_t *out_ms);

/* "4Gi" or a number, in the units of base/units.h. */
bool field_quantity(const struct fields *fields, const char *key, const char *resource,
                    int64_t *out);

bool field_array(const struct fields *fields, const char *key, size_t count_max, json_t **out);

/* These two add to `out`, which the caller clears also after a failure. */
bool field_amounts(const struct fields *fields, const char *key, size_t count_max,
                   struct amounts *out);
bool field_pairs(const struct fields *fields, const char *key, size_t count_max, size_t size_max,
                 struct pairs *out);
