#include "allocators/process/process.h"

#include <stdlib.h>
#include <unistd.h>

#include "allocators/launch/addresses.h"
#include "allocators/launch/values.h"
#include "allocators/process/inventory.h"
#include "os/log.h"
#include "util/text.h"
#include "util/units.h"

#define PROCESS_OF(pointer, member) container_of(pointer, struct process, member)

static const struct option_spec process_options[] = {
    LAUNCH_OPTIONS,
    {.name = "resources", .type = OPTION_TABLE, .shape = OPTION_MAP, .fields = inventory_options},
    {.name = "work_dir", .type = OPTION_PATH},
    {.name = "stop_timeout", .type = OPTION_DURATION},
    {.name = "max_log_size", .type = OPTION_BYTES},
    {0},
};

/* ---- Finding what an earlier server left ---- */

static void find_runs(struct task *task)
{
    struct process *process = PROCESS_OF(task, listing);
    struct error *error = &process->listing_error;
    struct names open = {0};
    *error = (struct error){0};
    folder_list_open(process->root.text, &open, error);
    for (size_t i = 0; error->kind == ERROR_NONE && i < open.count; i++) {
        struct executor_name name;
        executor_name_parse(open.items[i], &name);
        struct run *run = run_create(process, &name);
        if (run)
            list_append(&process->found, &run->link);
        if (!run)
            (void)fail_memory(error);
        else if (!run_recover(run))
            *error = run->error;
    }
    names_clear(&open);
}

static void on_retry(uv_timer_t *timer)
{
    struct process *process = PROCESS_OF(timer, retry);
    tasks_add_first(&process->tasks, &process->listing);
}

static void on_found(struct task *task)
{
    struct process *process = PROCESS_OF(task, listing);
    bool complete = !process->tasks.stopping && process->listing_error.kind == ERROR_NONE;
    if (complete)
        tree_each (run, &process->runs, struct run, by_name)
            if (run->phase == RUN_ALIVE)
                run_report_started(run);
    list_each (run, &process->found, struct run, link) {
        list_remove(&run->link);
        struct run *known = run_find(process, &run->name);
        if (complete && !known)
            run_adopt(run);
        else
            run_destroy(run);
    }
    if (complete) {
        process->is_listing = false;
        process->base.host->listed(&process->base);
    } else if (!process->tasks.stopping) {
        log_error("cannot list the executors: %s", process->listing_error.message);
        uv_timer_start(&process->retry, on_retry, SECOND_MS, 0);
    }
}

static void process_list(struct allocator *allocator)
{
    struct process *process = PROCESS_OF(allocator, base);
    if (process->is_listing)
        return;
    process->is_listing = true;
    process->listing = (struct task){.work = find_runs, .end = on_found};
    tasks_add_first(&process->tasks, &process->listing);
}

/* ---- Doing what is wanted ---- */

static void launch(struct process *process, const struct executor_name *name, int64_t generation)
{
    struct run *run = run_create(process, name);
    if (!run) {
        executor_observe(&process->base, name,
                         (struct observation){.kind = OBSERVED_FAILED, .message = "out of memory"});
        return;
    }
    run->generation = generation;
    run_launch(run);
}

static void process_act(struct allocator *allocator, const struct action *action)
{
    struct process *process = PROCESS_OF(allocator, base);
    struct executor_name name = executor_name(action->executor->app->id, action->executor->id);
    struct run *run = run_find(process, &name);
    if (!run && action->kind == ACTION_LAUNCH)
        launch(process, &name, action->generation);
    else if (!run)
        executor_observe(allocator, &name, (struct observation){.kind = OBSERVED_EXITED});
    else if (action->kind != ACTION_REMOVE && run->phase == RUN_ALIVE)
        run_report_started(run);
    else if (action->kind == ACTION_LAUNCH)
        run->generation = action->generation;
    else
        run_stop(run);
}

static void process_remove_stray(struct allocator *allocator, const char *app, const char *executor)
{
    struct executor_name name = executor_name(app, executor);
    struct run *run = run_find(PROCESS_OF(allocator, base), &name);
    if (run)
        run_stop(run);
}

/* ---- Checking the addresses that drivers report ---- */

