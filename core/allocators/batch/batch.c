/* The `pbs` and `slurm` allocators' side of the port. They differ only in their struct scheduler. A
 * config may have several of each, which keep apart by their folders and their jobs' names. */
#include <errno.h>
#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "allocators/batch/internal.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/text_table.h"
#include "base/units.h"

#define BATCH_OF(pointer, member) container_of(pointer, struct batch, member)

enum {
    POLL_INTERVAL_DEFAULT_MS = 5 * SECOND_MS,
    POLL_INTERVAL_MIN_MS = 20,
    TICK_MS = SECOND_MS, /* the longest that a cancellation waits for its poll */
    IDLE_INTERVALS = 12, /* between the polls of a user with no jobs, which look for strays */
    IDLE_POLLS = 5,      /* and then the user is forgotten, since a site may have hundreds */

    /* Without max_commands, a user with no command under way may go beyond the usual number. */
    COMMANDS_USUAL = 4,
    COMMANDS_MOST = 32,
};

/* clang-format off */
#define BATCH_OPTIONS                                                                              \
    LAUNCH_OPTIONS,                                                                                \
    {.name = "shared_dir", .type = OPTION_PATH},                                                   \
    {.name = "queue", .type = OPTION_STRING},                                                      \
    {.name = "gpu_queue", .type = OPTION_STRING},                                                  \
    {.name = "account", .type = OPTION_STRING},                                                    \
    {.name = "accounts", .type = OPTION_STRING, .shape = OPTION_LIST},                             \
    {.name = "walltime", .type = OPTION_DURATION},                                                 \
    {.name = "drain_before", .type = OPTION_DURATION},                                             \
    {.name = "resource_names", .type = OPTION_STRING, .shape = OPTION_MAP},                        \
    {.name = "extra_resources", .type = OPTION_STRING, .shape = OPTION_MAP},                       \
    {.name = "submit_options", .type = OPTION_STRING, .shape = OPTION_LIST},                       \
    {.name = "bin_dir", .type = OPTION_PATH},                                                      \
    {.name = "poll_interval", .type = OPTION_DURATION},                                            \
    {.name = "command_timeout", .type = OPTION_DURATION},                                          \
    {.name = "max_commands", .type = OPTION_COUNT},                                                \
    {.name = "memory", .type = OPTION_STRING, .choices = WORDS("per_node", "per_cpu", "none")}
/* clang-format on */

static const struct option_spec pbs_options[] = {BATCH_OPTIONS, {0}};
static const struct option_spec slurm_options[] = {
    BATCH_OPTIONS,
    {.name = "cluster", .type = OPTION_STRING},
    {0},
};

/* Finds or adds it. */
static struct batch_user *get_user(struct batch *batch, const char *run_as)
{
    list_each (known, &batch->users, struct batch_user, link)
        if (text_equal(known->run_as, run_as))
            return known;
    struct batch_user *user = g_new0(struct batch_user, 1);
    user->batch = batch;
    text_set(&user->run_as, run_as);
    list_append(&batch->users, &user->link);
    return user;
}

static void user_destroy(struct batch_user *user)
{
    list_remove(&user->link);
    g_free(user->run_as);
    g_free(user->trouble);
    pairs_clear(&user->limits);
    g_free(user);
}

static struct batch_user *user_of_app(struct batch *batch, const struct app *app)
{
    const struct engine *engine = host_engine(batch->common.base.host);
    struct batch_user *user = get_user(batch, launch_run_as(engine, app, batch->common.options));
    user->is_tenants |= app->tenant && user->run_as;
    return user;
}

static const char *find_trouble(struct launch_allocator *common, const struct app *app)
{
    return user_of_app(BATCH_OF(common, common), app)->trouble;
}

/* Starts the polls that are due. */
static void on_timer(uv_timer_t *timer)
{
    struct batch *batch = BATCH_OF(timer, timer);
    int64_t interval_ms =
        option_integer(batch->common.options, "poll_interval", POLL_INTERVAL_DEFAULT_MS);
    interval_ms = MAX(interval_ms, POLL_INTERVAL_MIN_MS);
    batch->failing_listings.label_value = batch->common.base.name;
    batch->failing_listings.value = 0;
    host_add_series(batch->common.base.host, &batch->failing_listings);
    list_each (user, &batch->users, struct batch_user, link) {
        batch->failing_listings.value += user->is_unreachable;
        bool is_idle = !user->jobs.count && !user->is_unreachable;
        bool is_usual =
            text_equal(user->run_as, option_text(batch->common.options, "run_as", NULL));
        int64_t due_ms = user->polled_ms + interval_ms * (is_idle ? IDLE_INTERVALS : 1);
        if (is_idle && !is_usual && !user->is_polling && user->idle_polls >= IDLE_POLLS)
            user_destroy(user);
        else if (!user->polled_ms || user->needs_poll || batch_now_ms(batch) >= due_ms)
            poll_start(user);
    }
    driver_jobs_poll(batch, interval_ms);
    uv_timer_start(timer, on_timer, (uint64_t)MIN(interval_ms, TICK_MS), 0);
}

