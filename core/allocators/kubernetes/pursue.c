#include "allocators/kubernetes/pursue.h"

#include <inttypes.h>

#include "allocators/kubernetes/resize.h"
#include "allocators/kubernetes/template.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"

/* Past the timeout that the API server was given, for a write that it had just committed. */
#define LANDING_GRACE_MS SECOND_MS

static int64_t now_ms(const struct member *member)
{
    return chores_now(&member->fleet->chores);
}

static const struct executor *confirm(const struct member *member, enum action_kind kind)
{
    const struct engine *engine = fleet_engine(member->fleet);
    return engine ? engine_confirm_action(engine, kind, member->app, member->id,
                                          member->hold_generation)
                  : NULL;
}

const struct executor *member_confirm_launch(const struct member *member)
{
    return member->wish == WISH_LAUNCH ? confirm(member, ACTION_LAUNCH) : NULL;
}

/* ---- Reading the pod by its name ---- */

static bool is_its_pod(const struct member *member, const json_t *pod)
{
    if (member_has_pod(member))
        return text_equal(kube_text(pod, "metadata.uid"), member->pod.uid);
    return text_equal(object_label(pod, LABEL_INSTANCE),
                      host_instance(member->fleet->allocator.host)) &&
           text_equal(object_label(pod, LABEL_APP), member->app) &&
           text_equal(object_label(pod, LABEL_EXECUTOR), member->id);
}

static void meet_other_pod(struct member *member, const json_t *pod)
{
    const struct fleet_style *style = member->fleet->style;
    char message[384];
    if (style->pod_seen)
        style->pod_seen(member->fleet, pod, false);
    if (style->names_pods && member_awaits_pod(member))
        member_refuse(member, text_format(message, sizeof message,
                                          "another pod is named %s; give the template a name of "
                                          "its own",
                                          member->name));
}

static void on_pod_read(struct chore *chore, const struct kube_reply *reply)
{
    struct member *member = member_of(chore);
    if (!reply->ok && !reply_says_missing(reply)) {
        log_warn("kubernetes: cannot read pod %s/%s: %s", member->namespace, member->name,
                 reply->message);
        chore_retry(chore);
        return;
    }
    member->unsure = false;
    if (reply->ok && is_its_pod(member, reply->body)) {
        member_take_pod(member, reply->body);
    } else if (member_has_pod(member)) {
        member_end_deleted(member);
    } else {
        if (reply->ok)
            meet_other_pod(member, reply->body);
        chore_schedule(chore, 0);
    }
}

static void read_pod(struct member *member)
{
    char path[KUBE_PATH_MAX];
    member->unsure = true;
    chore_send(&member->chore,
               &(struct errand){.path = member_path(member, path), .done = on_pod_read});
}

/* ---- Getting a pod ---- */

static bool is_launch_wanted(struct chore *chore)
{
    struct member *member = member_of(chore);
    if (!member_confirm_launch(member))
        return false;
    member->sent_ms = now_ms(member);
    return true;
}

static void on_pod_requested(struct chore *chore, const struct kube_reply *reply)
{
    struct member *member = member_of(chore);
    bool names_pods = member->fleet->style->names_pods;
    int status = reply->status;
    if (reply->ok) {
        member_take_pod(member, reply->body);
        return;
    }
    if (reply->uncertain)
        member->lands_by_ms =
            member->sent_ms + kube_timeout_ms(chore->chores->kube) + LANDING_GRACE_MS;
    /* A controller's pod that was not taken must be offered again. */
    member->unsure = status == 409 || !names_pods;
    if (!kube_may_pass(status) && status != 409 && (status != 404 || names_pods)) {
        member_refuse(member, reply->message);
    } else if (reply->withdrawn) {
        chore_schedule(chore, 0);
    } else {
        member_explain(member, reply->message);
        chore_retry(chore);
    }
}

