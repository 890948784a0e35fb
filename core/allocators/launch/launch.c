/* What every launch needs, whatever its launcher; and the plain launcher, which runs the operator's
 * command as it is and tells it the rest in variables. */
#include "allocators/launch/launch.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"

/* ---- Arguments and variables ---- */

void names_add_words(struct names *names, const char *const *words)
{
    for (; *words; words++)
        names_add(names, *words);
}

bool has_control_character(const char *text)
{
    for (; *text; text++)
        if (g_ascii_iscntrl(*text))
            return true;
    return false;
}

int64_t whole_cores(const struct amounts *resources)
{
    int64_t cpu = amounts_get(resources, "cpu", 0);
    return cpu > 0 ? (cpu + 999) / 1000 : 1;
}

bool env_is_name(const char *name)
{
    size_t size = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_");
    return size > 0 && name[size] == '\0' && !g_ascii_isdigit(*name);
}

static void set_default(struct pairs *env, const char *name, const char *value)
{
    if (value && !pairs_get(env, name))
        pairs_set(env, name, value);
}

void env_inherit(struct pairs *env, const char *const *names)
{
    for (; *names; names++)
        set_default(env, *names, getenv(*names));
}

void env_describe_user(struct pairs *env, const struct user *user)
{
    set_default(env, "HOME", user->home);
    set_default(env, "USER", user->name);
    set_default(env, "LOGNAME", user->name);
}

/* ---- Copying from the engine ---- */

struct executor_name executor_name(const char *app, const char *id)
{
    struct executor_name name;
    text_copy(name.app, sizeof name.app, app);
    text_copy(name.id, sizeof name.id, id);
    text_format(name.text, sizeof name.text, "%s.%s", name.app, name.id);
    return name;
}

bool executor_name_parse(const char *text, struct executor_name *name)
{
    const char *dot = strchr(text, '.');
    if (!dot || dot[1] == '\0' || dot[1 + strspn(dot + 1, "0123456789")] != '\0')
        return false;
    char app[sizeof name->app];
    *name = executor_name(text_format(app, sizeof app, "%.*s", (int)(dot - text), text), dot + 1);
    return text_is_dns_label(name->app) && text_equal(name->text, text);
}

const char *launch_run_as(const struct engine *engine, const struct app *app, const json_t *options)
{
    if (app->run_as)
        return app->run_as;
    if (!app->tenant)
        return option_text(options, "run_as", NULL);
    const struct tenant_settings *tenant = settings_tenant(engine_settings(engine), app->tenant);
    return tenant ? tenant->run_as : NULL;
}

bool launch_check_admins_user(const struct allocator *allocator, const json_t *options,
                              struct error *error)
{
    if (geteuid() != 0 || json_object_get(options, "run_as") ||
        !host_config(allocator->host)->settings.tenant_count)
        return true;
    return fail(error, ERROR_FORBIDDEN,
                "an admin's executors would run as root: set allocators.%s.run_as to their user",
                allocator->name);
}

struct launch *launch_confirm(const struct allocator *allocator, const struct executor_name *name,
                              int64_t generation, json_t *options)
{
    const struct engine *engine = host_engine(allocator->host);
    if (!engine)
        return NULL;
    const struct executor *executor =
        engine_confirm_action(engine, ACTION_LAUNCH, name->app, name->id, generation);
    if (!executor)
        return NULL;

    const struct profile *profile = executor->profile;
    struct launch *launch = g_new0(struct launch, 1);
    launch->name = *name;
    launch->profile = g_strdup(profile->id);
    launch->created_ms = executor->created_ms;
    launch->values = json_loads(profile->launch, 0, NULL);
    launch->options = json_incref(options);
    text_set(&launch->run_as, launch_run_as(engine, executor->app, options));
    launch->for_tenant = executor->app->tenant != NULL;
    if (!launch->for_tenant)
        launch_check_admins_user(allocator, options, &launch->refusal);
    launch->runs_as_caller = executor->app->run_as != NULL;
    if (launch->runs_as_caller)
        option_add_list(&launch->unix_groups,
                        config_value(host_config(allocator->host), "tenants", executor->app->tenant,
                                     "unix_groups", NULL));
    launch->has_shuffle_service = executor->app->shuffle == SHUFFLE_SERVICE;
    for (size_t i = 0; i < profile->resources.count; i++)
        amounts_set(&launch->resources, profile->resources.items[i].name,
                    profile->resources.items[i].value);
    amounts_set(&launch->resources, "gpu", engine_profile_amount(engine, profile, "gpu"));
    return launch;
}

