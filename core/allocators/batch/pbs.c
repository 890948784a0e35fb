/* OpenPBS and PBS Professional: qsub, qselect, qstat and qdel. */
#include <inttypes.h>

#include "allocators/batch/scheduler.h"
#include "base/text.h"
#include "base/text_table.h"
#include "base/units.h"

/* A command's exit status is the low byte of PBS's error number. */
enum {
    PBS_FINISHED = 35,
    PBS_TOO_MANY_QUEUED = 38, /* max_queued, or queued_jobs_threshold */
    PBS_TOO_MUCH_QUEUED = 39, /* max_queued_res, or queued_jobs_threshold_res */
    PBS_UNKNOWN_JOB = 153,
    PBS_SERVER_DOWN = 162,
    PBS_WRONG_STATE = 168,
    PBS_QUEUE_FULL = 198, /* max_queuable */
};

/* ---- Submitting ---- */

static bool options_name_an_account(const struct session *session)
{
    const json_t *words = json_object_get(session->options, "submit_options");
    for (size_t i = 0; i < json_array_size(words); i++)
        if (g_str_has_prefix(text_or_empty(json_string_value(json_array_get(words, i))), "-A"))
            return true;
    return false;
}

static void add_terms(struct names *arguments, struct job_terms terms)
{
    if (terms.account)
        names_add_words(arguments, WORDS("-A", terms.account));
    if (terms.queue)
        names_add_words(arguments, WORDS("-q", terms.queue));
    if (terms.walltime_ms) {
        names_add(arguments, "-l");
        names_add_format(arguments, "walltime=%" PRId64, (terms.walltime_ms + 999) / SECOND_MS);
    }
}

static void pbs_describe(const struct session *session, const struct job_request *request,
                         struct names *arguments)
{
    /* -f leaves no qsub behind in the background. */
    names_add_words(arguments, WORDS("-f", "-N", request->name, "-r", "n", "-m", "n", "-j", "oe",
                                     "-koed", "-o", request->log));

    /* Whole numbers with units: PBS refuses fractions, and reads a bare size as bytes. */
    g_autoptr(GString) select = g_string_new("");
    g_string_append_printf(select, "select=1:ncpus=%" PRId64, whole_cores(request->resources));
    int64_t mebibytes = session_mebibytes(session, request);
    if (mebibytes)
        g_string_append_printf(select, ":mem=%" PRId64 "mb", mebibytes);
    struct pairs extra = {0};
    session_extra_resources(session, request, &extra);
    for (size_t i = 0; i < extra.count; i++)
        g_string_append_printf(select, ":%s=%s", extra.items[i].key,
                               text_or_empty(extra.items[i].value));
    pairs_clear(&extra);
    names_add_words(arguments, WORDS("-l", select->str));

    struct job_terms defaults = session_default_terms(session, request);
    if (options_name_an_account(session))
        defaults.account = NULL;
    else if (!defaults.account && !request->terms.account)
        defaults.account = (char *)session->tag; /* for qselect to search by */
    add_terms(arguments, defaults);
    option_add_list(arguments, json_object_get(session->options, "submit_options"));
    add_terms(arguments, request->terms);
    /* After `--` it runs directly. A script would run under a login shell that any signal kills. */
    names_add_words(arguments, WORDS("--", "/bin/sh", request->launcher));
}

static enum submission pbs_classify_failure(const struct child_result *result)
{
    if (result->status == PBS_TOO_MANY_QUEUED || result->status == PBS_TOO_MUCH_QUEUED ||
        result->status == PBS_QUEUE_FULL || result->status == PBS_SERVER_DOWN)
        return SUBMISSION_DEFERRED;
    /* A qsub that says nothing was killed. */
    return result->errors->len ? SUBMISSION_REFUSED : SUBMISSION_UNSURE;
}

/* ---- Listing ---- */

