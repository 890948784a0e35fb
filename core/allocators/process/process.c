#include "allocators/process/process.h"

#include <stdlib.h>
#include <unistd.h>

#include "allocators/launch/addresses.h"
#include "allocators/launch/values.h"
#include "allocators/process/inventory.h"
#include "base/text.h"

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

static bool read_folder(struct listing *listing, const struct executor_name *name,
                        struct error *error)
{
    struct run *run = run_create(PROCESS_OF(listing, listing), name);
    if (!run)
        return fail_memory(error);
    list_append(&listing->found, &run->link);
    return run_recover(run, error);
}

static bool adopt_runs(struct listing *listing, bool is_complete)
{
    struct process *process = PROCESS_OF(listing, listing);
    tree_each (run, &process->runs, struct run, by_name)
        if (is_complete && run->phase == RUN_ALIVE)
            run_report_started(run);
    list_each (run, &listing->found, struct run, link) {
        list_remove(&run->link);
        if (is_complete && !run_find(process, &run->name))
            run_adopt(run);
        else
            run_destroy(run);
    }
    return is_complete;
}

static void process_list(struct allocator *allocator)
{
    listing_start(&PROCESS_OF(allocator, base)->listing);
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

static struct allocator *process_create(struct host *host, const char *name, json_t *options,
                                        struct error *error)
{
    (void)name;
    struct process *process = calloc(1, sizeof *process);
    if (!(process || fail_memory(error)) ||
        !tasks_open(&process->tasks, host_loop(host), 1, error)) {
        g_free(process);
        return NULL;
    }
    process->options = json_incref(options);
    process->drivers.allocator = &process->base;
    text_format(process->root.text, sizeof process->root.text, "%s/executors",
                host_state_dir(host));
    gethostname(process->host, sizeof process->host - 1);
    process->listing = (struct listing){.allocator = &process->base,
                                        .tasks = &process->tasks,
                                        .root = process->root.text,
                                        .read = read_folder,
                                        .adopt = adopt_runs};
    listing_open(&process->listing, host_loop(host));
    return &process->base;
}

static void on_closed(struct tasks *tasks)
{
    struct process *process = PROCESS_OF(tasks, tasks);
    json_decref(process->options);
    g_free(process);
}

static void on_listing_closed(struct listing *listing)
{
    tasks_close(listing->tasks, on_closed);
}

static void process_close(struct allocator *allocator)
{
    struct process *process = PROCESS_OF(allocator, base);
    drivers_close(&process->drivers);
    tasks_stop(&process->tasks);
    tree_each (run, &process->runs, struct run, by_name)
        if (run->phase == RUN_ALIVE)
            run_release(run);
    listing_close(&process->listing, on_listing_closed);
}

static void process_find_leftover(const struct leftover_search *search, struct leftover *found)
{
    char root[PATH_MAX];
    struct names open = {0};
    struct error ignored; /* the listing tells of it */
    text_format(root, sizeof root, "%s/executors", search->state_dir);
    if (folder_list_open(root, &open, &ignored) && open.count)
        text_format(found->what, sizeof found->what, "the executor folder %s/%s", root,
                    open.items[0]);
    names_clear(&open);
}

const struct allocator_type process_allocator = {
    .name = "process",
    .runs_here = true,
    .runs_as_user = true,
    .can = {.launches = true, .observes = true, .drains = true},
    .options = process_options,
    .create = process_create,
    .close = process_close,
    .prepare = process_prepare,
    .add_capacity = inventory_count,
    .find_leftover = process_find_leftover,
    .configure = process_configure,
    .list = process_list,
    .act = process_act,
    .remove_stray = process_remove_stray,
    .app_changed = process_app_changed,
};
