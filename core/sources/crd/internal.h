/* ExecutorScaling objects, as a source of apps and as a view of them.
 *
 * An *authored* object is one that a person made: its spec registers an app. A *view* is one that
 * Damper made for an app that came from elsewhere: its spec only mirrors the app. Both kinds show
 * the app in their status, and deleting either finishes it.
 *
 * The store is the truth, and nothing there waits for this source. Each app keeps a *tie* to its
 * object (app->object), so a later leader can tell that the object was deleted or replaced. Objects
 * have no finalizer, since that would block the deletion of their namespace whenever Damper is away
 * or may not write there.
 *
 * An authored object can outlive its app, and nothing on it need show that it has run. So the store
 * also has a note of each one that has registered an app, until the object is gone.
 *
 *     the watch, app_stored() -> object.c -> intake.c   what the engine must hear, in a job
 *                                         -> publish.c  what the API server must hear, paced */
#pragma once

#include "base/text.h"
#include "base/units.h"
#include "host/source.h"
#include "net/kube/event_recorder.h"
#include "net/kube/index.h"
#include "net/kube/pacer.h"
#include "net/kube/workqueue.h"

#define SCALING_API_VERSION "damper.dev/v1alpha1"
#define SCALING_API "/apis/" SCALING_API_VERSION
#define SCALING_PLURAL "executorscalings"
#define SCALING_KIND "ExecutorScaling"

/* Marks a view. Its value is the object's name, so that a copy under another name is authored. */
#define ANNOTATION_VIEW OWN_PREFIX "registered"

/* A random text, by which the leader that asked for a view knows it in the watch. */
#define ANNOTATION_NONCE OWN_PREFIX "nonce"

/* What Damper put on objects while their status was its store. */
#define FORMAT_1_FINALIZER OWN_PREFIX "executors"

enum { SPEC_BYTES_MAX = 256 << 10 };

struct crd_source {
    struct source base;
    struct host *host;
    struct kube *kube;
    struct observer observer;
    struct pod_decorator decorator;
    struct workqueue queue; /* of objects and namespaces; it sends no requests */
    struct pacer *pacer;
    struct event_recorder *recorder;

    struct kube_watches *watches; /* NULL unless this server leads, and has its state loaded */
    bool has_stored_pass;         /* since the load */
    struct tree namespaces, by_uid, by_name, by_app;
    size_t jobs; /* that are submitted and not finished */
    int64_t next_relist_ms;

    /* A burst is a run of passes that each change many apps or executors. */
    int64_t burst_began_ms, burst_seen_ms;
};

/* What a namespace keeps that the engine's limits do not cover. */
struct backlog {
    size_t objects; /* that stand for no app */
    size_t bytes;   /* of the specs that are not in force */
};

struct crd_namespace {
    struct crd_source *source;
    char *name;
    struct index_entry by_name;
    struct caller caller; /* its tenant is "" if it has none */
    struct list objects;
    struct backlog backlog;
    bool has_skipped; /* an object or a spec, for lack of room */
    int64_t next_warning_ms;
    struct work_item work;

    struct job job;
    bool is_submitted;
    struct list intake, batch; /* objects that wait for a job, and those of the submitted one */
};

/* Stands for a JSON value or a text, so that a change shows without a copy being kept. */
typedef uint64_t fingerprint;

enum condition { CONDITION_ACCEPTED, CONDITION_ADMITTED, CONDITION_HELD, CONDITION_READY };
enum { CONDITIONS = CONDITION_READY + 1 };

/* One ExecutorScaling. Times are by the loop's clock. */
struct scaling_object {
    struct crd_source *source;
    struct crd_namespace *namespace;
    char *name, *uid;
    struct index_entry by_uid, by_name, by_app;
    struct link in_namespace, intake;
    struct work_item work;
    bool is_view;

    /* Only the watch changes this, so an object never counts as gone because a request failed. */
    enum {
        SCALING_UNMADE, /* a view that is still to be made; it has no uid */
        SCALING_UNSEEN, /* an app is tied to it, and its namespace has not been listed yet */
        SCALING_PRESENT,
        SCALING_GONE,
    } presence;

    /* As the API server last showed it. */
    int64_t version, generation;
    size_t bytes;
    bool is_terminating;
    int finalizer; /* the index of FORMAT_1_FINALIZER, or -1 */
    fingerprint shown_spec, shown_status;
    struct transition {
        bool holds;
        int64_t at_ms; /* by the wall clock; 0 until the condition is first set */
    } transitions[CONDITIONS];

    /* Its app, as stored. */
    char *app; /* NULL while it stands for none */
    char *tenant;
    int64_t changed_ms;
    bool is_tied; /* app->object is up to date */
    bool has_ended, has_executors;
    bool is_observed; /* its app is only observed, so it is neither made nor written to */
    bool has_expired; /* its app is no longer kept, so it is to be deleted */

    /* What Damper made of the spec. */
    char *spec; /* JSON, of an authored object, until its app has taken or refused it for good */
    int64_t apply_at_ms;
    int64_t applied_generation;  /* the last that needs no other try */
    int64_t observed_generation; /* that `problem` speaks of */
    char *problem;               /* why the spec is not in force, or NULL */
    bool awaits_name;            /* the problem is only that its predecessor has executors left */

