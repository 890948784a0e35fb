#include "allocators/batch/batch.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "allocators/batch/leftover.h"
#include "allocators/launch/addresses.h"
#include "allocators/launch/values.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"

#define BATCH_OF(pointer, member) container_of(pointer, struct batch, member)

enum {
    POLL_INTERVAL_DEFAULT_MS = 5 * SECOND_MS,
    POLL_INTERVAL_MIN_MS = 20,
    HURRIED_INTERVAL_MS = SECOND_MS,
    IDLE_INTERVALS = 12, /* between the surveys of a user with no jobs, which look for strays */
    COMMANDS_DEFAULT = 4,
};

static const struct option_spec batch_options[] = {
    LAUNCH_OPTIONS,
    {.name = "shared_dir", .type = OPTION_PATH},
    {.name = "queue", .type = OPTION_STRING},
    {.name = "gpu_queue", .type = OPTION_STRING},
    {.name = "account", .type = OPTION_STRING},
    {.name = "walltime", .type = OPTION_DURATION},
    {.name = "drain_before", .type = OPTION_DURATION},
    {.name = "resource_names", .type = OPTION_STRING, .shape = OPTION_MAP},
    {.name = "extra_resources", .type = OPTION_STRING, .shape = OPTION_MAP},
    {.name = "submit_options", .type = OPTION_STRING, .shape = OPTION_LIST},
    {.name = "bin_dir", .type = OPTION_PATH},
    {.name = "poll_interval", .type = OPTION_DURATION},
    {.name = "command_timeout", .type = OPTION_DURATION},
    {.name = "max_commands", .type = OPTION_COUNT},
    {0},
};

/* ---- When to survey ---- */

static int64_t poll_interval_ms(const struct batch *batch)
{
    int64_t interval_ms = option_integer(batch->options, "poll_interval", POLL_INTERVAL_DEFAULT_MS);
    return interval_ms > POLL_INTERVAL_MIN_MS ? interval_ms : POLL_INTERVAL_MIN_MS;
}

static bool survey_is_due(const struct owner *owner)
{
    int64_t interval_ms = poll_interval_ms(owner->batch);
    if (owner->jobs.count == 0)
        interval_ms *= IDLE_INTERVALS;
    return !owner->surveyed_ms || owner->in_a_hurry ||
           batch_now_ms(owner->batch) - owner->surveyed_ms >= interval_ms;
}

static void on_timer(uv_timer_t *timer)
{
    struct batch *batch = BATCH_OF(timer, timer);
    list_each (owner, &batch->owners, struct owner, link)
        if (survey_is_due(owner))
            survey_start(owner);
    int64_t wait_ms = poll_interval_ms(batch);
    driver_jobs_poll(batch, wait_ms);
    uv_timer_start(timer, on_timer, wait_ms < HURRIED_INTERVAL_MS ? wait_ms : HURRIED_INTERVAL_MS,
                   0);
}

/* ---- Finding what an earlier server left ----
 *
 * The folders say which jobs there may be, so a scheduler that is down does not hold up the start.
 * Each counts as it was until a survey knows better. */

struct found {
    struct link link;
    struct executor_name name;
    char id[JOB_ID_SIZE];
    char run_as[256];
};

static bool read_folder(struct listing *listing, const struct executor_name *name,
                        struct error *error)
{
    struct found *found = calloc(1, sizeof *found);
    if (!found)
        return fail_memory(error);
    list_append(&listing->found, &found->link);
    found->name = *name;
    job_read_id(listing->root, name, found->id);
    json_t *record = NULL;
    bool ok = folder_record(listing->root, name, &record, error);
    text_format(found->run_as, sizeof found->run_as, "%s", option_text(record, "run_as", ""));
    json_decref(record);
    return ok;
}

static bool adopt_jobs(struct listing *listing, bool is_complete)
{
    struct batch *batch = BATCH_OF(listing, listing);
    bool ok = is_complete && owner_get(batch, option_text(batch->options, "run_as", NULL));
    list_each (found, &listing->found, struct found, link) {
        ok = ok && (job_find(batch, &found->name) ||
                    job_create(owner_get(batch, found->run_as), &found->name, found->id));
        list_remove(&found->link);
        g_free(found);
    }
    if (!ok)
        return false;
    tree_each (job, &batch->jobs, struct batch_job, by_name) {
        text_set(&job->last_told, NULL);
        job_tell(job, (struct observation){.kind = job_waiting_kind(job)});
    }
    uv_timer_start(&batch->timer, on_timer, 0, 0);
    return true;
}

