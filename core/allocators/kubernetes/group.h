/* One profile's Deployment or StatefulSet: it is made, scaled to the members that need a pod, and
 * removed with its app. Scaling never chooses a victim: a member's pod is deleted first, and the
 * count then drops past the gated pod that took its place. */
#pragma once

#include "allocators/kubernetes/member.h"

#define APPS_API "/apis/apps/v1"

struct controller_kind {
    const char *name, *plural;
    bool has_ordinals; /* its pods are numbered, and it can only drop the highest */
    const char *spec;  /* as JSON, less the replicas, selector and template */
};

struct groups {
    struct fleet *fleet;
    const struct controller_kind *kind;
    struct tree by_key;
};

/* A style's launch(): gives the member a pod that waits behind the gate, or has one made. */
void groups_launch(struct groups *groups, struct member *member);

/* News, each of which has the groups that it concerns looked at again. */
void groups_see_controller(struct groups *groups, const json_t *controller, bool deleted);
void groups_see_pod(struct groups *groups, const json_t *pod, bool deleted);
void groups_see_member(struct groups *groups, const struct member *member);
void groups_see_app(struct groups *groups, const struct app *app);

void groups_clear(struct groups *groups);
