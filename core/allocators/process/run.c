/* The life of one executor of the `process` allocator, as the server sees it. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "allocators/launch/outcome.h"
#include "allocators/process/inventory.h"
#include "allocators/process/process.h"
#include "base/os/log.h"
#include "base/text.h"

#define RUN_OF(pointer, member) container_of(pointer, struct run, member)

static int compare_name(const void *name, const struct node *node)
{
    return strcmp(name, RUN_OF(node, by_name)->name.text);
}

struct run *run_create(struct process *process, const struct executor_name *name)
{
    struct run *run = calloc(1, sizeof *run);
    if (run)
        *run = (struct run){.process = process, .name = *name, .supervisor.control = -1};
    return run;
}

void run_destroy(struct run *run)
{
    if (!run)
        return;
    tree_remove(&run->by_name);
    if (run->supervisor.control >= 0)
        close(run->supervisor.control);
    launch_destroy(run->launch);
    json_decref(run->options);
    pairs_clear(&run->assigned);
    pairs_clear(&run->reported);
    pairs_clear(&run->held);
    pairs_clear(&run->picked);
    buffer_clear(&run->outcome.log_end);
    g_free(run);
}

struct run *run_find(const struct process *process, const struct executor_name *name)
{
    return owner_of(tree_find(&process->runs, name->text, compare_name), struct run, by_name);
}

/* ---- Ending ---- */

static const char *signal_name(int number)
{
    switch (number) {
    case SIGHUP:
        return "SIGHUP";
    case SIGINT:
        return "SIGINT";
    case SIGTERM:
        return "SIGTERM";
    default:
        return "SIGKILL";
    }
}

static void report_end(struct run *run)
{
    struct allocator *allocator = &run->process->base;
    /* A supervisor that could not write the status, as on a full disk, looks the same. */
    bool is_lost = run->outcome.status == STATUS_UNKNOWN &&
                   !executor_is_unwanted(executor_find(allocator, &run->name));
    char message[128] =
        "lost with its supervisor, which was killed, or in a restart of the machine";
    if (run->signal > 0)
        text_format(message, sizeof message, "somebody other than Damper ended it with %s",
                    signal_name(run->signal));
    if (run->signal > 0 || is_lost)
        outcome_report_taken(allocator, &run->name, "signal", message);
    else
        outcome_report(allocator, run->process->options, &run->name, &run->outcome, run->removed,
                       run->outcome.status == STATUS_UNKNOWN ? message : "");
}

static void read_end(struct run *run)
{
    const char *root = run->process->root.text;
    buffer_clear(&run->outcome.log_end);
    folder_read_outcome(root, &run->name, &run->outcome);
    run->signal = folder_read_status(folder_path(root, &run->name, SIGNAL_FILE).text);
}

static void collect(struct task *task)
{
    struct run *run = RUN_OF(task, task);
    const char *root = run->process->root.text;
    if (run->supervisor.pid > 0)
        waitpid(run->supervisor.pid, NULL, 0);
    read_end(run);
    if (run->outcome.status == STATUS_UNKNOWN)
        supervisor_clean_up(root, &run->name);
    folder_close(root, &run->name);
    folder_prune(root, run->options);
}

static void on_collected(struct task *task)
{
    struct run *run = RUN_OF(task, task);
    if (!run->process->tasks.stopping)
        report_end(run);
    run_destroy(run);
}

static void start_collecting(struct run *run)
{
    run->phase = RUN_ENDING;
    run->options = json_incref(run->process->options);
    run->task = (struct task){.work = collect, .end = on_collected};
    tasks_add_first(&run->process->tasks, &run->task);
}

static void on_unwatched(uv_handle_t *poll)
{
    struct run *run = RUN_OF(poll, poll);
    if (run->process)
        start_collecting(run);
    else
        run_destroy(run);
}

static void on_control_broken(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    uv_close((uv_handle_t *)poll, on_unwatched);
}

void run_release(struct run *run)
{
    tree_remove(&run->by_name);
    run->process = NULL;
    if (!uv_is_closing((uv_handle_t *)&run->poll))
        uv_close((uv_handle_t *)&run->poll, on_unwatched);
}

/* ---- Living ---- */

void run_report_started(struct run *run)
{
    executor_observe(&run->process->base, &run->name,
                     (struct observation){
                         .kind = OBSERVED_STARTED,
                         .host = run->process->host,
                         .addresses = run->assigned.count ? &run->assigned : NULL,
                     });
}

