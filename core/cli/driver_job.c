#include "cli/driver_job.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "allocators/batch/launcher.h"
#include "allocators/launch/spark_home.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/connector.h"

enum { CHECK_INTERVAL_MS = 100, LISTING_INTERVAL_MAX_MS = 30 * SECOND_MS, SEARCHES = 4 };

/* ---- The size, from spark-submit's arguments ---- */

static bool takes_value(const char *option)
{
    const char *const switches[] = {"-v", "--verbose", "--supervise", "--load-spark-defaults"};
    for (size_t i = 0; i < G_N_ELEMENTS(switches); i++)
        if (text_equal(option, switches[i]))
            return false;
    return true;
}

/* Keeps the options before the application's file, and each --conf under its property's name. */
static bool read_settings(const struct names *arguments, struct pairs *settings)
{
    bool ok = true;
    for (char **word = arguments->items; ok && *word && **word == '-'; word++) {
        char key[256];
        size_t size = strcspn(*word, "=");
        text_format(key, sizeof key, "%.*s", (int)size, *word);
        const char *value = (*word)[size] ? *word + size + 1 : "";
        if (!(*word)[size] && takes_value(key) && word[1])
            value = *++word;
        if (text_equal(key, "--conf") || text_equal(key, "-c")) {
            size = strcspn(value, "=");
            text_format(key, sizeof key, "%.*s", (int)size, value);
            value += size + (value[size] == '=');
        }
        ok = pairs_set(settings, key, value);
    }
    return ok;
}

/* Spark's sizes: a whole number, then k, m, g or t, which are binary. A bare one is mebibytes. */
static bool read_size(const char *text, int64_t *bytes, struct error *error)
{
    if (!text)
        return true;
    char *unit;
    int64_t number = strtoll(text, &unit, 10);
    const char *units = "kmgt", *place = strchr(units, *unit ? tolower((unsigned char)*unit) : 'm');
    int shift = place ? 10 * (int)(place - units + 1) : 0;
    if (!place || number <= 0 || number > EXECUTOR_AMOUNT_MAX >> shift ||
        (*unit && unit[1] && strcasecmp(unit + 1, "b") != 0))
        return fail(error, ERROR_INVALID,
                    "the driver's memory \"%s\" is not a size like 512m or 4g", text);
    *bytes = number << shift;
    return true;
}

static const char *either(const struct pairs *settings, const char *option, const char *property)
{
    const char *value = pairs_get(settings, option);
    return value ? value : pairs_get(settings, property);
}

static bool size_driver(const struct pairs *settings, struct amounts *size, struct error *error)
{
    const char *cores = either(settings, "--driver-cores", "spark.driver.cores");
    int64_t heap = 1 << 30, cpu = 1000;
    if (!read_size(either(settings, "--driver-memory", "spark.driver.memory"), &heap, error))
        return false;
    int64_t overhead = heap / 10 > (384 << 20) ? heap / 10 : (384 << 20);
    if (!read_size(pairs_get(settings, "spark.driver.memoryOverhead"), &overhead, error))
        return false;
    if (cores && !quantity_parse("cpu", cores, &cpu, error))
        return fail_within(error, "the driver's cores");
    return (amounts_set(size, "cpu", cpu) && amounts_set(size, "memory", heap + overhead)) ||
           fail_memory(error);
}

/* ---- The job's folder ---- */

