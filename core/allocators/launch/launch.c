#include "allocators/launch/launch.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "allocators/launch/spark_home.h"
#include "base/text.h"
#include <jansson.h>

/* Spark 4 gives these to an executor by itself. Spark 3.5 does not, and fails on Java 17. */
static const char *const opened_packages[] = {
    "java.base/java.io",
    "java.base/java.lang",
    "java.base/java.lang.invoke",
    "java.base/java.lang.reflect",
    "java.base/java.net",
    "java.base/java.nio",
    "java.base/java.util",
    "java.base/java.util.concurrent",
    "java.base/java.util.concurrent.atomic",
    "java.base/jdk.internal.ref",
    "java.base/sun.nio.ch",
    "java.base/sun.nio.cs",
    "java.base/sun.security.action",
    "java.base/sun.util.calendar",
    "java.security.jgss/sun.security.krb5",
};

/* The rest of the server's environment may hold its credentials. */
static const char *const inherited_variables[] = {
    "PATH", "JAVA_HOME", "LANG", "LC_ALL", "TZ", "SPARK_CONF_DIR", "HADOOP_CONF_DIR",
};

int64_t option_integer(const json_t *options, const char *key, int64_t otherwise)
{
    const json_t *value = json_object_get(options, key);
    return value ? json_integer_value(value) : otherwise;
}

const char *option_text(const json_t *options, const char *key, const char *otherwise)
{
    const char *value = json_string_value(json_object_get(options, key));
    return value ? value : otherwise;
}

bool option_add_list(struct names *names, const json_t *list)
{
    size_t index;
    const json_t *item;
    json_array_foreach (list, index, item)
        if (!names_add(names, json_string_value(item)))
            return false;
    return true;
}

bool option_add_map(struct pairs *pairs, const json_t *map)
{
    const char *key;
    const json_t *value;
    json_object_foreach ((json_t *)map, key, value)
        if (json_is_string(value) && !pairs_set(pairs, key, json_string_value(value)))
            return false;
    return true;
}

static bool set_default(struct pairs *env, const char *name, const char *value)
{
    return !value || pairs_get(env, name) || pairs_set(env, name, value);
}

bool env_inherit(struct pairs *env, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!set_default(env, names[i], getenv(names[i])))
            return false;
    return true;
}

bool env_describe_user(struct pairs *env, const struct user *user)
{
    return set_default(env, "HOME", user->home) && set_default(env, "USER", user->name) &&
           set_default(env, "LOGNAME", user->name);
}

/* ---- Executors by name ---- */

