/* Kubernetes Events, for what `kubectl describe` should show. They follow from comparing each
 * stored app with its last, and are dropped rather than queued without end. */
#include "stores/kubernetes/internal.h"

enum { MESSAGE_MAX = 1024 };

#define REPEAT_MS (10 * SECOND_MS)

static void on_sent(void *slot, const struct kube_reply *reply)
{
    (void)reply;
    *(struct kube_call **)slot = NULL;
}

static json_t *render_event(const struct scaling_object *object, bool warning, const char *reason,
                            const char *message)
{
    char text[MESSAGE_MAX];
    struct kube_time now = kube_time(host_now_ms());
    text_copy(text, sizeof text, message);
    text_repair_utf8(text);
    return json_pack(
        "{s:{s:s+}, s:{s:s, s:s, s:s, s:s, s:s}, s:s, s:s, s:s, s:{s:s}, s:s, s:s, s:i}",
        "metadata", "generateName", object->name, "-", "involvedObject", "apiVersion",
        SCALING_API_VERSION, "kind", SCALING_KIND, "namespace", object->namespace, "name",
        object->name, "uid", object->uid, "type", warning ? "Warning" : "Normal", "reason", reason,
        "message", text, "source", "component", "damper", "firstTimestamp", now.text,
        "lastTimestamp", now.text, "count", 1);
}

void kube_event_send(struct scaling_object *object, bool warning, const char *reason,
                     const char *message)
{
    struct kube_store *store = object->store;
    size_t slot = 0;
    while (slot < EVENTS_MAX && store->events[slot])
        slot++;
    if (slot == EVENTS_MAX)
        return;
    struct kube_path path = kube_path(CORE_API, object->namespace, "events", NULL);
    json_auto_t *body = render_event(object, warning, reason, message);
    struct kube_request request = {.verb = KUBE_CREATE,
                                   .path = path.text,
                                   .body = body,
                                   .tries = 1,
                                   .done = on_sent,
                                   .context = &store->events[slot]};
    store->events[slot] = kube_send(store->kube, &request);
}

void kube_events_stop(struct kube_store *store)
{
    for (size_t slot = 0; slot < EVENTS_MAX; slot++)
        g_clear_pointer(&store->events[slot], kube_cancel);
}

static const char *first_error(const struct app *app)
{
    app_each_profile (profile, app)
        if (profile->last_error)
            return profile->last_error;
    return "";
}

void kube_events_remember(struct scaling_object *object, const struct app *app)
{
    object->reported_state = app_state(app);
    object->reported_held = app_is_held(app);
    object->reported_error = digest_of(first_error(app));
}

void kube_events_report(struct scaling_object *object, const struct app *app)
{
    static const char *const reasons[APP_STATES] = {[APP_WAITING] = "Waiting",
                                                    [APP_LOST] = "Lost",
                                                    [APP_REJECTED] = "Rejected",
                                                    [APP_FINISHED] = "Finished"};
    enum app_state state = app_state(app);
    const char *error = first_error(app);
    int64_t now_ms = store_now_ms(object->store);
    if (state != object->reported_state && reasons[state])
        kube_event_send(object, state == APP_LOST || state == APP_REJECTED, reasons[state],
                        app_reason(app));
    if (app_is_held(app) && !object->reported_held)
        kube_event_send(object, false, "Held", app_reason(app));
    if (!app_is_held(app) && object->reported_held && !app_has_ended(app))
        kube_event_send(object, false, "Resumed", "its last hold is lifted");
    if (*error && !text_equal(digest_of(error).text, object->reported_error.text) &&
        now_ms >= object->next_failure_ms) {
        object->next_failure_ms = now_ms + REPEAT_MS;
        kube_event_send(object, true, "Failed", error);
    }
    kube_events_remember(object, app);
}
