/* The table of batch jobs, and the submission of one. */
#include <stdlib.h>
#include <string.h>

#include "allocators/batch/batch.h"
#include "allocators/batch/launcher.h"
#include "base/os/file.h"
#include "base/os/log.h"
#include "base/text.h"

#define JOB_OF(pointer, member) container_of(pointer, struct batch_job, member)

/* Its user must pass through to its files, and need not list them. */
enum { FOLDER_MODE = 0711 };

int64_t batch_now_ms(const struct batch *batch)
{
    return (int64_t)uv_now(host_loop(batch->base.host));
}

struct owner *owner_get(struct batch *batch, const char *run_as)
{
    list_each (known, &batch->owners, struct owner, link)
        if (text_equal(known->run_as, run_as))
            return known;
    struct owner *owner = calloc(1, sizeof *owner);
    if (!owner || !text_set(&owner->run_as, run_as)) {
        g_free(owner);
        return NULL;
    }
    owner->batch = batch;
    list_append(&batch->owners, &owner->link);
    return owner;
}

static int compare_name(const void *name, const struct node *node)
{
    return strcmp(name, JOB_OF(node, by_name)->standing.name.text);
}

static void settle(struct batch_job *job, const char *id)
{
    text_format(job->standing.id, sizeof job->standing.id, "%s", id);
    job->phase = *id ? PHASE_SUBMITTED : PHASE_UNSURE;
    job->standing.unsure_since_ms = *id ? 0 : batch_now_ms(job->owner->batch);
}

struct batch_job *job_create(struct owner *owner, const struct executor_name *name, const char *id)
{
    struct batch_job *job = owner ? calloc(1, sizeof *job) : NULL;
    if (!job)
        return NULL;
    job->owner = owner;
    job->standing.name = *name;
    settle(job, id);
    list_append(&owner->jobs, &job->link);
    tree_insert(&owner->batch->jobs, &job->by_name, name->text, compare_name);
    return job;
}

void job_destroy(struct batch_job *job)
{
    if (!job)
        return;
    tree_remove(&job->by_name);
    list_remove(&job->link);
    launch_destroy(job->launch);
    g_free(job->last_told);
    g_free(job);
}

struct batch_job *job_find(const struct batch *batch, const struct executor_name *name)
{
    return owner_of(tree_find(&batch->jobs, name->text, compare_name), struct batch_job, by_name);
}

void job_tell(struct batch_job *job, struct observation observation)
{
    char told[600];
    text_format(told, sizeof told, "%d %s", observation.kind, text_or_empty(observation.message));
    if (text_equal(told, job->last_told))
        return;
    text_set(&job->last_told, told); /* without memory it is merely told twice */
    executor_observe(&job->owner->batch->base, &job->standing.name, observation);
}

enum observation_kind job_waiting_kind(const struct batch_job *job)
{
    return job->standing.id[0] && !job->can_never_run ? OBSERVED_QUEUED : OBSERVED_PENDING;
}

void job_tell_waiting(struct batch_job *job, const char *why)
{
    char message[512];
    const char *id = job->standing.id;
    if (*id)
        text_format(message, sizeof message, "%s job %s waits%s%s",
                    job->owner->batch->scheduler->name, id, *why ? ": " : "", why);
    job_tell(job,
             (struct observation){.kind = job_waiting_kind(job), .message = *id ? message : why});
}

void job_read_id(const char *root, const struct executor_name *name, char id[JOB_ID_SIZE])
{
    struct buffer text = {0};
    struct error ignored;
    OLD_file_read(folder_path(root, name, "job").text, JOB_ID_SIZE - 1, &text, &ignored);
    text_format(id, JOB_ID_SIZE, "%s", text_or_empty(text.data));
    buffer_clear(&text);
}

/* Without the file, the next start finds the job by its name. */
void job_save_id(const char *root, const struct executor_name *name, const char *id)
{
    struct error error;
    if (!file_write(folder_path(root, name, "job").text, id, strlen(id), 0644, &error))
        log_warn("%s", error.message);
}

/* ---- Submitting ---- */

