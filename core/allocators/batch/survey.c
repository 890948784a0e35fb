/* A survey of one user's jobs: a copy of their standing is taken on the loop, compared with the
 * scheduler's listing and acted on in a thread, and reported back on the loop. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "allocators/batch/batch.h"
#include "allocators/batch/ending.h"
#include "allocators/batch/launcher.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"

enum { DRAIN_BEFORE_DEFAULT_MS = 10 * MINUTE_MS };

struct entry {
    struct standing standing;
    const struct sighting *sighting; /* or NULL */
    bool is_gone;
    struct outcome outcome;
};

struct survey {
    struct task task;
    struct owner *owner;
    struct session session;
    json_t *options;
    int64_t now_ms;
    struct entry *entries; /* in order of name */
    size_t count;
    struct tree sightings;
    struct names doomed[CANCELLATIONS]; /* ids */
    bool listed;
    struct error error;
};

static bool name_in(const struct batch *batch, const struct sighting *sighting,
                    struct executor_name *name)
{
    size_t size = strlen(batch->tag);
    return text_starts_with(sighting->name, batch->tag) && sighting->name[size] == '.' &&
           executor_name_parse(sighting->name + size + 1, name);
}

/* ---- On the thread ---- */

static bool list_jobs(struct survey *survey)
{
    struct names ids = {0};
    bool ok = user_find(survey->owner->run_as, &survey->session.user, &survey->error);
    for (size_t i = 0; ok && i < survey->count; i++) {
        const char *id = survey->entries[i].standing.id;
        ok = !*id || names_add(&ids, id) || fail_memory(&survey->error);
    }
    ok = ok && survey->session.scheduler->list(&survey->session, &ids, &survey->sightings,
                                               &survey->error);
    names_clear(&ids);
    return ok;
}

static int compare_name(const void *name, const void *entry)
{
    return strcmp(name, ((const struct entry *)entry)->standing.name.text);
}

/* A scheduler that lost its state, or ran out of numbers, gives an id out again. */
static bool is_job_of(const struct survey *survey, const struct sighting *sighting,
                      const struct entry *entry)
{
    struct executor_name name;
    return sighting->state == JOB_UNREADABLE || (name_in(survey->owner->batch, sighting, &name) &&
                                                 text_equal(name.text, entry->standing.name.text));
}

static void match_by_id(struct survey *survey)
{
    for (size_t i = 0; i < survey->count; i++) {
        struct entry *entry = &survey->entries[i];
        struct sighting *sighting = sightings_find(&survey->sightings, entry->standing.id);
        if (sighting && is_job_of(survey, sighting, entry)) {
            sighting->claimed = true;
            entry->sighting = sighting;
        }
    }
}

/* Finds the jobs whose submission had no answer. A second job of the same name is cancelled. */
static void match_by_name(struct survey *survey)
{
    const struct batch *batch = survey->owner->batch;
    tree_each (sighting, &survey->sightings, struct sighting, by_id) {
        struct executor_name name;
        if (sighting->claimed || sighting->state == JOB_ENDED || !name_in(batch, sighting, &name))
            continue;
        struct entry *entry =
            bsearch(name.text, survey->entries, survey->count, sizeof *entry, compare_name);
        sighting->claimed = entry != NULL;
        if (entry && entry->sighting) {
            names_add(&survey->doomed[CANCEL_ANY], sighting->id); /* or at the next survey */
        } else if (entry) {
            entry->sighting = sighting;
            text_format(entry->standing.id, sizeof entry->standing.id, "%s", sighting->id);
            job_save_id(batch->root.text, &name, sighting->id);
        }
    }
}

/* Whether a whole command_timeout has passed. */
static bool is_long_ago(const struct survey *survey, int64_t then_ms)
{
    return survey->now_ms - then_ms >= command_timeout_ms(survey->options);
}

static bool is_gone(const struct survey *survey, const struct entry *entry)
{
    if (entry->sighting)
        return entry->sighting->state == JOB_ENDED;
    /* The scheduler may yet get round to a request that it did not answer. */
    return entry->standing.id[0] || is_long_ago(survey, entry->standing.unsure_since_ms);
}

