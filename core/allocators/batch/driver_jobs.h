/* Follows the drivers that run in batch jobs. An app whose driver is silent is kept while that job
 * runs, and is finished when it ends. The scheduler is asked once about a new driver, and again
 * only while the driver is silent. */
#pragma once

#include "engine/app.h"

struct batch;

struct driver_jobs {
    struct tree by_app;
    bool is_asking;
    int64_t asked_ms;
};

/* For each change of an app: starts or ends the following. */
void driver_jobs_follow(struct batch *batch, const struct app *app);

/* Asks the scheduler, if there is a reason to and the last answer is that old. */
void driver_jobs_poll(struct batch *batch, int64_t interval_ms);

/* Once no task is under way. */
void driver_jobs_clear(struct batch *batch);
