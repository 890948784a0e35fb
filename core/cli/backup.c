/* damper backup */
#include <limits.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/command.h"
#include "server/server.h"
#include "stores/sqlite/database.h"

static bool back_up(const struct config *config, const char *copy_path, struct error *error)
{
    char path[PATH_MAX];
    const char *store = json_string_value(config_value(config, "store", NULL));
    if (store && !text_equal(store, "sqlite"))
        return fail(error, ERROR_UNSUPPORTED,
                    "the %s store keeps its state in the cluster: back that up instead", store);
    return database_back_up(text_format(path, sizeof path, "%s/" DATABASE_FILE, config->state_dir),
                            copy_path, error);
}

static int run_backup(const struct invocation *invocation)
{
    struct config_source source = {
        .plugins = &server_plugins,
        .state_dir = invocation_flag(invocation, "state-dir"),
        .offline = true,
    };
    const char *copy_path = invocation->operands.items[0];
    struct error error;
    if (!invocation_config(invocation, &source.file, &error))
        return command_fail(EXIT_FAILED, "%s", error.message);
    struct config *config = config_load(&source, &error);
    bool ok = config && back_up(config, copy_path, &error);
    config_free(config);
    if (!ok)
        return command_fail(EXIT_FAILED, "%s", error.message);
    printf("wrote %s\n", copy_path);
    return EXIT_OK;
}

const struct command backup_command = {
    .name = "backup",
    .operands = "FILE",
    .summary = "Copy the server's store, also while it runs",
    .details =
        "Run it on the server's machine. The copy is consistent, and holds launch secrets. To "
        "restore it, stop the server, delete " DATABASE_FILE "* in state_dir, and put the "
        "copy there as " DATABASE_FILE ".",
    .min_operands = 1,
    .max_operands = 1,
    .flags =
        (const struct flag[]){
            {"config", 'c', "FILE", "the config that names the state_dir, as for serve"},
            {"state-dir", 0, "FOLDER", "the server's state_dir"},
            {0},
        },
    .run = run_backup,
};
