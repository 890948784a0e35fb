/* Follows the order of Spark's launcher, where the first that has a property wins: the arguments,
 * each --extra-properties-file from the last, --properties-file, and spark-defaults.conf. */
#include "cli/spark_conf.h"

#include <stdlib.h>

#include "base/os/file.h"
#include "base/text.h"
#include "base/units.h"
#include "engine/app.h"

enum { PROPERTIES_BYTES_MAX = 1 << 20 };

/* ---- Java's properties files ---- */

/* "KEY VALUE", "KEY=VALUE" or "KEY: VALUE", with backslash escapes. */
static void add_property(struct pairs *properties, const char *line)
{
    size_t length = strcspn(line, " \t=:");
    const char *rest = line + length + strspn(line + length, " \t");
    g_autofree char *key = g_strndup(line, length);
    g_autofree char *value = g_strcompress(rest + (*rest == '=' || *rest == ':'));
    pairs_set(properties, key, g_strstrip(value));
}

static bool read_file(const char *path, struct pairs *properties, struct error *error)
{
    g_autoptr(GString) text = file_read_text(path, PROPERTIES_BYTES_MAX, error);
    if (!text)
        return false;
    g_autoptr(GString) line = g_string_new("");
    for (char *rest = text->str, *part; (part = strsep(&rest, "\n"));) {
        g_strchug(part);
        if (line->len == 0 && (*part == '#' || *part == '!'))
            continue;
        /* An odd number of backslashes at the end joins the next line to this one. */
        size_t length = strlen(part), backslashes = 0;
        while (backslashes < length && part[length - 1 - backslashes] == '\\')
            backslashes++;
        g_string_append_len(line, part, (gssize)(length - backslashes % 2));
        if (backslashes % 2 == 0 || !rest) {
            add_property(properties, line->str);
            g_string_truncate(line, 0);
        }
    }
    return true;
}

/* ---- The arguments ---- */

/* Spark's own options end at the application's file. */
static void read_arguments(char *const *words, struct pairs *options, struct names *extra_files)
{
    const char *const switches[] = {"-v", "--verbose", "--supervise", "--load-spark-defaults",
                                    NULL};
    for (; *words && **words == '-'; words++) {
        g_auto(GStrv) option = g_strsplit(*words, "=", 2);
        const char *name = option[0], *value = text_or_empty(option[1]);
        if (!option[1] && !g_strv_contains(switches, name) && words[1])
            value = *++words;
        if (text_equal(name, "--conf") || text_equal(name, "-c")) {
            g_auto(GStrv) property = g_strsplit(value, "=", 2);
            if (property[0])
                pairs_set(options, property[0], property[1]);
        } else if (text_equal(name, "--extra-properties-file")) {
            names_add(extra_files, value);
        } else if (text_equal(name, "--driver-memory")) {
            /* Of this and --conf, the last wins. */
            pairs_set(options, "spark.driver.memory", value);
        } else {
            pairs_set(options, name, value);
        }
    }
}

bool spark_conf_read(struct spark_conf *conf, char *const *arguments, const char *spark_home,
                     struct error *error)
{
    struct names extra_files = {0};
    read_arguments(arguments, &conf->arguments, &extra_files);
    const char *folder = text_or_empty(getenv("SPARK_CONF_DIR"));
    g_autofree char *defaults = *folder
                                    ? g_build_filename(folder, "spark-defaults.conf", NULL)
                                    : g_strconcat(spark_home, "/conf/spark-defaults.conf", NULL);
    const char *given = pairs_get(&conf->arguments, "--properties-file");
    bool wants_defaults = !given || pairs_get(&conf->arguments, "--load-spark-defaults");

    bool ok = true;
    if (wants_defaults && g_file_test(defaults, G_FILE_TEST_IS_REGULAR))
        ok = read_file(defaults, &conf->files, error);
    if (ok && given)
        ok = read_file(given, &conf->files, error);
    for (size_t i = 0; ok && i < extra_files.count; i++)
        ok = read_file(extra_files.items[i], &conf->files, error);
    names_clear(&extra_files);
    return ok;
}

void spark_conf_clear(struct spark_conf *conf)
{
    pairs_clear(&conf->arguments);
    pairs_clear(&conf->files);
}

const char *spark_conf_get(const struct spark_conf *conf, const char *option, const char *property)
{
    const char *value = option ? pairs_get(&conf->arguments, option) : NULL;
    if (!value)
        value = pairs_get(&conf->arguments, property);
    return value ? value : pairs_get(&conf->files, property);
}

/* ---- The driver's size ---- */

/* Spark's sizes: a whole number, then k, m, g or t, which are binary. A bare one is mebibytes.
 * If the property is not set, `otherwise` is read, and if that is NULL too, *bytes stays. */
static bool read_size(const struct spark_conf *conf, const char *property, const char *otherwise,
                      int64_t *bytes, struct error *error)
{
    const char *text = spark_conf_get(conf, NULL, property);
    text = text ? text : otherwise;
    if (!text || !*text)
        return true;
    char *unit;
    int64_t number = strtoll(text, &unit, 10);
    const char *units = "kmgt", *place = strchr(units, *unit ? g_ascii_tolower(*unit) : 'm');
    int shift = place ? 10 * (int)(place - units + 1) : 0;
    if (!g_ascii_isdigit(*text) || !place || number > EXECUTOR_AMOUNT_MAX >> shift ||
        (*unit && unit[1] && g_ascii_strcasecmp(unit + 1, "b") != 0))
        return fail(error, ERROR_INVALID, "%s: \"%s\" is not a size like 512m or 4g", property,
                    text);
    *bytes = number << shift;
    return true;
}

bool spark_conf_driver_size(const struct spark_conf *conf, struct amounts *size,
                            struct error *error)
{
    int64_t heap = 1 << 30, overhead = 384 << 20, cpu = 1000;
    if (!read_size(conf, "spark.driver.memory", getenv("SPARK_DRIVER_MEMORY"), &heap, error) ||
        !read_size(conf, "spark.driver.minMemoryOverhead", NULL, &overhead, error))
        return false;
    if (heap == 0)
        return fail(error, ERROR_INVALID, "spark.driver.memory is 0: give a size like 512m or 4g");

    const char *text = spark_conf_get(conf, NULL, "spark.driver.memoryOverheadFactor");
    char *end = NULL;
    double factor = text ? g_ascii_strtod(text, &end) : 0.1;
    if ((end && *end) || !(factor > 0 && factor <= 1000))
        return fail(error, ERROR_INVALID,
                    "spark.driver.memoryOverheadFactor: \"%s\" is not a fraction like 0.1", text);
    overhead = MAX(overhead, (int64_t)((double)heap * factor));
    if (!read_size(conf, "spark.driver.memoryOverhead", NULL, &overhead, error))
        return false;

    const char *cores = spark_conf_get(conf, "--driver-cores", "spark.driver.cores");
    if (cores && !quantity_parse("cpu", cores, &cpu, error))
        return fail_within(error, "the driver's cores");
    amounts_set(size, "cpu", cpu);
    amounts_set(size, "memory", heap + overhead);
    return true;
}
