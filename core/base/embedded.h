/* Files of the source tree that are compiled into the program (core/base/embed.cmake). */
#pragma once

#include <string.h>

struct embedded_file {
    const char *path; /* from the root of the source tree: "policies/budget.lua" */
    const char *data; /* followed by a NUL */
    size_t size;
};

/* Sorted by path; the last entry's path is NULL. */
extern const struct embedded_file embedded_files[];

static inline const struct embedded_file *embedded_find(const char *path)
{
    for (const struct embedded_file *file = embedded_files; file->path; file++)
        if (strcmp(file->path, path) == 0)
            return file;
    return NULL;
}