static void batch_list(struct allocator *allocator)
{
    listing_start(&BATCH_OF(allocator, base)->listing);
}

/* ---- Doing what is wanted ---- */

static void launch(struct batch *batch, const struct executor_name *name,
                   const struct action *action)
{
    const struct engine *engine = host_engine(batch->base.host);
    const char *run_as = launch_run_as(engine, action->executor->app, batch->options);
    struct batch_job *job = job_create(owner_get(batch, run_as), name, "");
    if (!job) {
        executor_observe(&batch->base, name,
                         (struct observation){.kind = OBSERVED_FAILED, .message = "out of memory"});
        return;
    }
    job->generation = action->generation;
    job_submit(job);
}

static void withdraw(struct batch *batch, const struct executor_name *name, enum wish wish)
{
    struct batch_job *job = job_find(batch, name);
    if (!job || job->phase == PHASE_DEFERRED) {
        job_destroy(job);
        executor_observe(&batch->base, name, (struct observation){.kind = OBSERVED_EXITED});
    } else if (wish > job->standing.wish) {
        job->standing.wish = wish;
        job->owner->in_a_hurry = true;
    }
}

static void batch_act(struct allocator *allocator, const struct action *action)
{
    struct batch *batch = BATCH_OF(allocator, base);
    struct executor_name name = executor_name(action->executor->app->id, action->executor->id);
    struct batch_job *job = job_find(batch, &name);
    if (action->kind != ACTION_LAUNCH)
        withdraw(batch, &name, action->kind == ACTION_CANCEL ? WISH_CANCEL : WISH_REMOVE);
    else if (job)
        job->generation = action->generation;
    else
        launch(batch, &name, action);
}

static void batch_remove_stray(struct allocator *allocator, const char *app, const char *executor)
{
    struct executor_name name = executor_name(app, executor);
    withdraw(BATCH_OF(allocator, base), &name, WISH_REMOVE);
}

/* A scheduler may number each job's GPUs from 0, so equal addresses are no clash here. */
static void batch_app_changed(struct allocator *allocator, const struct app *app)
{
    drivers_follow(&BATCH_OF(allocator, base)->drivers, app);
    driver_jobs_follow(BATCH_OF(allocator, base), app);
    app_each_executor (executor, app)
        if (executor->state != EXECUTOR_GONE && !executor->removing)
            addresses_check_count(allocator, executor);
}

/* ---- The allocators themselves ---- */

static bool batch_prepare(struct allocator *allocator, const struct preparation *preparation,
                          struct error *error)
{
    return values_prepare(BATCH_OF(allocator, base)->options, preparation, error);
}

static void batch_configure(struct allocator *allocator, json_t *options)
{
    struct batch *batch = BATCH_OF(allocator, base);
    const char *const fixed[] = {"shared_dir", "max_commands"};
    for (size_t i = 0; i < G_N_ELEMENTS(fixed); i++) {
        const json_t *before = json_object_get(batch->options, fixed[i]);
        const json_t *after = json_object_get(options, fixed[i]);
        if ((before || after) && !json_equal(before, after))
            log_warn("allocators.%s.%s changes at the next start", allocator->name, fixed[i]);
    }
    json_incref(options);
    json_decref(batch->options);
    batch->options = options;
}

/* Many systems give each user a group of the same name, and let it write in the user's folders. */
static bool is_own_group(gid_t gid)
{
    const struct passwd *user = getpwuid(geteuid());
    const struct group *group = getgrgid(gid);
    return user && group && user->pw_gid == gid && text_equal(user->pw_name, group->gr_name) &&
           !group->gr_mem[0];
}

/* It is not made here: if its file system is not mounted yet, every job would look gone. */
static bool check_shared_dir(const char *path, struct error *error)
{
    struct stat folder;
    if (access(path, W_OK | X_OK) != 0 || stat(path, &folder) != 0)
        return fail(error, ERROR_INVALID,
                    "shared_dir %s: %s; make it, for Damper's user to write in", path,
                    strerror(errno));
    /* Whoever can swap a folder there chooses what the jobs run, as their users, and the files that
     * Damper removes. */
    if ((folder.st_mode & S_IWOTH) || ((folder.st_mode & S_IWGRP) && !is_own_group(folder.st_gid)))
        return fail(error, ERROR_INVALID,
                    "shared_dir %s: %s may write in it; run chmod go-w on it, or make a folder "
                    "inside it that only Damper's user may write in, and name that",
                    path, folder.st_mode & S_IWOTH ? "every user" : "its group");
    return true;
}

