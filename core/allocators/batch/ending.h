/* Tells how a batch job ended: by its own doing, at Damper's wish, or taken away by the scheduler.
 */
#pragma once

#include "allocators/batch/batch.h"
#include "allocators/launch/folder.h"

/* `state` is the scheduler's word for the end, such as "PREEMPTED", or "" if it has none. It
 * overwrites the end of the outcome's log. */
void job_report_end(const struct batch_job *job, const char *state, struct outcome *outcome);
