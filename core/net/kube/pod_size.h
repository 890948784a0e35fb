/* What a pod takes from a node, counted as the scheduler counts it. */
#pragma once

#include "base/json/fields.h"

/* Replaces `size` with the containers and sidecars together, or the busiest init step if that is
 * more, or the pod's own requests; plus the overhead. A limit stands in for a missing request. */
bool size_read(const struct fields *spec, struct amounts *size);

/* The container that has SPARK_EXECUTOR_ID, else the one with the most memory. */
json_t *size_executor_container(const json_t *spec);

/* A quantity of memory at a path of keys, or 0. */
int64_t size_bytes(const json_t *object, const char *path);

/* In bytes; 0 where there is none. */
struct pod_memory {
    int64_t request, limit;
};

/* Reads a container's `resources`, in a spec or a status. */
struct pod_memory size_container_memory(const json_t *container);

/* What the executor's container needs for the whole pod to take `total`. Its limit grows by as much
 * as its request. A total of 0 gives the spec's own. */
struct pod_memory size_grow_container(const json_t *spec, int64_t total);