static bool check_options(const json_t *options, const char *state_dir, struct error *error)
{
    const char *shared = option_text(options, "shared_dir", state_dir);
    int64_t commands = option_integer(options, "max_commands", COMMANDS_DEFAULT);
    if (!check_shared_dir(shared, error))
        return false;
    return (commands >= 1 && commands <= TASK_THREADS_MAX) ||
           fail(error, ERROR_INVALID, "max_commands must be from 1 to %d", TASK_THREADS_MAX);
}

static struct allocator *batch_create(const struct scheduler *scheduler, struct host *host,
                                      const char *name, json_t *options, struct error *error)
{
    (void)name;
    size_t threads = (size_t)option_integer(options, "max_commands", COMMANDS_DEFAULT);
    struct batch *batch = calloc(1, sizeof *batch);
    if (!(batch || fail_memory(error)) || !check_options(options, host_state_dir(host), error) ||
        !tasks_open(&batch->tasks, host_loop(host), threads, error)) {
        g_free(batch);
        return NULL;
    }
    batch->scheduler = scheduler;
    batch->options = json_incref(options);
    batch->drivers.allocator = &batch->base;
    text_format(batch->tag, sizeof batch->tag, "%s%s",
                text_starts_with(host_instance(host), "damper-") ? "" : "damper-",
                host_instance(host));
    text_format(batch->root.text, sizeof batch->root.text, "%s/%s-%s",
                option_text(options, "shared_dir", host_state_dir(host)), scheduler->name,
                host_instance(host));
    batch->listing = (struct listing){.allocator = &batch->base,
                                      .tasks = &batch->tasks,
                                      .root = batch->root.text,
                                      .read = read_folder,
                                      .adopt = adopt_jobs};
    listing_open(&batch->listing, host_loop(host));
    uv_timer_init(host_loop(host), &batch->timer);
    return &batch->base;
}

static void on_closed(struct tasks *tasks)
{
    struct batch *batch = BATCH_OF(tasks, tasks);
    tree_each (job, &batch->jobs, struct batch_job, by_name)
        job_destroy(job);
    list_each (owner, &batch->owners, struct owner, link) {
        g_free(owner->run_as);
        g_free(owner);
    }
    driver_jobs_clear(batch);
    json_decref(batch->options);
    g_free(batch);
}

static void on_listing_closed(struct listing *listing)
{
    tasks_close(listing->tasks, on_closed);
}

static void on_timer_closed(uv_handle_t *timer)
{
    listing_close(&BATCH_OF(timer, timer)->listing, on_listing_closed);
}

static void batch_close(struct allocator *allocator)
{
    struct batch *batch = BATCH_OF(allocator, base);
    drivers_close(&batch->drivers);
    tasks_stop(&batch->tasks);
    uv_close((uv_handle_t *)&batch->timer, on_timer_closed);
}

static struct allocator *pbs_create(struct host *host, const char *name, json_t *options,
                                    struct error *error)
{
    return batch_create(&pbs_scheduler, host, name, options, error);
}

static struct allocator *slurm_create(struct host *host, const char *name, json_t *options,
                                      struct error *error)
{
    return batch_create(&slurm_scheduler, host, name, options, error);
}

static void pbs_find_leftover(const struct leftover_search *search, struct leftover *found)
{
    batch_find_leftover(&pbs_scheduler, search, found);
}

static void slurm_find_leftover(const struct leftover_search *search, struct leftover *found)
{
    batch_find_leftover(&slurm_scheduler, search, found);
}

#define BATCH_ALLOCATOR                                                                            \
    .can = {.launches = true, .observes = true, .drains = true}, .runs_as_user = true,             \
    .options = batch_options, .close = batch_close, .prepare = batch_prepare,                      \
    .configure = batch_configure, .list = batch_list, .act = batch_act,                            \
    .remove_stray = batch_remove_stray, .app_changed = batch_app_changed

const struct allocator_type pbs_allocator = {
    .name = "pbs", .create = pbs_create, .find_leftover = pbs_find_leftover, BATCH_ALLOCATOR};
const struct allocator_type slurm_allocator = {
    .name = "slurm", .create = slurm_create, .find_leftover = slurm_find_leftover, BATCH_ALLOCATOR};
