/* Growing a pod's memory in place. The engine has charged the growth already. A patch that the API
 * server accepts is only a request, so this follows the kubelet's verdict, and takes back a request
 * that cannot be met before it lets the engine have the room again. */
#include "allocators/kubernetes/internal.h"
#include "base/os/log.h"

enum resize_step { STEP_ASK, STEP_AWAIT, STEP_UNDO, STEP_AWAIT_UNDO };

struct pod_resize {
    enum resize_step step;
    int64_t total; /* the whole executor's memory */
    int64_t hold_generation;
    int64_t deadline_ms;
    bool may_have_landed;
    char container[64];
    struct pod_memory before, after;
    char failure[384];
};

/* `why` is NULL if it has grown. */
static void finish(struct tracker *tracker, const char *why)
{
    char message[512];
    struct observation seen = {.kind = why ? OBSERVED_RESIZE_FAILED : OBSERVED_RESIZED,
                               .app = tracker->app,
                               .executor = tracker->id,
                               .memory = tracker->resize->total};
    if (why)
        seen.message = text_format(message, sizeof message, "executor %s could not grow to %s: %s",
                                   tracker->id, quantity_format("memory", seen.memory).text, why);
    allocator_observe(&tracker->allocator->base, &seen);
    g_clear_pointer(&tracker->resize, g_free);
}

/* The engine asks for no other size until it has heard how this one went. */
void pod_resize_begin(struct tracker *tracker, const struct action *action)
{
    if (tracker->resize) {
        tracker->resize->hold_generation = action->generation;
        return;
    }
    const struct executor *executor = action->executor;
    json_auto_t *template = template_load(executor->profile, executor->id);
    const json_t *spec = json_object_get(template, "spec");
    const char *container = kube_text(size_executor_container(spec), "name");
    tracker->resize = g_new(struct pod_resize, 1);
    *tracker->resize = (struct pod_resize){.total = executor->resize_to,
                                           .hold_generation = action->generation,
                                           .before = size_grow_container(spec, executor->memory),
                                           .after = size_grow_container(spec, executor->resize_to)};
    if (container)
        g_strlcpy(tracker->resize->container, container, sizeof tracker->resize->container);
    else
        finish(tracker, "the store has lost its template");
}

static bool is_wanted(struct work_item *work)
{
    const struct tracker *tracker = tracker_of(work);
    const struct engine *engine = pod_allocator_engine(tracker->allocator);
    if (!engine || tracker->resize->step == STEP_UNDO)
        return engine;
    const struct executor *executor = engine_confirm_action(
        engine, ACTION_RESIZE, tracker->app, tracker->id, tracker->resize->hold_generation);
    return executor && executor->resize_to == tracker->resize->total;
}

static void undo(struct tracker *tracker, const char *why, const char *detail)
{
    struct pod_resize *resize = tracker->resize;
    text_format(resize->failure, sizeof resize->failure, "%s%s%s", why, detail ? ": " : "",
                text_or_empty(detail));
    resize->step = STEP_UNDO;
    workqueue_add(&tracker->work);
}

static void on_asked(struct work_item *work, const struct kube_reply *reply)
{
    struct tracker *tracker = tracker_of(work);
    struct pod_resize *resize = tracker->resize;
    resize->may_have_landed |= reply->uncertain;
    if (reply->ok) {
        resize->step = STEP_AWAIT;
        resize->deadline_ms = workqueue_now(work->queue) + tracker->allocator->resize_timeout_ms;
        tracker_see_pod(tracker, reply->body);
    } else if (reply->withdrawn) {
        workqueue_add(work);
    } else if (resize->may_have_landed) {
        undo(tracker, reply->message, NULL);
    } else if (reply->status == 404) {
        finish(tracker,
               "its pod is gone, or the cluster cannot resize pods (that needs Kubernetes 1.33)");
    } else {
        finish(tracker, reply->message);
    }
}

static void on_undone(struct work_item *work, const struct kube_reply *reply)
{
    struct tracker *tracker = tracker_of(work);
    if (reply->ok) {
        tracker->resize->step = STEP_AWAIT_UNDO;
        tracker_see_pod(tracker, reply->body);
        return;
    }
    if (!reply->withdrawn)
        log_warn("kubernetes: cannot undo the resize of pod %s/%s, so it stays charged: %s",
                 tracker->namespace, tracker->name, reply->message);
    workqueue_add_rate_limited(work);
}

static void send_patch(struct tracker *tracker, struct pod_memory memory, work_done *done)
{
    json_t *resources =
        json_pack("{s{ss}}", "requests", "memory", quantity_format("memory", memory.request).text);
    if (memory.limit)
        json_object_set_new(
            resources, "limits",
            json_pack("{ss}", "memory", quantity_format("memory", memory.limit).text));
    json_t *patch =
        json_pack("{s{ss} s{s[{ss so}]}}", "metadata", "uid", tracker->pod.uid, "spec",
                  "containers", "name", tracker->resize->container, "resources", resources);
    workqueue_send(&tracker->work, KUBE_STRATEGIC_PATCH,
                   kube_subresource(tracker_pod_path(tracker), "resize"), patch, is_wanted, done);
}

static void await_verdict(struct tracker *tracker)
{
    const struct pod_resize *resize = tracker->resize;
    int64_t left_ms = resize->deadline_ms - workqueue_now(&tracker->allocator->queue);
    if (tracker->pod.applied.request >= resize->after.request &&
        tracker->pod.applied.limit >= resize->after.limit)
        finish(tracker, NULL);
    else if (tracker->pod.resize_infeasible)
        undo(tracker, "it is infeasible on its node", tracker->pod.resize_message);
    else if (left_ms <= 0)
        undo(tracker, "its node did not apply it within resize_timeout",
             tracker->pod.resize_message);
    else
        workqueue_add_after(&tracker->work, left_ms);
}

void pod_resize_reconcile(struct tracker *tracker)
{
    struct pod_resize *resize = tracker->resize;
    switch (resize->step) {
    case STEP_ASK:
        if (is_wanted(&tracker->work))
            send_patch(tracker, resize->after, on_asked);
        else if (!resize->may_have_landed)
            g_clear_pointer(&tracker->resize, g_free);
        break;
    case STEP_AWAIT:
        await_verdict(tracker);
        break;
    case STEP_UNDO:
        send_patch(tracker, resize->before, on_undone);
        break;
    case STEP_AWAIT_UNDO:
        if (tracker->pod.applied.request < resize->after.request)
            finish(tracker, resize->failure);
    }
}