/* ---- Finding what an earlier server left ----
 *
 * The folders say which jobs there may be, so a scheduler that is down does not hold up the start.
 * Each job counts as it was until a poll knows better. */

struct found_job {
    struct link link;
    struct executor_name name;
    char id[JOB_ID_SIZE];
    char run_as[256];
};

static bool read_folder(struct launch_allocator *common, const struct executor_name *name,
                        struct error *error)
{
    json_auto_t *record = NULL;
    if (!folder_record(common->root, name, &record, error))
        return false;
    struct found_job *found = g_new0(struct found_job, 1);
    found->name = *name;
    job_read_id(common->root, name, found->id);
    g_strlcpy(found->run_as, option_text(record, "run_as", ""), sizeof found->run_as);
    list_append(&common->found, &found->link);
    return true;
}

static void report_again(struct launch_allocator *common, const struct executor_name *name)
{
    struct batch_job *job = job_find(BATCH_OF(common, common), name);
    if (!job)
        return;
    g_clear_pointer(&job->last_report, g_free);
    job_report_waiting(job, NULL);
}

static void adopt_jobs(struct launch_allocator *common, bool discard)
{
    struct batch *batch = BATCH_OF(common, common);
    list_each (found, &common->found, struct found_job, link) {
        if (!discard && !job_find(batch, &found->name))
            job_create(get_user(batch, found->run_as), &found->name, found->id);
        list_remove(&found->link);
        g_free(found);
    }
    if (discard)
        return;
    get_user(batch, option_text(common->options, "run_as", NULL)); /* to poll for strays */
    tree_each (job, &batch->jobs, struct batch_job, by_name)
        report_again(common, &job->status.name);
    uv_timer_start(&batch->timer, on_timer, 0, 0);
}

/* ---- Actions ---- */

/* The next poll cancels it, once it has seen whether the job has started. */
static void request_removal(struct batch *batch, const struct executor_name *name,
                            enum job_removal removal)
{
    struct batch_job *job = job_find(batch, name);
    if (job && job->phase == PHASE_DEFERRED)
        g_clear_pointer(&job, job_destroy);
    if (!job) {
        executor_observe(&batch->common, name, (struct observation){.kind = OBSERVED_EXITED});
    } else if (removal > job->status.removal) {
        job->status.removal = removal;
        job->user->needs_poll = true;
    }
}

static void batch_act(struct allocator *allocator, const struct action *action)
{
    struct batch *batch = BATCH_OF(allocator, common.base);
    const struct app *app = action->executor->app;
    struct executor_name name = executor_name(app->id, action->executor->id);
    struct batch_job *job = job_find(batch, &name);
    if (!job && launch_allocator_is_unsure(&batch->common, app->id))
        return; /* the engine asks again once the app's folders can be read */
    if (action->kind != ACTION_LAUNCH) {
        request_removal(batch, &name,
                        action->kind == ACTION_CANCEL ? REMOVE_IF_QUEUED : REMOVE_ALWAYS);
        return;
    }
    if (!job) {
        job = job_create(user_of_app(batch, app), &name, "");
        job_submit(job);
    }
    job->generation = action->generation;
}

static void batch_remove_stray(struct allocator *allocator, const char *app, const char *executor)
{
    struct executor_name name = executor_name(app, executor);
    request_removal(BATCH_OF(allocator, common.base), &name, REMOVE_ALWAYS);
}

static void batch_app_changed(struct allocator *allocator, const struct app *app)
{
    struct batch *batch = BATCH_OF(allocator, common.base);
    suspension_review(&batch->common, app);
    drivers_follow(&batch->common, app);
    driver_jobs_follow(batch, app);
}

/* ---- The allocators themselves ---- */

static bool batch_prepare(struct allocator *allocator, const struct preparation *preparation,
                          struct error *error)
{
    if (!launch_allocator_prepare(allocator, preparation, error))
        return false;
    /* A scheduler gives whole cores, so those are what limits and bills must count. */
    app_each_profile (profile, preparation->app)
        amounts_set(&profile->resources, "cpu", whole_cores(&profile->resources) * 1000);
    return terms_check(BATCH_OF(allocator, common.base), preparation->app, error);
}

static void batch_configure(struct allocator *allocator, json_t *options)
{
    const json_t *old = BATCH_OF(allocator, common.base)->common.options;
    for (const char *const *key = WORDS("shared_dir", "max_commands"); *key; key++) {
        const json_t *before = json_object_get(old, *key), *after = json_object_get(options, *key);
        if ((before || after) && !json_equal(before, after))
            log_warn("allocators.%s.%s changes at the next start", allocator->name, *key);
    }
    launch_allocator_configure(allocator, options);
}

