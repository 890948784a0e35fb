/* damper serve */
#include "cli/command.h"
#include "server/server.h"

static int run_serve(const struct invocation *invocation)
{
    const struct config_source source = {
        .file = invocation_flag(invocation, "config"),
        .listen = invocation_flag(invocation, "listen"),
        .state_dir = invocation_flag(invocation, "state-dir"),
    };
    struct error error;
    return server_run(&source, &error) ? EXIT_OK : command_fail(EXIT_FAILED, "%s", error.message);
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
            {"config", 'c', "FILE", "the config"},
            {"listen", 0, "ADDRESS", "listen here, whatever the config says"},
            {"state-dir", 0, "FOLDER", "keep the state here, whatever the config says"},
            {0},
        },
    .run = run_serve,
};
