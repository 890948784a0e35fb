/* Checks a registration's "driver" and each profile's "launch", and keeps them on the app.
 *
 * The command is the operator's. A driver may size and configure its executors, but may not choose
 * the programs and libraries that they start with, nor put a secret where `ps` shows it. */
#include <fnmatch.h>

#include "allocators/launch/allocator.h"
#include "base/json/fields.h"
#include "base/text.h"
#include "base/units.h"

enum { ENTRIES_MAX = 256, NAME_SIZE_MAX = 200, VALUE_SIZE_MAX = 8192, TOTAL_SIZE_MAX = 65536 };
enum { ADDRESS_SIZE_MAX = 512, CORES_MAX = 4096, HEAP_MIN = 1 << 20, OVERHEAD_MIN = 384 << 20 };

#define ALPHANUMERIC G_CSET_DIGITS G_CSET_a_2_z G_CSET_A_2_Z
#define DRIVER_URL_START "spark://CoarseGrainedScheduler@"

/* Shell patterns. An "operators" list is refused to drivers, and a "drivers" list is allowed. */
/* clang-format off */
static const char *const operators_variables[] = {
    /* They choose programs, libraries and JVM flags. */
    "PATH", "LD_*", "DYLD_*", "GCONV_PATH", "GLIBC_TUNABLES", "LOCPATH", "NLSPATH", "OPENSSL_*",
    "*JAVA_*", "JDK_*", "*CLASSPATH", "PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONUSERBASE",
    "SPARK_*", "_SPARK_*", "*_CONF_DIR", "HADOOP_HOME",
    /* A shell acts on them. */
    "BASH*", "ENV", "IFS", "CDPATH", "GLOBIGNORE", "SHELL*", "PS[0-4]", "POSIXLY_CORRECT",
    /* Damper or the scheduler sets them. */
    "HOME", "USER", "LOGNAME", "PWD", "TMPDIR", "CUDA_VISIBLE_DEVICES", "DAMPER_*", "PBS_*",
    "SLURM_*", NULL,
};
static const char *const drivers_variables[] = {"SPARK_USER", "_SPARK_SSL_RPC_*", NULL};
static const char *const operators_properties[] = {
    "*JavaOptions", "*ClassPath", "*LibraryPath", NULL,
};
/* They set a property, tune the JVM or open a module. The rest may load code or run a command. */
static const char *const drivers_java_options[] = {
    "-D?*", "-XX:[+-]*", "-XX:*=[0-9]*", "-XX:HeapDumpPath=*", "-XX:ErrorFile=*", "-Xss*", "-Xms*",
    "-Xmn*", "-Xlog*", "-verbose:*", "-ea*", "-da*", "-server", "--add-opens=*", "--add-exports=*",
    "--add-modules=*", NULL,
};
static const char *const operators_java_options[] = {
    "-Djava.class.path*", "-D*.library.path*", "-Djava.system.class.loader*", "-XX:MaxHeapSize=*",
    "-XX:On*", "-XX:VMOptionsFile=*", "-XX:Flags=*", NULL,
};
/* The connector sets these by itself, so the operator's value may win without a word. */
static const char *const default_variables[] = {"SPARK_USER", "OMP_NUM_THREADS", NULL};
static const char *const secret_names[] = {
    "*secret*", "*password*", "*token*", "*credential*", "*access?key*", "*accesskey*", NULL,
};
/* clang-format on */

static bool matches(const char *name, const char *const *patterns, int flags)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, name, flags) == 0)
            return true;
    return false;
}

static bool consists_of(const char *text, const char *characters, size_t size_max)
{
    size_t size = strspn(text, characters);
    return size > 0 && size <= size_max && text[size] == '\0';
}

bool values_name_is_secret(const char *name)
{
    return matches(name, secret_names, FNM_CASEFOLD) && !g_str_has_suffix(name, ".file");
}

static bool check_driver_url(const struct fields *launch)
{
    const char *url = "";
    if (!field_required(launch, "driver_url") ||
        !field_text(launch, "driver_url", ADDRESS_SIZE_MAX, &url))
        return false;
    /* HOST is a name, an IPv4 address, or an IPv6 address in brackets. */
    if (g_regex_match_simple("^" DRIVER_URL_START
                             "([A-Za-z0-9_.-]+|\\[[A-Za-z0-9:.]*]):[0-9]{1,5}\\z",
                             url, G_REGEX_RAW, 0) &&
        g_ascii_string_to_unsigned(strrchr(url, ':') + 1, 10, 1, UINT16_MAX, NULL, NULL))
        return true;
    return field_fail(launch, "driver_url", ERROR_INVALID,
                      "expected " DRIVER_URL_START "HOST:PORT");
}

