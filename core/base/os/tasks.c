/* The loop hands out a task only when a thread is free, so begin() sees the latest state, and an
 * urgent task can still overtake those that wait. */
#include "base/os/tasks.h"

#include <signal.h>

static void run_thread(void *context)
{
    struct tasks *tasks = context;
    sigset_t all; /* signals are for the loop's thread */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);

    uv_mutex_lock(&tasks->lock);
    while (!tasks->finished) {
        struct task *task = owner_of(list_shift(&tasks->ready), struct task, link);
        if (!task) {
            uv_cond_wait(&tasks->has_work, &tasks->lock);
            continue;
        }
        uv_mutex_unlock(&tasks->lock);
        task->work(task);
        uv_mutex_lock(&tasks->lock);
        list_append(&tasks->done, &task->link);
        uv_async_send(&tasks->wake);
    }
    uv_mutex_unlock(&tasks->lock);
}

static void join_threads(struct tasks *tasks)
{
    uv_mutex_lock(&tasks->lock);
    tasks->finished = true;
    uv_cond_broadcast(&tasks->has_work);
    uv_mutex_unlock(&tasks->lock);
    while (tasks->thread_count > 0)
        uv_thread_join(&tasks->threads[--tasks->thread_count]);
}

static struct task *take_done(struct tasks *tasks)
{
    uv_mutex_lock(&tasks->lock);
    struct link *link = list_shift(&tasks->done);
    uv_mutex_unlock(&tasks->lock);
    return owner_of(link, struct task, link);
}

static struct task *take_next(struct tasks *tasks)
{
    if (tasks->busy == tasks->thread_count)
        return NULL;
    struct link *link = list_shift(tasks->urgent.count ? &tasks->urgent : &tasks->waiting);
    return owner_of(link, struct task, link);
}

static void begin(struct tasks *tasks, struct task *task)
{
    task->worked = !tasks->stopping && (!task->begin || task->begin(task));
    if (!task->worked) {
        task->end(task);
        return;
    }
    tasks->busy++;
    uv_mutex_lock(&tasks->lock);
    list_append(&tasks->ready, &task->link);
    uv_cond_signal(&tasks->has_work);
    uv_mutex_unlock(&tasks->lock);
}

static void on_closed(uv_handle_t *handle)
{
    struct tasks *tasks = container_of(handle, struct tasks, wake);
    tasks->closed(tasks);
}

static void on_wake(uv_async_t *wake)
{
    struct tasks *tasks = container_of(wake, struct tasks, wake);
    struct task *task;
    while ((task = take_done(tasks))) {
        tasks->busy--;
        task->end(task);
    }
    while ((task = take_next(tasks)))
        begin(tasks, task);
    if (tasks->closed && tasks->busy == 0) {
        join_threads(tasks);
        uv_close((uv_handle_t *)wake, on_closed);
    }
}

bool tasks_open(struct tasks *tasks, uv_loop_t *loop, size_t threads, struct error *error)
{
    tasks->lock = (uv_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    tasks->has_work = (uv_cond_t)PTHREAD_COND_INITIALIZER;
    int status = 0;
    while (status == 0 && tasks->thread_count < threads) {
        status = uv_thread_create(&tasks->threads[tasks->thread_count], run_thread, tasks);
        tasks->thread_count += status == 0;
    }
    if (status == 0)
        status = uv_async_init(loop, &tasks->wake, on_wake);
    if (status == 0)
        return true;
    join_threads(tasks);
    return fail(error, ERROR_UNAVAILABLE, "cannot start a thread: %s", uv_strerror(status));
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
