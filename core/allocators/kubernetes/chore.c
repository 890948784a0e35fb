#include "allocators/kubernetes/chore.h"

#include "base/text.h"

enum { CALLS_MAX = 512, PAUSE_FIRST_MS = 100, PAUSE_MAX_MS = 15000 };

static void on_timer(uv_timer_t *timer);

void chores_init(struct chores *chores, uv_loop_t *loop, struct kube *kube)
{
    *chores = (struct chores){.kube = kube};
    uv_timer_init(loop, &chores->timer);
}

int64_t chores_now(const struct chores *chores)
{
    return (int64_t)uv_now(chores->timer.loop);
}

static struct chore *next_chore(const struct chores *chores)
{
    return chores->calls < CALLS_MAX ? owner_of(tree_first(&chores->due), struct chore, by_due)
                                     : NULL;
}

static void set_timer(struct chores *chores)
{
    const struct chore *next = next_chore(chores);
    if (!next)
        return;
    int64_t wait_ms = next->due_ms - chores_now(chores);
    uv_timer_start(&chores->timer, on_timer, wait_ms > 0 ? (uint64_t)wait_ms : 0, 0);
}

static void on_timer(uv_timer_t *timer)
{
    struct chores *chores = container_of(timer, struct chores, timer);
    for (struct chore *chore;
         (chore = next_chore(chores)) && chore->due_ms <= chores_now(chores);) {
        tree_remove(&chore->by_due);
        if (chore->call)
            chore->came_due = true;
        else
            chore->run(chore);
    }
    set_timer(chores);
}

static int compare_due(const void *due_ms, const struct node *node)
{
    return COMPARE(*(const int64_t *)due_ms, container_of(node, struct chore, by_due)->due_ms);
}

void chore_schedule(struct chore *chore, int64_t delay_ms)
{
    int64_t due_ms = chores_now(chore->chores) + delay_ms;
    if (chore->by_due.tree && chore->due_ms <= due_ms)
        return;
    chore->due_ms = due_ms;
    tree_insert(&chore->chores->due, &chore->by_due, &due_ms, compare_due);
    set_timer(chore->chores);
}

void chore_retry(struct chore *chore)
{
    chore->pause_ms = chore->pause_ms ? chore->pause_ms * 2 : PAUSE_FIRST_MS;
    if (chore->pause_ms > PAUSE_MAX_MS)
        chore->pause_ms = PAUSE_MAX_MS;
    tree_remove(&chore->by_due);
    chore_schedule(chore, chore->pause_ms);
}

static void forget_call(struct chore *chore)
{
    chore->call = NULL;
    chore->came_due = false;
    chore->chores->calls--;
    set_timer(chore->chores);
}

static bool is_wanted(void *context)
{
    struct chore *chore = context;
    return !chore->wanted || chore->wanted(chore);
}

static void on_reply(void *context, const struct kube_reply *reply)
{
    struct chore *chore = context;
    if (chore->came_due)
        chore_schedule(chore, 0);
    forget_call(chore);
    chore->done(chore, reply);
}

static void on_write_reply(void *context, const struct kube_reply *reply)
{
    if (reply->ok)
        ((struct chore *)context)->pause_ms = 0;
    on_reply(context, reply);
}

void chore_send(struct chore *chore, const struct errand *errand)
{
    struct kube_request request = {
        .verb = errand->verb,
        .path = errand->path,
        .body = errand->body,
        .wanted = is_wanted,
        .done = errand->verb == KUBE_GET ? on_reply : on_write_reply,
        .context = chore,
    };
    chore->wanted = errand->wanted;
    chore->done = errand->done;
    if (errand->body || errand->verb == KUBE_GET)
        chore->call = kube_send(chore->chores->kube, &request);
    json_decref(errand->body);
    if (chore->call)
        chore->chores->calls++;
    else
        chore_retry(chore);
}

void chore_stop(struct chore *chore)
{
    tree_remove(&chore->by_due);
    if (!chore->call)
        return;
    kube_cancel(chore->call);
    forget_call(chore);
}
