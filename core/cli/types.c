/* damper types: prints the definitions that let an editor complete and check a policy. */
#include <stdio.h>

#include "base/embedded.h"
#include "cli/command.h"

static int run_types(const struct invocation *invocation)
{
    (void)invocation;
    fputs(embedded_find("bindings/lua/types/damper.lua")->data, stdout);
    return EXIT_OK;
}

const struct command types_command = {
    .name = "types",
    .operands = "",
    .summary = "Print the policy API for the Lua language server",
    .details = "Save it beside your policies, as in `damper types > damper.d.lua`.",
    .run = run_types,
};