static bool check_property(const struct fields *properties, const char *name, const char *value)
{
    if (!g_str_has_prefix(name, "spark.") || !consists_of(name, ALPHANUMERIC "._-", NAME_SIZE_MAX))
        return field_fail(properties, name, ERROR_INVALID, "is not the name of a Spark property");
    if (matches(name, operators_properties, 0))
        return field_fail(properties, name, ERROR_INVALID,
                          "is not read at the start: use \"java_options\" or \"env\"");
    if (values_name_is_secret(name))
        return field_fail(properties, name, ERROR_INVALID,
                          "would show in the executor's arguments: use \"secret\" or \"env\"");
    if (has_control_character(value))
        return field_fail(properties, name, ERROR_INVALID, "has a control character");
    return true;
}

static bool operator_allows(const json_t *options, const char *list, const char *name)
{
    size_t index;
    const json_t *pattern;
    json_array_foreach (json_object_get(options, list), index, pattern)
        if (fnmatch(json_string_value(pattern), name, 0) == 0)
            return true;
    return false;
}

/* For a variable that the connector makes from a Spark property, what the user wrote. */
static const char *variable_hint(const char *name)
{
    if (text_equal(name, "SPARK_EXECUTOR_CLASSPATH"))
        return " (in Spark, use --jars in place of spark.executor.extraClassPath)";
    if (text_equal(name, "LD_LIBRARY_PATH"))
        return " (in Spark, spark.executor.extraLibraryPath sets it too)";
    return "";
}

/* Damper cannot know which variables make a plain command load code, so it allows none unasked. */
static bool is_operators_variable(const char *name, const json_t *options)
{
    if (operator_allows(options, "allow_env", name))
        return false;
    return launcher_is_plain(options) ||
           (matches(name, operators_variables, 0) && !matches(name, drivers_variables, 0));
}

static bool check_variable(const struct fields *env, const char *name, const char *value,
                           const json_t *options)
{
    if (!env_is_name(name) || strlen(name) > NAME_SIZE_MAX)
        return field_fail(env, name, ERROR_INVALID, "is not the name of a variable");
    if (is_operators_variable(name, options))
        return field_fail(
            env, name, ERROR_INVALID,
            "is the operator's to set, in the allocator's env, or to permit in allow_env%s",
            variable_hint(name));
    const char *operators = option_text(json_object_get(options, "env"), name, NULL);
    if (operators && strcmp(operators, value) != 0 && !matches(name, default_variables, 0))
        return field_fail(env, name, ERROR_INVALID,
                          "has another value in the allocator's env, which would win: leave it "
                          "out, or have the operator take it out there");
    return true;
}

/* Do the operator's flags give this -DNAME=VALUE another value? */
static bool operator_overrides(const json_t *options, const char *flag)
{
    size_t index, size = strcspn(flag, "=");
    const json_t *item;
    bool overrides = false;
    json_array_foreach (json_object_get(options, "java_options"), index, item) {
        const char *other = json_string_value(item);
        if (strcspn(other, "=") == size && strncmp(other, flag, size) == 0)
            overrides = strcmp(other, flag) != 0;
    }
    return overrides && g_str_has_prefix(flag, "-D");
}

/* What is wrong with a flag, or NULL. `name` is the flag without its value. */
static const char *java_option_fault(const char *flag, const char *name, const json_t *options)
{
    if (has_control_character(flag))
        return "has a control character";
    /* The driver chooses its app's id, so it could become any name once this check is over. */
    if (matches(name, WORDS("-D*{{*", "-XX:*{{*"), 0))
        return "has a placeholder in its name: use one only in a value";
    if (operator_overrides(options, flag))
        return "has another value in the allocator's java_options, which would win: leave it out, "
               "or have the operator take it out there";
    if (operator_allows(options, "allow_java_options", flag))
        return NULL;
    if (g_str_has_prefix(name, "-D") && values_name_is_secret(name))
        return "would show in the executor's arguments: pass it in a variable, or have the "
               "operator permit it in allow_java_options";
    if (!matches(flag, drivers_java_options, 0) || matches(flag, operators_java_options, 0))
        return "is the operator's to set, in the allocator's java_options, or to permit in "
               "allow_java_options";
    return NULL;
}

