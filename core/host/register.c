/* Registering an app, from whichever source: who may, with which allocator, and what may change. */
#include "base/text.h"
#include "codec/request.h"
#include "host/internal.h"

static bool read_owner(const struct fields *fields, const struct caller *caller,
                       const struct tenant_settings *tenant, struct app *app)
{
    const char *user = "";
    if (!field_text(fields, "user", USER_SIZE - 1, &user))
        return false;
    if (*user && !text_equal(user, caller->user) && tenant && !tenant->may_set_user)
        return field_fail(fields, "user", ERROR_FORBIDDEN,
                          "tenant %s may not name a user: leave it out, or ask for may_set_user",
                          tenant->name);
    return (text_set(&app->user, *user ? user : caller->user) &&
            text_set(&app->tenant, caller->tenant)) ||
           fail_memory(fields->error);
}

static struct allocator *find_allocator(const struct host *host, const struct fields *fields,
                                        struct app *app)
{
    const struct settings *settings = &host->setup.config->settings;
    const char *name = settings->allocator_count == 1 ? settings->allocators[0].name : "external";
    if (!field_text(fields, "allocator", NAME_SIZE_MAX, &name))
        return NULL;
    struct allocator *allocator = hosting_find(&host->hosting, name);
    if (allocator)
        return text_set(&app->allocator, name) || fail_memory(fields->error) ? allocator : NULL;
    char known[256] = "";
    for (size_t i = 0; i < settings->allocator_count; i++)
        text_format(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "",
                    settings->allocators[i].name);
    field_error(fields, "allocator", ERROR_UNSUPPORTED,
                "\"%s\" is not in the server's config, which has %s", name, known);
    return NULL;
}

static bool read_app(const struct host *host, const struct caller *caller,
                     const struct fields *fields, struct app *app)
{
    const struct tenant_settings *tenant = NULL;
    if (caller->role == ROLE_TENANT &&
        !(tenant = settings_tenant(&host->setup.config->settings, caller->tenant)))
        return fail(fields->error, ERROR_FORBIDDEN, "tenant %s is not in the config",
                    caller->tenant);
    struct allocator *allocator = find_allocator(host, fields, app);
    const struct preparation preparation = {app, tenant, field_value(fields, "driver"),
                                            field_value(fields, "profiles")};
    struct fields unread;
    return allocator && read_owner(fields, caller, tenant, app) && description_read(fields, app) &&
           fields_enter(fields, "driver", NULL, &unread) &&
           allocator->type->prepare(allocator, &preparation, fields->error);
}

/* A detached app that its allocator has prepared. The body may also have the key `extra`. */
static struct app *registration_read(const struct host *host, const struct caller *caller,
                                     const char *id, const json_t *body, const char *extra,
                                     struct error *error)
{
    struct fields fields;
    if (!text_is_dns_label(id)) {
        error_set(error, ERROR_INVALID,
                  "app id \"%.80s\" must be up to 63 lower-case letters, digits and inner hyphens",
                  id);
        return NULL;
    }
    if (!fields_open(&fields, body, "",
                     KEYS("name", "user", "allocator", "queue", "labels", "priority", "namespace",
                          "features", "profiles", "driver", extra),
                     error))
        return NULL;
    struct app *app = app_create(id);
    const struct store_type *store = host->store->type;
    if ((app ? read_app(host, caller, &fields, app) : fail_memory(error)) &&
        (!store->check || store->check(app, engine_app(host->engine, id), error)))
        return app;
    app_destroy(app);
    return NULL;
}

/* JSON texts that differ only in the order of their keys are the same. */
static bool is_same_json(const char *a, const char *b)
{
    if (text_equal(a, b))
        return true;
    json_auto_t *first = json_loads(a, 0, NULL);
    json_auto_t *second = json_loads(b, 0, NULL);
    return json_equal(first, second);
}

/* What only the allocator can read. The engine compares the rest. */
static bool check_unchanged(const struct app *known, const struct app *again, struct error *error)
{
    if (!text_equal(known->tenant, again->tenant) || app_has_ended(known))
        return true; /* the engine refuses these, and tells nothing about the known app */
    if (!is_same_json(known->driver, again->driver))
        return fail(error, ERROR_CONFLICT, "driver cannot change: give a new driver a new app id");
    app_each_profile (profile, again) {
        const struct profile *old = app_profile(known, profile->id);
        if (old && old->launch && !is_same_json(old->launch, profile->launch))
            return fail(error, ERROR_CONFLICT,
                        "profiles.%s.%s cannot change: give a new profile a new id", profile->id,
                        known->namespace ? "template" : "launch");
    }
    return true;
}

struct app *host_register(struct host *host, const struct caller *caller,
                          const struct app_spec *spec, struct error *error)
{
    struct app *app = registration_read(host, caller, spec->id, spec->body, NULL, error);
    if (!app)
        return NULL;
    const struct app *known = engine_app(host->engine, spec->id);
    if (known && !check_unchanged(known, app, error)) {
        app_destroy(app);
        return NULL;
    }
    app->unattended = spec->unattended;
    return engine_register(host->engine, app, error);
}

static bool set_demand(struct app *app, const json_t *value, struct error *error)
{
    struct demand demand;
    if (!value || json_is_null(value))
        return true;
    if (!demand_read(value, "demand", &demand, error))
        return false;
    app->active_jobs = demand.active_jobs;
    for (size_t i = 0; i < demand.count; i++) {
        struct profile *profile = app_profile(app, demand.counts[i].profile);
        if (!profile)
            return fail(error, ERROR_INVALID, "demand.executors: \"%s\" is not among the profiles",
                        demand.counts[i].profile);
        *(demand.source == SOURCE_EXPLICIT ? &profile->explicit : &profile->inferred) =
            demand.counts[i].count;
    }
    return true;
}

struct app *host_evaluate(struct host *host, const struct caller *caller, const json_t *body,
                          struct error *error)
{
    struct app *app = registration_read(host, caller, "evaluation", body, "demand", error);
    if (app && set_demand(app, json_object_get(body, "demand"), error) &&
        engine_evaluate(host->engine, app, error))
        return app;
    app_destroy(app);
    return NULL;
}
