/* Reads the Standard Workload Format of the Parallel Workloads Archive. */
#pragma once

#include "offline/simulate/input.h"
#include "offline/simulate/workload.h"

struct swf_options {
    int executor_cores;
    bool rigid; /* a job's `min` is all that it asks for */
};

bool swf_read(struct input *input, struct swf_options options, struct workload *workload,
              struct error *error);
