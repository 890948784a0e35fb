/* The list of subcommands. */
#include "cli/command.h"

extern const struct command help_command;
extern const struct command supervise_command;
extern const struct command version_command;

/* clang-format off */
const struct command *const commands[] = {
    &supervise_command,
    &version_command,
    &help_command,
    NULL,
};
/* clang-format on */
