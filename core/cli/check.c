/* damper check: loads a config and its policies as the server would, and starts nothing. */
#include <stdio.h>

#include "bindings/lua/chain.h"
#include "cli/command.h"
#include "server/server.h"

static void report(const struct config *config, const struct chain *chain)
{
    for (size_t i = 0; i < config->policy_count; i++) {
        struct policy_stats policy = chain_stats(chain, i);
        printf("policy %s%s:", policy.name, policy.dry_run ? " (dry run)" : "");
        for (size_t h = 0; policy.hooks[h]; h++)
            printf("%s %s", h ? "," : "", policy.hooks[h]);
        puts(policy.hooks[0] ? "" : " no hooks");
    }
    printf("%s is valid\n", config->file);
}

static bool check_file(const struct config_source *source, struct error *error)
{
    struct config *config = config_load(source, error);
    struct chain *chain =
        config ? chain_load(config->policies, config->policy_count, NULL, error) : NULL;
    struct engine *engine = engine_create(1);
    bool ok = chain && (engine || fail_memory(error)) &&
              (engine_configure(engine, &config->settings, error) ||
               fail_within(error, "%s", source->file));
    if (ok)
        report(config, chain);
    engine_destroy(engine);
    chain_destroy(chain);
    config_free(config);
    return ok;
}

static int run_check(const struct invocation *invocation)
{
    const char *flag = invocation_flag(invocation, "config");
    if (flag && invocation->operands.count)
        return command_fail(EXIT_USAGE, "name the config once: with --config or without");
    struct config_source source = {
        .plugins = &server_plugins,
        .file = flag ? flag : DEFAULT_CONFIG,
        .offline = invocation_flag(invocation, "offline"),
    };
    if (invocation->operands.count)
        source.file = invocation->operands.items[0];
    struct error error;
    return check_file(&source, &error) ? EXIT_OK : command_fail(EXIT_FAILED, "%s", error.message);
}

const struct command check_command = {
    .name = "check",
    .operands = "[FILE]",
    .summary = "Check a config and its policies",
    .details = "Loads FILE (default: damper.lua) and its policies as the server would, and lists\n"
               "each policy's hooks. An error names the file and the line.",
    .max_operands = 1,
    .flags =
        (const struct flag[]){
            {"config", 'c', "FILE", "the config, as for serve"},
            {"offline", 0, NULL, "read no token file, for a machine that does not have them"},
            {0},
        },
    .run = run_check,
};
