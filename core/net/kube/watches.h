/* One collection, followed in every namespace that Damper may work in. */
#pragma once

#include "net/kube/kube.h"

struct kube_collection {
    const char *api, *plural; /* as for kube_path() */
    bool in_own_namespace;    /* too, if the option `namespaces` leaves that out */
};

/* As kube_watch_start(), less the watcher's path. listed() comes once, when all have listed. */
struct kube_watches *kube_watches_start(struct kube *kube, struct kube_collection collection,
                                        const struct kube_watcher *watcher);

/* No callback follows. Takes NULL. */
void kube_watches_stop(struct kube_watches *watches);
