/* The list of subcommands. */
#include "cli/command.h"

extern const struct command complete_command;
extern const struct command completion_command;
extern const struct command connector_command;
extern const struct command check_command;
extern const struct command help_command;
extern const struct command manual_command;
extern const struct command serve_command;
extern const struct command simulate_command;
extern const struct command supervise_command;
extern const struct command test_command;
extern const struct command types_command;
extern const struct command version_command;

/* clang-format off */
const struct command *const commands[] = {
    &serve_command,
    &check_command,
    &test_command,
    &simulate_command,
    &types_command,
    &connector_command,
    &completion_command,
    &version_command,
    &help_command,
    &supervise_command,
    &complete_command,
    &manual_command,
    NULL,
};
/* clang-format on */