/* Many systems give each user a group of the same name, and let it write in the user's folders. */
static bool is_own_group(gid_t gid)
{
    struct user user;
    struct group entry, *group = NULL;
    struct error ignored;
    char strings[16384];
    getgrgid_r(gid, &entry, strings, sizeof strings, &group);
    return group && user_find(NULL, &user, &ignored) && user.gid == gid &&
           text_equal(user.name, group->gr_name) && !group->gr_mem[0];
}

static char *shared_dir_of(const struct launch_allocator *common)
{
    return g_path_get_dirname(common->root);
}

/* shared_dir is not made here: if its file system is not mounted yet, every job would look gone. */
static bool check_shared_dir(const struct launch_allocator *common, struct error *error)
{
    g_autofree char *path = shared_dir_of(common);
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
    return folder_check_guarded(path, error);
}

static void on_tasks_closed(struct tasks *tasks)
{
    struct batch *batch = BATCH_OF(tasks, tasks);
    tree_each (job, &batch->jobs, struct batch_job, by_name)
        job_destroy(job);
    list_each (user, &batch->users, struct batch_user, link)
        user_destroy(user);
    g_hash_table_unref(batch->drivers);
    launch_allocator_clear(&batch->common);
    g_free(batch->tag);
    g_free(batch);
}

static void on_closed(struct launch_allocator *common)
{
    tasks_close(common->tasks, on_tasks_closed);
}

static void batch_close(struct allocator *allocator)
{
    struct batch *batch = BATCH_OF(allocator, common.base);
    list_remove(&batch->failing_listings.link);
    uv_close((uv_handle_t *)&batch->timer, NULL); /* it has closed by the time that the tasks do */
    launch_allocator_close(&batch->common);
}

static struct allocator *batch_create(struct host *host, const char *name, json_t *options,
                                      struct error *error)
{
    const struct scheduler *scheduler = scheduler_of(config_allocator(host_config(host), name));
    const char *shared_dir = option_text(options, "shared_dir", host_state_dir(host));
    int64_t commands = option_integer(options, "max_commands", COMMANDS_MOST);
    if (commands < 1 || commands > TASK_THREADS_MAX) {
        error_set(error, ERROR_INVALID, "max_commands must be from 1 to %d", TASK_THREADS_MAX);
        return NULL;
    }
    struct batch *batch = g_new0(struct batch, 1);
    if (!tasks_open(&batch->tasks, host_loop(host), (size_t)commands, error)) {
        g_free(batch);
        return NULL;
    }
    batch->tasks.shared_threads = (size_t)option_integer(options, "max_commands", COMMANDS_USUAL);
    const char *instance = host_instance(host);
    g_autofree char *suffix = launch_allocator_suffix(name, scheduler->name);
    batch->scheduler = scheduler;
    batch->failing_listings =
        (struct metric_series){.name = "damper_batch_listings_failing",
                               .help = "Users whose jobs the scheduler did not list last time.",
                               .label = "allocator"};
    batch->tag =
        g_strconcat(g_str_has_prefix(instance, "damper-") ? "" : "damper-", instance, suffix, NULL);
    batch->drivers = text_table_create(g_free, g_free);
    batch->common = (struct launch_allocator){
        .options = json_incref(options),
        .root = g_strdup_printf("%s/%s-%s%s", shared_dir, scheduler->name, instance, suffix),
        .tasks = &batch->tasks,
        .check_root = check_shared_dir,
        .read_folder = read_folder,
        .adopt = adopt_jobs,
        .report_again = report_again,
        .find_trouble = find_trouble,
        .users_folder = shared_dir_of,
        .closed = on_closed,
    };
    launch_allocator_open(&batch->common, host);
    uv_timer_init(host_loop(host), &batch->timer);
    return &batch->common.base;
}

#define BATCH_ALLOCATOR                                                                            \
    .can = {.launches = true, .observes = true, .drains = true, .submits = true},                  \
    .runs_as_user = true, .submits_jobs = true, .publish_terms = terms_publish,                    \
    .create = batch_create, .close = batch_close, .prepare = batch_prepare,                        \
    .find_leftover = batch_find_leftover, .configure = batch_configure,                            \
    .list = launch_allocator_list, .act = batch_act, .remove_stray = batch_remove_stray,           \
    .app_changed = batch_app_changed

const struct allocator_type pbs_allocator = {
    .name = "pbs", .options = pbs_options, BATCH_ALLOCATOR};
const struct allocator_type slurm_allocator = {
    .name = "slurm", .options = slurm_options, BATCH_ALLOCATOR};
