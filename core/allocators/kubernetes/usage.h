/* Executors' use of memory, from metrics.k8s.io where the cluster serves it. */
#pragma once

#include "allocators/kubernetes/fleet.h"

struct usage {
    struct fleet *fleet;
    int64_t interval_ms; /* 0 for never */
    struct chore chore;
    size_t next_namespace;
    bool failing;
};

/* Asks soon, and then at each interval. Repeatable. */
void usage_start(struct usage *usage, struct fleet *fleet);
void usage_stop(struct usage *usage);
