/* damper submit: runs spark-submit as a batch job of the calling user. It submits through the same
 * code as the batch allocators, and needs no config. */
#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "allocators/batch/scheduler.h"
#include "allocators/launch/folder.h"
#include "allocators/launch/launch.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/spark_conf.h"

#define MASTER_PREFIX "spark+damper://"
#define ALLOCATOR_PROPERTY "spark.damper.allocator"

enum { CHECK_INTERVAL_MS = 100, LISTING_INTERVAL_MAX_MS = 30 * SECOND_MS, SEARCHES = 4 };
enum { SERVER_TIMEOUT_MS = 5000 };

struct driver_job {
    struct session session;
    char spark_home[PATH_MAX];
    struct spark_conf conf;
    struct amounts size;
    char *allocator;    /* for its executors */
    struct path folder; /* with `log` and `exit`; its last part is the job's name */
    char id[JOB_ID_SIZE];
};

/* ---- The scheduler and the allocator ---- */

/* Slurm may bring a qsub of its own, so where both are found it is Slurm. */
static const struct scheduler *choose_scheduler(const char *name)
{
    const struct scheduler *const schedulers[] = {&slurm_scheduler, &pbs_scheduler};
    for (size_t i = 0; i < G_N_ELEMENTS(schedulers); i++) {
        g_autofree char *program = g_find_program_in_path(schedulers[i]->submit_program);
        if (name ? text_equal(name, schedulers[i]->name) : program != NULL)
            return schedulers[i];
    }
    return NULL;
}

static bool set_duration(json_t *options, const char *key, const struct invocation *invocation,
                         const char *flag, struct error *error)
{
    const char *text = invocation_flag(invocation, flag);
    int64_t ms;
    if (!text)
        return true;
    if (!duration_parse(text, &ms, error))
        return fail_within(error, "--%s", flag);
    json_object_set_new(options, key, json_integer(ms));
    return true;
}

/* Puts the flags under the names that a batch allocator's options have. */
static bool read_options(const struct invocation *invocation, json_t *options, struct error *error)
{
    json_t *extra = json_array();
    json_object_set_new(options, "submit_options", extra);
    for (size_t i = 0; i < invocation->flags.count; i++) {
        const char *flag = invocation->flags.items[i];
        json_auto_t *value = json_string_nocheck(invocation->values.items[i]);
        if (text_equal(flag, "job-option"))
            json_array_append(extra, value);
        else if (text_equal(flag, "job-queue"))
            json_object_set(options, "queue", value);
        else if (text_equal(flag, "account"))
            json_object_set(options, "account", value);
    }
    return set_duration(options, "walltime", invocation, "walltime", error) &&
           set_duration(options, "command_timeout", invocation, "command-timeout", error);
}

static void add_flag(struct invocation *invocation, const char *name, const char *value)
{
    if (!value || !*value)
        return;
    names_add(&invocation->flags, name);
    names_add(&invocation->values, value);
}

/* Asks the server that the driver will use, with the driver's token. NULL if there is no answer. */
static json_t *fetch_whoami(const struct spark_conf *conf)
{
    const char *master = text_or_empty(spark_conf_get(conf, "--master", "spark.master"));
    if (!g_str_has_prefix(master, MASTER_PREFIX))
        return NULL;
    struct invocation flags = {0};
    const char *ca_file = spark_conf_get(conf, NULL, "spark.damper.caFile");
    add_flag(&flags, "ca-file", ca_file);
    add_flag(&flags, "token-file", spark_conf_get(conf, NULL, "spark.damper.tokenFile"));
    const char *address = master + strlen(MASTER_PREFIX);
    if (!*address)
        address = text_or_empty(spark_conf_get(conf, NULL, "spark.damper.url"));
    /* Given an authority, the connector takes a bare address for HTTPS even on loopback. */
    bool implies_https =
        *address && !strstr(address, "://") && (ca_file || getenv("DAMPER_CA_FILE"));
    g_autofree char *url = g_strconcat(implies_https ? "https://" : "", address, NULL);
    add_flag(&flags, "url", url);
    json_t *answer = client_peek(&flags, "/v1/whoami", SERVER_TIMEOUT_MS);
    invocation_clear(&flags);
    return answer;
}

/* The executors go to the same scheduler as the driver. The scheduler is an allocator's type, and a
 * driver must give its name, which only the server knows. If the server cannot be asked from here,
 * the name is taken to be the default one, which is the type. */
