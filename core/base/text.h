/* What GLib lacks for strings. Damper keeps an empty string as NULL, and these functions read NULL
 * as "", except in the arguments of a format. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "base/error.h"

static inline const char *text_or_empty(const char *text)
{
    return text ? text : "";
}

/* Most strings that differ do so in their first byte, which saves the call. */
static inline bool text_equal(const char *a, const char *b)
{
    a = text_or_empty(a);
    b = text_or_empty(b);
    return *a == *b && strcmp(a, b) == 0;
}

/* Replaces the heap string in *slot with a copy of value; "" is kept as NULL. */
void text_set(char **slot, const char *value);

/* As snprintf and strlcpy, but a cut never splits a UTF-8 character. Returns out. */
char *text_format(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3);
char *text_copy(char *out, size_t size, const char *text);
char *text_vformat(char *out, size_t size, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));

/* Replaces each byte that is not part of valid UTF-8 with '?'. */
void text_repair_utf8(char *text);

/* Kubernetes' rule for most names: 1 to 63 of a-z, 0-9 and '-', with no '-' at either end. */
bool text_is_dns_label(const char *text);

/* Finds the known word that a misspelt one was meant to be. Start with {.word = ...}, offer each
 * known word, and append suggestion_hint() to the error. */
struct suggestion {
    const char *word;
    const char *best;
    size_t distance;
    char hint[128];
};

void suggestion_offer(struct suggestion *suggestion, const char *known);

/* ` (did you mean "weight"?)`, or "" when nothing was near. */
const char *suggestion_hint(struct suggestion *suggestion);