    /* Publishing. */
    struct paced_item write;
    fingerprint sent;
    int64_t backoff_ms, write_at_ms, next_spec_ms, next_status_ms;
    char nonce[9];
    int conflicts;    /* tries to make the view that found its name taken */
    bool was_created; /* a try succeeded, and the watch has yet to show it */

    /* What the last Events reported. */
    enum app_state reported_state;
    bool reported_held;
    fingerprint reported_error;
    struct pairs reported_warnings;
    int reported_cap;
    int64_t reported_event; /* the id of the last in its app's history */
    int64_t next_failure_ms, next_cap_ms, next_reclaim_ms;
};

static inline int64_t crd_now_ms(const struct crd_source *source)
{
    return workqueue_now(&source->queue);
}

static inline bool scaling_is_deleted(const struct scaling_object *object)
{
    return object->is_terminating || object->presence == SCALING_GONE;
}

/* ---- source.c ---- */

void crd_job_finished(struct crd_source *source);

/* ---- namespace.c ---- */

struct crd_namespace *namespace_find(const struct crd_source *source, const char *name);

/* Makes it if need be. It frees itself some time after its last object has gone. */
struct crd_namespace *namespace_get(struct crd_source *source, const char *name);
void namespace_destroy(struct crd_namespace *namespace);
void namespace_find_tenant(struct crd_namespace *namespace);

/* Whether its backlog may grow by so much. If not, it is listed again once there is room. */
bool namespace_admit(struct crd_namespace *namespace, struct backlog more, struct error *error);

/* Whose share of the pace its objects use while they stand for no app. */
const char *namespace_payer(const struct crd_namespace *namespace);

/* Logs at most one warning a minute. */
void namespace_warn(struct crd_namespace *namespace, const char *format, ...) PRINTF_LIKE(2);

/* ---- object.c ---- */

struct scaling_object *scaling_of_app(const struct crd_source *source, const char *id);
struct scaling_object *scaling_of_uid(const struct crd_source *source, const char *uid);

/* Among those that are present. */
struct scaling_object *scaling_named(const struct crd_namespace *namespace, const char *name);

struct scaling_object *scaling_create(struct crd_source *source, const char *namespace,
                                      const char *name);
void scaling_destroy(struct scaling_object *object);
void scaling_set_uid(struct scaling_object *object, const char *uid);

/* For a view that is still to be made: puts it in its app's namespace, or with `displaced` in
 * Damper's under a longer name. */
void scaling_place(struct scaling_object *object, const struct app *app, bool displaced);

void scaling_bind(struct scaling_object *object, const struct app *app);

/* The object of an app that was just loaded or stored, which is found or made. */
struct scaling_object *scaling_follow(struct crd_source *source, const struct app *app);

/* After the apps of a load: makes the objects that are noted in the store and have no app. */
void scalings_recall_expired(struct crd_source *source);

/* Its app is no longer kept. */
void scaling_expire(struct scaling_object *object);

/* The text for app->object. */
char *scaling_tie(const struct scaling_object *object);

/* Takes the text, which may be NULL. */
void scaling_keep_spec(struct scaling_object *object, char *spec);

/* Records what became of the latest spec. `problem` is NULL if it is in force. */
void scaling_judge(struct scaling_object *object, const char *problem, bool awaits_name);

const char *scaling_payer(const struct scaling_object *object);

/* ---- watch.c ---- */

struct kube_watches *scalings_watch(struct crd_source *source);

/* Takes in a state of the object, from the watch or from the answer to a write. */
void scaling_update(struct scaling_object *object, const json_t *json, bool is_readable);

/* ---- intake.c ---- */

/* Queues the object for its namespace's job, now or later, if the engine has something to hear. */
void intake_schedule(struct scaling_object *object);
void intake_submit(struct crd_namespace *namespace);

/* ---- spec.c ---- */

/* Registers the object's app if need be, binds it, and gives it the spec's hold and counts. */
bool spec_apply(struct scaling_object *object, struct engine *engine, struct error *error);

/* ---- publish.c ---- */

/* Queues the object for a turn at the pacer, now or after its back-off. */
void publish_schedule(struct scaling_object *object);
void publish_take_turn(struct paced_item *write);

/* ---- render.c ---- */

extern const char *const condition_types[CONDITIONS];

json_t *render_view(const struct scaling_object *object, const struct app *app);
json_t *render_view_spec(const struct app *app);

/* `app` is NULL for an object that stands for none. It notes the conditions' transitions. */
json_t *render_scaling_status(struct scaling_object *object, const struct engine *engine,
                              const struct app *app);

fingerprint fingerprint_text(const char *text);
fingerprint fingerprint_json(const json_t *value);

/* ---- events.c ---- */

void events_send(const struct scaling_object *object, bool is_warning, const char *reason,
                 const char *message);

/* Sends the Events for what has changed in the app since it was last remembered or reported. */
void events_report(struct scaling_object *object, const struct app *app);
void events_remember(struct scaling_object *object, const struct app *app);