void member_request_pod(struct member *member, enum kube_verb verb, const char *name, json_t *body)
{
    char path[KUBE_PATH_MAX], timeout[32];
    text_format(member->name, sizeof member->name, "%s", name);
    /* The API server gives up when we do, which bounds the doubt about a lost answer. */
    kube_path(path, CORE_API, member->namespace, "pods", verb == KUBE_CREATE ? NULL : name);
    kube_path_query(path, "timeout",
                    text_format(timeout, sizeof timeout, "%" PRId64 "ms",
                                kube_timeout_ms(member->fleet->chores.kube)));
    chore_send(&member->chore, &(struct errand){.verb = verb,
                                                .path = path,
                                                .body = body,
                                                .wanted = is_launch_wanted,
                                                .done = on_pod_requested});
}

/* ---- Removing the pod ---- */

static bool is_removal_wanted(struct chore *chore)
{
    const struct member *member = member_of(chore);
    /* A pod that was disrupted and not deleted may live on, by a sidecar or a restart. */
    bool is_leftover = member->pod.taking && member->pod.has_exited;
    if (member->wish == WISH_DISCARD || member->pod.state == POD_SPENT || is_leftover ||
        pod_has_ended(member->pod.state))
        return fleet_engine(member->fleet);
    if (member->wish == WISH_CANCEL)
        return member->pod.state != POD_RUNNING && confirm(member, ACTION_CANCEL);
    return member->wish == WISH_REMOVE && confirm(member, ACTION_REMOVE);
}

static void on_pod_deleted(struct chore *chore, const struct kube_reply *reply)
{
    struct member *member = member_of(chore);
    if (reply_says_missing(reply)) {
        member_end_deleted(member);
    } else if (reply->ok && is_its_pod(member, reply->body)) {
        member->pod.terminating = true;
        member_take_pod(member, reply->body);
    } else if (!reply->withdrawn) {
        if (!reply->ok && reply->status != 409)
            log_warn("kubernetes: cannot delete pod %s/%s: %s", member->namespace, member->name,
                     reply->message);
        member->unsure = true; /* it has changed, or is another */
        chore_retry(chore);
    }
}

/* A cancel names the version too, so that it fails if the pod has started since. */
static void delete_pod(struct member *member)
{
    char path[KUBE_PATH_MAX];
    const char *version = member->wish == WISH_CANCEL ? member->pod.version : NULL;
    json_t *options =
        pod_delete_options(member->fleet, member->pod.uid, version, member->pod.grace_s);
    chore_send(&member->chore, &(struct errand){.verb = KUBE_DELETE,
                                                .path = member_path(member, path),
                                                .body = options,
                                                .wanted = is_removal_wanted,
                                                .done = on_pod_deleted});
}

/* ---- The next step ---- */

/* Whether the time has come; if not, the member is due again then. */
static bool has_come(struct member *member, int64_t at_ms)
{
    if (at_ms > now_ms(member))
        chore_schedule(&member->chore, at_ms - now_ms(member));
    return at_ms <= now_ms(member);
}

static void pursue_without_pod(struct member *member)
{
    if (member_awaits_pod(member)) {
        member->fleet->style->launch(member);
    } else if (member->lands_by_ms) {
        if (has_come(member, member->lands_by_ms)) {
            member->lands_by_ms = 0;
            read_pod(member);
        }
    } else if (member->refusal) {
        member_end(member, OBSERVED_FAILED, member->refusal);
    } else {
        member_end(member, OBSERVED_EXITED, "it had no pod");
    }
}

static void pursue_with_pod(struct member *member)
{
    bool is_kept = pod_has_ended(member->pod.state) && member->wish != WISH_DISCARD &&
                   !has_come(member, member->pod.ended_ms + member->fleet->retention_ms);
    if (!member->pod.terminating && !is_kept && is_removal_wanted(&member->chore))
        delete_pod(member);
    else if (member->resize && member_is_alive(member))
        resize_pursue(member);
    if (!member->chore.call && !member->pod.watched && has_come(member, member->poll_ms))
        read_pod(member);
}

void member_pursue(struct chore *chore)
{
    struct member *member = member_of(chore);
    if (member->unsure)
        read_pod(member);
    else if (member_has_pod(member))
        pursue_with_pod(member);
    else
        pursue_without_pod(member);
}
