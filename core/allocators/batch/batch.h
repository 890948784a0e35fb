/* The `pbs` and `slurm` allocators: one job for each executor. This is what their files share.
 *
 * Each job is submitted by a task of its own. All else happens in surveys: one for each user that
 * jobs run as, which lists that user's jobs, cancels those that are not wanted, and collects those
 * that have ended. A survey that fails changes nothing. */
#pragma once

#include "allocators/batch/driver_jobs.h"
#include "allocators/batch/scheduler.h"
#include "allocators/launch/drivers.h"
#include "allocators/launch/listing.h"

struct batch {
    struct allocator base;
    const struct scheduler *scheduler;
    json_t *options;
    struct path root; /* of the jobs' folders */
    char tag[80];     /* a job is named TAG.APP.ID */
    struct tasks tasks;
    struct tree jobs; /* by name */
    struct list owners;
    struct drivers drivers;
    struct driver_jobs driver_jobs;
    struct listing listing;
    uv_timer_t timer; /* for the next surveys */
};

/* A user that jobs run as. It stays as long as the allocator. */
struct owner {
    struct link link;
    struct batch *batch;
    char *run_as; /* NULL for Damper's own user */
    struct list jobs;
    bool is_surveying;
    bool is_unreachable; /* the last survey failed */
    bool in_a_hurry;     /* a job is to be cancelled */
    int64_t surveyed_ms;
    struct error obstacle; /* why submissions wait until after the next survey */
};

enum job_phase {
    PHASE_SUBMITTING, /* its task is under way */
    PHASE_DEFERRED,
    PHASE_UNSURE, /* it has no id, and may exist */
    PHASE_SUBMITTED,
};

enum wish { WISH_KEEP, WISH_CANCEL, WISH_REMOVE };

/* What a survey needs to know of a job, and brings up to date. Times are the loop's. */
struct standing {
    struct executor_name name;
    char id[JOB_ID_SIZE]; /* the scheduler's; "" while it is not known */
    enum wish wish;
    int64_t unsure_since_ms, ending_since_ms, cancelled_ms; /* 0 if not so */
    int64_t started_ms;                                     /* 0 until it has run */
};

struct batch_job {
    struct node by_name;
    struct link link; /* in its owner's list */
    struct owner *owner;
    enum job_phase phase;
    struct standing standing;
    bool can_never_run;     /* by the last listing */
    int64_t generation;     /* of the action that asked for it */
    char *last_told;        /* its last observation, so that polls repeat none */
    struct error complaint; /* of the submit program */

    struct task task;
    struct launch *launch;
    enum submission submission;
    char submitted_id[JOB_ID_SIZE];
};

/* Finds or adds it. NULL for want of memory. */
struct owner *owner_get(struct batch *batch, const char *run_as);

/* Enters it in the table, as unsure until it is given an id or submitted. */
struct batch_job *job_create(struct owner *owner, const struct executor_name *name, const char *id);
void job_destroy(struct batch_job *job);
struct batch_job *job_find(const struct batch *batch, const struct executor_name *name);

void job_submit(struct batch_job *job);

/* Reports it, unless that was the last thing reported. */
void job_tell(struct batch_job *job, struct observation observation);
void job_tell_waiting(struct batch_job *job, const char *why);

/* Queued if the scheduler has it and may run it some day. Otherwise launch_timeout applies. */
enum observation_kind job_waiting_kind(const struct batch_job *job);

/* On a thread: the id that was saved in the job's folder, or "". */
void job_read_id(const char *root, const struct executor_name *name, char id[JOB_ID_SIZE]);
void job_save_id(const char *root, const struct executor_name *name, const char *id);

/* Does nothing while one is under way. */
void survey_start(struct owner *owner);

int64_t batch_now_ms(const struct batch *batch);
