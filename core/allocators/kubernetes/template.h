/* A profile's pod template: checking it at registration, and making pods from it. */
#pragma once

#include "allocators/allocator.h"
#include "util/buffer.h"

/* Stands for the executor's number, anywhere in a template. */
#define EXECUTOR_MARK "EXECID"

#define OWN_PREFIX "damper.dev/"
#define LABEL_INSTANCE OWN_PREFIX "instance"
#define LABEL_ALLOCATOR OWN_PREFIX "allocator"
#define LABEL_APP OWN_PREFIX "app"
#define LABEL_PROFILE OWN_PREFIX "profile"
#define LABEL_EXECUTOR OWN_PREFIX "executor"
#define ANNOTATION_CONTAINER OWN_PREFIX "container" /* which one is the executor */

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

/* One of an object's labels, or NULL. */
const char *object_label(const json_t *object, const char *key);
