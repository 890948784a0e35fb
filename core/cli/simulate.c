/* damper simulate */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/file.h"
#include "base/text.h"
#include "cli/command.h"
#include "offline/simulate/arrival.h"
#include "offline/simulate/replay.h"
#include "offline/simulate/summary.h"
#include "offline/simulate/trace.h"
#include "server/server.h"

#define DURATION_MAX_MS (365 * DAY_MS)

struct simulation {
    struct replay_options options;
    struct swf_options swf;
    struct config *configs[OUTCOMES_MAX];
    struct workload workload;
    struct summary summary;
};

static bool read_duration(const struct invocation *invocation, const char *flag, int64_t least_ms,
                          int64_t *ms, struct error *error)
{
    const char *text = invocation_flag(invocation, flag);
    if (text && !duration_parse(text, ms, error))
        return fail_within(error, "--%s", flag);
    if (text && (*ms < least_ms || *ms > DURATION_MAX_MS))
        return fail(error, ERROR_INVALID, "--%s must be from %s to %s", flag,
                    duration_format(least_ms).text, duration_format(DURATION_MAX_MS).text);
    return true;
}

static bool read_queue(const char *text, struct pairs *queues, struct error *error)
{
    const char *equals = strrchr(text, '=');
    const char *to = equals ? equals + 1 : text;
    if (!*to || equals == text)
        return fail(error, ERROR_INVALID, "--queue takes FROM=TO or TO, not \"%s\"", text);
    char from[QUEUE_NAME_SIZE] = ANY_QUEUE;
    if (equals)
        text_format(from, sizeof from, "%.*s", (int)(equals - text), text);
    return pairs_set(queues, from, to) || fail_memory(error);
}

static bool read_swf_options(const struct invocation *invocation, struct swf_options *swf,
                             struct error *error)
{
    const char *text = invocation_flag(invocation, "executor-cores");
    char *end;
    long cores = strtol(text ? text : "1", &end, 10);
    if (*end || cores < 1 || cores > EXECUTORS_MAX)
        return fail(error, ERROR_INVALID, "--executor-cores takes a whole number from 1 to %d",
                    EXECUTORS_MAX);
    *swf = (struct swf_options){(int)cores, invocation_flag(invocation, "rigid") != NULL};
    return true;
}

static bool read_options(const struct invocation *invocation, struct simulation *simulation,
                         struct error *error)
{
    struct replay_options *options = &simulation->options;
    options->launch_ms = 5 * SECOND_MS;
    options->drain_ms = 30 * SECOND_MS;
    for (size_t i = 0; i < invocation->flags.count; i++)
        if (text_equal(invocation->flags.items[i], "queue") &&
            !read_queue(invocation->values.items[i], &options->queues, error))
            return false;
    return read_duration(invocation, "launch-time", 0, &options->launch_ms, error) &&
           read_duration(invocation, "drain-time", 0, &options->drain_ms, error) &&
           read_duration(invocation, "tick", SECOND_MS, &options->tick_ms, error) &&
           read_swf_options(invocation, &simulation->swf, error);
}

/* The configs come first: a mistake in one should not wait for a long read. */
static bool simulate(const struct invocation *invocation, struct simulation *simulation,
                     struct progress *progress, struct error *error)
{
    const char *files[] = {invocation_flag(invocation, "config"),
                           invocation_flag(invocation, "against")};
    struct summary *summary = &simulation->summary;
    summary->workload = &simulation->workload;
    summary->count = files[1] ? 2 : 1;
    for (size_t i = 0; i < summary->count; i++) {
        simulation->configs[i] = config_load(
            &(struct config_source){.plugins = &server_plugins, .file = files[i], .offline = true},
            error);
        if (!simulation->configs[i])
            return false;
    }
    if (!trace_read(&invocation->operands, simulation->swf, progress, &simulation->workload, error))
        return false;
    for (size_t i = 0; i < summary->count; i++)
        if (!replay_run(&simulation->workload, simulation->configs[i], &simulation->options,
                        progress, &summary->outcomes[i], error))
            return false;
    return true;
}

static bool print_summary(const struct summary *summary, const char *format, struct error *error)
{
    struct buffer json = {0};
    bool as_json = text_equal(format, "json");
    if (as_json)
        summary_write_json(summary, &json);
    bool ok = (as_json ? !json.failed : summary_print_table(summary)) || fail_memory(error);
    if (ok && (fputs(text_or_empty(json.data), stdout) < 0 || fflush(stdout) != 0))
        ok = fail(error, ERROR_UNAVAILABLE, "cannot write the report: %s", strerror(errno));
    buffer_clear(&json);
    return ok;
}

static bool write_page(const struct summary *summary, const char *path, struct error *error)
{
    struct buffer page = {0};
    summary_write_html(summary, &page);
    bool ok =
        page.failed ? fail_memory(error) : file_write(path, page.data, page.size, 0644, error);
    buffer_clear(&page);
    return ok;
}

static int run_in(const struct invocation *invocation, struct simulation *simulation)
{
    struct error error;
    if (!read_options(invocation, simulation, &error))
        return command_fail(EXIT_USAGE, "%s", error.message);
    struct progress progress = progress_create();
    bool ok = simulate(invocation, simulation, &progress, &error);
    progress_erase(&progress);
    const char *page = invocation_flag(invocation, "html");
    ok = ok && print_summary(&simulation->summary, invocation_flag(invocation, "output"), &error) &&
         (!page || write_page(&simulation->summary, page, &error));
    return ok ? EXIT_OK : command_fail(EXIT_FAILED, "%s", error.message);
}

static int run_simulate(const struct invocation *invocation)
{
    struct simulation simulation = {0};
    int status = run_in(invocation, &simulation);
    for (size_t i = 0; i < OUTCOMES_MAX; i++) {
        outcome_clear(&simulation.summary.outcomes[i]);
        config_free(simulation.configs[i]);
    }
    workload_clear(&simulation.workload);
    pairs_clear(&simulation.options.queues);
    return status;
}

static const struct flag flags[] = {
    {"config", 'c', "FILE", "the config to replay under (default: one queue, and no limit)"},
    {"against", 0, "FILE", "a second config, replayed on the same workload"},
    {"output", 'o', "table|json", "how to print the report (default: table)"},
    {"html", 0, "FILE", "also write the report as a page with charts"},
    {"queue", 0, "[FROM=]TO", "put the trace's queue FROM, or any that the config lacks, in TO"},
    {"launch-time", 0, "DURATION", "from a launch until the executor works (default: 5s)"},
    {"drain-time", 0, "DURATION", "from a drain until a busy executor exits (default: 30s)"},
    {"tick", 0, "DURATION",
     "how often the policies are asked again (default: by the trace's length)"},
    {"executor-cores", 0, "N", "for SWF: the processors in one executor (default: 1)"},
    {"rigid", 0, NULL, "for SWF: a job runs on all its processors or none"},
    {0},
};

const struct command simulate_command = {
    .name = "simulate",
    .operands = "TRACE...",
    .summary = "Replay a workload under a config, in simulated time",
    .details =
        "A trace is a Spark event log (plain, zstd or a rolling folder), a Standard Workload "
        "Format (SWF) file, the server's decision log, a folder of these, or - for standard "
        "input.",
    .min_operands = 1,
    .max_operands = -1,
    .flags = flags,
    .run = run_simulate,
};
