/* damper version */
#include <stdio.h>

#include "cli/command.h"

static int run_version(const struct invocation *invocation)
{
    (void)invocation;
    puts("damper " DAMPER_VERSION);
    return EXIT_OK;
}

const struct command version_command = {
    .name = "version",
    .operands = "",
    .summary = "Print this program's version",
    .run = run_version,
};