/* qstat prints text that looks like a number as one. */
static int64_t time_in(const json_t *job, const char *group)
{
    const json_t *value = json_object_get(json_object_get(job, group), "walltime");
    if (!json_is_number(value))
        return clock_text_to_ms(text_or_empty(json_string_value(value)));
    double seconds = json_number_value(value);
    return seconds > 0 && seconds < INT32_MAX ? (int64_t)seconds * SECOND_MS : 0;
}

static enum job_state state_of(char letter)
{
    if (letter == 'E')
        return JOB_ENDING;
    if (letter == 'F' || letter == 'X')
        return JOB_ENDED;
    if (letter == 'R' || letter == 'S' || letter == 'U')
        return JOB_RUNNING;
    return letter ? JOB_QUEUED : JOB_UNREADABLE;
}

static void read_job(const json_t *job, struct listed_job *listed_job)
{
    char letter = option_text(job, "job_state", "")[0];
    const char *host = option_text(job, "exec_host", "");
    const char *comment = option_text(job, "comment", letter == 'H' ? "the job is held" : "");
    listed_job->state = state_of(letter);
    listed_job->can_never_run = g_str_has_prefix(comment, "Can Never Run");
    listed_job->has_no_node = letter == 'Q' || letter == 'H' || letter == 'W';
    listed_job->is_suspended = letter == 'S' || letter == 'U';
    listed_job->limit_ms = time_in(job, "Resource_List");
    listed_job->used_ms = time_in(job, "resources_used");
    text_copy(listed_job->name, sizeof listed_job->name, option_text(job, "Job_Name", ""));
    text_copy(listed_job->word, sizeof listed_job->word, option_text(job, "job_state", ""));
    text_format(listed_job->host, sizeof listed_job->host, "%.*s", (int)strcspn(host, "/+"), host);
    /* A suspended job may still have the comment of its start. */
    if (listed_job->state == JOB_QUEUED ||
        (listed_job->is_suspended && !g_str_has_prefix(comment, "Job run")))
        text_copy(listed_job->reason, sizeof listed_job->reason, comment);
}

static bool is_about_gone_jobs(int status)
{
    return status == 0 || status == PBS_UNKNOWN_JOB || status == PBS_FINISHED;
}

/* With the server down qstat still prints a valid, empty listing, so the status decides. Output
 * that does not parse gives ERROR_INVALID. */
bool pbs_read_listing(const struct child_result *result, struct tree *listed_jobs,
                      struct error *error)
{
    const char *said = result->errors->str;
    if (!is_about_gone_jobs(result->status) || strstr(said, "not configured to maintain"))
        return child_fail("qstat", result, error);
    if (result->status != 0 && result->output->len == 0)
        return true;
    json_auto_t *listing =
        json_loadb(result->output->str, result->output->len, JSON_DECODE_INT_AS_REAL, NULL);
    if (!json_is_object(listing))
        return fail(error, ERROR_INVALID, "qstat printed invalid JSON");
    const char *id;
    const json_t *job;
    json_object_foreach (json_object_get(listing, "Jobs"), id, job)
        read_job(job, listed_jobs_add(listed_jobs, id));
    return true;
}

/* Without -E some builds show only the first job. One job's odd value can spoil the JSON of all, so
 * such a list is halved until that job stands alone. */
static bool stat_jobs(const struct session *session, char *const *ids, size_t count,
                      struct tree *listed_jobs, struct error *error)
{
    if (count == 0)
        return true;
    if (count <= IDS_PER_COMMAND) {
        g_auto(child_result) result = {0};
        if (!session_run(session, WORDS("qstat", "-E", "-f", "-F", "json"), ids, count, &result,
                         error))
            return false;
        if (pbs_read_listing(&result, listed_jobs, error))
            return true;
        if (error->kind != ERROR_INVALID)
            return false;
    }
    if (count > 1)
        return stat_jobs(session, ids, count / 2, listed_jobs, error) &&
               stat_jobs(session, ids + count / 2, count - count / 2, listed_jobs, error);
    listed_jobs_add(listed_jobs, ids[0])->state = JOB_UNREADABLE;
    return true;
}