static bool belongs_here(const char *name)
{
    /* They describe this machine, this shell or this job, or a shell does not let them be set. */
    const char *const patterns[] = {
        "HOSTNAME", "TMPDIR",    "DISPLAY", "XDG_RUNTIME_DIR",
        "SSH_*",    "*PWD",      "SHLVL",   "_",
        "BASH*",    "SHELLOPTS", "UID",     "EUID",
        "PPID",     "PBS_*",     "SLURM_*", "CUDA_VISIBLE_DEVICES",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

static bool copy_variables(struct pairs *env)
{
    for (char **line = environ; *line; line++) {
        char name[256];
        size_t size = strcspn(*line, "=");
        text_format(name, sizeof name, "%.*s", (int)size, *line);
        if ((*line)[size] && !belongs_here(name) && !pairs_set(env, name, *line + size + 1))
            return false;
    }
    return true;
}

/* On the class path and not in --jars, which would displace the user's own list. Where the jar is
 * not beside this program, it is for the user to name. */
static bool add_connector(const char *home, struct pairs *env)
{
    char pattern[PATH_MAX], jar[PATH_MAX];
    glob_t found;
    text_format(pattern, sizeof pattern, "%s/jars/scala-library-2.12*", home);
    bool is_spark_3 = glob(pattern, 0, NULL, &found) == 0;
    globfree(&found);
    struct error ignored;
    if (!connector_find(is_spark_3 ? "2.12" : "2.13", jar, &ignored))
        return true;
    const char *before = text_or_empty(pairs_get(env, "SPARK_DIST_CLASSPATH"));
    struct buffer path = {0};
    bool ok = buffer_printf(&path, "%s%s%s", before, *before ? ":" : "", jar) &&
              pairs_set(env, "SPARK_DIST_CLASSPATH", path.data);
    buffer_clear(&path);
    return ok;
}

/* The executors go to the same scheduler, unless an argument further on says otherwise. */
static bool build_command(const struct driver_job *job, const char *home,
                          const struct names *arguments, struct names *argv)
{
    return names_add_format(argv, "%s/bin/spark-submit", home) && names_add(argv, "--conf") &&
           names_add_format(argv, "spark.damper.allocator=%s", job->session.scheduler->name) &&
           names_add_words(argv, (const char *const *)arguments->items);
}

static bool make_folder(struct driver_job *job, const char *parent, struct error *error)
{
    char absolute[PATH_MAX];
    if (realpath(parent, absolute) && mkdtemp(text_format(job->folder.text, sizeof job->folder.text,
                                                          "%s/damper-driver-XXXXXX", absolute)))
        return true;
    job->folder.text[0] = '\0';
    return fail(error, ERROR_UNAVAILABLE, "cannot make a folder in %s: %s; see --log-dir", parent,
                strerror(errno));
}

static bool fill_folder(struct driver_job *job, const struct names *arguments, const char *parent,
                        struct error *error)
{
    char home[PATH_MAX], here[PATH_MAX];
    if (!getcwd(here, sizeof here))
        return fail(error, ERROR_UNAVAILABLE, "cannot find this folder: %s", strerror(errno));
    if (!spark_home_find(home, error) || !make_folder(job, parent, error))
        return false;
    struct names argv = {0};
    struct pairs env = {0};
    struct launcher launcher = {.folder = job->folder.text,
                                .user = &job->session.user,
                                .argv = &argv,
                                .env = &env,
                                .work_folder = here};
    bool ok = build_command(job, home, arguments, &argv) && copy_variables(&env) &&
                      pairs_set(&env, "SPARK_HOME", home) && add_connector(home, &env)
                  ? launcher_write(&launcher, error)
                  : fail_memory(error);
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

static bool find_by_name(struct driver_job *job, const char *name)
{
    struct tree sightings = {0};
    struct error ignored;
    for (int search = 0; search < SEARCHES && !job->id[0]; search++) {
        uv_sleep((unsigned)(search * command_timeout_ms(job->session.options) / SEARCHES));
        job->session.scheduler->list(&job->session, &(struct names){0}, &sightings, &ignored);
        tree_each (sighting, &sightings, struct sighting, by_id)
            if (text_equal(sighting->name, name))
                text_format(job->id, sizeof job->id, "%s", sighting->id);
        sightings_clear(&sightings);
    }
    return job->id[0];
}

static bool hand_in(struct driver_job *job, const struct amounts *size, struct error *error)
{
    struct path launcher = file_of(job, LAUNCHER_FILE), log = file_of(job, "log");
    struct job_request request = {strrchr(job->folder.text, '/') + 1, launcher.text, log.text,
                                  size};
    enum submission submission = session_submit(&job->session, &request, job->id, error);
    if (submission != SUBMISSION_UNSURE)
        return submission == SUBMISSION_ACCEPTED;
    return find_by_name(job, request.name) ||
           fail_within(error, "no job %s was found, and if it appears it will do nothing",
                       request.name);
}

bool driver_job_submit(struct driver_job *job, const struct names *arguments, const char *parent,
                       struct error *error)
{
    struct pairs settings = {0};
    struct amounts size = {0};
    job->session.tag = "damper-driver";
    bool ok = (read_settings(arguments, &settings) || fail_memory(error)) &&
              size_driver(&settings, &size, error) && user_find(NULL, &job->session.user, error) &&
              fill_folder(job, arguments, parent, error) && hand_in(job, &size, error);
    if (!ok && job->folder.text[0])
        folder_remove_at(job->folder.text);
    amounts_clear(&size);
    pairs_clear(&settings);
    return ok;
}

/* ---- Waiting ---- */

/* `how` becomes the scheduler's word on its end, if it has one. */
static bool has_ended(const struct driver_job *job, struct error *how)
{
    struct tree sightings = {0};
    struct names ids = {(char *[]){(char *)job->id, NULL}, 1};
    bool listed = job->session.scheduler->list(&job->session, &ids, &sightings, how);
    const struct sighting *sighting = sightings_find(&sightings, job->id);
    bool ended = listed && (!sighting || sighting->state == JOB_ENDED);
    const char *reason = sighting ? sighting->reason : "";
    error_set(how, ERROR_UNAVAILABLE, "job %s ended %s%s%swith no exit status: see %s", job->id,
              *reason ? "as " : "", reason, *reason ? " " : "", file_of(job, "log").text);
    sightings_clear(&sightings);
    return ended;
}

bool driver_job_wait(const struct driver_job *job, int *status, struct error *error)
{
    struct path exit_file = file_of(job, "exit");
    int64_t interval_ms = CHECK_INTERVAL_MS, waited_ms = 0;
    for (bool ended = false; (*status = folder_read_status(exit_file.text)) == STATUS_UNKNOWN;) {
        if (ended) {
            unlink(file_of(job, LAUNCHER_FILE).text);
            return false;
        }
        uv_sleep(CHECK_INTERVAL_MS);
        if ((waited_ms += CHECK_INTERVAL_MS) < interval_ms)
            continue;
        ended = has_ended(job, error);
        waited_ms = 0;
        interval_ms =
            interval_ms < LISTING_INTERVAL_MAX_MS / 2 ? 2 * interval_ms : LISTING_INTERVAL_MAX_MS;
    }
    return true;
}
