/* What the files of the three Kubernetes allocators share.
 *
 * All three follow their pods, remove them and notice a driver's end in the same way. They differ
 * in how a launch gets its pod: `direct` creates it, while `deployment` and `statefulset` take one
 * that a controller made. Several allocators of one type can run side by side, since each labels
 * its objects with its own name and watches only those. */
#pragma once

#include "base/text.h"
#include "base/units.h"
#include "host/allocator.h"
#include "net/kube/index.h"
#include "net/kube/kube.h"
#include "net/kube/pod_size.h"
#include "net/kube/workqueue.h"

enum { POD_NAME_SIZE = 254, UID_SIZE = 64, VERSION_SIZE = 32 };

/* ---- allocator.c: what the three types have in common ---- */

struct pod_allocator;
struct tracker;

struct pod_allocator_ops {
    /* Gets the executor a pod. It is called again while one is wanted and there is none. */
    void (*launch)(struct tracker *tracker, const struct executor *executor);

    /* Start and stop the type's own work. */
    void (*start)(struct pod_allocator *allocator);
    void (*stop)(struct pod_allocator *allocator);

    /* These two may be NULL. A pod with the allocator's labels was seen, an executor's or not. */
    void (*pod_seen)(struct pod_allocator *allocator, const json_t *pod, bool deleted);

    /* What is desired for it changed, or its pod did, or it is about to be freed. */
    void (*tracker_changed)(struct tracker *tracker);
};

/* The first member of each type's own struct. */
struct pod_allocator {
    struct allocator base;
    const struct pod_allocator_ops *ops;
    struct workqueue queue;
    int64_t retention_ms;    /* of ended pods */
    int64_t stop_timeout_ms; /* the most grace that a pod gets when Damper deletes it */
    int64_t resize_timeout_ms;

    char selector[192];        /* of the objects that are this allocator's */
    struct kube_watches *pods; /* NULL until list() */
    bool listed;

    struct tree trackers;       /* by app and executor */
    struct tree by_pod;         /* the trackers that have a pod, by its UID */
    struct tree driver_watches; /* by namespace */
};

/* clang-format off */
#define POD_ALLOCATOR_OPTIONS                                                                      \
    {.name = "ended_pod_retention", .type = OPTION_DURATION},                                      \
    {.name = "stop_timeout", .type = OPTION_DURATION}
/* clang-format on */

static inline struct pod_allocator *pod_allocator_of(struct allocator *base)
{
    return container_of(base, struct pod_allocator, base);
}

/* For a zeroed struct on the heap, which pod_allocator_close() frees. */
void pod_allocator_init(struct pod_allocator *allocator, const struct pod_allocator_ops *ops,
                        struct host *host);

/* These serve as the port's functions of the same names. */
void pod_allocator_close(struct allocator *base);
void pod_allocator_configure(struct allocator *base, json_t *options);
void pod_allocator_list(struct allocator *base);
void pod_allocator_act(struct allocator *base, const struct action *action);
void pod_allocator_remove_stray(struct allocator *base, const char *app, const char *executor);

/* NULL while the state is being loaded, or another server leads. Then nothing may be written. */
static inline const struct engine *pod_allocator_engine(const struct pod_allocator *allocator)
{
    return host_engine(allocator->base.host);
}

/* NULL unless the app is this allocator's. */
const struct app *pod_allocator_app(const struct pod_allocator *allocator, const char *id);

/* Whether the object's labels name an app of another namespace. Anyone can copy labels. */
bool pod_allocator_disowns(const struct pod_allocator *allocator, const json_t *object);

/* A duration among the options, in milliseconds. */
int64_t option_ms(const json_t *options, const char *key, int64_t otherwise);

/* As kube_delete_options(), and cuts the pod's own grace period to the allocator's stop_timeout. */
json_t *pod_delete_options(const struct pod_allocator *allocator, const char *uid,
                           const char *version, int64_t own_grace_s);

/* ---- pod.c: what a pod's status means for its executor ---- */

/* In the order of a pod's life. */
enum pod_state {
    POD_PENDING,
    POD_RUNNING,
    POD_LINGERING, /* its executor has exited, and a sidecar or a restart keeps the pod going */
    POD_FAULTY,    /* the same after a failure, or it can never start */
    POD_COMPLETED,
    POD_FAILED,
};

struct pod_view {
    enum pod_state state;
    bool terminating;     /* its deletion has begun */
    bool has_exited;      /* the executor's container has */
    bool has_run;         /* and its process had been started */
    bool is_gated;        /* a scheduling gate keeps it from the scheduler */
    char disruption[384]; /* why the cluster is ending or has ended it; else "" */
    const char *node;
    char message[384]; /* why it is in that state */
    char log[384];     /* as in struct observation */

    struct pod_memory applied; /* to the executor's container, by the kubelet */
    bool resize_infeasible;
    const char *resize_message;
};

/* The view borrows from the pod. */
void pod_read(const json_t *pod, struct pod_view *view);

static inline bool pod_has_ended(enum pod_state state)
{
    return state == POD_COMPLETED || state == POD_FAILED;
}

/* ---- tracker.c: one executor, with what the engine desires for it and what is seen of its pod */

enum desired {
    DESIRED_NOTHING,
    DESIRED_LAUNCH,
    DESIRED_CANCEL,
    DESIRED_REMOVE,
    DESIRED_DISCARD, /* remove a pod that the engine does not count */
};

/* Times are by the loop's clock. */
struct tracker {
    struct pod_allocator *allocator;
    struct index_entry by_key, by_uid;
    struct work_item work;
    char *app, *id, *profile, *namespace;

