/* What the reader of a report should know: each distinct remark, and how often it applied. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum { NOTES_MAX = 20, NOTE_SIZE = 400 };

/* Zeroed, it is empty. The last place sums up all that found no other. */
struct notes {
    struct remark {
        char text[NOTE_SIZE];
        int64_t count;
    } items[NOTES_MAX];
    size_t count;
};

/* Control characters become spaces, so a note is safe on a terminal. */
void notes_add(struct notes *notes, const char *format, ...) PRINTF_LIKE(2);
