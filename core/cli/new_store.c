/* damper new-store */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/command.h"
#include "host/state_dir.h"
#include "server/server.h"
#include "stores/sqlite/database.h"

static bool check_place(const struct config *config, struct error *error)
{
    const char *store = json_string_value(config_value(config, "store", NULL));
    struct stat folder;
    if (store && !text_equal(store, "sqlite"))
        return fail(error, ERROR_UNSUPPORTED,
                    "the %s store is made in the cluster: the server's log has the command", store);
    if (geteuid() == 0 && stat(config->state_dir, &folder) == 0 && folder.st_uid != 0)
        return fail(error, ERROR_FORBIDDEN,
                    "the server could not read a store of root's: run this as the owner of %s",
                    config->state_dir);
    return true;
}

static bool make_store(const char *state_dir, const char *given, struct error *error)
{
    char instance[INSTANCE_SIZE] = "";
    if (!database_is_missing(state_dir))
        return fail(error, ERROR_CONFLICT,
                    "%s/" DATABASE_FILE " exists: to give up what it holds, move it away first",
                    state_dir);
    database_recall_instance(state_dir, instance);
    return database_create(state_dir, given ? given : instance, error);
}

static int run_new_store(const struct invocation *invocation)
{
    const char *instance = invocation_flag(invocation, "instance");
    if (instance && !text_is_dns_label(instance))
        return command_fail(EXIT_USAGE, "--instance takes the name in the server's message");
    struct config_source source = {.plugins = &server_plugins,
                                   .state_dir = invocation_flag(invocation, "state-dir"),
                                   .offline = true};
    struct error error;
    struct config *config =
        invocation_config(invocation, &source.file, &error) ? config_load(&source, &error) : NULL;
    struct state_dir dir = {0};
    bool ok = config && check_place(config, &error) &&
              state_dir_open(&dir, config->state_dir, &error) &&
              make_store(dir.path, instance, &error);
    state_dir_close(&dir);
    config_free(config);
    if (!ok)
        return command_fail(EXIT_FAILED, "%s", error.message);
    printf("wrote an empty %s/" DATABASE_FILE "\n", dir.path);
    return EXIT_OK;
}

const struct command new_store_command = {
    .name = "new-store",
    .operands = "",
    .summary = "Make an empty store in place of one that is lost",
    .details =
        "The server does not start where a store has gone missing. If there is no backup, "
        "run this as the server's user. Apps, holds, facts and usage are then forgotten, and "
        "the next start ends the lost store's executors.",
    .flags =
        (const struct flag[]){
            {"config", 'c', "FILE", "the server's config, which names its state_dir"},
            {"state-dir", 0, "FOLDER", "the server's state_dir"},
            {"instance", 0, "NAME",
             "the name on the lost store's pods and jobs, if state_dir lacks it"},
            {0},
        },
    .run = run_new_store,
};
