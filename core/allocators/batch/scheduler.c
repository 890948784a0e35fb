#include "allocators/batch/scheduler.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"

/* A job's variables are copied from the submit program's and other users can read them, so the
 * commands get only what finds the scheduler. */
static const char *const passed_variables[] = {
    "PATH", "PBS_CONF_FILE", "PBS_DEFAULT", "PBS_SERVER", "SLURM_CONF", "SLURM_CONF_SERVER",
};

/* ---- Sightings ---- */

static int compare_id(const void *id, const struct node *node)
{
    return strcmp(id, container_of(node, struct sighting, by_id)->id);
}

struct sighting *sightings_find(const struct tree *sightings, const char *id)
{
    return owner_of(tree_find(sightings, id, compare_id), struct sighting, by_id);
}

struct sighting *sightings_add(struct tree *sightings, const char *id)
{
    char kept[JOB_ID_SIZE];
    struct sighting *sighting = sightings_find(sightings, text_format(kept, sizeof kept, "%s", id));
    if (!sighting && (sighting = calloc(1, sizeof *sighting))) {
        text_format(sighting->id, sizeof sighting->id, "%s", kept);
        tree_insert(sightings, &sighting->by_id, sighting->id, compare_id);
    }
    return sighting;
}

void sightings_clear(struct tree *sightings)
{
    tree_each (sighting, sightings, struct sighting, by_id) {
        tree_remove(&sighting->by_id);
        g_free(sighting);
    }
}

int64_t clock_text_to_ms(const char *text)
{
    int64_t days = 0, seconds = 0;
    for (int part = 0; part < 4 && isdigit((unsigned char)*text); part++) {
        char *end;
        int64_t number = strtoll(text, &end, 10);
        if (number > INT32_MAX)
            return 0;
        if (*end == '-')
            days = number;
        else
            seconds = seconds * 60 + number;
        if (*end == '\0')
            return days * DAY_MS + seconds * SECOND_MS;
        text = end + 1;
    }
    return 0;
}

/* ---- Requests ---- */

