/* Writes JSON straight into a string. It builds no tree, which matters on the path of every
 * request.
 *
 * `key` names the member inside an object; it is NULL inside an array and at the top. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/names.h"

void put_object(GString *out, const char *key);
void end_object(GString *out);
void put_array(GString *out, const char *key);
void end_array(GString *out);

void put_null(GString *out, const char *key);
void put_boolean(GString *out, const char *key, bool value);
void put_integer(GString *out, const char *key, int64_t value);

/* To 15 digits. What is not finite becomes null. */
void put_number(GString *out, const char *key, double value);

/* NULL becomes "". Bytes that are not UTF-8 become '?'. */
void put_text(GString *out, const char *key, const char *text);

/* These three give null for "none": an empty text, a negative count, a time of 0. */
void put_text_or_null(GString *out, const char *key, const char *text);
void put_count(GString *out, const char *key, int64_t count);
void put_time(GString *out, const char *key, int64_t ms); /* as seconds */

void put_pairs(GString *out, const char *key, const struct pairs *pairs);
void put_texts(GString *out, const char *key, char *const *texts); /* up to a NULL */

/* Text that is JSON already. */
void put_json(GString *out, const char *key, const char *json);
