/* The loop hands out a task only when a thread is free, so begin() sees the latest state, and an
 * urgent task can still overtake those that wait. */
#include "base/os/tasks.h"

#include <signal.h>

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

static void on_wake(uv_async_t *wake)
{
    struct tasks *tasks = container_of(wake, struct tasks, wake);
    for (struct task *task; (task = g_async_queue_try_pop(tasks->done));) {
        tasks->busy--;
        task->end(task);
    }
    while (tasks->busy < tasks->thread_count && (tasks->urgent.count || tasks->waiting.count)) {
        struct list *line = tasks->urgent.count ? &tasks->urgent : &tasks->waiting;
        struct task *task = container_of(list_shift(line), struct task, link);
        task->worked = !tasks->stopping && (!task->begin || task->begin(task));
        if (task->worked) {
            tasks->busy++;
            g_thread_pool_push(tasks->pool, task, NULL);
        } else {
            task->end(task);
        }
    }
    if (tasks->closed && tasks->busy == 0) {
        g_thread_pool_free(tasks->pool, false, true); /* waits, so none uses `wake` any more */
        g_async_queue_unref(tasks->done);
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
    tasks->thread_count = threads;
    tasks->done = g_async_queue_new();
    return true;
}

void tasks_add(struct tasks *tasks, struct task *task)
{
    list_append(&tasks->waiting, &task->link);
    uv_async_send(&tasks->wake);
}

void tasks_add_first(struct tasks *tasks, struct task *task)
{
    list_append(&tasks->urgent, &task->link);
    uv_async_send(&tasks->wake);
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
