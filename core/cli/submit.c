/* damper submit: spark-submit as a batch job. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/driver_job.h"

static const struct scheduler *const schedulers[] = {&pbs_scheduler, &slurm_scheduler};

static bool is_on_path(const char *program)
{
    for (const char *rest = text_or_empty(getenv("PATH")); *rest; rest += strspn(rest, ":")) {
        char path[PATH_MAX];
        int size = (int)strcspn(rest, ":");
        if (access(text_format(path, sizeof path, "%.*s/%s", size, rest, program), X_OK) == 0)
            return true;
        rest += size;
    }
    return false;
}

/* Slurm may bring a qsub of its own, so where both are found it is Slurm. */
static bool choose_scheduler(const char *name, struct session *session, struct error *error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(schedulers); i++)
        if (name ? text_equal(name, schedulers[i]->name)
                 : is_on_path(schedulers[i]->submit_program))
            session->scheduler = schedulers[i];
    return session->scheduler ||
           fail(error, ERROR_INVALID,
                "neither qsub nor sbatch is on PATH: run this where jobs are submitted");
}

static bool set_text(json_t *options, const char *key, const char *value)
{
    return !value || json_object_set_new(options, key, json_string_nocheck(value)) == 0;
}

static bool set_duration(json_t *options, const char *key, const struct invocation *invocation,
                         const char *flag, struct error *error)
{
    const char *text = invocation_flag(invocation, flag);
    int64_t ms;
    if (text && !duration_parse(text, &ms, error))
        return fail_within(error, "--%s", flag);
    return !text || json_object_set_new(options, key, json_integer(ms)) == 0 || fail_memory(error);
}

/* Under the names that the allocators' options have. */
static bool read_options(const struct invocation *invocation, json_t *options, struct error *error)
{
    json_t *extra = json_array();
    bool ok = json_object_set_new(options, "submit_options", extra) == 0 &&
              set_text(options, "queue", invocation_flag(invocation, "job-queue")) &&
              set_text(options, "account", invocation_flag(invocation, "account"));
    for (size_t i = 0; ok && i < invocation->flags.count; i++)
        if (text_equal(invocation->flags.items[i], "job-option"))
            ok =
                json_array_append_new(extra, json_string_nocheck(invocation->values.items[i])) == 0;
    return (ok || fail_memory(error)) &&
           set_duration(options, "walltime", invocation, "walltime", error) &&
           set_duration(options, "command_timeout", invocation, "command-timeout", error);
}

static int submit(const struct invocation *invocation, struct driver_job *job)
{
    struct error error;
    const char *parent = invocation_flag(invocation, "log-dir");
    if (!driver_job_submit(job, &invocation->operands, parent ? parent : ".", &error))
        return command_fail(error.kind == ERROR_INVALID ? EXIT_USAGE : EXIT_FAILED, "%s",
                            error.message);
    printf("job: %s\nlog: %s/log\n", job->id, job->folder.text);
    fflush(stdout);
    if (!invocation_flag(invocation, "wait"))
        return EXIT_OK;
    int status;
    return driver_job_wait(job, &status, &error) ? status
                                                 : command_fail(EXIT_FAILED, "%s", error.message);
}

static int run_submit(const struct invocation *invocation)
{
    struct error error;
    json_t *options = json_object();
    struct driver_job job = {.session.options = options};
    int status = choose_scheduler(invocation_flag(invocation, "scheduler"), &job.session, &error) &&
                         read_options(invocation, options, &error)
                     ? submit(invocation, &job)
                     : command_fail(EXIT_USAGE, "%s", error.message);
    json_decref(options);
    return status;
}

const struct command submit_command = {
    .name = "submit",
    .operands = "SPARK_SUBMIT_ARGUMENT...",
    .summary = "Run a Spark driver as a PBS or Slurm job",
    .details =
        "The job runs spark-submit in this folder, with these variables. Its size comes from "
        "--driver-memory and --driver-cores. Damper's own options go first:\n"
        "  damper submit --wait --master spark+damper://login1:7411 etl.py\n"
        "An address on another machine means HTTPS, unless it is written with http://.",
    .min_operands = 1,
    .max_operands = -1,
    .flags =
        (const struct flag[]){
            {"wait", 0, NULL, "Wait for the driver, and exit with its status"},
            {"scheduler", 0, "pbs|slurm", "By default, the one whose commands are on PATH"},
            {"job-queue", 0, "NAME", "The PBS queue or Slurm partition of the driver's job"},
            {"account", 0, "NAME", "The account that the job is charged to"},
            {"walltime", 0, "DURATION", "The job's time limit, such as 2h"},
            {"job-option", 0, "WORD", "One more argument for qsub or sbatch; may be repeated"},
            {"log-dir", 0, "FOLDER", "Where the job's own folder is made; by default, here"},
            {"command-timeout", 0, "DURATION", "How long to wait for the scheduler's answer (1m)"},
            {0},
        },
    .passes_on = true,
    .run = run_submit,
};
