/* Writes JSON straight into a buffer. It builds no tree, which matters on the path of every
 * request, and a run of writes needs one check at the end: the buffer's `failed`.
 *
 * `key` names the member inside an object; it is NULL inside an array and at the top. */
#pragma once

#include <stdint.h>

#include "util/buffer.h"
#include "util/names.h"

void put_object(struct buffer *out, const char *key);
void end_object(struct buffer *out);
void put_array(struct buffer *out, const char *key);
void end_array(struct buffer *out);

void put_null(struct buffer *out, const char *key);
void put_boolean(struct buffer *out, const char *key, bool value);
void put_integer(struct buffer *out, const char *key, int64_t value);

/* To 15 digits. What is not finite becomes null. */
void put_number(struct buffer *out, const char *key, double value);

/* NULL becomes "". Bytes that are not UTF-8 become '?'. */
void put_text(struct buffer *out, const char *key, const char *text);

/* These three give null for "none": an empty text, a negative count, a time of 0. */
void put_text_or_null(struct buffer *out, const char *key, const char *text);
void put_count(struct buffer *out, const char *key, int64_t count);
void put_time(struct buffer *out, const char *key, int64_t ms); /* as seconds */

void put_pairs(struct buffer *out, const char *key, const struct pairs *pairs);
void put_names(struct buffer *out, const char *key, const struct names *names);

/* Text that is JSON already. */
void put_json(struct buffer *out, const char *key, const char *json);