static bool choose_allocator(struct driver_job *job, struct error *error)
{
    const char *type = job->session.scheduler->name;
    text_set(&job->allocator, type);
    if (pairs_get(&job->conf.arguments, ALLOCATOR_PROPERTY))
        return true; /* it comes later on the command line, and wins */
    json_auto_t *answer = fetch_whoami(&job->conf);
    json_t *allocators = json_object_get(answer, "allocators"), *its_type;
    if (!allocators)
        return true;

    const char *name, *preferred = pairs_get(&job->conf.files, ALLOCATOR_PROPERTY);
    struct names names = {0};
    json_object_foreach (allocators, name, its_type)
        if (text_equal(json_string_value(its_type), type))
            names_add(&names, name);
    bool ok = true;
    if (names_contain(&names, preferred)) {
        text_set(&job->allocator, preferred);
    } else if (names.count == 1) {
        text_set(&job->allocator, names.items[0]);
    } else if (!names_contain(&names, type)) {
        g_autofree char *list = names.count ? g_strjoinv(", ", names.items) : g_strdup("none");
        ok = fail(error, ERROR_INVALID,
                  "choose the executors' allocator with --conf " ALLOCATOR_PROPERTY
                  "=NAME (the server's of type %s: %s)",
                  type, list);
    }
    names_clear(&names);
    return ok;
}

/* ---- The job's folder ---- */

/* These describe this machine, this shell or this job, or a shell does not let them be set. */
static bool is_local_variable(const char *name)
{
    const char *const patterns[] = {
        "HOSTNAME", "TMPDIR",    "DISPLAY", "XDG_RUNTIME_DIR",
        "SSH_*",    "*PWD",      "SHLVL",   "_",
        "BASH*",    "SHELLOPTS", "UID",     "EUID",
        "PPID",     "PBS_*",     "SLURM_*", "CUDA_VISIBLE_DEVICES",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++)
        if (g_pattern_match_simple(patterns[i], name))
            return true;
    return false;
}

/* The connector goes on the class path and not in --jars, which would displace the user's own
 * list. If its jar is not beside this program, the user has to name it. */
static void add_connector(const char *home, struct pairs *env)
{
    g_autofree char *pattern = g_strconcat(home, "/jars/scala-library-2.12*", NULL);
    glob_t found;
    bool is_spark_3 = glob(pattern, 0, NULL, &found) == 0;
    globfree(&found);
    struct error ignored;
    g_autofree char *jar = connector_find(is_spark_3 ? "2.12" : "2.13", &ignored);
    if (!jar)
        return;
    const char *before = text_or_empty(pairs_get(env, "SPARK_DIST_CLASSPATH"));
    g_autofree char *path = g_strconcat(before, *before ? ":" : "", jar, NULL);
    pairs_set(env, "SPARK_DIST_CLASSPATH", path);
}

static bool make_folder(struct driver_job *job, const char *parent, struct error *error)
{
    char absolute[PATH_MAX];
    if (realpath(parent, absolute) && mkdtemp(text_format(job->folder.text, sizeof job->folder.text,
                                                          "%s/damper-driver-XXXXXX", absolute)))
        return true;
    return fail(error, ERROR_UNAVAILABLE, "cannot make a folder in %s: %s; see --log-dir", parent,
                strerror(errno));
}

/* Writes the script that runs spark-submit in this folder, with this environment. */
static bool write_launcher(const struct driver_job *job, const struct names *arguments,
                           struct error *error)
{
    char here[PATH_MAX];
    if (!getcwd(here, sizeof here))
        return fail(error, ERROR_UNAVAILABLE, "cannot find this folder: %s", strerror(errno));
    struct names argv = {0};
    names_add_format(&argv, "%s/bin/spark-submit", job->spark_home);
    names_add(&argv, "--conf");
    names_add_format(&argv, ALLOCATOR_PROPERTY "=%s", job->allocator);
    names_add_words(&argv, (const char *const *)arguments->items);

    struct pairs env = {0};
    g_auto(GStrv) variables = g_listenv();
    for (char **name = variables; *name; name++)
        if (!is_local_variable(*name))
            pairs_set(&env, *name, getenv(*name));
    pairs_set(&env, "SPARK_HOME", job->spark_home);
    add_connector(job->spark_home, &env);

    struct launcher launcher = {.folder = job->folder.text,
                                .user = &job->session.user,
                                .argv = &argv,
                                .env = &env,
                                .work_folder = here};
    bool ok = launcher_write(&launcher, error);
    names_clear(&argv);
    pairs_clear(&env);
    return ok;
}

static struct path file_of(const struct driver_job *job, const char *name)
{
    struct path path;
    text_format(path.text, sizeof path.text, "%s/%s", job->folder.text, name);
    return path;
}

/* ---- Submitting ---- */

/* A submit command that timed out may still have made the job. */
static bool find_by_name(struct driver_job *job, const char *name)
{
    struct tree listed_jobs = {0};
    struct error ignored;
    for (int search = 0; search < SEARCHES && !job->id[0]; search++) {
        uv_sleep((unsigned)(search * command_timeout_ms(job->session.options) / SEARCHES));
        job->session.scheduler->list(&job->session, &(struct names){0}, &listed_jobs, &ignored);
        tree_each (listed_job, &listed_jobs, struct listed_job, by_id)
            if (text_equal(listed_job->name, name))
                text_copy(job->id, sizeof job->id, listed_job->id);
        listed_jobs_clear(&listed_jobs);
    }
    return job->id[0];
}

