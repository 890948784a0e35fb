/* Registration: the checks on a new app, and what registering again may change. */
#include <stdlib.h>

#include "base/units.h"
#include "engine/internal.h"
#include "engine/spelling.h"

static bool check_profile(const struct profile *profile, struct error *error)
{
    bool asks = false;
    for (size_t i = 0; i < profile->resources.count; i++) {
        const struct amount *amount = &profile->resources.items[i];
        if (amount->value < 0 || amount->value > EXECUTOR_AMOUNT_MAX)
            return fail(error, ERROR_INVALID, "profiles.%s.resources.%s must be from 0 to %s",
                        profile->id, amount->name,
                        quantity_format(amount->name, EXECUTOR_AMOUNT_MAX).text);
        asks |= amount->value > 0;
    }
    if (!asks)
        return fail(error, ERROR_INVALID,
                    "profiles.%s asks for no resources: give one executor's cpu and memory",
                    profile->id);
    for (int r = 0; r < RESOURCES_MAX; r++)
        if (profile->work.size.of[r] > EXECUTOR_AMOUNT_MAX)
            return fail(error, ERROR_INVALID, "profiles.%s.resources are too large", profile->id);
    if (profile->min < 0 || profile->min > EXECUTORS_MAX || profile->max > EXECUTORS_MAX)
        return fail(error, ERROR_INVALID, "profiles.%s: min and max must be from 0 to %d",
                    profile->id, EXECUTORS_MAX);
    if (profile->max != NO_COUNT && profile->min > profile->max)
        return fail(error, ERROR_INVALID, "profiles.%s.min (%d) is above its max (%d)", profile->id,
                    profile->min, profile->max);
    return true;
}

static bool check_spelling(const struct settings *settings, const struct profile *profile,
                           struct error *error)
{
    for (size_t i = 0; i < profile->resources.count; i++) {
        const char *name = profile->resources.items[i].name, *meant = resource_meant(name);
        if (meant && !pairs_get(&settings->resource_aliases, name))
            return fail(error, ERROR_INVALID,
                        "profiles.%s.resources.%s: unknown resource (did you mean \"%s\"?)",
                        profile->id, name, meant);
    }
    return true;
}

static bool list_allows(const struct names *allowed, const char *name)
{
    return names_contain(allowed, name) || names_contain(allowed, "*");
}

static bool check_scope(const struct engine *engine, const struct app *app, struct error *error)
{
    if (!app->tenant)
        return true;
    const struct tenant_settings *tenant = settings_tenant(engine_settings(engine), app->tenant);
    if (!tenant)
        return fail(error, ERROR_FORBIDDEN, "tenant %s is not in the config", app->tenant);
    if (!list_allows(&tenant->allocators, app->allocator))
        return fail(error, ERROR_FORBIDDEN,
                    "tenant %s may not use allocator %s: use one of its own, or have it added",
                    app->tenant, app->allocator);
    if ((app->namespace || app->work.can.namespaced) &&
        !list_allows(&tenant->namespaces, app->namespace))
        return fail(error, ERROR_FORBIDDEN,
                    "tenant %s may not use namespace \"%s\": use one of its own, or have it added",
                    app->tenant, text_or_empty(app->namespace));
    if (app->priority > tenant->max_priority)
        return fail(error, ERROR_FORBIDDEN, "priority %d is above tenant %s's max_priority of %d",
                    app->priority, app->tenant, tenant->max_priority);
    return true;
}

static bool check_registration(const struct engine *engine, struct app *app, struct error *error)
{
    if (!text_is_dns_label(app->id))
        return fail(error, ERROR_INVALID,
                    "app id \"%s\" must be up to 63 lower-case letters, digits and inner hyphens",
                    app->id);
    if (!settings_allocator(engine_settings(engine), app->allocator))
        return fail(error, ERROR_UNSUPPORTED, "allocator \"%s\" is not in the config's allocators",
                    text_or_empty(app->allocator));
    if (app->profile_count < 1 || app->profile_count > PROFILES_MAX)
        return fail(error, ERROR_INVALID, "profiles must have from 1 to %d entries", PROFILES_MAX);
    app_measure(engine, app);
    app_each_profile (profile, app)
        if (!check_spelling(engine_settings(engine), profile, error) ||
            !check_profile(profile, error))
            return false;
    return check_scope(engine, app, error);
}

bool registration_prepare(struct engine *engine, struct app *app, struct error *error)
{
    if (!check_registration(engine, app, error))
        return false;
    const char *queue = placement_default(engine, app);
    if (app->asked_queue || !engine->advisor.admit) {
        if (!placement_check(engine, app, queue, error))
            return false;
    } else { /* a policy may still choose the queue */
        app_each_profile (profile, app)
            if (!profile_check_fit(engine, profile, engine_queue(engine, ""), error))
                return false;
    }
    app->created_ms = engine->now_ms;
    app->rank = (struct rank){.priority = app->priority, .weight = 1};
    return text_set(&app->queue, queue) || fail_memory(error);
}

