/* Between JSON text and values, whole or not at all. When an allocation fails, jansson's own
 * json_loadb() and json_dumps() may drop bytes and go on, or blame the text. The server uses these.
 */
#pragma once

#include <jansson.h>

/* With jansson's flags. For want of memory it is NULL, and the text of `why`, if given, is empty.
 */
json_t *json_decode(const char *bytes, size_t size, size_t flags, json_error_t *why);

/* NULL text gives NULL. */
json_t *json_decode_text(const char *text, size_t flags);

/* The caller frees it. */
char *json_encode(const json_t *value, size_t flags);
