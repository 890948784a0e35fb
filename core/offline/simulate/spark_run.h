/* What an event log says about one run of a Spark application, and the job that stands for it. */
#pragma once

#include <jansson.h>

#include "offline/simulate/workload.h"

enum { STAGES_MAX = PHASES_MAX / 2 };

/* One attempt. */
struct stage {
    int64_t key; /* its id and attempt */
    int profile, tasks;
    int64_t start_ms, end_ms; /* the end is 0 until it has one */
    double task_ms, longest_task_ms;
    struct node by_key;
    struct link active;
};

struct spark_profile {
    json_t *executor_requests, *task_requests; /* or NULL */
    int cores;                                 /* that its executors came with; 0 if none came */
    bool used;
};

/* Zeroed, it is empty. */
struct spark_run {
    char *id, *name, *user;
    int64_t start_ms, end_ms; /* 0 until they are known */
    int64_t latest_ms;
    json_t *properties;
    struct spark_profile profiles[PROFILES_MAX];
    int executors, peak_executors;
    struct tree stages;
};

void spark_run_clear(struct spark_run *run);

/* The run must have a start and an end. */
bool spark_run_add_job(struct spark_run *run, struct workload *workload, struct error *error);
