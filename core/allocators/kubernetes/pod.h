/* What a pod's status means for its executor. */
#pragma once

#include "net/kube/pod_size.h"

/* In the order of a pod's life. */
enum pod_state {
    POD_PENDING,
    POD_RUNNING,
    POD_SPENT,  /* its executor has exited, and a sidecar or a restart keeps the pod going */
    POD_FAULTY, /* the same after a failure, or it can never start */
    POD_COMPLETED,
    POD_FAILED,
};

struct pod_view {
    enum pod_state state;
    bool terminating;     /* its deletion has begun */
    bool has_exited;      /* the executor's container has */
    bool is_gated;        /* a scheduling gate keeps it from the scheduler */
    int64_t grace_s;      /* its own terminationGracePeriodSeconds */
    char disruption[384]; /* why the cluster is ending or has ended it; else "" */
    const char *node;
    char message[384]; /* why it is in that state */
    char log[384];     /* as in struct observation */

    struct memory applied; /* to the executor's container, by the kubelet */
    bool resize_infeasible;
    const char *resize_message;
};

/* The view borrows from the pod. */
void pod_read(const json_t *pod, struct pod_view *view);

static inline bool pod_has_ended(enum pod_state state)
{
    return state == POD_COMPLETED || state == POD_FAILED;
}
