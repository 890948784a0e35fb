/* Whole files. These calls block: on a running server they belong off the loop. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"
#include "base/names.h"

/* Reads a file of up to `limit` bytes. A missing one gives ERROR_NOT_FOUND. */
GString *file_read(const char *path, size_t limit, struct error *error);

/* The same, less a byte-order mark and with CRLF as LF. UTF-16 is refused with the way out. */
GString *file_read_text(const char *path, size_t limit, struct error *error);

/* Reads a token: one word, with any white space around it left out. The caller frees it. */
char *file_read_token(const char *path, struct error *error);

/* Files, and their files_stamp() from when they were read. */
struct watched {
    struct names files;
    uint64_t stamp;
};

/* A hash of the files' metadata. It changes when a file does, or a link on the way to it. */
uint64_t files_stamp(const struct names *files);

/* Replaces the file atomically, and syncs it. The mode is exact, whatever the umask. */
bool file_write(const char *path, const void *bytes, size_t size, mode_t mode, struct error *error);

/* As `mkdir -p`. */
bool file_make_folders(const char *path, mode_t mode, struct error *error);