void run_stop(struct run *run)
{
    run->removed = true;
    /* A write fails only if the supervisor has ended, or has yet to read earlier ones. */
    if (run->phase == RUN_ALIVE && write(run->supervisor.control, "x", 1) < 0)
        log_debug("executor %s is stopping already", run->name.text);
}

static void watch(struct run *run)
{
    run->assigned = run->picked;
    run->picked = (struct pairs){0};
    int status =
        uv_poll_init(host_loop(run->process->base.host), &run->poll, run->supervisor.control);
    run->phase = RUN_ALIVE;
    if (status != 0 || run->removed)
        run_stop(run);
    if (status != 0) {
        log_error("cannot watch executor %s: %s", run->name.text, uv_strerror(status));
        start_collecting(run);
        return;
    }
    uv_poll_start(&run->poll, UV_DISCONNECT, on_control_broken);
    run_report_started(run);
}

bool run_recover(struct run *run, struct error *error)
{
    const char *root = run->process->root.text;
    if (!supervisor_find(root, &run->name, &run->supervisor, error))
        return false;
    if (run->supervisor.control < 0) {
        read_end(run);
        return true;
    }
    json_t *record;
    bool ok =
        folder_record(root, &run->name, &record, error) &&
        (option_add_map(&run->picked, json_object_get(record, "addresses")) || fail_memory(error));
    json_decref(record);
    return ok;
}

void run_adopt(struct run *run)
{
    tree_insert(&run->process->runs, &run->by_name, run->name.text, compare_name);
    if (run->supervisor.control >= 0) {
        watch(run);
        return;
    }
    report_end(run); /* now, for the listing ends before the folder is closed */
    start_collecting(run);
}

/* ---- Starting ---- */

static bool add_lists(struct pairs *to, const struct pairs *more)
{
    bool ok = true;
    for (size_t i = 0; ok && i < more->count; i++) {
        const struct pair *item = &more->items[i];
        struct buffer list = {0};
        ok = buffer_printf(&list, "%s,%s", text_or_empty(pairs_get(to, item->key)),
                           text_or_empty(item->value)) &&
             pairs_set(to, item->key, list.data);
        buffer_clear(&list);
    }
    return ok;
}

static bool confirm(struct task *task)
{
    struct run *run = RUN_OF(task, task);
    struct process *process = run->process;
    if (!run->removed)
        run->launch = launch_confirm(&process->base, &run->name, run->generation, process->options,
                                     &run->error);
    if (!run->launch)
        return false;
    tree_each (other, &process->runs, struct run, by_name)
        if (!add_lists(&run->held, &other->assigned) || !add_lists(&run->held, &other->reported))
            return fail_memory(&run->error);
    return true;
}

static bool claim_folder(struct run *run)
{
    json_t *addresses = json_object();
    bool ok = true;
    for (size_t i = 0; ok && i < run->picked.count; i++)
        ok = json_object_set_new(addresses, run->picked.items[i].key,
                                 json_string(run->picked.items[i].value)) == 0;
    json_t *record =
        ok ? json_pack("{s:O, s:s?}", "addresses", addresses, "run_as", run->launch->run_as) : NULL;
    json_decref(addresses);
    return folder_claim(run->process->root.text, run->launch, record, 0700, &run->error);
}

static void start(struct task *task)
{
    struct run *run = RUN_OF(task, task);
    const char *root = run->process->root.text;
    if (folder_is_claimed(root, run->launch)) {
        run_recover(run, &run->error);
        return;
    }
    if (!launch_resolve(run->launch, &run->error) ||
        !inventory_assign(run->launch, &run->held, &run->picked, &run->error) ||
        !claim_folder(run) ||
        !supervisor_start(root, run->launch, &run->picked, &run->supervisor, &run->error))
        folder_remove(root, &run->name);
}

static void on_started(struct task *task)
{
    struct run *run = RUN_OF(task, task);
    launch_destroy(run->launch);
    run->launch = NULL;
    pairs_clear(&run->held);
    if (run->process->tasks.stopping) {
        run_destroy(run);
    } else if (run->supervisor.control >= 0) {
        watch(run);
    } else if (task->worked && run->error.kind == ERROR_NONE) {
        start_collecting(run);
    } else {
        executor_report_no_launch(&run->process->base, &run->name, run->removed, &run->error);
        run_destroy(run);
    }
}

void run_launch(struct run *run)
{
    tree_insert(&run->process->runs, &run->by_name, run->name.text, compare_name);
    run->task = (struct task){.begin = confirm, .work = start, .end = on_started};
    tasks_add(&run->process->tasks, &run->task);
}
