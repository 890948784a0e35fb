/* Runs the writes of one load or commit: a bounded number at a time, round by round. */
#include <stdlib.h>

#include "stores/kubernetes/internal.h"

enum { STEPS_RUNNING_MAX = 16, STEP_TRIES = 3 };

static void step_destroy(struct step *step)
{
    kube_cancel(step->call);
    if (step->object) {
        step->object->writing = false;
        upkeep_wake(step->object);
    }
    list_remove(&step->link);
    g_free(step);
}

static void drop_steps(struct list *steps)
{
    list_each (step, steps, struct step, link)
        step_destroy(step);
}

static struct step *next_step(struct kube_store *store)
{
    for (int round = 0; round < ROUNDS; round++)
        if (store->rounds[round].first)
            return container_of(store->rounds[round].first, struct step, link);
    return NULL;
}

static void finish(struct kube_store *store)
{
    struct error outcome = store->outcome;
    drop_steps(&store->running);
    for (int round = 0; round < ROUNDS; round++)
        drop_steps(&store->rounds[round]);
    store->work = WORK_NONE;
    store->outcome.kind = ERROR_NONE;
    store->loaded = !outcome.kind;
    if (!outcome.kind)
        lease_is_held(store->lease); /* a leader that slept past its time answers nobody */
    upkeep_schedule(store);
    store_done(store->host, outcome.kind ? &outcome : NULL);
}

static void advance(uv_timer_t *timer)
{
    struct kube_store *store = timer->data;
    if (!store->running.count && next_step(store))
        store->round = next_step(store)->link.list;
    while (!store->outcome.kind && store->running.count < STEPS_RUNNING_MAX && store->round &&
           store->round->first) {
        struct step *step = container_of(store->round->first, struct step, link);
        list_append(&store->running, &step->link);
        step->start(step);
    }
    if (store->outcome.kind || (!store->running.count && !next_step(store)))
        finish(store);
}

void work_run(struct kube_store *store)
{
    if (store->work != WORK_NONE)
        uv_timer_start(&store->work_timer, advance, 0, 0);
}

void work_fail(struct kube_store *store, const struct error *error)
{
    if (store->work != WORK_NONE && !store->outcome.kind)
        store->outcome = *error;
    work_run(store);
}

void work_fail_memory(struct kube_store *store)
{
    struct error error;
    error_set(&error, ERROR_UNAVAILABLE, "out of memory");
    work_fail(store, &error);
}

struct step *work_add(struct kube_store *store, enum round round, void (*start)(struct step *))
{
    struct step *step = calloc(1, sizeof *step);
    if (!step) {
        work_fail_memory(store);
        return NULL;
    }
    *step = (struct step){.store = store, .start = start};
    list_append(&store->rounds[round], &step->link);
    return step;
}

static void on_reply(void *context, const struct kube_reply *reply)
{
    struct step *step = context;
    step->call = NULL;
    step->done(step, reply);
}

void step_send(struct step *step, enum kube_verb verb, const char *path, json_t *body,
               void (*done)(struct step *step, const struct kube_reply *reply))
{
    struct kube_request request = {.verb = verb,
                                   .path = path,
                                   .tries = STEP_TRIES,
                                   .urgent = true,
                                   .done = on_reply,
                                   .context = step};
    step->done = done;
    if (!(step->call = store_send(step->store, request, body)))
        work_fail_memory(step->store);
}

void step_done(struct step *step)
{
    work_run(step->store);
    step_destroy(step);
}

void step_fail(struct step *step, const char *what, const struct kube_reply *reply)
{
    struct error error;
    error_set(&error, ERROR_UNAVAILABLE, "cannot write %s: %s", what, reply->message);
    work_fail(step->store, &error);
}