/* A cancelled job may be listed as running for a while, and is not cancelled again at once. */
static void plan_cancellation(struct survey *survey, struct entry *entry)
{
    struct standing *standing = &entry->standing;
    enum job_state state = entry->sighting->state;
    if (state == JOB_ENDING && !standing->ending_since_ms)
        standing->ending_since_ms = survey->now_ms;
    if (standing->cancelled_ms && !is_long_ago(survey, standing->cancelled_ms))
        return;
    if (state == JOB_ENDING) {
        if (is_long_ago(survey, standing->ending_since_ms))
            names_add(&survey->doomed[CANCEL_BY_FORCE], standing->id);
    } else if (standing->wish == WISH_REMOVE) {
        if (names_add(&survey->doomed[CANCEL_ANY], standing->id))
            standing->cancelled_ms = survey->now_ms;
    } else if (standing->wish == WISH_CANCEL && state == JOB_QUEUED) {
        names_add(&survey->doomed[CANCEL_QUEUED], standing->id);
    }
}

static void cancel_doomed(struct survey *survey)
{
    bool ok = true;
    for (enum cancellation how = 0; ok && how < CANCELLATIONS; how++)
        ok = session_cancel(&survey->session, &survey->doomed[how], how, &survey->error);
    if (ok)
        return;
    log_warn("cannot cancel jobs, and will try again: %s", survey->error.message);
    for (size_t i = 0; i < survey->count; i++)
        survey->entries[i].standing.cancelled_ms = 0;
}

static void collect(const char *root, struct entry *entry)
{
    const struct executor_name *name = &entry->standing.name;
    folder_read_outcome(root, name, &entry->outcome);
    unlink(folder_path(root, name, LAUNCHER_FILE).text);
    folder_close(root, name);
}

static void survey_jobs(struct task *task)
{
    struct survey *survey = container_of(task, struct survey, task);
    const char *root = survey->owner->batch->root.text;
    if (!(survey->listed = list_jobs(survey)))
        return;
    match_by_id(survey);
    match_by_name(survey);
    bool any_gone = false;
    for (struct entry *entry = survey->entries; entry < survey->entries + survey->count; entry++) {
        any_gone |= entry->is_gone = is_gone(survey, entry);
        if (entry->is_gone)
            collect(root, entry);
        else if (entry->sighting)
            plan_cancellation(survey, entry);
    }
    cancel_doomed(survey);
    if (any_gone)
        folder_prune(root, survey->options);
}

/* ---- Back on the loop ---- */

/* PBS brings a job's used time up to date only now and then, so the earliest start holds. */
static void report_running(const struct survey *survey, struct batch_job *job,
                           const struct sighting *sighting)
{
    int64_t *started_ms = &job->standing.started_ms, now_ms = batch_now_ms(job->owner->batch);
    if (!*started_ms || now_ms - sighting->used_ms < *started_ms)
        *started_ms = now_ms - sighting->used_ms;
    int64_t margin_ms = option_integer(survey->options, "drain_before", DRAIN_BEFORE_DEFAULT_MS);
    if (margin_ms > sighting->limit_ms / 2)
        margin_ms = sighting->limit_ms / 2;
    struct observation seen = {.kind = OBSERVED_STARTED,
                               .host = sighting->host[0] ? sighting->host : NULL};
    char message[256];
    if (margin_ms > 0 && now_ms - *started_ms >= sighting->limit_ms - margin_ms) {
        seen.kind = OBSERVED_EXPIRING;
        seen.taken_by = job->owner->batch->scheduler->name; /* so its driver moves its data now */
        seen.message = text_format(message, sizeof message, "job %s nears its walltime of %s",
                                   sighting->id, duration_format(sighting->limit_ms).text);
    }
    /* Its driver will miss it, and must know by then that no task is to blame. If the job is
     * resumed in time, it finishes its tasks and leaves. */
    if (sighting->is_suspended) {
        seen.kind = OBSERVED_STOPPING;
        seen.taken_by = job->owner->batch->scheduler->name;
        seen.message = text_format(message, sizeof message, "%s job %s was suspended",
                                   seen.taken_by, sighting->id);
    }
    /* It started before it could be cancelled. The engine drains it if it is still not wanted. */
    if (job->standing.wish == WISH_CANCEL)
        job->standing.wish = WISH_KEEP;
    job_tell(job, seen);
}

