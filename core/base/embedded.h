/* Files of the source tree that are compiled into the program (core/base/embed.cmake). */
#pragma once

#include <stddef.h>

struct embedded_file {
    const char *path; /* from the root of the source tree: "policies/budget.lua" */
    const char *data; /* followed by a NUL */
    size_t size;
};

/* Sorted by path; the last entry's path is NULL. */
extern const struct embedded_file embedded_files[];

const struct embedded_file *embedded_find(const char *path);
