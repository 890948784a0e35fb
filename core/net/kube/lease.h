/* Leader election through a Lease.
 *
 * No two clocks are compared. A standby takes the Lease once it has seen it unchanged for its whole
 * duration; the holder counts on it for two thirds of that, from the moment it sent a renewal. */
#pragma once

#include "net/kube/kube.h"

struct lease_options {
    char name[64];
    char identity[384]; /* no two living processes may share one */
    int64_t duration_ms;

    /* It was won, or another holder or annotation was seen. */
    void (*changed)(void *context);

    /* It was held and can be counted on no longer. This must not return. */
    void (*lapsed)(void *context, const char *reason);

    /* A try failed, and it goes on trying. */
    void (*failed)(void *context, const struct kube_reply *reply);
    void *context;
};

/* Copies the options and starts to compete. */
struct lease *lease_start(uv_loop_t *loop, struct kube *kube, const struct lease_options *options);

/* Hands the Lease back if it is held, calls `closed`, and frees itself. */
void lease_close(struct lease *lease, void (*closed)(void *context));

/* Calls lapsed() if the time is up. A process may have been paused anywhere, so ask before each
 * thing that only the holder may do. */
bool lease_is_held(struct lease *lease);

/* Sets an annotation that this process publishes while it holds the Lease. A change goes out within
 * half a second, and does not wait for the next renewal. */
void lease_set_annotation(struct lease *lease, const char *key, const char *value);

/* An annotation of another process that holds the Lease, or NULL. */
const char *lease_holder_annotation(const struct lease *lease, const char *key);