static void report_sighting(const struct survey *survey, struct batch_job *job,
                            const struct sighting *sighting)
{
    job->phase = PHASE_SUBMITTED;
    job->can_never_run = sighting->can_never_run;
    if (sighting->state == JOB_QUEUED)
        job_tell_waiting(job, sighting->reason);
    else if (sighting->state == JOB_RUNNING)
        report_running(survey, job, sighting);
}

static void report_entries(struct survey *survey)
{
    for (struct entry *entry = survey->entries; entry < survey->entries + survey->count; entry++) {
        struct batch_job *job = job_find(survey->owner->batch, &entry->standing.name);
        entry->standing.wish = job->standing.wish; /* it may have changed meanwhile */
        job->standing = entry->standing;
        if (entry->is_gone) {
            job_report_end(job, entry->sighting ? entry->sighting->reason : "", &entry->outcome);
            job_destroy(job);
        } else if (entry->sighting) {
            report_sighting(survey, job, entry->sighting);
        }
    }
}

/* Jobs with this server's tag that it had given up on. The engine has them removed as strays. */
static void report_unclaimed(struct survey *survey)
{
    struct batch *batch = survey->owner->batch;
    tree_each (sighting, &survey->sightings, struct sighting, by_id) {
        struct executor_name name;
        if (sighting->claimed || sighting->state == JOB_ENDED || !name_in(batch, sighting, &name) ||
            job_find(batch, &name))
            continue;
        struct batch_job *job = job_create(survey->owner, &name, sighting->id);
        if (job)
            report_sighting(survey, job, sighting);
    }
}

static void report_success(struct survey *survey)
{
    struct owner *owner = survey->owner;
    if (owner->is_unreachable)
        log_info("%s answers again", owner->batch->scheduler->name);
    owner->is_unreachable = false;
    owner->obstacle = (struct error){0};
    report_entries(survey);
    report_unclaimed(survey);
    list_each (job, &owner->jobs, struct batch_job, link)
        if (job->phase == PHASE_DEFERRED)
            job_submit(job);
}

static void report_failure(struct survey *survey)
{
    struct owner *owner = survey->owner;
    if (!owner->is_unreachable)
        log_warn("cannot list the jobs, which count as they were: %s", survey->error.message);
    owner->is_unreachable = true;
    owner->obstacle = survey->error;
    list_each (job, &owner->jobs, struct batch_job, link)
        if (!job->standing.started_ms)
            job_tell_waiting(job, survey->error.message);
}

static void on_surveyed(struct task *task)
{
    struct survey *survey = container_of(task, struct survey, task);
    struct owner *owner = survey->owner;
    if (task->worked && !owner->batch->tasks.stopping)
        (survey->listed ? report_success : report_failure)(survey);
    owner->is_surveying = false;
    owner->surveyed_ms = batch_now_ms(owner->batch);

    for (size_t i = 0; i < survey->count; i++)
        buffer_clear(&survey->entries[i].outcome.log_end);
    for (enum cancellation how = 0; how < CANCELLATIONS; how++)
        names_clear(&survey->doomed[how]);
    sightings_clear(&survey->sightings);
    json_decref(survey->options);
    g_free(survey->entries);
    g_free(survey);
}

/* ---- Starting ---- */

/* A job that is submitted from now on may be missing from the listing, so it is left out. */
static bool copy_standings(struct task *task)
{
    struct survey *survey = container_of(task, struct survey, task);
    struct owner *owner = survey->owner;
    struct batch *batch = owner->batch;
    if (!(survey->entries = calloc(owner->jobs.count + 1, sizeof *survey->entries)))
        return false;
    tree_each (job, &batch->jobs, struct batch_job, by_name)
        if (job->owner == owner && job->phase >= PHASE_UNSURE)
            survey->entries[survey->count++].standing = job->standing;
    owner->in_a_hurry = false;
    survey->now_ms = batch_now_ms(batch);
    survey->options = json_incref(batch->options);
    survey->session.scheduler = batch->scheduler;
    survey->session.options = survey->options;
    survey->session.tag = batch->tag;
    survey->session.stop = &batch->tasks.stopping;
    return true;
}

void survey_start(struct owner *owner)
{
    struct survey *survey = owner->is_surveying ? NULL : calloc(1, sizeof *survey);
    if (!survey)
        return;
    owner->is_surveying = true;
    survey->owner = owner;
    survey->task = (struct task){.begin = copy_standings, .work = survey_jobs, .end = on_surveyed};
    tasks_add_first(&owner->batch->tasks, &survey->task);
}
