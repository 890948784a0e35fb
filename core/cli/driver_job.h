/* A Spark driver as a batch job of the calling user, for `damper submit`. These calls block. */
#pragma once

#include "allocators/batch/scheduler.h"
#include "allocators/launch/folder.h"

struct driver_job {
    struct session session; /* the caller sets its scheduler and options */
    struct path folder;     /* with `log` and `exit`; its last part is the job's name */
    char id[JOB_ID_SIZE];
};

/* `arguments` are spark-submit's. The job's folder is made in `parent`. */
bool driver_job_submit(struct driver_job *job, const struct names *arguments, const char *parent,
                       struct error *error);

/* It outwaits a scheduler that is down, and fails if the job ends with no exit status. */
bool driver_job_wait(const struct driver_job *job, int *status, struct error *error);
