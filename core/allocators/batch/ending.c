#include "allocators/batch/ending.h"

#include <signal.h>
#include <string.h>

#include "allocators/launch/outcome.h"
#include "base/text.h"

/* Slurm's states for the ends that neither the job nor Damper can have caused. */
static const struct {
    const char *state, *meaning;
} takings[] = {
    {"PREEMPTED", "was preempted"},          {"NODE_FAIL", "was lost with its node"},
    {"BOOT_FAIL", "was lost with its node"}, {"TIMEOUT", "reached its walltime"},
    {"DEADLINE", "reached its deadline"},
};

/* PBS forgets a job at its end, but writes in its log when it kills one for passing a limit. */
#define PBS_KILL "PBS: job killed: "
#define PBS_CGROUP_KILL "Cgroup memory limit exceeded"

/* What the scheduler or its admin did to the job, or NULL if the end was the job's or Damper's. */
static const char *find_taking(const struct batch_job *job, const char *state,
                               const struct outcome *outcome)
{
    for (size_t i = 0; i < G_N_ELEMENTS(takings); i++)
        if (text_equal(state, takings[i].state))
            return takings[i].meaning;
    const struct executor *executor = executor_find(&job->owner->batch->base, &job->standing.name);
    if (job->standing.wish != WISH_KEEP || executor_is_unwanted(executor))
        return NULL;
    if (text_equal(state, "CANCELLED"))
        return "was cancelled by somebody other than Damper";

    const char *log = text_or_empty(outcome->log_end.data);
    if (strstr(log, PBS_KILL "walltime"))
        return "reached its walltime";
    if (*state || strstr(log, PBS_KILL) || strstr(log, PBS_CGROUP_KILL))
        return NULL; /* it used more than it asked for */
    if (outcome->status == 128 + SIGTERM)
        return "was ended with SIGTERM: it was preempted, deleted or out of walltime";
    if (outcome->status == STATUS_UNKNOWN && (executor->registered || *log))
        return "ended with no exit status: it was killed, or its node failed";
    return NULL;
}

void job_report_end(const struct batch_job *job, const char *state, struct outcome *outcome)
{
    struct batch *batch = job->owner->batch;
    const char *scheduler = batch->scheduler->name, *id = job->standing.id;
    const char *taking = find_taking(job, state, outcome);
    char text[sizeof job->complaint.message + 64] = "";
    if (taking) {
        text_format(text, sizeof text, "%s job %s %s", scheduler, id, taking);
        outcome_report_taken(&batch->base, &job->standing.name, scheduler, text);
        return;
    }
    if (*state)
        text_format(text, sizeof text, "%s job %s ended as %s", scheduler, id, state);
    else if (outcome->status == STATUS_UNKNOWN && *id)
        text_format(text, sizeof text, "%s job %s ended with no exit status%s", scheduler, id,
                    outcome->log_end.size
                        ? ""
                        : " and no log (it was deleted, or its node cannot reach shared_dir)");
    else if (outcome->status == STATUS_UNKNOWN)
        text_format(text, sizeof text, "its job never appeared%s%s",
                    job->complaint.kind ? ": " : "", job->complaint.message);
    outcome_report(&batch->base, batch->options, &job->standing.name, outcome,
                   job->standing.wish != WISH_KEEP, text);
}
