/* TRANSITIONAL: this file and buffer.c.
 *
 * A growing byte string. After a failed append it takes no more and `failed` stays set, so a run of
 * appends needs one check at the end. A zeroed buffer is empty. */
#pragma once

#include <stddef.h>
#include <string.h>

#include "base/error.h"

#define TEXT_OUT void /* TRANSITIONAL: a GString, or a struct buffer, which begins like one */

struct buffer {
    char *data; /* NULL while nothing was appended, else NUL-terminated */
    size_t size, capacity;
    size_t limit; /* the most it may hold, set before any append; 0 for no bound */
    bool failed;
};

/* Makes room for `more` bytes, and the NUL after them. */
bool buffer_reserve(struct buffer *buffer, size_t more);

/* Inline, as an answer is made of hundreds of these. */
static inline bool buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
    bool fits = !buffer->failed && size < buffer->capacity - buffer->size;
    if (!fits && !buffer_reserve(buffer, size))
        return false;
    if (size)
        memcpy(buffer->data + buffer->size, bytes, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return true;
}

static inline bool buffer_append_text(struct buffer *buffer, const char *text)
{
    return buffer_append(buffer, text, text ? strlen(text) : 0);
}

bool buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);

/* Drops bytes from the front. */
void buffer_consume(struct buffer *buffer, size_t size);

/* Frees the bytes and forgets a failure. The limit stays. */
void buffer_clear(struct buffer *buffer);