struct executor_name executor_name(const char *app, const char *id)
{
    struct executor_name name;
    text_format(name.app, sizeof name.app, "%s", app);
    text_format(name.id, sizeof name.id, "%s", id);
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

void executor_observe(struct allocator *allocator, const struct executor_name *name,
                      struct observation observation)
{
    observation.app = name->app;
    observation.executor = name->id;
    allocator_observe(allocator, &observation);
}

void executor_report_no_launch(struct allocator *allocator, const struct executor_name *name,
                               bool was_removed, const struct error *error)
{
    if (was_removed)
        executor_observe(allocator, name, (struct observation){.kind = OBSERVED_EXITED});
    else if (error->kind != ERROR_NONE)
        executor_observe(allocator, name,
                         (struct observation){.kind = OBSERVED_FAILED, .message = error->message});
}

const struct executor *executor_find(const struct allocator *allocator,
                                     const struct executor_name *name)
{
    const struct engine *engine = host_engine(allocator->host);
    const struct app *app = engine ? engine_app(engine, name->app) : NULL;
    return app ? app_executor(app, name->id) : NULL;
}

/* ---- Copying from the engine ---- */

static bool copy_resources(struct amounts *to, const struct engine *engine,
                           const struct profile *profile)
{
    for (size_t i = 0; i < profile->resources.count; i++)
        if (!amounts_set(to, profile->resources.items[i].name, profile->resources.items[i].value))
            return false;
    return amounts_set(to, "gpu", engine_profile_amount(engine, profile, "gpu"));
}

const char *launch_run_as(const struct engine *engine, const struct app *app, const json_t *options)
{
    if (!app->tenant)
        return option_text(options, "run_as", NULL);
    const struct tenant_settings *tenant = settings_tenant(engine_settings(engine), app->tenant);
    return tenant ? tenant->run_as : NULL;
}

struct launch *launch_confirm(const struct allocator *allocator, const struct executor_name *name,
                              int64_t generation, json_t *options, struct error *error)
{
    const struct engine *engine = host_engine(allocator->host);
    const struct executor *executor =
        engine ? engine_confirm_action(engine, ACTION_LAUNCH, name->app, name->id, generation)
               : NULL;
    if (!executor)
        return NULL;
    const struct app *app = executor->app;
    struct launch *launch = calloc(1, sizeof *launch);
    if (launch) {
        launch->name = *name;
        launch->created_ms = executor->created_ms;
        launch->for_tenant = app->tenant != NULL;
        launch->has_shuffle_service = app->shuffle == SHUFFLE_SERVICE;
        launch->options = json_incref(options);
        launch->values = json_loads(executor->profile->launch, 0, NULL);
        if (launch->values && text_set(&launch->profile, executor->profile->id) &&
            text_set(&launch->run_as, launch_run_as(engine, app, options)) &&
            copy_resources(&launch->resources, engine, executor->profile))
            return launch;
    }
    launch_destroy(launch);
    (void)fail_memory(error);
    return NULL;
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
    names_clear(&launch->argv);
    pairs_clear(&launch->env);
    g_free(launch);
}

/* ---- Building the command ---- */

static bool find_user(struct launch *launch, struct error *error)
{
    if (!user_find(launch->run_as, &launch->user, error))
        return fail_within(error, "run_as");
    return !launch->for_tenant || launch->user.is_other ||
           fail(error, ERROR_FORBIDDEN,
                "a tenant's executors need a run_as user other than Damper's own");
}

/* Spark's launcher splits its options at spaces, and takes any character after a backslash. */
static void append_escaped(struct buffer *flags, const char *text)
{
    for (; *text; text++) {
        if (strchr(" \t\n\"'\\", *text))
            buffer_append_text(flags, "\\");
        buffer_append(flags, text, 1);
    }
}

/* Spark's placeholders in an executor's flags. */
static void append_flag(struct buffer *flags, const char *text, const struct executor_name *name)
{
    const char *const app = "{{APP_ID}}", *const id = "{{EXECUTOR_ID}}";
    buffer_append_text(flags, " ");
    while (*text) {
        if (text_starts_with(text, app)) {
            buffer_append_text(flags, name->app);
            text += strlen(app);
        } else if (text_starts_with(text, id)) {
            buffer_append_text(flags, name->id);
            text += strlen(id);
        } else {
            append_escaped(flags, (char[]){*text++, '\0'});
        }
    }
}

/* The operator's come last, where they win. */
static bool set_java_flags(struct launch *launch)
{
    struct buffer flags = {0};
    buffer_append_text(&flags, "-XX:+IgnoreUnrecognizedVMOptions");
    buffer_append_text(&flags, " -Dio.netty.tryReflectionSetAccessible=true");
    for (size_t i = 0; i < G_N_ELEMENTS(opened_packages); i++)
        buffer_printf(&flags, " --add-opens=%s=ALL-UNNAMED", opened_packages[i]);
    const char *name;
    const json_t *value;
    json_object_foreach (json_object_get(launch->values, "properties"), name, value) {
        buffer_printf(&flags, " -D%s=", name);
        append_escaped(&flags, text_or_empty(json_string_value(value)));
    }
    size_t index;
    json_array_foreach (json_object_get(launch->values, "java_options"), index, value)
        append_flag(&flags, json_string_value(value), &launch->name);
    json_array_foreach (json_object_get(launch->options, "java_options"), index, value)
        append_flag(&flags, json_string_value(value), &launch->name);
    bool ok = !flags.failed && pairs_set(&launch->env, "SPARK_EXECUTOR_OPTS", flags.data);
    buffer_clear(&flags);
    return ok;
}

static bool build_env(struct launch *launch, const char *spark_home)
{
    struct pairs *env = &launch->env;
    const char *secret = option_text(launch->values, "secret", "");
    char heap[32];
    text_format(heap, sizeof heap, "%" PRId64 "m", option_integer(launch->values, "heap", 0) >> 20);
    return option_add_map(env, json_object_get(launch->values, "env")) &&
           option_add_map(env, json_object_get(launch->options, "env")) &&
           env_inherit(env, inherited_variables, G_N_ELEMENTS(inherited_variables)) &&
           (!*spark_home || pairs_set(env, "SPARK_HOME", spark_home)) &&
           (!*secret || pairs_set(env, "_SPARK_AUTH_SECRET", secret)) &&
           pairs_set(env, "SPARK_EXECUTOR_MEMORY", heap) && set_java_flags(launch);
}

static bool build_argv(struct launch *launch, const char *spark_home)
{
    char program[PATH_MAX], cores[24];
    text_format(program, sizeof program, "%s/bin/spark-class", spark_home);
    text_format(cores, sizeof cores, "%" PRId64, option_integer(launch->values, "cores", 1));
    /* clang-format off */
    const char *const words[] = {
        "org.apache.spark.executor.CoarseGrainedExecutorBackend",
        "--driver-url", option_text(launch->values, "driver_url", ""),
        "--executor-id", launch->name.id,
        "--cores", cores,
        "--app-id", launch->name.app,
        "--resourceProfileId", launch->profile,
    };
    /* clang-format on */
    bool ok = option_add_list(&launch->argv, json_object_get(launch->options, "command")) &&
              (launch->argv.count > 0 || names_add(&launch->argv, program));
    for (size_t i = 0; ok && i < G_N_ELEMENTS(words); i++)
        ok = names_add(&launch->argv, words[i]);
    return ok;
}

bool launch_resolve(struct launch *launch, struct error *error)
{
    char home[PATH_MAX];
    text_format(home, sizeof home, "%s", option_text(launch->options, "spark_home", ""));
    bool needs_home = !*home && json_array_size(json_object_get(launch->options, "command")) == 0;
    if (!find_user(launch, error) || (needs_home && !spark_home_find(home, error)))
        return false;
    return (build_argv(launch, home) && build_env(launch, home)) || fail_memory(error);
}

bool launch_keeps_files_in_folder(const struct launch *launch)
{
    return !launch->has_shuffle_service && !pairs_get(&launch->env, LOCAL_DIRS_VARIABLE);
}
