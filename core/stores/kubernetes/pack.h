/* Text made to fit a Kubernetes object. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"

/* The text of a JSON object that has a "format", with a checksum added, as a JSON string: readable
 * while it is small, else compressed. NULL for want of memory, or for a buffer that has failed. */
json_t *pack_record(const struct buffer *text);

/* The reverse, parsed. It refuses another format and a wrong checksum. A record may have none: the
 * first release wrote none, and an operator may make damper-instance by hand. */
json_t *unpack_record(const char *packed, struct error *error);

bool base64_decode(const char *text, struct buffer *out);

/* Stands for any text in an object's name or in a key of its data. */
struct digest {
    char text[33];
};

struct digest digest_of(const char *text);
