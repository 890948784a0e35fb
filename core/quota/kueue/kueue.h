/* Kueue as the admitter of the queues that name a LocalQueue.
 *
 * Each profile asks for its target through Workloads, one for each increment, and its quota in the
 * engine is what Kueue has admitted of them. Quota goes back to Kueue only after the engine has
 * stored that it may not use it, and only for executors that are gone. All of its state is read
 * back from the Workloads and the pods. */
#pragma once

#include "engine/engine.h"
#include "host/config.h"
#include "net/kube/kube.h"

/* The keys of a queue's `kueue` table. */
extern const struct option_spec kueue_options[];

struct kueue_host {
    uv_loop_t *loop;
    struct kube *kube;
    const struct engine *engine;
    const char *instance;
    void (*wake)(void *context); /* asks for a pass */
    void *context;
};

bool kueue_is_configured(const struct settings *settings);

/* The `kueue` table that applies to the app, or NULL. */
const json_t *kueue_settings(const struct config *config, const struct app *app);

/* Starts to list. One is made for each loaded engine. NULL for want of memory. */
struct kueue *kueue_create(const struct kueue_host *host);

/* Leaves the Workloads as they are. It frees itself once its handles have closed. Takes NULL. */
void kueue_close(struct kueue *kueue);

/* In each pass, before engine_decide(): sets the quotas, and evicts. */
void kueue_plan(struct kueue *kueue, struct engine *engine, const struct config *config);

/* The app changed and is stored. */
void kueue_app_changed(struct kueue *kueue, const struct app *app, const struct config *config);

/* Every app is to be looked at again. */
void kueue_review_all(struct kueue *kueue);

/* After each pass that was stored: makes, edits and deletes Workloads. */
void kueue_act(struct kueue *kueue, const struct engine *engine, const struct config *config);

/* Puts the executor's pod under one of its Workloads, with that one's node labels and tolerations.
 * False if it cannot yet: no pod may be made then. */
bool kueue_place_pod(struct kueue *kueue, const struct executor *executor, json_t *pod);
