/* The loop hands out a task only when a thread is free, so begin() sees the latest state, and an
 * urgent task can still overtake those that wait. */
#include "base/os/tasks.h"

#include <signal.h>

#include "base/text_table.h"

struct task_flow {
    char *name;
    struct list urgent, waiting; /* tasks that have not begun */
    size_t busy;
    struct link turn;
};

static void run_task(void *item, void *context)
{
    struct task *task = item;
    struct tasks *tasks = context;
    sigset_t all; /* signals are for the loop's thread */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);

    task->work(task);
    g_async_queue_push(tasks->done, task);
    uv_async_send(&tasks->wake);
}

static void on_closed(uv_handle_t *handle)
{
    struct tasks *tasks = container_of(handle, struct tasks, wake);
    tasks->closed(tasks);
}

static bool may_begin(const struct tasks *tasks, const struct task_flow *flow)
{
    size_t idle = tasks->thread_count - tasks->busy;
    if (flow->busy > 0 && tasks->busy >= tasks->shared_threads)
        return false;
    return *flow->name ? flow->busy < idle : idle > 0;
}

/* The task whose turn it is, now counted as busy; or NULL. */
static struct task *take_next(struct tasks *tasks)
{
    list_each (flow, &tasks->turns, struct task_flow, turn) {
        if (!may_begin(tasks, flow))
            continue;
        struct link *link = list_shift(flow->urgent.count ? &flow->urgent : &flow->waiting);
        list_remove(&flow->turn);
        if (flow->urgent.count || flow->waiting.count)
            list_append(&tasks->turns, &flow->turn);
        flow->busy++;
        tasks->busy++;
        return container_of(link, struct task, link);
    }
    return NULL;
}

static void end_task(struct tasks *tasks, struct task *task)
{
    struct task_flow *flow = task->flow;
    tasks->busy--;
    if (--flow->busy == 0 && !flow->turn.list) {
        g_hash_table_remove(tasks->flows, flow->name);
        g_free(flow->name);
        g_free(flow);
    }
    task->end(task);
}

static void on_wake(uv_async_t *wake)
{
    struct tasks *tasks = container_of(wake, struct tasks, wake);
    for (struct task *task; (task = g_async_queue_try_pop(tasks->done));)
        end_task(tasks, task);
    for (struct task *task; (task = take_next(tasks));) {
        task->worked = !tasks->stopping && (!task->begin || task->begin(task));
        if (task->worked)
            g_thread_pool_push(tasks->pool, task, NULL);
        else
            end_task(tasks, task);
    }
    if (tasks->closed && tasks->busy == 0) {
        g_thread_pool_free(tasks->pool, false, true); /* waits, so none uses `wake` any more */
        g_async_queue_unref(tasks->done);
        g_hash_table_unref(tasks->flows);
        uv_close((uv_handle_t *)wake, on_closed);
    }
}

/* The pool is exclusive, so its threads last as long as it does. A child that dies with its parent
 * would be killed by the end of the thread that started it. */
bool tasks_open(struct tasks *tasks, uv_loop_t *loop, size_t threads, struct error *error)
{
    g_autoptr(GError) why = NULL;
    tasks->pool = g_thread_pool_new(run_task, tasks, (int)threads, true, &why);
    int status = why ? 0 : uv_async_init(loop, &tasks->wake, on_wake);
    if (why || status != 0) {
        g_thread_pool_free(tasks->pool, true, true);
        return fail(error, ERROR_UNAVAILABLE, "cannot start a thread: %s",
                    why ? why->message : uv_strerror(status));
    }
    tasks->thread_count = tasks->shared_threads = threads;
    tasks->done = g_async_queue_new();
    tasks->flows = text_table_create(NULL, NULL);
    return true;
}

/* Finds or makes the task's flow, and gives it a turn. */
static struct task_flow *join_flow(struct tasks *tasks, const char *name, struct task *task)
{
    name = name ? name : "";
    task->flow = g_hash_table_lookup(tasks->flows, name);
    if (!task->flow) {
        task->flow = g_new0(struct task_flow, 1);
        task->flow->name = g_strdup(name);
        g_hash_table_insert(tasks->flows, task->flow->name, task->flow);
    }
    list_append(&tasks->turns, &task->flow->turn);
    uv_async_send(&tasks->wake);
    return task->flow;
}

void tasks_add(struct tasks *tasks, const char *flow, struct task *task)
{
    list_append(&join_flow(tasks, flow, task)->waiting, &task->link);
}

void tasks_add_first(struct tasks *tasks, const char *flow, struct task *task)
{
    list_append(&join_flow(tasks, flow, task)->urgent, &task->link);
}

void tasks_stop(struct tasks *tasks)
{
    tasks->stopping = true;
}

void tasks_close(struct tasks *tasks, void (*closed)(struct tasks *tasks))
{
    tasks->closed = closed;
    uv_async_send(&tasks->wake);
}
