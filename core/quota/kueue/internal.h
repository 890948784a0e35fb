/* What the files of the Kueue admitter share. */
#pragma once

#include "net/kube/labels.h"
#include "net/kube/watches.h"
#include "quota/kueue/kueue.h"

#define KUEUE_API_VERSION "kueue.x-k8s.io/v1beta2"
#define KUEUE_API "/apis/" KUEUE_API_VERSION
#define POD_SET "executor"

#define WORKLOAD_LABEL OWN_PREFIX "workload" /* on a pod */

struct workload {
    struct link link;   /* in its claim, oldest first */
    json_t *json;       /* as last seen */
    bool gone, deleted; /* the second: Damper has asked for that */

    /* As of the last plan. */
    bool counted; /* it was admitted, and `keep` is part of the quota */
    bool leaving; /* evicted or deleted: it goes when its executors have */
    int keep;     /* the executors that it pays for; it only falls */
    int taken, started;
};

/* What one profile has of Kueue. */
struct claim {
    struct kueue *kueue;
    char *app, *profile;
    struct node by_key;
    struct link queued;
    struct list workloads;
    json_t *seats; /* the name of each live executor's Workload, by the executor's id */

    int ask, ask_least; /* what its pending Workload should ask for */
    struct kube_call *call;
    char subject[64];  /* the Workload of the call */
    int64_t resume_ms; /* it sends nothing before */
    char *failure;
};

enum listing { LISTING_WORKLOADS = 1, LISTING_FLAVORS = 2, LISTING_PODS = 4 };

struct kueue {
    struct kueue_host host;
    uv_timer_t timer;
    struct kube_watches *workloads, *pods;
    struct kube_watch *flavor_watch;
    json_t *flavors;   /* the spec of each, by name */
    unsigned unlisted; /* the listings that have not ended */
    char *failure;     /* why not */
    bool review_all;

    struct tree claims;
    struct list stale, planned, resting; /* claims that wait for a plan, to act, or for time */
};

/* ---- kueue.c ---- */

void claim_destroy(struct claim *claim);
void claim_touch(struct claim *claim);

/* It is looked at again after a pause. */
void claim_rest(struct claim *claim);

/* ---- workload.c ---- */

bool workload_observe(struct claim *claim, json_t *json);
struct workload *workload_find(const struct claim *claim, const char *name);
void workload_destroy(struct workload *workload);

const char *workload_name(const struct workload *workload);
int workload_asked(const struct workload *workload, const char *field); /* "count" or "minCount" */

/* The executors that Kueue charges it for. */
int workload_held(const struct workload *workload);

/* Why it must give its quota up, or NULL. */
const char *workload_eviction(const struct workload *workload);

json_t *workload_render(const struct claim *claim, const struct profile *profile,
                        const json_t *settings);

/* ---- placement.c ---- */

bool workload_flavors_are_known(const struct kueue *kueue, const struct workload *workload);
bool workload_place_pod(const struct claim *claim, const struct workload *workload, json_t *pod);

/* ---- plan.c and act.c ---- */

void claim_plan(struct claim *claim, struct engine *engine, const struct config *config);

/* Gives each live executor a place in a Workload, as far as there are any. */
void claim_seat(struct claim *claim, const struct profile *profile);
struct workload *claim_workload_of(const struct claim *claim, const struct executor *executor);

/* `profile` is NULL if the app is no longer known. It may destroy the claim. */
void claim_act(struct claim *claim, const struct profile *profile, const json_t *settings);
