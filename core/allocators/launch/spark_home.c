/* Spark comes as an unpacked release, or from pip, which keeps it inside the pyspark package. */
#include "allocators/launch/launch.h"

#include <unistd.h>

#include "base/os/child.h"
#include "base/text.h"
#include "base/units.h"

static bool holds(const char *folder, const char *name)
{
    char path[PATH_MAX];
    return access(text_format(path, sizeof path, "%s/%s", folder, name), F_OK) == 0;
}

static bool is_spark_home(const char *folder)
{
    return holds(folder, "bin/spark-class") && holds(folder, "jars");
}

static bool find_pyspark(char *python, char home[PATH_MAX])
{
    char *argv[] = {python, "-c",
                    "import importlib.util as u, os;"
                    "print(os.path.dirname(u.find_spec('pyspark').origin), end='')",
                    NULL};
    struct child child = {.argv = argv, .folder = "/", .timeout_ms = 30 * SECOND_MS};
    g_auto(child_result) result = {0};
    struct error ignored;
    if (!child_run(&child, &result, &ignored) || result.status != 0)
        return false;
    return is_spark_home(text_copy(home, PATH_MAX, result.output->str));
}

/* Its spark-submit is Spark's own, a link to that, or the copy that pip puts beside python. */
static bool find_from_folder(const char *folder, char home[PATH_MAX])
{
    char path[PATH_MAX], program[PATH_MAX];
    if (!realpath(text_format(path, sizeof path, "%s/spark-submit", folder), program))
        return false;
    *strrchr(program, '/') = '\0';
    if (realpath(text_format(path, sizeof path, "%s/..", program), home) && is_spark_home(home))
        return true;
    return find_pyspark(text_format(path, sizeof path, "%s/python3", program), home);
}

bool spark_home_find(char home[PATH_MAX], struct error *error)
{
    const char *named = text_or_empty(getenv("SPARK_HOME"));
    if (*named) {
        if (realpath(named, home) && holds(home, "bin/spark-class"))
            return true;
        return fail(error, ERROR_NOT_FOUND, "SPARK_HOME is %s, which has no bin/spark-class",
                    named);
    }
    g_auto(GStrv) folders = g_strsplit(text_or_empty(getenv("PATH")), ":", -1);
    for (char **folder = folders; *folder; folder++)
        if (find_from_folder(*folder, home))
            return true;
    if (find_pyspark("python3", home))
        return true;
    return fail(error, ERROR_NOT_FOUND,
                "Spark was not found by SPARK_HOME, on PATH or as python3's pyspark: install it, "
                "or set SPARK_HOME or the allocator's spark_home");
}
