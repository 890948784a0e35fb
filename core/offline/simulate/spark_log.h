/* Reads Spark's event logs. */
#pragma once

#include "offline/simulate/input.h"
#include "offline/simulate/spark_run.h"

/* Adds one file's events to the run. A rolling log has several files. */
bool spark_log_read(struct input *input, struct spark_run *run, struct error *error);

/* Adds the run to the workload. Only a log that is in progress may lack the application's end. */
bool spark_log_finish(struct spark_run *run, bool in_progress, struct workload *workload,
                      struct error *error);
