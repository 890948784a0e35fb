/* A growing byte string. After a failed append it takes no more and `failed` stays set, so a run of
 * appends needs one check at the end. A zeroed buffer is empty. */
#pragma once

#include <stddef.h>

#include "util/error.h"

struct buffer {
    char *data; /* NULL while nothing was appended, else NUL-terminated */
    size_t size, capacity;
    size_t limit; /* the most it may hold; 0 for no bound of its own */
    bool failed;
};

bool buffer_append(struct buffer *buffer, const void *bytes, size_t size);
bool buffer_append_text(struct buffer *buffer, const char *text);
bool buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);

/* Drops bytes from the front. */
void buffer_consume(struct buffer *buffer, size_t size);

/* Frees the bytes and forgets a failure. The limit stays. */
void buffer_clear(struct buffer *buffer);
