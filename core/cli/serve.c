/* damper serve */
#include "cli/command.h"
#include "server/server.h"

static int run_serve(const struct invocation *invocation)
{
    struct config_source source = {
        .plugins = &server_plugins,
        .listen = invocation_flag(invocation, "listen"),
        .state_dir = invocation_flag(invocation, "state-dir"),
    };
    struct error error;
    if (!invocation_config(invocation, &source.file, &error) || !server_run(&source, &error))
        return command_fail(EXIT_FAILED, "%s", error.message);
    return EXIT_OK;
}

const struct command serve_command = {
    .name = "serve",
    .operands = "",
    .summary = "Run the server",
    .details = "Without a config it shares this machine's cores and memory through the process and "
               "external allocators. SIGHUP reloads the config and the policies. SIGTERM stops the "
               "server and leaves the executors running.",
    .flags =
        (const struct flag[]){
            {"config", 'c', "FILE", "the config (default: " DEFAULT_CONFIG ", if it is here)"},
            {"listen", 0, "ADDRESS", "listen here, whatever the config says"},
            {"state-dir", 0, "FOLDER", "keep the state here, whatever the config says"},
            {0},
        },
    .run = run_serve,
};