/* The first field in which two registrations differ, or NULL. */
static const char *app_difference(const struct app *a, const struct app *b)
{
    const struct {
        const char *name;
        bool same;
    } fields[] = {
        {"name", text_equal(a->name, b->name)},
        {"user", text_equal(a->user, b->user)},
        {"allocator", text_equal(a->allocator, b->allocator)},
        {"namespace", text_equal(a->namespace, b->namespace)},
        {"queue",
         text_equal(a->asked_queue, b->asked_queue) || text_equal(a->queue, b->asked_queue)},
        {"labels", pairs_equal(&a->labels, &b->labels)},
        {"priority", a->priority == b->priority},
        {"features", a->decommission == b->decommission && a->shuffle == b->shuffle},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++)
        if (!fields[i].same)
            return fields[i].name;
    return NULL;
}

static bool check_repeat(const struct engine *engine, const struct app *app, struct app *repeat,
                         struct error *error)
{
    if (!text_equal(app->tenant, repeat->tenant))
        return fail(error, ERROR_CONFLICT, "the id %s is taken: choose another", app->id);
    if (app->phase == PHASE_FINISHED && !app_check_open(app, error))
        return false;
    if (!check_registration(engine, repeat, error))
        return false;
    const char *field = app_difference(app, repeat);
    if (field)
        return fail(
            error, ERROR_CONFLICT,
            "app %s is registered with a different %s: registering again may only add profiles",
            app->id, field);
    size_t total = app->profile_count;
    app_each_profile (profile, repeat) {
        const struct profile *known = app_profile(app, profile->id);
        if (known &&
            (!amounts_equal(&known->resources, &profile->resources) || known->min != profile->min ||
             known->max != profile->max || known->max_memory != profile->max_memory))
            return fail(error, ERROR_CONFLICT,
                        "profiles.%s is registered differently: give a new profile a new id",
                        profile->id);
        if (!known && ++total > PROFILES_MAX)
            return fail(error, ERROR_INVALID, "an app may have at most %d profiles", PROFILES_MAX);
        if (!known && !profile_check_fit(engine, profile, engine_queue(engine, app->queue), error))
            return false;
    }
    return true;
}

static bool move_new_profiles(struct engine *engine, struct app *app, struct app *repeat,
                              struct error *error)
{
    size_t most = app->profile_count + repeat->profile_count + 1, kept = 0;
    struct profile **profiles = realloc(app->profiles, most * sizeof *profiles);
    if (!profiles)
        return fail_memory(error);
    app->profiles = profiles;
    app_each_profile (profile, repeat) {
        if (app_profile(app, profile->id)) {
            repeat->profiles[kept++] = profile;
            continue;
        }
        profile->app = app;
        if (app->phase == PHASE_ADMITTED)
            profile->admission = PROFILE_WAITING;
        profiles[app->profile_count++] = profile;
        profiles[app->profile_count] = NULL;
        app->work.registration_changed = true;
        app_mark_changed(engine, app);
        app_touch(engine, app);
    }
    if (kept < repeat->profile_count)
        engine_record(engine,
                      (struct decision){.kind = DECISION_REGISTERED, .app = app, .by = app->user});
    repeat->profiles[repeat->profile_count = kept] = NULL;
    return true;
}

static struct app *register_again(struct engine *engine, struct app *app, struct app *repeat,
                                  struct error *error)
{
    bool ok = check_repeat(engine, app, repeat, error) &&
              (app_has_ended(app) || move_new_profiles(engine, app, repeat, error));
    app_destroy(repeat);
    if (ok)
        engine_contact(engine, app);
    return ok ? app : NULL;
}

struct app *engine_register(struct engine *engine, struct app *app, struct error *error)
{
    struct app *known = engine_app(engine, app->id);
    if (known)
        return register_again(engine, known, app, error);
    size_t most = engine_settings(engine)->max_apps;
    bool ok =
        engine->arrivals.count < most
            ? registration_prepare(engine, app, error)
            : fail(error, ERROR_BUSY, "the server has its max_apps of %zu: try again later", most);
    if (!ok || !(meter_free_id(engine, app->id) || fail_memory(error))) {
        app_destroy(app);
        return NULL;
    }
    app->arrival = engine->last_arrival + 1;
    app->work.registration_changed = true;
    app_attach(engine, app);
    app_mark_changed(engine, app);
    app_touch(engine, app);
    engine_record(engine,
                  (struct decision){.kind = DECISION_REGISTERED, .app = app, .by = app->user});
    return app;
}