void launch_destroy(struct launch *launch)
{
    if (!launch)
        return;
    g_free(launch->profile);
    amounts_clear(&launch->resources);
    json_decref(launch->values);
    json_decref(launch->options);
    g_free(launch->run_as);
    names_clear(&launch->unix_groups);
    names_clear(&launch->argv);
    pairs_clear(&launch->env);
    g_free(launch);
}

/* ---- Building the command ---- */

bool launch_find_user(const char *run_as, bool for_tenant, struct user *user, struct error *error)
{
    if (!user_find(run_as, user, error))
        return fail(error, error->kind, "run_as: %s%s", error->message,
                    error->kind == ERROR_NOT_FOUND ? "; add it, or name another" : "");
    if (for_tenant && (!user->is_other || user->uid == 0))
        return fail(error, ERROR_FORBIDDEN,
                    "run_as: as \"%s\" the tenant's tasks could take Damper over; name a user "
                    "other than root and Damper's own",
                    user->name);
    return true;
}

bool launch_user_may(const struct user *user, const char *flag, const char *path)
{
    struct child child = {.argv = (char *[]){"/usr/bin/test", (char *)flag, (char *)path, NULL},
                          .env = &(struct pairs){0},
                          .user = user,
                          .folder = "/",
                          .timeout_ms = MINUTE_MS};
    g_auto(child_result) result = {0};
    struct error ignored;
    return child_run(&child, &result, &ignored) && result.status == 0;
}

bool launcher_is_plain(const json_t *options)
{
    return text_equal(option_text(options, "launcher", NULL), "plain");
}

static void set_plain_variables(struct launch *launch)
{
    struct pairs *env = &launch->env;
    char number[G_ASCII_DTOSTR_BUF_SIZE];
    double cores = (double)amounts_get(&launch->resources, "cpu", 0) / 1000;
    int64_t memory = amounts_get(&launch->resources, "memory", 0);
    pairs_set(env, "DAMPER_APP", launch->name.app);
    pairs_set(env, "DAMPER_EXECUTOR_ID", launch->name.id);
    pairs_set(env, "DAMPER_PROFILE", launch->profile);
    pairs_set(env, "DAMPER_CPU", g_ascii_formatd(number, sizeof number, "%.15g", cores));
    pairs_set(env, "DAMPER_MEMORY", text_format(number, sizeof number, "%" PRId64, memory));
    set_default(env, "DAMPER_DRIVER", option_text(launch->values, "address", NULL));
    set_default(env, "DAMPER_SECRET", option_text(launch->values, "secret", NULL));
}

bool launch_resolve(struct launch *launch, struct error *error)
{
    if (launch->refusal.kind)
        return fail(error, launch->refusal.kind, "%s", launch->refusal.message);
    if (!launch_find_user(launch->run_as, launch->for_tenant, &launch->user, error))
        return false;
    if (launch->runs_as_caller && !user_check_groups(launch->run_as, &launch->unix_groups, error))
        return false;

    /* Only Spark's values have a driver_url, and they always do. */
    bool is_plain = launcher_is_plain(launch->options);
    if (is_plain == json_is_string(json_object_get(launch->values, "driver_url")))
        return fail(error, ERROR_CONFLICT,
                    "the allocator's launcher has changed since the app registered: change it "
                    "back, and give the new launcher an allocator of its own");

    option_add_list(&launch->argv, json_object_get(launch->options, "command"));
    option_add_map(&launch->env, json_object_get(launch->values, "env"));
    option_add_map(&launch->env, json_object_get(launch->options, "env"));
    /* Only these: the rest of the server's environment may hold its credentials. */
    env_inherit(&launch->env, WORDS("PATH", "LANG", "LC_ALL", "TZ"));
    if (!is_plain)
        return launch_complete_spark(launch, error);
    set_plain_variables(launch);
    return true;
}

const char *launch_folder_variable(const struct launch *launch)
{
    bool is_plain = launcher_is_plain(launch->options);
    const char *name = is_plain ? "TMPDIR" : LOCAL_DIRS_VARIABLE;
    bool outlive_it = !is_plain && launch->has_shuffle_service;
    return outlive_it || pairs_get(&launch->env, name) ? NULL : name;
}