static const struct run *find_holder(const struct run *asking, const char *resource,
                                     const char *address)
{
    tree_each (run, &asking->process->runs, struct run, by_name)
        if (run != asking && (addresses_contain(pairs_get(&run->assigned, resource), address) ||
                              addresses_contain(pairs_get(&run->reported, resource), address)))
            return run;
    return NULL;
}

static bool check_disjoint(const struct run *run, const struct pair *found)
{
    const char *list = found->value;
    for (char address[ADDRESS_SIZE_MAX]; addresses_next(&list, address);) {
        if (addresses_contain(pairs_get(&run->assigned, found->key), address))
            continue;
        const struct run *holder = find_holder(run, found->key, address);
        if (!holder)
            continue;
        /* Another app may be another tenant's, so it is not named. */
        bool is_sibling = text_equal(holder->name.app, run->name.app);
        char message[512];
        text_format(message, sizeof message,
                    "it found %s %s, which %s%s on this machine holds: have Damper share "
                    "them out, with allocators.process.resources.%s",
                    found->key, address, is_sibling ? "executor " : "another app's executor",
                    is_sibling ? holder->name.id : "", found->key);
        executor_observe(&run->process->base, &run->name,
                         (struct observation){.kind = OBSERVED_FAULTY, .message = message});
        return false;
    }
    return true;
}

static void check_addresses(struct process *process, const struct executor *executor)
{
    struct executor_name name = executor_name(executor->app->id, executor->id);
    struct run *run = run_find(process, &name);
    if (!run || pairs_equal(&run->reported, &executor->addresses))
        return;
    bool ok = addresses_check_count(&process->base, executor);
    for (size_t i = 0; ok && i < executor->addresses.count; i++)
        ok = check_disjoint(run, &executor->addresses.items[i]);
    if (ok)
        pairs_copy(&run->reported, &executor->addresses); /* or the next change tries again */
}

static void process_app_changed(struct allocator *allocator, const struct app *app)
{
    struct process *process = PROCESS_OF(allocator, base);
    drivers_follow(&process->drivers, app);
    app_each_executor (executor, app)
        if (executor->addresses.count && executor->state != EXECUTOR_GONE && !executor->removing)
            check_addresses(process, executor);
}

/* ---- The allocator itself ---- */

static bool process_prepare(struct allocator *allocator, const struct preparation *preparation,
                            struct error *error)
{
    return values_prepare(PROCESS_OF(allocator, base)->options, preparation, error);
}

static void process_configure(struct allocator *allocator, json_t *options)
{
    struct process *process = PROCESS_OF(allocator, base);
    json_incref(options);
    json_decref(process->options);
    process->options = options;
}

static struct allocator *process_create(const struct allocator_host *host, json_t *options,
                                        struct error *error)
{
    struct process *process = calloc(1, sizeof *process);
    if (!(process || fail_memory(error)) || !tasks_open(&process->tasks, host->loop, 1, error)) {
        free(process);
        return NULL;
    }
    process->options = json_incref(options);
    process->drivers.allocator = &process->base;
    text_format(process->root.text, sizeof process->root.text, "%s/executors", host->state_dir);
    gethostname(process->host, sizeof process->host - 1);
    uv_timer_init(host->loop, &process->retry);
    return &process->base;
}

static void on_closed(uv_handle_t *timer)
{
    struct process *process = PROCESS_OF(timer, retry);
    json_decref(process->options);
    free(process);
}

static void on_tasks_closed(struct tasks *tasks)
{
    uv_close((uv_handle_t *)&PROCESS_OF(tasks, tasks)->retry, on_closed);
}

static void process_close(struct allocator *allocator)
{
    struct process *process = PROCESS_OF(allocator, base);
    drivers_close(&process->drivers);
    uv_timer_stop(&process->retry);
    tree_each (run, &process->runs, struct run, by_name)
        if (run->phase == RUN_ALIVE)
            run_release(run);
    tasks_close(&process->tasks, on_tasks_closed);
}

const struct allocator_type process_allocator = {
    .name = "process",
    .can = {.launches = true, .observes = true, .drains = true},
    .options = process_options,
    .create = process_create,
    .close = process_close,
    .prepare = process_prepare,
    .add_capacity = inventory_count,
    .configure = process_configure,
    .list = process_list,
    .act = process_act,
    .remove_stray = process_remove_stray,
    .app_changed = process_app_changed,
};