static bool submit_job(struct driver_job *job, struct error *error)
{
    struct path launcher = file_of(job, LAUNCHER_FILE), log = file_of(job, "log");
    struct job_request request = {strrchr(job->folder.text, '/') + 1, launcher.text, log.text,
                                  &job->size};
    enum submission submission = session_submit(&job->session, &request, job->id, error);
    if (submission != SUBMISSION_UNSURE)
        return submission == SUBMISSION_ACCEPTED;
    return find_by_name(job, request.name) ||
           fail_within(error, "no job %s was found, and if it appears it will do nothing",
                       request.name);
}

static bool start_job(struct driver_job *job, const struct invocation *invocation,
                      struct error *error)
{
    const struct names *arguments = &invocation->operands;
    const char *parent = invocation_flag(invocation, "log-dir");
    if (!spark_home_find(job->spark_home, error) ||
        !spark_conf_read(&job->conf, arguments->items, job->spark_home, error) ||
        !spark_conf_driver_size(&job->conf, &job->size, error) || !choose_allocator(job, error) ||
        !user_find(NULL, &job->session.user, error) ||
        !make_folder(job, parent ? parent : ".", error))
        return false;
    if (write_launcher(job, arguments, error) && submit_job(job, error))
        return true;
    folder_remove_at(job->folder.text);
    return false;
}

/* ---- Waiting ---- */

/* Also words the error for a job that left no exit status, with the scheduler's reason if any. */
static bool has_ended(const struct driver_job *job, struct error *how)
{
    struct tree listed_jobs = {0};
    struct names ids = {(char *[]){(char *)job->id, NULL}, 1};
    bool listed = job->session.scheduler->list(&job->session, &ids, &listed_jobs, how);
    const struct listed_job *listed_job = listed_jobs_find(&listed_jobs, job->id);
    bool ended = listed && (!listed_job || listed_job->state == JOB_ENDED);
    const char *reason = listed_job ? listed_job->reason : "";
    error_set(how, ERROR_UNAVAILABLE, "job %s ended %s%s%swith no exit status: see %s", job->id,
              *reason ? "as " : "", reason, *reason ? " " : "", file_of(job, "log").text);
    listed_jobs_clear(&listed_jobs);
    return ended;
}

/* Watches the file `exit` closely, and asks the scheduler less and less often. A scheduler that is
 * down is waited for. Returns the driver's exit status. */
static int wait_for_job(const struct driver_job *job)
{
    struct error how;
    int64_t interval_ms = CHECK_INTERVAL_MS, waited_ms = 0;
    int status;
    bool ended = false;
    while ((status = folder_read_status(file_of(job, "exit").text)) == STATUS_UNKNOWN) {
        if (ended) {
            unlink(file_of(job, LAUNCHER_FILE).text); /* it holds the environment's secrets */
            return command_fail(EXIT_FAILED, "%s", how.message);
        }
        uv_sleep(CHECK_INTERVAL_MS);
        waited_ms += CHECK_INTERVAL_MS;
        if (waited_ms >= interval_ms) {
            ended = has_ended(job, &how);
            waited_ms = 0;
            interval_ms = MIN(2 * interval_ms, LISTING_INTERVAL_MAX_MS);
        }
    }
    return status;
}

static int run_submit(const struct invocation *invocation)
{
    const struct scheduler *scheduler = choose_scheduler(invocation_flag(invocation, "scheduler"));
    if (!scheduler)
        return command_fail(
            EXIT_USAGE, "neither qsub nor sbatch is on PATH: run this where jobs are submitted");
    json_auto_t *options = json_object();
    struct driver_job job = {
        .session = {.scheduler = scheduler, .options = options, .tag = "damper-driver"}};
    struct error error;
    bool ok = read_options(invocation, options, &error) && start_job(&job, invocation, &error);
    spark_conf_clear(&job.conf);
    amounts_clear(&job.size);
    g_free(job.allocator);
    if (!ok)
        return command_fail(error.kind == ERROR_INVALID ? EXIT_USAGE : EXIT_FAILED, "%s",
                            error.message);
    printf("job: %s\nlog: %s/log\n", job.id, job.folder.text);
    fflush(stdout);
    return invocation_flag(invocation, "wait") ? wait_for_job(&job) : EXIT_OK;
}

const struct command submit_command = {
    .name = "submit",
    .operands = "SPARK_SUBMIT_ARGUMENT...",
    .summary = "Run a Spark driver as a PBS or Slurm job",
    .details =
        "The job runs spark-submit in this folder, with these variables. Its size comes from "
        "the driver's memory and cores, in the arguments or in Spark's properties files. "
        "Damper's own options go first:\n"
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
