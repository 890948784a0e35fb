/* The Kubernetes store, from the inside.
 *
 * Each app is an ExecutorScaling whose status holds its whole record, so one write stores one app.
 * That write is conditional on status.stamp, which users' edits leave alone and which a new leader
 * changes before it decides anything. What need not be durable by the end of a commit (the spec,
 * the finalizer) follows in the background. */
#pragma once

#include "base/buffer.h"
#include "host/store.h"
#include "net/kube/lease.h"
#include "net/kube/watches.h"
#include "stores/kubernetes/pack.h"

#define SCALING_API_VERSION "damper.dev/v1alpha1"
#define SCALING_API "/apis/" SCALING_API_VERSION
#define SCALING_PLURAL "executorscalings"
#define SCALING_KIND "ExecutorScaling"
#define SCALING_FINALIZER "damper.dev/executors"
#define STORED_LABEL "damper.dev/stored" /* on ConfigMaps and Secrets: what each one holds */

/* Marks an object that Damper made for a driver. Its value is the object's name, so that a copy
 * under another name counts as its author's. */
#define REGISTERED_ANNOTATION "damper.dev/registered"

enum { MIRROR_PACE_MS = 5000 }; /* between two writes of a registered object's spec */
enum { STAMP_SIZE = 40, OBJECTS_MAX = 200000, USAGE_SHARDS = 64 };

/* What an app counts for against the limits. */
struct footprint {
    struct room room;
    bool admitted;
};

/* One ExecutorScaling. */
struct object {
    struct kube_store *store;
    char *uid, *namespace, *name;
    struct node by_uid, by_app, by_due;

    /* As the API server last showed it. */
    int64_t version, generation;
    json_t *spec, *finalizers;
    bool registered; /* by a driver: then the spec only mirrors what that said */
    bool terminating, gone;

    /* As Damper last wrote it. */
    char *app; /* NULL while it stands for none */
    char stamp[STAMP_SIZE];
    bool ended, live; /* it is live until it has ended and its executors are gone */
    bool has_secret;
    bool forgotten; /* its app is no longer kept, so it is being deleted */
    struct footprint footprint;
    json_t *conditions;

    /* What Damper made of the spec. */
    int64_t judged_generation;
    char *problem;
    int64_t rejudge_ms; /* 0 if another try would say the same */
    bool verdict_unwritten;

    json_t *mirror; /* the spec that a registered object should have */
    int64_t mirrored_generation, next_mirror_ms;

    struct link intake; /* while it waits for the engine, or for the commit that follows */
    bool writing;       /* a load or commit has it in hand */
    struct kube_call *chore;
    int64_t due_ms, retry_ms;

    /* What the last Events told. */
    enum app_state told_state;
    bool told_held;
    struct digest told_error;
    int64_t next_failure_ms;
};

/* One step of a load or commit. Steps run side by side, and a round ends before the next begins. */
struct step {
    struct link link;
    struct kube_store *store;
    void (*start)(struct step *step);
    void (*done)(struct step *step, const struct kube_reply *reply);
    struct kube_call *call;
    struct object *object;
    const struct app *app;
    const struct fact *fact;
    bool shrunk;    /* the spec was cut down to make room for the status */
    bool displaced; /* the app's own namespace would not take its object */
    char stamp[STAMP_SIZE];
};

enum round { ROUND_SHRINKING, ROUND_MIXED, ROUND_GROWING, ROUNDS };

struct kube_store {
    struct store base;
    struct host *host;
    struct kube *kube;
    struct observer observer;
    struct lease *lease; /* NULL until the first load */
    int64_t lease_ms;
    char address[256], url[256]; /* of this replica; the second only if the config gives it */
    uv_timer_t work_timer, upkeep_timer, usage_timer;
    int timers; /* that are not closed */

    /* The load or commit under way. */
    enum { WORK_NONE, WORK_ELECTION, WORK_LOAD, WORK_COMMIT } work;
    struct error outcome;
    struct list rounds[ROUNDS], *round, running;
    struct engine *loading;
    struct kube_watch *listing;
    const struct engine *committing;
    json_t *secrets;              /* the data of those that no object has claimed yet */
    json_t *usage, *recent_usage; /* series by key, until the ConfigMaps are listed */
    json_t *records;              /* each object's status, until the listing is over */

    bool loaded;
    bool has_instance;      /* the load found damper-instance */
    uint64_t epoch, writes; /* make the stamps */
    struct kube_watches *watches;
    struct tree by_uid, by_app, by_due;
    size_t chores;
    struct list intake, judged;
    struct job intake_job;

    json_t *fact_versions; /* the resourceVersion of each fact's ConfigMap */
    struct shard {
        struct kube_store *store;
        bool changed, creating;
        json_t *recent; /* the text of each series whose last change it lacks, by key */
        json_t *body;
        struct kube_call *call;
    } shards[USAGE_SHARDS];
    int64_t next_usage_ms;
    struct list events;
};

