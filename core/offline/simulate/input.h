/* A trace file, read a line at a time: plain or zstd, with or without a byte-order mark and CRLF.
 * It never seeks, so a pipe will do. */
#pragma once

#include <jansson.h>

#include "base/error.h"

enum { LINE_SIZE_MAX = 256 << 20 };

struct input;

/* A path of "-" is standard input. */
struct input *input_open(const char *path, struct error *error);
void input_close(struct input *input);

/* Gives the next line that is not blank, trimmed, or NULL at the end. It holds until the next call.
 */
bool input_next_line(struct input *input, const char **line, struct error *error);

/* Makes the next call give the last line again. */
void input_unread(struct input *input);

/* For a file that is still being written: its end may come in the middle of a line or a zstd
 * frame, and that last part is dropped. */
void input_allow_torn_end(struct input *input);

/* Puts "FILE:LINE: " before the message, and is false. */
bool input_blame(const struct input *input, struct error *error);

/* A line of JSON, or NULL. It is lenient where other programs' logs need it. */
json_t *line_parse_json(const char *line, struct error *error);
