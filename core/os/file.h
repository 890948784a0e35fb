/* Whole files. These calls block: on a running server they belong off the loop. */
#pragma once

#include <sys/types.h>

#include "util/buffer.h"

/* Reads up to `limit` bytes into an empty buffer, whose data is then never NULL. A missing file
 * gives ERROR_NOT_FOUND. */
bool file_read(const char *path, size_t limit, struct buffer *out, struct error *error);

/* The same, less a byte-order mark and with CRLF as LF. UTF-16 is refused with the way out. */
bool file_read_text(const char *path, size_t limit, struct buffer *out, struct error *error);

/* Reads a token: text with no white space around it, and not empty. */
bool file_read_token(const char *path, struct buffer *out, struct error *error);

/* Replaces the file in one step, and syncs it. */
bool file_write(const char *path, const void *bytes, size_t size, mode_t mode, struct error *error);

/* As `mkdir -p`. */
bool file_make_folders(const char *path, mode_t mode, struct error *error);
