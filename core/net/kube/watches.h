/* One collection, followed in each namespace of a scope. */
#pragma once

#include "net/kube/kube.h"

struct kube_collection {
    const char *api, *plural; /* as for kube_path() */
    enum {
        IN_WORKING_NAMESPACES, /* those that the option `namespaces` allows */
        IN_WORKING_AND_OWN_NAMESPACES,
        IN_OWN_NAMESPACE,
        IN_CLUSTER, /* for a kind that has no namespace */
    } scope;
};

/* As kube_watch_start(), less the watcher's path. listed() comes once, when all have listed. */
struct kube_watches *kube_watches_start(struct kube *kube, struct kube_collection collection,
                                        const struct kube_watcher *watcher);

/* No callback follows. Takes NULL. */
void kube_watches_stop(struct kube_watches *watches);