struct path {
    char text[KUBE_PATH_MAX];
};

static inline int64_t store_now_ms(const struct kube_store *store)
{
    return (int64_t)uv_now(host_loop(store->host));
}

/* ---- store.c ---- */

/* "configmaps" or "secrets" in Damper's namespace; one of them if `name` is not NULL. */
struct path own_path(const struct kube_store *store, const char *plural, const char *name);

/* Sends the request, and drops its body. A NULL body stands for want of memory. */
struct kube_call *store_send(struct kube_store *store, struct kube_request request, json_t *body);

/* Fails the load. */
void store_fail_reading(struct kube_store *store, const char *what, const struct kube_reply *reply);

/* ---- work.c ---- */

/* NULL for want of memory, and then the work has failed. */
struct step *work_add(struct kube_store *store, enum round round, void (*start)(struct step *));

/* Runs the steps, then tells the host. */
void work_run(struct kube_store *store);

/* Ends it. The first error is the one that the host hears. */
void work_fail(struct kube_store *store, const struct error *error);
void work_fail_memory(struct kube_store *store);

/* Each of these is a step's last word, until the reply. */
void step_send(struct step *step, enum kube_verb verb, const char *path, json_t *body,
               void (*done)(struct step *step, const struct kube_reply *reply));
void step_done(struct step *step);
void step_fail(struct step *step, const char *what, const struct kube_reply *reply);

/* ---- object.c ---- */

struct object *object_of_app(const struct kube_store *store, const char *id);

/* Finds or makes the entry, and brings it up to date. NULL for want of memory or room. */
struct object *object_observe(struct kube_store *store, json_t *json);
void object_deleted(struct kube_store *store, const json_t *json);
bool object_bind(struct object *object, const char *app);
void object_unbind(struct object *object);

/* Notes what is stored of the app. */
bool object_follow(struct object *object, const struct app *app);
void object_destroy(struct object *object);

struct path scalings_path(const char *namespace);
struct path object_path(const struct object *object, const char *suffix);
struct path object_secret_name(const struct object *object);

/* A JSON patch that applies to this very object, and with `stamped` to its last status only. */
json_t *object_patch(const struct object *object, bool stamped);

/* The options that delete this very object. */
json_t *object_deletion(const struct object *object);

/* Takes both, and returns the patch or NULL. */
json_t *patch_add(json_t *patch, const char *op, const char *path, json_t *value);

struct footprint app_footprint(const struct app *app);

/* ---- render.c ---- */

json_t *render_spec(const struct app *app);
json_t *render_status(struct object *object, const struct engine *engine, const struct app *app,
                      const char *stamp);

/* Brings the Accepted condition up to date. */
bool render_verdict(struct object *object);

/* ---- The rest, by file ---- */

void load_start(struct kube_store *store);
void load_stop(struct kube_store *store);

bool commit_check(const struct app *app, const struct app *known, struct error *error);
void commit_start(struct kube_store *store, const struct engine *engine);

/* For a write that sets status.stamp: the new one, and what to do with the answer. */
void commit_next_stamp(struct step *step);
void commit_on_stamped(struct step *step, const struct kube_reply *reply);

/* Has the object looked at soon. It may then be freed, but not inside this call. */
void upkeep_wake(struct object *object);
void upkeep_retry(struct object *object);
void upkeep_schedule(struct kube_store *store);

void intake_add(struct object *object);

/* A ConfigMap's record is written between these two. The second clears the buffer. */
void map_begin(struct buffer *record);
json_t *map_end(struct buffer *record, const char *name, const char *kind, const char *version);
void instance_create(struct step *step);
bool instance_restore(struct kube_store *store, const json_t *record, struct error *error);
void instance_describe_loss(const struct store *base, const struct loss *loss, struct error *error);
void fact_write(struct step *step);
bool fact_restore(struct kube_store *store, const json_t *map, const json_t *record,
                  struct error *error);

/* In a commit: each changed series is noted, and then one step writes them. */
bool shards_note(struct kube_store *store, const struct series *series);
void shards_write_recent(struct step *step);

/* In a load: each ConfigMap is gathered, and then all are restored. */
bool shards_gather(struct kube_store *store, const json_t *record, struct error *error);
bool shards_restore(struct kube_store *store, struct error *error);

void shards_stop(struct kube_store *store);

void kube_event_send(struct object *object, bool warning, const char *reason, const char *message);

/* Sends the Events for what has changed in the app since it was last remembered or told. */
void kube_events_tell(struct object *object, const struct app *app);
void kube_events_remember(struct object *object, const struct app *app);
void kube_events_stop(struct kube_store *store);
