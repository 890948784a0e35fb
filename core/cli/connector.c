/* damper connector */
#include "cli/connector.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "base/text.h"
#include "cli/command.h"

/* The jar is beside the program in a build folder, and under the same prefix once installed. */
bool connector_find(const char *scala, char path[PATH_MAX], struct error *error)
{
    const char *const folders[] = {".", "../share/damper"};
    char home[PATH_MAX], candidate[PATH_MAX];
    size_t size = sizeof home;
    if (uv_exepath(home, &size) != 0)
        return fail(error, ERROR_UNAVAILABLE, "cannot find this program's own file");
    *strrchr(home, '/') = '\0';
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++) {
        text_format(candidate, PATH_MAX, "%s/%s/damper-spark_%s.jar", home, folders[i], scala);
        if (realpath(candidate, path))
            return true;
    }
    return fail(error, ERROR_NOT_FOUND,
                "damper-spark_%s.jar is neither in %s nor in ../share/damper from there: run "
                "\"tools/connector %s\" in the sources, and install again",
                scala, home, scala);
}

static int run_connector(const struct invocation *invocation)
{
    const char *scala = text_equal(invocation_flag(invocation, "spark"), "3") ? "2.12" : "2.13";
    char path[PATH_MAX];
    struct error error;
    if (!connector_find(scala, path, &error))
        return command_fail(EXIT_NOT_FOUND, "%s", error.message);
    puts(path);
    return EXIT_OK;
}

const struct command connector_command = {
    .name = "connector",
    .operands = "",
    .summary = "Print the path of the Spark connector's jar",
    .details = "For Spark's own tools:\n"
               "  spark-submit --master spark+damper://HOST:7411 \\\n"
               "      --jars \"$(damper connector)\" job.py",
    .flags = (const struct flag[]){{"spark", 0, "4|3", "Spark's major version (default: 4)"}, {0}},
    .run = run_connector,
};
