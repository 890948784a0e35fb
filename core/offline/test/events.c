/* What a test does to its cluster. Where the HTTP API has the same event, its reader checks it. */
#include <stdlib.h>

#include "base/text.h"
#include "codec/request.h"
#include "offline/test/cluster.h"

#define BY "test"

struct event {
    struct cluster *cluster;
    const char *id;
    struct app *app; /* NULL unless the event is sent to one */
    struct fields fields;
    struct error *error;
};

/* ---- To the cluster ---- */

static bool read_registration(const struct event *event, struct app *app)
{
    const struct fields *fields = &event->fields;
    const struct settings *settings = &event->cluster->config->settings;
    const char *allocator =
        settings_allocator(settings, "external") ? "external" : settings->allocators[0].name;
    return field_text(fields, "allocator", NAME_SIZE_MAX, &allocator) &&
           (text_set(&app->allocator, allocator) || fail_memory(event->error)) &&
           field_copy(fields, "user", USER_SIZE - 1, &app->user) &&
           field_copy(fields, "tenant", USER_SIZE - 1, &app->tenant) &&
           description_read(fields, app);
}

static bool send_register(const struct event *event)
{
    struct app *app = app_create(event->id);
    if (!(app ? read_registration(event, app) : fail_memory(event->error))) {
        app_destroy(app);
        return false;
    }
    app->unattended = true;
    return engine_register(event->cluster->engine, app, event->error);
}

static bool send_fact(const struct event *event)
{
    struct engine *engine = event->cluster->engine;
    const json_t *value = field_value(&event->fields, "value");
    const char *name = "";
    int64_t ttl_ms = 0;
    if (!field_text(&event->fields, "name", NAME_SIZE_MAX, &name) ||
        !name_check("the fact name", name, event->error) ||
        !field_duration(&event->fields, "ttl", &ttl_ms))
        return false;
    char *text = value ? json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
    bool ok =
        (text || !value || fail_memory(event->error)) &&
        engine_put_fact(engine, name, text, ttl_ms ? engine_now(engine) + ttl_ms : 0, event->error);
    g_free(text);
    return ok;
}

static bool send_advance(const struct event *event)
{
    int64_t ms = 0;
    return field_required(&event->fields, "duration") &&
           field_duration(&event->fields, "duration", &ms) &&
           cluster_advance(event->cluster, ms, event->error);
}

static bool send_restart(const struct event *event)
{
    int64_t downtime_ms = 0;
    return field_duration(&event->fields, "duration", &downtime_ms) &&
           cluster_restart(event->cluster, downtime_ms, event->error);
}

/* ---- To an app ---- */

static bool send_demand(const struct event *event)
{
    struct demand demand = {.by = BY};
    if (!demand_read(event->fields.object, "", &demand, event->error))
        return false;
    demand.clear_others = demand.count == 0 && demand.active_jobs == NO_COUNT; /* demand(nil) */
    return engine_demand(event->cluster->engine, event->app, &demand, event->error);
}

static bool send_override(const struct event *event)
{
    struct demand demand = {SOURCE_OVERRIDE, .clear_others = true, .active_jobs = NO_COUNT,
                            .seq = -1, .by = BY};
    return (!field_value(&event->fields, "executors") ||
            override_read(event->fields.object, &demand, event->error)) &&
           engine_demand(event->cluster->engine, event->app, &demand, event->error);
}

static bool send_hold(const struct event *event)
{
    struct hold_request request = {HOLD_OPERATOR, .generation = -1, .reason = "", .by = BY};
    return field_text(&event->fields, "reason", REASON_SIZE_MAX, &request.reason) &&
           field_boolean(&event->fields, "force", &request.force) &&
           engine_hold(event->cluster->engine, event->app, &request, event->error);
}

static bool send_resume(const struct event *event)
{
    struct hold_request request = {HOLD_OPERATOR, .generation = -1, .reason = "", .by = BY};
    return engine_resume(event->cluster->engine, event->app, &request, event->error);
}

static bool send_finish(const struct event *event)
{
    engine_finish(event->cluster->engine, event->app, "its driver ended", BY);
    return true;
}

static bool send_busy(const struct event *event)
{
    bool is_busy = true;
    return field_boolean(&event->fields, "busy", &is_busy) &&
           (pairs_set(&event->cluster->busy, event->id, is_busy ? "busy" : "") ||
            fail_memory(event->error));
}

/* Sends the report for the executor that the event names, or for all. */
static bool report_executors(const struct event *event, struct report report)
{
    const char *only = NULL;
    if (!field_text(&event->fields, "executor", ID_SIZE_MAX, &only))
        return false;
    app_each_executor (executor, event->app) {
        if (executor->state == EXECUTOR_GONE || (only && !text_equal(only, executor->id)))
            continue;
        report.id = executor->id;
        if (!engine_report(event->cluster->engine, event->app, &report, 1, false, event->error))
            return false;
    }
    return report.id || fail(event->error, ERROR_NOT_FOUND, "the app has no such executor");
}

static bool send_memory(const struct event *event)
{
    struct report report = {0};
    return field_required(&event->fields, "memory_used") &&
           field_quantity(&event->fields, "memory_used", "memory", &report.memory_used) &&
           report_executors(event, report);
}

static bool send_pinned(const struct event *event)
{
    struct report report = {.has_pinned = true, .pinned = true};
    return field_boolean(&event->fields, "pinned", &report.pinned) &&
           report_executors(event, report);
}

static bool send_cached(const struct event *event)
{
    struct report report = {.has_cached = true};
    return field_required(&event->fields, "cached") &&
           field_quantity(&event->fields, "cached", "memory", &report.cached) &&
           report_executors(event, report);
}

bool cluster_send(struct cluster *cluster, const char *name, const char *app, const json_t *details,
                  struct error *error)
{
    const struct {
        const char *name;
        bool (*send)(const struct event *event);
        const char *const *keys; /* where the test chooses them, and api.lua does not */
    } kinds[] = {
        {"register", send_register,
         KEYS("id", "name", "user", "tenant", "allocator", "queue", "labels", "priority",
              "namespace", "features", "profiles", "resources", "min", "max", "max_memory",
              "demand")},
        {"hold", send_hold, KEYS("reason", "force")},
        {"fact", send_fact, NULL},
        {"advance", send_advance, NULL},
        {"restart", send_restart, NULL},
        {"demand", send_demand, NULL},
        {"override", send_override, NULL},
        {"resume", send_resume, NULL},
        {"finish", send_finish, NULL},
        {"busy", send_busy, NULL},
        {"memory", send_memory, NULL},
        {"pinned", send_pinned, NULL},
        {"cached", send_cached, NULL},
    };
    struct event event = {cluster, app, app ? engine_app(cluster->engine, app) : NULL,
                          .error = error};
    if (app && !event.app && !text_equal(name, "register"))
        return fail(error, ERROR_NOT_FOUND, "app %s ended so long ago that it is forgotten", app);
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        if (text_equal(kinds[i].name, name))
            return fields_open(&event.fields, details, "", kinds[i].keys, error) &&
                   kinds[i].send(&event);
    return fail(error, ERROR_INVALID, "there is no event %s", name);
}
