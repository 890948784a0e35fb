#include "allocators/kubernetes/usage.h"

#include "allocators/kubernetes/member.h"
#include "allocators/kubernetes/template.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"

enum { INTERVALS_AFTER_FAILURE = 10 };

/* An executor's memory is its whole pod's, and so is its use. */
static void report(struct fleet *fleet, const json_t *metrics)
{
    const struct member *member =
        member_find(fleet, object_label(metrics, LABEL_APP), object_label(metrics, LABEL_EXECUTOR));
    if (!member || !text_equal(member->name, kube_text(metrics, "metadata.name")) ||
        !text_equal(member->namespace, kube_text(metrics, "metadata.namespace")))
        return;
    struct observation observation = {
        .kind = OBSERVED_MEMORY_USED, .app = member->app, .executor = member->id};
    json_t *containers = json_object_get(metrics, "containers"), *container;
    size_t i;
    json_array_foreach (containers, i, container)
        if (observation.memory < QUANTITY_MAX)
            observation.memory += size_bytes(container, "usage.memory");
    if (observation.memory)
        fleet_observe(fleet, &observation);
}

static void on_metrics(struct chore *chore, const struct kube_reply *reply)
{
    struct usage *usage = container_of(chore, struct usage, chore);
    json_t *items = json_object_get(reply->body, "items"), *item;
    size_t i;
    json_array_foreach (items, i, item)
        report(usage->fleet, item);
    if (!reply->ok && !usage->failing)
        log_info("kubernetes: metrics.k8s.io is not to be had (%s); memory use is as drivers "
                 "report it",
                 reply->message);
    usage->failing = !reply->ok;
    if (++usage->next_namespace < kube_namespaces(chore->chores->kube)->count) {
        chore_schedule(chore, 0);
        return;
    }
    usage->next_namespace = 0;
    chore_schedule(chore, usage->interval_ms * (reply->ok ? 1 : INTERVALS_AFTER_FAILURE));
}

static void ask(struct chore *chore)
{
    struct usage *usage = container_of(chore, struct usage, chore);
    const struct names *namespaces = kube_namespaces(chore->chores->kube);
    char path[KUBE_PATH_MAX];
    if (!usage->interval_ms)
        return;
    if (!usage->fleet->pods_held.count || !fleet_engine(usage->fleet)) {
        chore_schedule(chore, usage->interval_ms);
        return;
    }
    kube_path(path, "/apis/metrics.k8s.io/v1beta1",
              namespaces->count ? namespaces->items[usage->next_namespace] : NULL, "pods", NULL);
    kube_path_query(path, "labelSelector", usage->fleet->selector);
    chore_send(chore, &(struct errand){.path = path, .done = on_metrics});
}

void usage_start(struct usage *usage, struct fleet *fleet)
{
    usage->fleet = fleet;
    usage->chore.chores = &fleet->chores;
    usage->chore.run = ask;
    chore_schedule(&usage->chore, 0);
}

void usage_stop(struct usage *usage)
{
    chore_stop(&usage->chore);
}
