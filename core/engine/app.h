/* Apps, their profiles and their executors.
 *
 * Anyone may read these structs. Outside the engine they are written only while detached: to build
 * a registration, or to load one from the store. Fields are stored unless marked otherwise, and the
 * `work` members are the engine's working state. Strings are on the heap (text_set), and NULL when
 * empty. A field that is stored, or owns memory, has a row in schema.c. */
#pragma once

#include "base/error.h"
#include "base/names.h"
#include "base/tree.h"
#include "engine/room.h"
#include "engine/work.h"

enum {
    NO_COUNT = -1,          /* null, where zero is a number */
    EXECUTORS_MAX = 100000, /* in a count, and live in one app */
    PROFILES_MAX = 64,

    /* A driver asks why an executor went before it blames the task that ran there. So an app keeps
     * its latest gone executors, and up to the maximum all that went in the last two minutes. */
    GONE_EXECUTORS_KEPT = 256,
    GONE_EXECUTORS_MAX = 10000,
};

/* Of any one resource for one executor: 16Ti of memory. */
#define EXECUTOR_AMOUNT_MAX (INT64_C(1) << 44)

/* The id of a head's profile and of its one executor. No request can name it. */
#define HEAD_ID ".head"

enum executor_state { EXECUTOR_LAUNCHING, EXECUTOR_RUNNING, EXECUTOR_DRAINING, EXECUTOR_GONE };

/* What most executors have none of while they run. */
struct executor_details {
    int64_t deadline_ms;    /* when its launch or drain runs out; 0 for never */
    int64_t ended_ms;       /* 0 until it is gone */
    char *name;             /* of a pod that somebody else made */
    char *job;              /* its id at a batch scheduler */
    char *reason;           /* why it drains or is gone */
    char *taken_by;         /* who outside Damper ends it, through no fault of its app: "slurm" */
    struct pairs addresses; /* "gpu" to "0,1" */
    int64_t memory;         /* after growing in place; 0 while it has the profile's */
    int64_t resize_to;      /* memory that is charged but not yet applied; else 0 */
    int64_t resize_refused; /* the last size that the cluster could not give */
    char *resize_error;
    struct amounts resources; /* that it really takes; empty if its profile registered those */
    char *stuck;              /* why it has not gone although it should have, and the way out */

    /* Not stored. */
    char *note;               /* why the cluster has not started it */
    char *job_state;          /* in the batch scheduler's own word */
    char *reason_log;         /* the `log` of the observation that gave `reason`. Secret. */
    int64_t measured_ms;      /* when the cluster last gave its memory_used */
    struct sparse_room extra; /* by how much its size differs from its profile's */
    struct link gone;         /* in its app's `gone` or `left_out` */
    struct link acting;
    struct node by_deadline;
    struct executor *executor;
};

/* There are many, so it is laid out without gaps, in 192 bytes. */
struct executor {
    char *id;
    struct app *app;
    struct profile *profile;
    enum executor_state state;
    enum departure departure;
    bool registered; /* its driver has reported it running */
    bool removing;   /* draining, and no longer waited for */
    bool evicted;    /* draining, with a deadline that never lifts */
    bool failed;     /* it crashed or could not be launched, before anybody asked it to leave */
    bool overrun;    /* draining, since its driver started it beyond the grant */
    bool idle;       /* not stored */
    bool pinned;     /* it holds data that cannot be made again */
    bool paused;     /* the cluster has suspended or requeued it: it is charged, and not metered */

    int64_t created_ms;
    int64_t started_ms; /* 0 until it has run */
    char *host;
    int64_t memory_used; /* not stored; 0 if unknown */
    int64_t cached;      /* not stored: bytes that its driver would have to move or make again */

    /* Never NULL. Those that have none share one, so write through executor_edit(). */
    const struct executor_details *details;
    struct executor_work work;
};

/* What the policies last said about a profile. */
struct scaling {
    int cap;       /* the lowest, or NO_COUNT */
    int drain_cap; /* the lowest that may take executors away, or NO_COUNT */
    int floor;
    bool failed; /* a rank, hold or scale hook failed: no growth */
    char *cap_policy, *floor_policy;
    char *reason;
    char *drain_policy, *drain_reason; /* of drain_cap, which may be another policy's than cap */
};

/* The profiles that an app has when it is admitted come in with it. Each later one is put to the
 * policies on its own. */
enum profile_admission { PROFILE_ADMITTED, PROFILE_WAITING, PROFILE_REJECTED };

