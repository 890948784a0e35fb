/* An error for a person to read: what was wrong, why, and the way out. A function that can
 * fail returns false or NULL and fills its caller's `struct error`, so there is nothing to free. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The kind decides the HTTP status of an answer. */
enum error_kind {
    ERROR_NONE,
    ERROR_INVALID,      /* malformed input */
    ERROR_UNAUTHORIZED, /* no valid credential */
    ERROR_FORBIDDEN,    /* outside the caller's scope */
    ERROR_NOT_FOUND,
    ERROR_CONFLICT, /* stale, or at odds with the present state */
    ERROR_NO_ROOM,
    ERROR_TOO_LARGE,
    ERROR_UNSUPPORTED, /* well formed, but it cannot be done */
    ERROR_BUSY,
    ERROR_UNAVAILABLE, /* the store or another system failed */
};

struct error {
    enum error_kind kind;
    char message[512];
};

#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

void error_set(struct error *error, enum error_kind kind, const char *format, ...) PRINTF_LIKE(3);

/* Puts "PREFIX: " before the message. */
void error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* These are false, so that a function fails in one line: `return fail(error, ...)`. */
#define fail(...) (error_set(__VA_ARGS__), failed())
#define fail_within(...) (error_prefix(__VA_ARGS__), failed())

static inline bool failed(void)
{
    return false;
}
