/* damper supervise */
#include "allocators/process/supervisor.h"
#include "cli/command.h"

static int run_supervise(const struct invocation *invocation)
{
    (void)invocation; /* the operand is there for `ps` to show */
    struct error error;
    return supervisor_run(&error) ? EXIT_OK : command_fail(EXIT_FAILED, "%s", error.message);
}

const struct command supervise_command = {
    .name = "supervise",
    .operands = "EXECUTOR",
    .summary = "Watch over one executor of the process allocator; the server runs this",
    .min_operands = 1,
    .max_operands = 1,
    .hidden = true,
    .run = run_supervise,
};
