/* Reads well-formed JSON into jansson's values, several times faster than jansson does. It leaves
 * escapes, accents and fractions to jansson, one token at a time. Use it through json_decode(). */
#pragma once

#include <jansson.h>

/* What json_loadb() would give, or NULL to say "ask json_loadb()", which also words the errors. */
json_t *json_skim(const char *bytes, size_t size, size_t flags);