struct profile {
    char *id;
    struct app *app;
    struct amounts resources; /* of one executor, under the names that the driver used */
    int min;
    int max;                    /* or NO_COUNT */
    int64_t max_memory;         /* for growth in place; 0 for no bound but the quotas */
    char *allocator;            /* NULL for the app's: see profile_allocator() */
    char *asked_pool;           /* NULL for the app's */
    char *pool;                 /* that its executors run in, from its admission on; or NULL */
    char *launch;               /* the allocator's template or launch values, as JSON. Secret. */
    char *pod;                  /* what policies may see of its template or pod, as JSON; or NULL */
    struct pairs node_selector; /* of that template or pod */
    char *node_affinity;        /* that it requires: "kind In a,b & gpu Exists | zone NotIn c" */

    struct amounts real_resources; /* that the cluster gives a new executor, if not `resources` */
    char *admission_reason;        /* why it waits or was rejected */
    enum profile_admission admission;

    int inferred, explicit, override; /* or NO_COUNT */
    struct scaling scaling;
    int quota; /* what an outside admitter allows, in a queue with outside_quota */
    int target, granted;
    int failures;     /* rounds of failed launches in a row */
    int64_t retry_ms; /* when the last back-off ends or ended */
    char *last_error;
    int64_t reclaim_after_ms; /* it takes no room from others before this */
    int unused_reclaims;      /* times in a row that it took some and did not use it */
    int ungated;              /* adopted executors that have yet to meet the limits and caps */
    int found;                /* executors that were adopted into a preexisting app */

    int launching, running, draining; /* not stored */
    char *quota_reason;               /* not stored */
    char *last_error_log; /* not stored: the `log` of the observation behind last_error. Secret. */
    struct profile_work work;
};

enum app_phase { PHASE_WAITING, PHASE_ADMITTED, PHASE_REJECTED, PHASE_FINISHED };
enum app_state {
    APP_WAITING,
    APP_RUNNING,
    APP_DRAINING,
    APP_HELD,
    APP_LOST,
    APP_REJECTED,
    APP_FINISHED,
    APP_SUSPENDED,
    APP_STATES
};
enum app_outcome {
    OUTCOME_UNKNOWN, /* it has not ended, or nobody said how */
    OUTCOME_SUCCEEDED,
    OUTCOME_FAILED,
    OUTCOME_CANCELLED, /* somebody other than its driver ended it */
    APP_OUTCOMES
};
enum shuffle { SHUFFLE_LOCAL, SHUFFLE_SERVICE, SHUFFLE_RELIABLE, SHUFFLE_FALLBACK, SHUFFLES };
enum hold_owner { HOLD_OPERATOR, HOLD_DRIVER, HOLD_POLICY, HOLD_OWNERS };
enum demand_source { SOURCE_INFERRED, SOURCE_EXPLICIT, SOURCE_OVERRIDE, SOURCES };

/* What the config would have done to the pods of an app that is only observed. */
enum finding_kind {
    FINDING_NONE,
    FINDING_OBSERVED, /* as a verdict, nothing; in the meter, all that was observed */
    FINDING_REFUSED,
    FINDING_DELAYED, /* the app would have waited to be admitted */
    FINDING_HELD,
    FINDING_CAPPED,
    FINDING_LIMITED,
    FINDING_KINDS,
};

extern const char *const finding_names[FINDING_KINDS];
extern const char *const executor_state_names[EXECUTOR_GONE + 1];
extern const char *const departure_names[DEPARTURES];
extern const char *const profile_admission_names[PROFILE_REJECTED + 1];
extern const char *const app_phase_names[PHASE_FINISHED + 1];
extern const char *const app_state_names[APP_STATES];
extern const char *const app_outcome_names[APP_OUTCOMES];
extern const char *const shuffle_names[SHUFFLES];
extern const char *const hold_owner_names[HOLD_OWNERS];
extern const char *const source_names[SOURCES];

struct hold {
    bool active, force;
    int64_t since_ms;
    char *by; /* a user, or a policy's name */
    char *reason;
};

struct rank {
    int priority;
    double weight;
    bool protect;
};

struct app {
    /* The registration. */
    char *id, *name;
    char *tenant; /* NULL for an admin's app */
    char *user, *allocator, *namespace;
    char *asked_queue, *asked_pool;
    char *run_as;        /* under run_as_caller: its user, whom its executors run as */
    char *account;       /* that a batch scheduler bills */
    int64_t walltime_ms; /* of its batch jobs; 0 for the allocator's */
    char *driver;        /* how the allocator can tell that the driver died, as JSON */
    char *driver_uid;    /* of its driver's pod, if it has one */
    struct pairs labels;
    int priority;
    bool decommission;
    enum shuffle shuffle;
    bool unattended;  /* no driver calls in for it, so it is never lost */
    bool preexisting; /* it ran before it was governed: only a guarantee ends any of it */
    struct profile **profiles;
    size_t profile_count;
    struct profile *head; /* its driver, as a profile of one that is never drained; or NULL */

