/* The labels and annotations with which Damper marks what it makes, and finds it again. */
#pragma once

#include "net/kube/kube.h"

#define OWN_PREFIX "damper.dev/"
#define LABEL_INSTANCE OWN_PREFIX "instance"
#define LABEL_ALLOCATOR OWN_PREFIX "allocator"
#define LABEL_APP OWN_PREFIX "app"
#define LABEL_PROFILE OWN_PREFIX "profile"
#define LABEL_EXECUTOR OWN_PREFIX "executor"
#define ANNOTATION_CONTAINER OWN_PREFIX "container" /* which one is the executor */

/* One of an object's labels, or NULL. */
static inline const char *object_label(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(kube_field(object, "metadata.labels"), key));
}
