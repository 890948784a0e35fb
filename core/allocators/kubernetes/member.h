/* One executor as a fleet knows it: what the engine wishes for it, and its pod. */
#pragma once

#include "allocators/kubernetes/fleet.h"
#include "allocators/kubernetes/pod.h"

enum { NAME_SIZE = 254, UID_SIZE = 64, VERSION_SIZE = 32 };

enum wish {
    WISH_NOTHING,
    WISH_LAUNCH,
    WISH_CANCEL,
    WISH_REMOVE,
    WISH_DISCARD, /* remove a pod that the engine does not count */
};

struct member {
    struct fleet *fleet;
    struct node by_key, by_uid;
    struct chore chore;
    char *app, *id, *profile, *namespace;

    enum wish wish;
    int64_t hold_generation; /* that the wish was made in */
    struct resize *resize;   /* under way, or NULL; see resize.h */

    char name[NAME_SIZE]; /* of its pod, or of the one that it last tried for */
    bool unsure;          /* the pod of that name must be read before anything else */
    char *refusal;        /* why it will get no pod */
    int64_t poll_ms;      /* when to read a pod that the watch has not told of */
    int64_t sent_ms;      /* when it last tried for a pod */
    int64_t lands_by_ms;  /* a write with an unknown outcome may take effect until then; else 0 */

    struct {
        char uid[UID_SIZE]; /* "" while it has none */
        char version[VERSION_SIZE];
        int64_t generation;
        bool watched; /* the watch has told of it, and so will tell of its end */
        bool terminating, has_exited, is_gated;
        int64_t grace_s;
        char *taking; /* why somebody other than Damper ends it; else NULL */
        enum pod_state state;
        char *message, *log, *node;
        int64_t ended_ms;
        struct memory applied;
        bool resize_infeasible;
        char *resize_message;
    } pod;
};

static inline struct member *member_of(struct chore *chore)
{
    return container_of(chore, struct member, chore);
}

static inline bool member_has_pod(const struct member *member)
{
    return member->pod.uid[0];
}

/* Whether it has a pod that has neither ended nor begun to go. */
bool member_is_alive(const struct member *member);

/* Whether a pod is wanted for it, and it has none. */
bool member_awaits_pod(const struct member *member);

/* Of its pod. Returns `out`. */
char *member_path(const struct member *member, char out[KUBE_PATH_MAX]);

/* NULL for want of memory. */
struct member *member_create(struct fleet *fleet, const char *app, const char *id,
                             const char *profile, const char *namespace);
void member_destroy(struct member *member);

/* Tells the engine that the executor is gone, and frees the member. */
void member_end(struct member *member, enum observation_kind kind, const char *message);

/* The same, for a pod that no longer exists. */
void member_end_deleted(struct member *member);

struct member *member_find(const struct fleet *fleet, const char *app, const char *id);
struct member *member_of_pod(const struct fleet *fleet, const json_t *pod);

/* An app's members, one after another. */
struct member *member_first(const struct fleet *fleet, const char *app);
struct member *member_next(const struct member *member);

/* ---- What happens to it. ---- */

void member_act(struct member *member, const struct action *action);
void member_discard(struct member *member);

/* The watch tells of its pod, or that the pod has left the watch, which may free the member. */
void member_see_pod(struct member *member, const json_t *pod);
void member_lose_pod(struct member *member, const json_t *pod);

/* An answer holds its pod. */
void member_take_pod(struct member *member, const json_t *pod);

/* It will get no pod, for this reason. */
void member_refuse(struct member *member, const char *message);

/* Tells the engine why it has no pod yet. */
void member_explain(struct member *member, const char *message);
