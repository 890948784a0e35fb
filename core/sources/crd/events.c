/* An app's Kubernetes Events. They follow from comparing the stored app with what was last
 * reported of it. */
#include "sources/crd/internal.h"

#define FAILURE_PACE_MS (10 * SECOND_MS)
#define SCALING_PACE_MS (30 * SECOND_MS) /* for caps, and for reclaims */

void events_send(const struct scaling_object *object, bool is_warning, const char *reason,
                 const char *message)
{
    if (object->is_observed)
        return;
    const struct kube_event event = {
        .api_version = SCALING_API_VERSION,
        .kind = SCALING_KIND,
        .namespace = object->namespace->name,
        .name = object->name,
        .uid = object->uid,
        .tenant = scaling_payer(object),
        .is_warning = is_warning,
        .reason = reason,
        .message = message,
    };
    event_recorder_add(object->source->recorder, &event);
}

static const char *first_error(const struct app *app)
{
    app_each_profile (profile, app)
        if (profile->last_error)
            return profile->last_error;
    return NULL;
}

static fingerprint fingerprint_error(const struct app *app)
{
    return first_error(app) ? fingerprint_text(first_error(app)) : 0;
}

/* The first profile whose target is a policy's cap, or NULL. */
static const struct profile *first_capped(const struct app *app)
{
    app_each_profile (profile, app)
        if (app->phase == PHASE_ADMITTED && !app_is_held(app) &&
            profile->target == profile->scaling.cap && profile->target < profile_requested(profile))
            return profile;
    return NULL;
}

static bool has_cap(const struct app *app)
{
    app_each_profile (profile, app)
        if (profile->scaling.cap != NO_COUNT)
            return true;
    return false;
}

/* A cap is reported once, however often the demand rises above it. */
static void report_cap(struct scaling_object *object, const struct app *app)
{
    const struct profile *profile = first_capped(app);
    if (!has_cap(app))
        object->reported_cap = NO_COUNT;
    int64_t now_ms = crd_now_ms(object->source);
    if (!profile || profile->scaling.cap == object->reported_cap || now_ms < object->next_cap_ms)
        return;
    const struct scaling *scaling = &profile->scaling;
    g_autofree char *message = g_strdup_printf(
        "policy %s caps profile %s at %d of the %d that it asks for%s%s",
        text_or_empty(scaling->cap_policy), profile->id, scaling->cap, profile_requested(profile),
        scaling->reason ? ": " : "", text_or_empty(scaling->reason));
    events_send(object, false, "Capped", message);
    object->reported_cap = scaling->cap;
    object->next_cap_ms = now_ms + SCALING_PACE_MS;
}

static const struct past_event *past_event_at(const struct link *link)
{
    return owner_of(link, struct past_event, in_app);
}

static const struct past_event *last_event(const struct scaling_object *object)
{
    return past_event_at(host_past_events(object->source->host, object->app)->last);
}

/* The app's state does not tell a reclaim from another drain, so this reads its history. The
 * pattern cannot be part of a user's text, whose quotes are escaped. */
static void report_reclaim(struct scaling_object *object)
{
    int64_t now_ms = crd_now_ms(object->source);
    const struct past_event *event = now_ms < object->next_reclaim_ms ? NULL : last_event(object);
    for (; event && event->id > object->reported_event;
         event = past_event_at(event->in_app.previous)) {
        if (!strstr(event->line, "\"kind\":\"reclaim\""))
            continue;
        json_auto_t *reclaim = json_loads(event->line, 0, NULL);
        g_autofree char *message =
            g_strconcat("its executors are being drained: ", kube_text(reclaim, "reason"), NULL);
        events_send(object, false, "Reclaimed", message);
        object->next_reclaim_ms = now_ms + SCALING_PACE_MS;
        return;
    }
}

static void remember(struct scaling_object *object, const struct app *app)
{
    const struct past_event *last = last_event(object);
    object->reported_event = last ? last->id : 0;
    object->reported_state = app_state(app);
    object->reported_held = app_is_held(app);
    object->reported_error = fingerprint_error(app);
    pairs_copy(&object->reported_warnings, &app->warnings);
}

void events_remember(struct scaling_object *object, const struct app *app)
{
    const struct profile *capped = first_capped(app);
    object->reported_cap = capped ? capped->scaling.cap : NO_COUNT;
    remember(object, app);
}

static void report_warnings(const struct scaling_object *object, const struct app *app)
{
    for (size_t i = 0; i < app->warnings.count; i++) {
        const struct pair *warning = &app->warnings.items[i];
        if (text_equal(warning->value, pairs_get(&object->reported_warnings, warning->key)))
            continue;
        g_autofree char *message = g_strdup_printf("policy %s: %s", warning->key, warning->value);
        events_send(object, true, "PolicyWarning", message);
    }
}

void events_report(struct scaling_object *object, const struct app *app)
{
    static const struct {
        const char *reason;
        bool is_warning;
    } entering[APP_STATES] = {
        [APP_WAITING] = {"Waiting", false},    [APP_FINISHED] = {"Finished", false},
        [APP_LOST] = {"Lost", true},           [APP_REJECTED] = {"Rejected", true},
        [APP_SUSPENDED] = {"Suspended", true},
    };
    enum app_state state = app_state(app);
    int64_t now_ms = crd_now_ms(object->source);
    if (state != object->reported_state && entering[state].reason)
        events_send(object, entering[state].is_warning, entering[state].reason, app_reason(app));
    if (app_is_held(app) && !object->reported_held)
        events_send(object, false, "Held", app_reason(app));
    if (!app_is_held(app) && object->reported_held && !app_has_ended(app))
        events_send(object, false, "Resumed", "its last hold is lifted");
    if (first_error(app) && now_ms >= object->next_failure_ms &&
        fingerprint_error(app) != object->reported_error) {
        object->next_failure_ms = now_ms + FAILURE_PACE_MS;
        events_send(object, true, "Failed", first_error(app));
    }
    report_warnings(object, app);
    report_cap(object, app);
    report_reclaim(object);
    remember(object, app);
}
