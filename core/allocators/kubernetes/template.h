/* A profile's pod template: checking it at registration, and making pods from it. */
#pragma once

#include "base/buffer.h"
#include "host/allocator.h"
#include "net/kube/labels.h"

/* Stands for the executor's number, anywhere in a template. */
#define EXECUTOR_MARK "EXECID"

/* An allocator's prepare(). Of a template it keeps the name, labels, annotations and spec. */
bool template_prepare(struct allocator *allocator, const struct preparation *preparation,
                      struct error *error);

/* Appends the text with `id` in place of each mark. */
bool template_substitute(struct buffer *out, const char *text, const char *id);

/* The next three return NULL for want of memory. */

/* The kept template with `id` in place of each mark. */
json_t *template_load(const struct profile *profile, const char *id);

/* New metadata with the app's namespace and owner, and the labels that mark a profile's objects. */
json_t *template_metadata(const struct allocator *allocator, const struct profile *profile);

/* The executor's pod. With a NULL id it has no name and keeps its marks. */
json_t *template_render(const struct allocator *allocator, const struct profile *profile,
                        const char *id);
