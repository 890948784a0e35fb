/* What every trace is read into: jobs that arrive, each a run of phases, and facts that change.
 * A replay only reads it, so one workload serves several configs. */
#pragma once

#include "engine/engine.h"
#include "offline/simulate/notes.h"

enum { JOBS_MAX = 1000000, PHASES_MAX = 1000000, CUES_MAX = 1000000 };

/* The year 5138. Times in a trace are below it, so sums of them cannot overflow. */
#define TRACE_TIME_MAX_MS INT64_C(100000000000000)

/* Spark's default for spark.dynamicAllocation.executorIdleTimeout. */
#define DEFAULT_LINGER_MS INT64_C(60000)

/* What one profile asks for and has to do during a phase. */
struct load {
    const struct profile *profile; /* of the job's registration */
    enum demand_source source;
    int wanted;
    double work_ms; /* executor-milliseconds; 0 unless it wants some */
};

/* It lasts as long as its slowest load takes on the executors that it gets, and at least least_ms.
 * A profile with no load wants nothing. */
struct phase {
    struct link link;
    double least_ms;
    size_t load_count;
    struct load loads[];
};

/* Something that a person did to a job. */
struct cue {
    struct link link;
    int64_t at_ms;
    enum cue_kind { CUE_HOLD, CUE_RESUME, CUE_OVERRIDE } kind;
    enum hold_owner owner;
    bool force;
    const struct profile *profile; /* of an override */
    int count;                     /* or NO_COUNT */
};

struct fact_change {
    struct node by_time;
    int64_t at_ms, expires_ms;
    char *name;
    char *value; /* JSON; NULL deletes the fact */
};

struct job {
    struct app *registration; /* detached; a replay registers a copy */
    int64_t arrival_ms;
    int64_t linger_ms;    /* how long its driver keeps an executor that it no longer wants */
    bool launch_included; /* its work was measured from grants, so launches take no more time */
    struct list phases, cues;
    struct node by_id, by_arrival;
};

/* Zeroed, it is empty. */
struct workload {
    struct tree jobs; /* through by_arrival */
    struct tree ids;
    struct tree facts; /* of struct fact_change */
    struct notes notes;
};

void workload_clear(struct workload *workload);

/* The id is made a DNS label, and given a suffix if it is taken. The workload owns the job. */
struct job *workload_add_job(struct workload *workload, const char *id, int64_t arrival_ms,
                             struct error *error);

/* One of no length is left out. */
bool job_add_phase(struct job *job, double least_ms, const struct load *loads, size_t load_count,
                   struct error *error);

/* In order of time. */
bool job_add_cue(struct job *job, struct cue cue, struct error *error);

/* A detached copy of the job's registration, or NULL for want of memory. */
struct app *job_copy_registration(const struct job *job);

/* How long it takes with every executor that it wants, and no wait for any. */
double job_ideal_ms(const struct job *job);

bool phase_has_work(const struct phase *phase);

/* NULL if the profile has no load, or there is no phase. */
const struct load *phase_load(const struct phase *phase, const char *profile);