    char *queue; /* NULL while a waiting app has none */
    enum app_phase phase;
    enum app_outcome outcome;
    char *reason; /* why it waits, was rejected or has finished */
    char *object; /* the Kubernetes object that stands for it, as JSON; only its source reads it */
    char *workload; /* what the source of gated apps keeps about it, as JSON */
    int64_t version, hold_generation;
    int64_t arrival; /* its place in the order of registrations */
    int64_t created_ms;
    int64_t admitted_ms;       /* 0 until then */
    int64_t ended_ms, lost_ms; /* 0 unless it has ended, or is lost */
    int64_t idle_since_ms;     /* 0 unless its driver says that no job is active */
    int64_t starved_since_ms;  /* 0 unless it is granted less than its target */
    int active_jobs;           /* or NO_COUNT */
    int64_t seq[SOURCES];      /* the last one seen, or -1 */
    int64_t last_executor;     /* the last id that Damper gave out */
    struct hold holds[HOLD_OWNERS];
    struct rank rank;
    struct tree executors; /* by id, numbers in order; the gone ones and the head's too */
    struct pairs memos;    /* what each policy keeps about it, by the policy's name */
    struct pairs warnings; /* what each policy warns of now, by the policy's name */

    bool observed; /* Damper only watches it (observed.c) */
    enum finding_kind
        verdict; /* of admission and the hold hooks; FINDING_NONE until there is one */
    char *verdict_by, *verdict_reason;

    char *suspension;       /* not stored: why it is suspended, and the way out */
    char *unreachable;      /* not stored: the message of OBSERVED_UNREACHABLE */
    bool has_unstored_memo; /* not stored; see engine_keep_memo() */
    int64_t memo_pace_ms;   /* not stored; rises with each write that only a memo caused */
    struct app_work work;
};

/* For app_each_with_head(). */
static inline struct profile *profile_shift(struct profile ***at)
{
    return *at ? *(*at)++ : NULL;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define app_each_with_head(item, app)                                                              \
    for (struct profile **item##_at = (app)->profiles,                                             \
                        *item = (app)->head ? (app)->head : profile_shift(&item##_at);             \
         item; item = profile_shift(&item##_at))
#define app_each_profile(item, app)                                                                \
    for (struct profile **item##_at = (app)->profiles, *item; item##_at && (item = *item##_at);    \
         item##_at++)
#define app_each_executor(item, app)                                                               \
    tree_each (item, &(app)->executors, struct executor, work.by_id)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A detached app with its defaults. */
struct app *app_create(const char *id);
struct profile *app_add_profile(struct app *app, const char *id);
struct profile *app_add_head(struct app *app);
struct executor *app_add_executor(struct app *app, struct profile *profile, const char *id);

/* Gives it details of its own, to write to. The second frees them again if they are empty. */
struct executor_details *executor_edit(struct executor *executor);
void executor_trim(struct executor *executor);

/* For a detached app only. Takes NULL. */
void app_destroy(struct app *app);

struct profile *app_profile(const struct app *app, const char *id);
struct executor *app_executor(const struct app *app, const char *id);
struct executor *app_executor_after(const struct app *app, const char *id); /* NULL: the first */

/* The head's executor, or NULL until the head has been let through. */
struct executor *app_head(const struct app *app);

/* "waiting", or its executor's state. For an app that has a head. */
const char *app_head_state(const struct app *app);

static inline bool profile_is_head(const struct profile *profile)
{
    return profile == profile->app->head;
}

/* Whether the app, its head or one of its profiles has the allocator. */
bool app_uses_allocator(const struct app *app, const char *allocator);

enum app_state app_state(const struct app *app);
bool app_has_ended(const struct app *app);
bool app_is_held(const struct app *app);

/* Why it is in its state; "" while it simply runs. */
const char *app_reason(const struct app *app);

/* The name of the allocator that starts the profile's executors. */
const char *profile_allocator(const struct profile *profile);

/* The first of override, explicit and inferred that is set; inferred if none is. */
enum demand_source profile_source(const struct profile *profile);
int profile_requested(const struct profile *profile);
int profile_live(const struct profile *profile);

/* The floor as it applies: policies raise only an inferred number, and never past a cap. */
int profile_floor(const struct profile *profile);

/* What the profile's next executor is charged. */
const struct amounts *profile_real_resources(const struct profile *profile);

/* What the executor is charged, apart from growth in place. */
const struct amounts *executor_real_resources(const struct executor *executor);

/* Of its resources, with the memory that it has grown to. For an executor in an engine. */
struct room executor_size(const struct executor *executor);

/* The memory that it has now. */
int64_t executor_memory(const struct executor *executor);