    enum desired desired;
    int64_t hold_generation;   /* the app's, when that was asked for */
    struct pod_resize *resize; /* under way, or NULL */

    char name[POD_NAME_SIZE]; /* of its pod, or of the one that it last tried for */
    bool must_read;           /* the pod of that name must be read before anything else */
    char *refusal;            /* why it will get no pod */
    int64_t poll_ms;          /* when to read a pod that the watch has not reported */
    int64_t sent_ms;          /* when it last tried for a pod */
    int64_t lands_by_ms; /* a write with an unknown outcome may take effect until then; else 0 */

    struct {
        char uid[UID_SIZE]; /* "" while it has none */
        char version[VERSION_SIZE];
        int64_t generation;
        bool watched; /* the watch has reported it, and so will report its end */
        bool terminating, has_exited, has_run, is_gated;
        int64_t grace_s;
        char *disruption; /* why somebody other than Damper ends it; else NULL */
        enum pod_state state;
        char *message, *log, *node;
        int64_t ended_ms;
        struct pod_memory applied;
        bool resize_infeasible;
        char *resize_message;
    } pod;
};

static inline struct tracker *tracker_of(struct work_item *work)
{
    return container_of(work, struct tracker, work);
}

static inline bool tracker_has_pod(const struct tracker *tracker)
{
    return tracker->pod.uid[0];
}

/* Whether it has a pod that has neither ended nor begun to go. */
bool tracker_is_alive(const struct tracker *tracker);

/* Whether a pod is wanted for it, and it has none. */
bool tracker_awaits_pod(const struct tracker *tracker);

struct kube_path tracker_pod_path(const struct tracker *tracker);

struct tracker *tracker_create(struct pod_allocator *allocator, const char *app, const char *id,
                               const char *profile, const char *namespace);
void tracker_destroy(struct tracker *tracker);

/* Tell the engine that the executor is gone, and free the tracker. The second is for a pod that no
 * longer exists. */
void tracker_end(struct tracker *tracker, enum observation_kind kind, const char *message);
void tracker_end_deleted(struct tracker *tracker);

struct tracker *tracker_find(const struct pod_allocator *allocator, const char *app,
                             const char *id);
struct tracker *tracker_of_pod(const struct pod_allocator *allocator, const json_t *pod);

/* Has it reconciled, after a change. */
void tracker_touch(struct tracker *tracker);
void tracker_act(struct tracker *tracker, const struct action *action);

/* The watch or an answer shows its pod. */
void tracker_see_pod(struct tracker *tracker, const json_t *pod);

/* Its pod has left the watch. This may free the tracker. */
void tracker_lose_pod(struct tracker *tracker, const json_t *pod);

/* It will get no pod, for this reason. `log` is as in struct observation. */
void tracker_refuse(struct tracker *tracker, const char *message, const char *log);

/* Tells the engine why it has no pod yet. */
void tracker_explain(struct tracker *tracker, const char *message);

/* ---- reconcile.c and resize.c: the requests that make a pod as desired ---- */

/* Takes the next step, if there is one. It may free the tracker. */
void tracker_reconcile(struct work_item *work);

/* The executor, if its launch is still wanted. */
const struct executor *tracker_confirm_launch(const struct tracker *tracker);

/* For launch(): sends the create or patch that gives the executor the pod `name`, releases `body`,
 * and sees to the outcome. */
void tracker_request_pod(struct tracker *tracker, enum kube_verb verb, const char *name,
                         json_t *body);

void pod_resize_begin(struct tracker *tracker, const struct action *action);

/* Takes the next step, for a tracker that has a resize and a live pod. */
void pod_resize_reconcile(struct tracker *tracker);

/* ---- driver_pods.c ---- */

/* The port's app_changed(): follows the app's driver, if it names one, until the app has ended. */
void driver_pods_follow(struct allocator *base, const struct app *app);
void driver_pods_clear(struct pod_allocator *allocator);

/* ---- template.c, privilege.c and gate.c: pod templates ----
 *
 * What is made from a profile's template is NULL if the store has lost the template. */

/* Stands for the executor's number, anywhere in a template. */
#define EXECUTOR_MARK "EXECID"

/* The port's prepare(). Of a template it keeps the name, labels, annotations and spec. */
bool template_prepare(struct allocator *allocator, const struct preparation *preparation,
                      struct error *error);

/* Refuses what a pod may not ask for unless its tenant has host_access. */
bool privilege_check(const struct fields *metadata, const struct fields *spec);

/* The text, and the kept template, with `id` in place of each mark. The caller frees them. */
char *template_substitute(const char *text, const char *id);
json_t *template_load(const struct profile *profile, const char *id);

/* New metadata with the app's namespace and owner, and the labels that mark a profile's objects. */
json_t *template_metadata(const struct allocator *allocator, const struct profile *profile);

/* The executor's pod. With a NULL id it has no name and keeps its marks. */
json_t *template_render(const struct allocator *allocator, const struct profile *profile,
                        const char *id);

/* As template_prepare(), and refuses what a controller's pods cannot have. */
bool gate_prepare(struct allocator *allocator, const struct preparation *preparation,
                  struct error *error);

/* The pod template for a controller. */
json_t *gate_template(const struct allocator *allocator, const struct profile *profile);

/* The strategic merge patch that makes this version of a gated pod the executor. */
json_t *gate_opening(const struct executor *executor, const char *uid, const char *version);

/* Whether the pod waits behind the gate. */
bool gate_holds(const json_t *pod);
