/* The list of subcommands. */
#include "cli/command.h"

extern const struct command app_command;
extern const struct command apps_command;
extern const struct command backup_command;
extern const struct command check_command;
extern const struct command complete_command;
extern const struct command completion_command;
extern const struct command connector_command;
extern const struct command events_command;
extern const struct command executors_command;
extern const struct command explain_command;
extern const struct command fact_command;
extern const struct command finish_command;
extern const struct command help_command;
extern const struct command hold_command;
extern const struct command init_command;
extern const struct command manual_command;
extern const struct command new_store_command;
extern const struct command policies_command;
extern const struct command queues_command;
extern const struct command reload_command;
extern const struct command resize_command;
extern const struct command resume_command;
extern const struct command scale_command;
extern const struct command serve_command;
extern const struct command simulate_command;
extern const struct command submit_command;
extern const struct command supervise_command;
extern const struct command test_command;
extern const struct command types_command;
extern const struct command usage_command;
extern const struct command version_command;

/* clang-format off */
const struct command *const commands[] = {
    &apps_command,
    &app_command,
    &executors_command,
    &queues_command,
    &explain_command,
    &hold_command,
    &resume_command,
    &scale_command,
    &resize_command,
    &finish_command,
    &fact_command,
    &policies_command,
    &events_command,
    &usage_command,
    &reload_command,
    &serve_command,
    &init_command,
    &check_command,
    &backup_command,
    &new_store_command,
    &test_command,
    &types_command,
    &simulate_command,
    &connector_command,
    &completion_command,
    &version_command,
    &help_command,
    &submit_command,
    &supervise_command,
    &complete_command,
    &manual_command,
    NULL,
};
/* clang-format on */