static bool confirm(struct task *task)
{
    struct batch_job *job = JOB_OF(task, task);
    struct batch *batch = job->owner->batch;
    job->complaint = job->owner->obstacle;
    job->submission = job->complaint.kind ? SUBMISSION_DEFERRED : SUBMISSION_REFUSED;
    if (job->submission == SUBMISSION_DEFERRED || job->standing.wish != WISH_KEEP)
        return false;
    job->launch = launch_confirm(&batch->base, &job->standing.name, job->generation, batch->options,
                                 &job->complaint);
    /* The survey looks for it under its owner, whatever a reload has made of run_as since. */
    return job->launch &&
           (text_set(&job->launch->run_as, job->owner->run_as) || fail_memory(&job->complaint));
}

static bool fill_folder(const char *root, const struct launch *launch, struct error *error)
{
    struct path folder = folder_path(root, &launch->name, "");
    struct launcher launcher = {.folder = folder.text,
                                .user = &launch->user,
                                .argv = &launch->argv,
                                .env = &launch->env,
                                .keeps_files_in_folder = launch_keeps_files_in_folder(launch)};
    return folder_claim(root, launch, json_pack("{s:s?}", "run_as", launch->run_as), FOLDER_MODE,
                        error) &&
           launcher_write(&launcher, error);
}

static enum submission hand_in(struct batch_job *job)
{
    const struct batch *batch = job->owner->batch;
    const struct launch *launch = job->launch;
    struct session session = {batch->scheduler, launch->options, batch->tag, launch->user,
                              &batch->tasks.stopping};
    struct path launcher = folder_path(batch->root.text, &launch->name, LAUNCHER_FILE);
    struct path log = folder_path(batch->root.text, &launch->name, "log");
    char name[JOB_NAME_SIZE];
    text_format(name, sizeof name, "%s.%s", batch->tag, launch->name.text);
    struct job_request request = {name, launcher.text, log.text, &launch->resources};
    return session_submit(&session, &request, job->submitted_id, &job->complaint);
}

static void submit(struct task *task)
{
    struct batch_job *job = JOB_OF(task, task);
    const char *root = job->owner->batch->root.text;
    struct launch *launch = job->launch;
    if (folder_is_claimed(root, launch)) {
        job_read_id(root, &launch->name, job->submitted_id);
        job->submission = SUBMISSION_UNSURE;
        return;
    }
    if (launch_resolve(launch, &job->complaint) && fill_folder(root, launch, &job->complaint))
        job->submission = hand_in(job);
    if (job->submission == SUBMISSION_ACCEPTED)
        job_save_id(root, &launch->name, job->submitted_id);
    else if (job->submission != SUBMISSION_UNSURE)
        folder_remove(root, &launch->name);
}

static void on_submitted(struct task *task)
{
    struct batch_job *job = JOB_OF(task, task);
    struct owner *owner = job->owner;
    bool is_wanted = job->standing.wish == WISH_KEEP;
    launch_destroy(job->launch);
    job->launch = NULL;
    if (owner->batch->tasks.stopping)
        return;
    bool may_exist = job->submission == SUBMISSION_ACCEPTED || job->submission == SUBMISSION_UNSURE;
    if (!may_exist && (job->submission == SUBMISSION_REFUSED || !is_wanted)) {
        executor_report_no_launch(&owner->batch->base, &job->standing.name, !is_wanted,
                                  &job->complaint);
        job_destroy(job);
        return;
    }
    if (may_exist)
        settle(job, job->submitted_id);
    else
        job->phase = PHASE_DEFERRED;
    if (task->worked && job->submission != SUBMISSION_ACCEPTED)
        owner->obstacle = job->complaint;
    owner->in_a_hurry |= !is_wanted;
    job_tell_waiting(job, job->complaint.kind ? job->complaint.message : "");
}

void job_submit(struct batch_job *job)
{
    job->phase = PHASE_SUBMITTING;
    job->task = (struct task){.begin = confirm, .work = submit, .end = on_submitted};
    tasks_add(&job->owner->batch->tasks, &job->task);
}
