/* Moves one profile's Workloads toward the plan, a request at a time. */
#include <time.h>

#include "base/text.h"
#include "base/units.h"
#include "quota/kueue/internal.h"

#define PAUSE_MS (2 * SECOND_MS)

typedef void reply_handler(void *claim, const struct kube_reply *reply);

static int64_t now_ms(const struct claim *claim)
{
    return (int64_t)uv_now(claim->kueue->host.loop);
}

static void end_call(struct claim *claim, const struct kube_reply *reply)
{
    struct workload *subject = workload_find(claim, claim->subject);
    bool vanished = subject && reply_says_missing(reply), raced = subject && reply->status == 409;
    claim->call = NULL;
    if (vanished)
        subject->gone = true;
    bool failed = !reply->ok && !vanished && !raced;
    text_set(&claim->failure, failed ? reply->message : NULL);
    if (failed || raced)
        claim->resume_ms = now_ms(claim) + (failed ? PAUSE_MS : 1);
    claim_touch(claim);
}

static void on_written(void *claim, const struct kube_reply *reply)
{
    if (reply->ok)
        workload_observe(claim, reply->body);
    end_call(claim, reply);
}

static void on_deleted(void *context, const struct kube_reply *reply)
{
    struct claim *claim = context;
    struct workload *subject = workload_find(claim, claim->subject);
    if (subject && reply->ok) {
        if (subject->leaving) /* whoever evicted it goes first */
            claim->resume_ms = now_ms(claim) + PAUSE_MS;
        subject->deleted = true;
    }
    end_call(claim, reply);
}

/* Takes the body. */
static void send_request(struct claim *claim, enum kube_verb verb, const char *path, json_t *body)
{
    struct kube_request request = {.verb = verb,
                                   .path = path,
                                   .body = body,
                                   .tries = 1,
                                   .done = verb == KUBE_DELETE ? on_deleted : on_written,
                                   .context = claim};
    claim->call = body ? kube_send(claim->kueue->host.kube, &request) : NULL;
    json_decref(body);
    if (!claim->call)
        claim_rest(claim);
}

static void change(struct claim *claim, const struct workload *workload, enum kube_verb verb,
                   const char *subresource, json_t *body)
{
    char name[128], path[KUBE_PATH_MAX];
    text_format(claim->subject, sizeof claim->subject, "%s", workload_name(workload));
    text_format(name, sizeof name, "%s%s", claim->subject, subresource);
    kube_path(path, KUEUE_API, kube_text(workload->json, "metadata.namespace"), "workloads", name);
    send_request(claim, verb, path, body);
}

static void delete_workload(struct claim *claim, const struct workload *workload)
{
    change(
        claim, workload, KUBE_DELETE, "",
        json_pack("{s:{s:s}}", "preconditions", "uid", kube_text(workload->json, "metadata.uid")));
}

/* A merge patch that applies only to the Workload as it was seen. Takes the value. */
static json_t *patch_of(const struct workload *workload, const char *section, const char *key,
                        json_t *value)
{
    return json_pack("{s:{s:s}, s:{s:o}}", "metadata", "resourceVersion",
                     kube_text(workload->json, "metadata.resourceVersion"), section, key, value);
}

static void give_back(struct claim *claim, const struct workload *workload)
{
    json_t *pods = json_pack("[{s:s, s:i}]", "name", POD_SET, "count",
                             workload_asked(workload, "count") - workload->keep);
    change(claim, workload, KUBE_MERGE_PATCH, "/status",
           patch_of(workload, "status", "reclaimablePods", pods));
}

/* Without it, a Kueue that waits for pods evicts the Workload after its time-out. Executors do not
 * need each other, so the first that starts is enough: one that finds no node must not cost the
 * others their work. */
static void report_ready(struct claim *claim, const struct workload *workload)
{
    struct kube_time now = kube_time(time(NULL) * SECOND_MS);
    json_t *ready =
        json_pack("{s:s, s:s, s:s, s:s, s:s}", "type", "PodsReady", "status", "True", "reason",
                  "Started", "message", "An executor has started", "lastTransitionTime", now.text);
    json_t *conditions = json_copy(kube_field(workload->json, "status.conditions"));
    if (json_array_append_new(conditions, ready) != 0) {
        json_decref(conditions);
        conditions = NULL;
    }
    change(claim, workload, KUBE_MERGE_PATCH, "/status",
           patch_of(workload, "status", "conditions", conditions));
}

/* Editing keeps its place in Kueue's line. */
static void ask_anew(struct claim *claim, const struct workload *workload)
{
    json_t *pod_sets = json_deep_copy(kube_field(workload->json, "spec.podSets"));
    json_t *counts = json_pack("{s:i, s:i}", "count", claim->ask, "minCount", claim->ask_least);
    if (json_object_update_new(json_array_get(pod_sets, 0), counts) != 0) {
        json_decref(pod_sets);
        pod_sets = NULL;
    }
    change(claim, workload, KUBE_MERGE_PATCH, "", patch_of(workload, "spec", "podSets", pod_sets));
}

/* These two say whether there was something to do. */
static bool tend_admitted(struct claim *claim, const struct workload *workload)
{
    if (!workload->keep && !workload->taken)
        delete_workload(claim, workload);
    else if (!workload->leaving && workload->keep < workload_held(workload))
        give_back(claim, workload);
    else if (!workload->leaving && workload->started &&
             !kube_condition(workload->json, "PodsReady"))
        report_ready(claim, workload);
    else
        return false;
    return true;
}

static bool tend_pending(struct claim *claim, const struct workload *workload, bool is_wanted)
{
    int least = workload_asked(workload, "minCount");
    bool differs =
        workload_asked(workload, "count") != claim->ask || (least && least != claim->ask_least);
    if (!is_wanted)
        delete_workload(claim, workload);
    else if (differs && !kube_field(workload->json, "status.admission"))
        ask_anew(claim, workload);
    else
        return false;
    return true;
}

static void create_workload(struct claim *claim, const struct profile *profile,
                            const json_t *settings)
{
    char path[KUBE_PATH_MAX];
    *claim->subject = '\0';
    send_request(claim, KUBE_CREATE,
                 kube_path(path, KUEUE_API, profile->app->namespace, "workloads", NULL),
                 workload_render(claim, profile, settings));
}

void claim_act(struct claim *claim, const struct profile *profile, const json_t *settings)
{
    if (claim->call)
        return;
    if (now_ms(claim) < claim->resume_ms) {
        claim_rest(claim);
        return;
    }
    bool asks = claim->ask > 0 && profile && settings, evicting = false;
    list_each (workload, &claim->workloads, struct workload, link) {
        if (workload->gone && workload->leaving) {
            workload_destroy(workload);
        } else if (workload->deleted) {
            continue;
        } else if (workload->counted || workload->leaving) {
            evicting |= workload->leaving;
            if (tend_admitted(claim, workload))
                return;
        } else {
            bool is_wanted = asks && text_equal(kube_text(workload->json, "spec.queueName"),
                                                kube_text(settings, "local_queue"));
            if (tend_pending(claim, workload, is_wanted))
                return;
            asks = false;
        }
    }
    if (asks && !evicting)
        create_workload(claim, profile, settings);
    else if (!claim->workloads.count && !json_object_size(claim->seats))
        claim_destroy(claim);
}
