/* What the Kubernetes allocators share: following their pods, removing them, and noticing a
 * driver's end. They differ in how a launch comes by its pod. */
#pragma once

#include "allocators/kubernetes/chore.h"
#include "host/allocator.h"
#include "net/kube/watches.h"

#define CORE_API "/api/v1"

enum { SELECTOR_MAX = 192 };

struct fleet;
struct member;

struct fleet_style {
    bool names_pods; /* a pod has the name that its template gives */

    /* Gets the member a pod. It is called again for as long as one is wanted and there is none. */
    void (*launch)(struct member *member);

    /* Starts the allocator's own work afresh; false for want of memory. And stops it. */
    bool (*start)(struct fleet *fleet);
    void (*stop)(struct fleet *fleet);

    /* These two may be NULL. A pod with the fleet's labels was seen, an executor's or not. */
    void (*pod_seen)(struct fleet *fleet, const json_t *pod, bool deleted);

    /* Its wish or its pod changed, or it is about to be freed. */
    void (*member_changed)(struct member *member);
};

/* The first member of each of those allocators' structs. */
struct fleet {
    struct allocator allocator;
    const struct fleet_style *style;
    struct chores chores;
    int64_t retention_ms;    /* of ended pods */
    int64_t stop_timeout_ms; /* the most grace that a pod gets when Damper deletes it */
    int64_t resize_timeout_ms;

    char selector[SELECTOR_MAX]; /* of the objects that are this allocator's */
    struct chore start;
    struct kube_watches *pods;
    bool listed, missed_pod;

    struct tree members;   /* by app and executor */
    struct tree pods_held; /* the members that have a pod, by its UID */
    struct tree drivers;   /* see driver_pods.h */
};

/* clang-format off */
#define FLEET_OPTIONS                                                                              \
    {.name = "ended_pod_retention", .type = OPTION_DURATION},                                      \
    {.name = "stop_timeout", .type = OPTION_DURATION}
/* clang-format on */

static inline struct fleet *fleet_of(struct allocator *allocator)
{
    return container_of(allocator, struct fleet, allocator);
}

/* Makes a zeroed struct of `size` bytes that begins with a fleet. */
struct allocator *fleet_create(size_t size, const struct fleet_style *style, struct host *host,
                               struct error *error);

/* These serve as the allocator's functions of the same names. */
void fleet_close(struct allocator *allocator);
void fleet_configure(struct allocator *allocator, json_t *options);
void fleet_list(struct allocator *allocator);
void fleet_act(struct allocator *allocator, const struct action *action);
void fleet_remove_stray(struct allocator *allocator, const char *app, const char *executor);
void fleet_app_changed(struct allocator *allocator, const struct app *app);

/* NULL while the state is being loaded, or another server leads. Then nothing may be written. */
const struct engine *fleet_engine(const struct fleet *fleet);

/* NULL unless the app is this allocator's. */
const struct app *fleet_app(const struct fleet *fleet, const char *id);

/* Whether the object's labels name an app of another namespace. Anyone can copy labels. */
bool fleet_disowns(const struct fleet *fleet, const json_t *object);

void fleet_observe(struct fleet *fleet, const struct observation *observation);

/* A duration among the options, in milliseconds. */
int64_t option_ms(const json_t *options, const char *key, int64_t otherwise);

/* DeleteOptions for exactly this object; `version` may be NULL. NULL for want of memory. */
json_t *delete_options(const char *uid, const char *version);

/* The same for a pod, whose own grace period is cut to the fleet's stop_timeout. */
json_t *pod_delete_options(const struct fleet *fleet, const char *uid, const char *version,
                           int64_t own_grace_s);
