/* Replays a workload on the real engine and policies, in simulated time. */
#pragma once

#include "config/load.h"
#include "offline/simulate/outcome.h"
#include "offline/simulate/progress.h"

struct replay_options {
    int64_t launch_ms, drain_ms;
    int64_t tick_ms;     /* 0 to go by the config and the length of the workload */
    struct pairs queues; /* as for arrival_adapt() */
};

/* The workload must have a job. The outcome points into it; clear the outcome also on failure. */
bool replay_run(const struct workload *workload, const struct config *config,
                const struct replay_options *options, struct progress *progress,
                struct outcome *outcome, struct error *error);