bool names_add_format(struct names *names, const char *format, ...)
{
    char word[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(word, sizeof word, format, arguments);
    va_end(arguments);
    return names_add(names, word);
}

bool names_add_words(struct names *names, const char *const *words)
{
    for (; *words; words++)
        if (!names_add(names, *words))
            return false;
    return true;
}

int64_t request_cores(const struct job_request *request)
{
    int64_t cpu = amounts_get(request->resources, "cpu", 0);
    return cpu > 0 ? (cpu + 999) / 1000 : 1;
}

int64_t request_mebibytes(const struct job_request *request)
{
    return (amounts_get(request->resources, "memory", 0) + (1 << 20) - 1) >> 20;
}

const char *session_queue(const struct session *session, const struct job_request *request)
{
    const char *queue = option_text(session->options, "queue", NULL);
    bool has_gpus = amounts_get(request->resources, "gpu", 0) > 0;
    return has_gpus ? option_text(session->options, "gpu_queue", queue) : queue;
}

bool session_extra_resources(const struct session *session, const struct job_request *request,
                             struct pairs *extra)
{
    const json_t *names = json_object_get(session->options, "resource_names");
    for (size_t i = 0; i < request->resources->count; i++) {
        const struct amount *amount = &request->resources->items[i];
        const char *usual =
            text_equal(amount->name, "gpu") ? session->scheduler->gpu_resource : NULL;
        const char *name = option_text(names, amount->name, usual);
        char count[24];
        if (name && amount->value > 0 &&
            !pairs_set(extra, name, text_format(count, sizeof count, "%" PRId64, amount->value)))
            return false;
    }
    return option_add_map(extra, json_object_get(session->options, "extra_resources"));
}

/* ---- Commands ---- */

int64_t command_timeout_ms(const json_t *options)
{
    return option_integer(options, "command_timeout", MINUTE_MS);
}

static bool build_env(const struct session *session, struct pairs *env)
{
    const char *ticket = session->user.is_other ? NULL : getenv("KRB5CCNAME");
    return env_inherit(env, passed_variables, G_N_ELEMENTS(passed_variables)) &&
           env_describe_user(env, &session->user) &&
           (!ticket || pairs_set(env, "KRB5CCNAME", ticket));
}

bool session_run(const struct session *session, const char *const *words, char *const *more,
                 size_t count, struct child_result *result, struct error *error)
{
    const char *folder = option_text(session->options, "bin_dir", NULL);
    char program[PATH_MAX];
    struct names argv = {0};
    struct pairs env = {0};
    bool ok = names_add_words(&argv, words) && build_env(session, &env);
    for (size_t i = 0; ok && i < count; i++)
        ok = names_add(&argv, more[i]);
    struct child child = {
        .argv = argv.items,
        .program = folder ? text_format(program, sizeof program, "%s/%s", folder, words[0]) : NULL,
        .env = &env,
        .user = &session->user,
        .folder = "/",
        .dies_with_parent = true,
        .timeout_ms = command_timeout_ms(session->options),
        .stop = session->stop,
    };
    *result = (struct child_result){0};
    ok = ok ? child_run(&child, result, error) : fail_memory(error);
    if (!ok && error->kind == ERROR_NOT_FOUND)
        error_set(error, ERROR_NOT_FOUND, "%s was not found: put it on PATH, or set bin_dir",
                  child.program ? child.program : words[0]);
    names_clear(&argv);
    pairs_clear(&env);
    return ok;
}

/* The last line, for a site's wrapper may print before it. Slurm may add ";CLUSTER". */
static bool read_id(const char *output, char id[JOB_ID_SIZE])
{
    const char *last = "";
    for (output += strspn(output, "\r\n"); *output; output += strspn(output, "\r\n")) {
        last = output;
        output += strcspn(output, "\r\n");
    }
    int size = 0;
    while (isgraph((unsigned char)last[size]) && last[size] != ';')
        size++;
    if (!isdigit((unsigned char)*last) || !strchr(";\r\n", last[size]) || size >= JOB_ID_SIZE)
        return false;
    text_format(id, JOB_ID_SIZE, "%.*s", size, last);
    return true;
}

static enum submission read_submission(const struct scheduler *scheduler,
                                       const struct child_result *result, char id[JOB_ID_SIZE],
                                       struct error *error)
{
    if (result->status != 0) {
        child_fail(scheduler->submit_program, result, error);
        return scheduler->judge(result);
    }
    if (read_id(result->output->str, id))
        return SUBMISSION_ACCEPTED;
    error_set(error, ERROR_UNAVAILABLE, "%s printed no job id", scheduler->submit_program);
    return SUBMISSION_UNSURE;
}

enum submission session_submit(const struct session *session, const struct job_request *request,
                               char id[JOB_ID_SIZE], struct error *error)
{
    const struct scheduler *scheduler = session->scheduler;
    struct names arguments = {0};
    struct child_result result = {0};
    enum submission submission;
    if ((scheduler->describe(session, request, &arguments) || fail_memory(error)) &&
        session_run(session, WORDS(scheduler->submit_program), arguments.items, arguments.count,
                    &result, error))
        submission = read_submission(scheduler, &result, id, error);
    else
        submission = result.started ? SUBMISSION_UNSURE : SUBMISSION_REFUSED;
    child_result_clear(&result);
    names_clear(&arguments);
    return submission;
}

bool session_cancel(const struct session *session, const struct names *ids, enum cancellation how,
                    struct error *error)
{
    for (size_t done = 0; done < ids->count; done += IDS_PER_COMMAND) {
        size_t count = ids->count - done < IDS_PER_COMMAND ? ids->count - done : IDS_PER_COMMAND;
        if (!session->scheduler->cancel(session, ids->items + done, count, how, error))
            return false;
    }
    return true;
}