static bool check_java_options(const struct fields *launch, const json_t *options)
{
    json_t *flags = NULL, *item;
    size_t index;
    if (!field_array(launch, "java_options", ENTRIES_MAX, &flags))
        return false;
    json_array_foreach (flags, index, item) {
        const char *flag = json_string_value(item);
        if (!flag || flag[0] != '-' || json_string_length(item) > VALUE_SIZE_MAX)
            return field_fail(launch, "java_options", ERROR_INVALID,
                              "expected JVM flags of up to %d bytes, each with its value in one "
                              "word, such as --add-opens=MODULE/PACKAGE=TARGET",
                              VALUE_SIZE_MAX);
        char name[NAME_SIZE_MAX];
        text_format(name, sizeof name, "%.*s", (int)strcspn(flag, "=\n"), flag);
        const char *fault = java_option_fault(flag, name, options);
        if (fault)
            return field_fail(launch, "java_options", ERROR_INVALID,
                              "%s %s (in Spark, see spark.executor.extraJavaOptions)", name, fault);
    }
    return true;
}

/* `key` is "properties" or "env". */
static bool check_entries(const struct fields *launch, const char *key, const json_t *options)
{
    struct pairs entries = {0};
    struct fields map;
    bool ok = field_pairs(launch, key, ENTRIES_MAX, VALUE_SIZE_MAX, &entries) &&
              fields_enter(launch, key, NULL, &map);
    for (size_t i = 0; ok && i < entries.count; i++) {
        const char *name = entries.items[i].key, *value = text_or_empty(entries.items[i].value);
        ok = text_equal(key, "env") ? check_variable(&map, name, value, options)
                                    : check_property(&map, name, value);
    }
    pairs_clear(&entries);
    return ok;
}

/* The memory less Spark's usual overhead: a tenth of the heap, and at least 384Mi. */
static int64_t default_heap(int64_t memory)
{
    int64_t overhead = MAX(memory / 11, OVERHEAD_MIN);
    if (memory == 0)
        return 1 << 30;
    return memory > 2 * overhead ? memory - overhead : memory / 2;
}

/* Settles the cores and the heap, and writes them into `kept` for each launch to find. */
static bool settle_sizes(const struct fields *launch, struct profile *profile, json_t *kept)
{
    int64_t cpu = amounts_get(&profile->resources, "cpu", 0);
    int64_t memory = amounts_get(&profile->resources, "memory", 0);
    int64_t cores = whole_cores(&profile->resources), heap = default_heap(memory);
    if (!field_integer(launch, "cores", 1, CORES_MAX, &cores) ||
        !field_quantity(launch, "heap", "memory", &heap))
        return false;
    if (cpu > 0 && cores > whole_cores(&profile->resources))
        return field_fail(launch, "cores", ERROR_INVALID,
                          "is more than the profile's cpu of %s: raise that, or lower this",
                          quantity_format("cpu", cpu).text);
    if (heap < HEAP_MIN)
        return field_fail(launch, "heap", ERROR_INVALID, "must be at least 1Mi");
    if (memory > 0 && heap > memory)
        return field_fail(launch, "heap", ERROR_INVALID,
                          "is more than the profile's memory of %s, which includes the overhead",
                          quantity_format("memory", memory).text);

    /* An executor uses cores and memory whether its profile names them or not. */
    if (cpu == 0)
        amounts_set(&profile->resources, "cpu", cores * 1000);
    if (memory == 0)
        amounts_set(&profile->resources, "memory", heap + MAX(heap / 10, OVERHEAD_MIN));
    json_object_set_new(kept, "cores", json_integer(cores));
    json_object_set_new(kept, "heap", json_integer(heap));
    return true;
}

/* With sorted keys, so that a registration that is repeated gives the same text. */
static void keep(const json_t *value, char **slot)
{
    g_free(*slot);
    *slot = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS);
}

static bool prepare_spark(const struct fields *given, struct profile *profile,
                          const json_t *options)
{
    struct fields launch;
    const char *secret = "";
    if (!field_required(given, "launch") || !fields_enter(given, "launch", NULL, &launch))
        return false;
    if (field_value(&launch, "address"))
        return field_fail(&launch, "address", ERROR_INVALID,
                          "this allocator starts Spark's executors: use one that has launcher = "
                          "\"plain\"");
    if (!fields_enter(
            given, "launch",
            KEYS("driver_url", "cores", "heap", "secret", "properties", "env", "java_options"),
            &launch) ||
        !check_driver_url(&launch) || !field_text(&launch, "secret", VALUE_SIZE_MAX, &secret) ||
        !check_entries(&launch, "properties", options) || !check_entries(&launch, "env", options) ||
        !check_java_options(&launch, options))
        return false;

    json_auto_t *kept = json_deep_copy(launch.object);
    if (!settle_sizes(&launch, profile, kept))
        return false;
    keep(kept, &profile->launch);
    return true;
}

