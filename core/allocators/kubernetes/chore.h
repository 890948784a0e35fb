/* Level-triggered work against the API server. A chore's run() looks at how things stand and sends
 * at most one request; whatever changes, the chore is simply made due again. */
#pragma once

#include "base/tree.h"
#include "net/kube/kube.h"

struct chores {
    uv_timer_t timer;
    struct kube *kube;
    struct tree due;
    size_t calls; /* under way; a bound on them keeps a large launch from filling the memory */
};

struct chore {
    struct chores *chores;
    void (*run)(struct chore *chore);

    struct node by_due;
    int64_t due_ms, pause_ms;
    bool came_due; /* during its call */
    struct kube_call *call;
    bool (*wanted)(struct chore *chore);
    void (*done)(struct chore *chore, const struct kube_reply *reply);
};

struct errand {
    enum kube_verb verb;
    const char *path;
    json_t *body;                        /* released by chore_send(); only a GET may have none */
    bool (*wanted)(struct chore *chore); /* as in kube_request */
    void (*done)(struct chore *chore, const struct kube_reply *reply);
};

/* The owner closes the timer, after stopping every chore. */
void chores_init(struct chores *chores, uv_loop_t *loop, struct kube *kube);

/* By the loop's clock. */
int64_t chores_now(const struct chores *chores);

/* Runs it after the delay, or sooner if it is due sooner; never during its call. */
void chore_schedule(struct chore *chore, int64_t delay_ms);

/* Runs it after a pause that doubles each time, until a write of its succeeds. */
void chore_retry(struct chore *chore);

/* Without the memory to send, it retries the chore. */
void chore_send(struct chore *chore, const struct errand *errand);

/* Cancels its call and its next run. It may then be freed, or scheduled again. */
void chore_stop(struct chore *chore);