/* Adds "@SERVER" for a queue that is written QUEUE@SERVER. */
static void add_server(struct names *servers, const char *queue)
{
    const char *server = strchr(text_or_empty(queue), '@');
    if (server && !names_contain(servers, server))
        names_add(servers, server);
}

/* Adds the ids of the user's jobs at a server, where "" is the default one. qselect can search by
 * the account, if all jobs have the same. Else the list is longer, and names tell the jobs apart.
 */
static bool select_jobs(const struct session *session, const char *server, GHashTable *ids,
                        struct error *error)
{
    const char *account = option_text(session->options, "account", session->tag);
    struct names filters = {0};
    if (account && !options_name_an_account(session) &&
        !json_array_size(json_object_get(session->options, "accounts")))
        names_add_words(&filters, WORDS("-A", account));
    if (*server)
        names_add_words(&filters, WORDS("-q", server));
    g_auto(child_result) result = {0};
    bool has_run = session_run(session, WORDS("qselect", "-u", session->user.name), filters.items,
                               filters.count, &result, error);
    names_clear(&filters);
    if (!has_run)
        return false;
    if (result.status != 0)
        return child_fail("qselect", &result, error);
    for (char *rest = result.output->str, *id; (id = strsep(&rest, "\r\n"));)
        if (g_ascii_isdigit(*id) && strlen(id) < JOB_ID_SIZE)
            g_hash_table_add(ids, g_strdup(id));
    return true;
}

static bool pbs_list(const struct session *session, const struct names *known,
                     struct tree *listed_jobs, struct error *error)
{
    struct names servers = {0};
    names_add(&servers, "");
    add_server(&servers, option_text(session->options, "queue", NULL));
    add_server(&servers, option_text(session->options, "gpu_queue", NULL));
    for (size_t i = 0; session->queues && i < session->queues->count; i++)
        add_server(&servers, session->queues->items[i]);
    g_autoptr(GHashTable) ids = text_table_create(g_free, NULL);
    bool ok = true;
    for (size_t i = 0; ok && i < servers.count; i++)
        ok = select_jobs(session, servers.items[i], ids, error);
    names_clear(&servers);
    if (!ok)
        return false;

    /* Known jobs are asked for too, as a site's hook may have changed their account. */
    for (size_t i = 0; i < known->count; i++)
        g_hash_table_add(ids, g_strdup(known->items[i]));
    guint count;
    g_autofree char **list = (char **)g_hash_table_get_keys_as_array(ids, &count);
    return stat_jobs(session, list, count, listed_jobs, error);
}

static bool pbs_find(const struct session *session, const struct names *numbers,
                     struct tree *listed_jobs, struct error *error)
{
    return stat_jobs(session, numbers->items, numbers->count, listed_jobs, error);
}

/* ---- Cancelling ---- */

static bool pbs_cancel(const struct session *session, char *const *ids, size_t count,
                       enum cancellation how, struct error *error)
{
    const char *const *words =
        how == CANCEL_BY_FORCE ? WORDS("qdel", "-W", "force") : WORDS("qdel");
    g_auto(child_result) result = {0};
    if (!session_run(session, words, ids, count, &result, error))
        return false;
    if (!is_about_gone_jobs(result.status) && result.status != PBS_WRONG_STATE)
        return child_fail("qdel", &result, error);
    return true;
}

const struct scheduler pbs_scheduler = {
    .name = "pbs",
    .submit_program = "qsub",
    .gpu_resource = "ngpus",
    .describe = pbs_describe,
    .classify_failure = pbs_classify_failure,
    .list = pbs_list,
    .find = pbs_find,
    .cancel = pbs_cancel,
};