static bool prepare_plain(const struct fields *given, struct profile *profile,
                          const json_t *options)
{
    struct fields launch;
    const char *address = NULL, *secret = "";
    if (!fields_enter(given, "launch", NULL, &launch))
        return false;
    if (field_value(&launch, "driver_url"))
        return field_fail(&launch, "driver_url", ERROR_INVALID,
                          "this allocator runs a plain command, not Spark: use another (in Spark, "
                          "see spark.damper.allocator)");
    if (!fields_enter(given, "launch", KEYS("address", "secret", "env"), &launch) ||
        !field_text(&launch, "address", ADDRESS_SIZE_MAX, &address) ||
        !field_text(&launch, "secret", VALUE_SIZE_MAX, &secret) ||
        !check_entries(&launch, "env", options))
        return false;
    /* The operator's script may put it on a command line, where it must not pass for a flag. */
    if (address &&
        (*address == '-' || !consists_of(address, ALPHANUMERIC "._-:/@[],", ADDRESS_SIZE_MAX)))
        return field_fail(&launch, "address", ERROR_INVALID,
                          "expected one word such as HOST:PORT or tls://HOST:PORT");

    if (amounts_get(&profile->resources, "cpu", 0) == 0)
        amounts_set(&profile->resources, "cpu", 1000);
    if (amounts_get(&profile->resources, "memory", 0) == 0)
        amounts_set(&profile->resources, "memory", 1 << 30);
    json_auto_t *kept = launch.object ? json_deep_copy(launch.object) : json_object();
    keep(kept, &profile->launch);
    return true;
}

static bool prepare_profile(const struct fields *profiles, struct profile *profile,
                            const json_t *options)
{
    struct fields given;
    bool is_plain = launcher_is_plain(options);
    if (!is_plain && !consists_of(profile->id, G_CSET_DIGITS, 9))
        return field_fail(profiles, profile->id, ERROR_INVALID, "Spark's profile ids are numbers");
    if (!fields_enter(profiles, profile->id, NULL, &given))
        return false;
    if (field_value(&given, "template"))
        return field_fail(&given, "template", ERROR_INVALID,
                          "is for Kubernetes: give \"resources\" and \"launch\"");
    if (!(is_plain ? prepare_plain : prepare_spark)(&given, profile, options))
        return false;
    if (strlen(profile->launch) > TOTAL_SIZE_MAX)
        return field_fail(&given, "launch", ERROR_TOO_LARGE, "is larger than %d bytes",
                          TOTAL_SIZE_MAX);
    return true;
}

static bool prepare_driver(const struct preparation *preparation, struct error *error)
{
    struct fields driver;
    int64_t pid;
    const char *host, *job;
    if (!fields_open(&driver, preparation->driver, "driver", KEYS("pid", "host", "job"), error) ||
        !field_text(&driver, "job", 255, &job))
        return false;
    if (json_object_size(driver.object) == 0)
        return true;
    if (!field_required(&driver, "pid") || !field_integer(&driver, "pid", 1, INT32_MAX, &pid) ||
        !field_required(&driver, "host") || !field_text(&driver, "host", 255, &host))
        return false;
    keep(driver.object, &preparation->app->driver);
    return true;
}

/* Its driver may register again, whatever a reload has changed since. */
static bool is_running(const struct allocator *allocator, const struct app *app)
{
    const struct app *known = engine_app(host_engine(allocator->host), app->id);
    return known && !app_has_ended(known);
}

bool launch_allocator_prepare(struct allocator *allocator, const struct preparation *preparation,
                              struct error *error)
{
    const json_t *options = container_of(allocator, struct launch_allocator, base)->options;
    const struct tenant_settings *tenant = preparation->tenant;
    if (tenant && !tenant->run_as && !preparation->app->run_as)
        return fail(error, ERROR_FORBIDDEN, "tenant %s needs a run_as user to use allocator %s",
                    tenant->name, preparation->app->allocator);
    if (!tenant && !launch_check_admins_user(allocator, options, error) &&
        !is_running(allocator, preparation->app))
        return false;
    struct fields profiles;
    if (!prepare_driver(preparation, error) ||
        !fields_open(&profiles, preparation->profiles, "profiles", NULL, error))
        return false;
    app_each_profile (profile, preparation->app)
        if (!prepare_profile(&profiles, profile, options))
            return false;
    return true;
}
