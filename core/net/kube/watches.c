#include "net/kube/watches.h"

#include <stdlib.h>

struct part {
    struct kube_watches *all;
    struct kube_watch *watch;
    bool listed;
};

struct kube_watches {
    struct kube_watcher watcher;
    size_t count, listed;
    struct part parts[];
};

static void on_changed(void *context, json_t *object)
{
    const struct kube_watcher *watcher = &((struct part *)context)->all->watcher;
    watcher->changed(watcher->context, object);
}

static void on_deleted(void *context, json_t *object)
{
    const struct kube_watcher *watcher = &((struct part *)context)->all->watcher;
    if (watcher->deleted)
        watcher->deleted(watcher->context, object);
}

static void on_failed(void *context, const struct kube_reply *reply)
{
    const struct kube_watcher *watcher = &((struct part *)context)->all->watcher;
    if (watcher->failed)
        watcher->failed(watcher->context, reply);
}

static void on_listed(void *context)
{
    struct part *part = context;
    struct kube_watches *all = part->all;
    bool first = !part->listed;
    part->listed = true;
    if (first && ++all->listed == all->count && all->watcher.listed)
        all->watcher.listed(all->watcher.context);
}

static bool add_part(struct kube_watches *all, struct kube *kube, struct kube_collection collection,
                     const char *namespace)
{
    char path[KUBE_PATH_MAX];
    struct part *part = &all->parts[all->count++];
    struct kube_watcher watcher = {
        .path = kube_path(path, collection.api, namespace, collection.plural, NULL),
        .labels = all->watcher.labels,
        .changed = on_changed,
        .deleted = on_deleted,
        .listed = on_listed,
        .failed = on_failed,
        .context = part,
    };
    *part = (struct part){.all = all, .watch = kube_watch_start(kube, &watcher)};
    return part->watch != NULL;
}

struct kube_watches *kube_watches_start(struct kube *kube, struct kube_collection collection,
                                        const struct kube_watcher *watcher)
{
    const struct names *namespaces = kube_namespaces(kube);
    struct kube_watches *all =
        calloc(1, sizeof *all + (namespaces->count + 1) * sizeof *all->parts);
    if (!all)
        return NULL;
    all->watcher = *watcher;
    bool ok = namespaces->count || add_part(all, kube, collection, NULL);
    for (size_t i = 0; ok && i < namespaces->count; i++)
        ok = add_part(all, kube, collection, namespaces->items[i]);
    if (ok && collection.in_own_namespace && !kube_works_in(kube, kube_namespace(kube)))
        ok = add_part(all, kube, collection, kube_namespace(kube));
    if (ok)
        return all;
    kube_watches_stop(all);
    return NULL;
}

void kube_watches_stop(struct kube_watches *watches)
{
    for (size_t i = 0; watches && i < watches->count; i++)
        kube_watch_stop(watches->parts[i].watch);
    g_free(watches);
}
