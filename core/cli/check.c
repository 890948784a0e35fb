/* damper check: loads a config and its policies as the server would, and starts nothing. */
#include <stdio.h>
#include <string.h>

#include "bindings/lua/chain.h"
#include "cli/command.h"
#include "config/config.h"
#include "util/text.h"

static bool check_queue(const struct engine *engine, const char *name, struct error *error)
{
    if (!name || strpbrk(name, "*?[") || engine_queue(engine, name))
        return true;
    struct suggestion suggestion = {.word = name};
    const struct queue *root = engine_queue(engine, "");
    for (const struct queue *queue = root; (queue = queue_next(queue, root));)
        suggestion_offer(&suggestion, queue->name);
    return fail(error, ERROR_INVALID, "there is no queue \"%s\" to match%s", name,
                suggestion_hint(&suggestion));
}

/* The server takes such a match, since the queue may be about to be added. */
static void warn_of_unknown_queues(const struct engine *engine, const struct policy_spec *spec)
{
    json_t *queues = json_object_get(spec->match, "queue");
    size_t count = json_is_array(queues) ? json_array_size(queues) : 1;
    for (size_t i = 0; i < count; i++) {
        const json_t *queue = json_is_array(queues) ? json_array_get(queues, i) : queues;
        struct error error;
        if (check_queue(engine, json_string_value(queue), &error))
            continue;
        spec_fail_at(spec, "match.queue", &error);
        fprintf(stderr, "damper: warning: %s\n", error.message);
    }
}

static void report(const struct config *config, const struct chain *chain,
                   const struct engine *engine)
{
    for (size_t i = 0; i < config->policy_count; i++) {
        struct policy_stats policy = chain_stats(chain, i);
        warn_of_unknown_queues(engine, &config->policies[i]);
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
        report(config, chain, engine);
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
        .file = invocation->operands.count ? invocation->operands.items[0]
                : flag                     ? flag
                                           : "damper.lua",
        .offline = invocation_flag(invocation, "offline"),
    };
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
