/* Text made to fit a Kubernetes object. */
#pragma once

#include <jansson.h>

#include "util/buffer.h"

/* JSON text as a JSON string: readable while it is small, else compressed. NULL for want of memory,
 * or for a buffer that has failed. */
json_t *pack_buffer(const struct buffer *text);

/* The reverse, parsed. */
json_t *unpack_json(const char *packed, struct error *error);

bool base64_decode(const char *text, struct buffer *out);

/* Stands for any text in an object's name or in a key of its data. */
struct digest {
    char text[33];
};

struct digest digest_of(const char *text);
