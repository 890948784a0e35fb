/* A member's record, and what the engine is told of it. pursue.c has what is done about it. */
#include "allocators/kubernetes/member.h"

#include <stdlib.h>
#include <string.h>

#include "allocators/kubernetes/pursue.h"
#include "allocators/kubernetes/resize.h"
#include "base/text.h"

/* The watch normally tells of a new pod at once. */
enum { UNWATCHED_MS = 5000 };

struct key {
    const char *app, *id;
};

static int compare_key(const void *key, const struct node *node)
{
    const struct key *a = key;
    const struct member *b = container_of(node, struct member, by_key);
    int order = strcmp(a->app, text_or_empty(b->app));
    return order ? order : strcmp(a->id, text_or_empty(b->id));
}

static int compare_uid(const void *uid, const struct node *node)
{
    return strcmp(uid, container_of(node, struct member, by_uid)->pod.uid);
}

struct member *member_find(const struct fleet *fleet, const char *app, const char *id)
{
    struct key key = {text_or_empty(app), text_or_empty(id)};
    return owner_of(tree_find(&fleet->members, &key, compare_key), struct member, by_key);
}

struct member *member_of_pod(const struct fleet *fleet, const json_t *pod)
{
    const char *uid = text_or_empty(kube_text(pod, "metadata.uid"));
    return owner_of(tree_find(&fleet->pods_held, uid, compare_uid), struct member, by_uid);
}

static struct member *if_of_app(const struct node *node, const char *app)
{
    struct member *member = owner_of(node, struct member, by_key);
    return member && text_equal(member->app, app) ? member : NULL;
}

struct member *member_first(const struct fleet *fleet, const char *app)
{
    return if_of_app(tree_after(&fleet->members, &(struct key){app, ""}, compare_key), app);
}

struct member *member_next(const struct member *member)
{
    return if_of_app(tree_next(&member->by_key), member->app);
}

bool member_is_alive(const struct member *member)
{
    return member_has_pod(member) && !member->pod.terminating && !pod_has_ended(member->pod.state);
}

bool member_awaits_pod(const struct member *member)
{
    return !member_has_pod(member) && member->wish == WISH_LAUNCH && !member->refusal;
}

char *member_path(const struct member *member, char out[KUBE_PATH_MAX])
{
    return kube_path(out, CORE_API, member->namespace, "pods", member->name);
}

struct member *member_create(struct fleet *fleet, const char *app, const char *id,
                             const char *profile, const char *namespace)
{
    struct member *member = calloc(1, sizeof *member);
    if (!member)
        return NULL;
    member->fleet = fleet;
    member->chore = (struct chore){.chores = &fleet->chores, .run = member_pursue};
    if (!text_set(&member->app, app) || !text_set(&member->id, id) ||
        !text_set(&member->profile, profile) || !text_set(&member->namespace, namespace)) {
        member_destroy(member);
        return NULL;
    }
    tree_insert(&fleet->members, &member->by_key, &(struct key){app, id}, compare_key);
    return member;
}

void member_destroy(struct member *member)
{
    char *texts[] = {
        member->app,     member->id,          member->profile,  member->namespace,
        member->refusal, member->pod.message, member->pod.node, member->pod.resize_message};
    chore_stop(&member->chore);
    tree_remove(&member->by_key);
    tree_remove(&member->by_uid);
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_free(texts[i]);
    g_free(member->pod.log);
    g_free(member->pod.taking);
    g_free(member->resize);
    g_free(member);
}

static void tell_style(struct member *member)
{
    if (member->fleet->style->member_changed)
        member->fleet->style->member_changed(member);
}

static void touch(struct member *member)
{
    chore_schedule(&member->chore, 0);
    tell_style(member);
}

/* ---- Telling the engine ---- */

/* Once somebody takes its pod, whatever else is seen of the pod follows from that. */
static void observe(struct member *member, enum observation_kind kind, const char *message)
{
    struct observation seen = {.kind = kind,
                               .app = member->app,
                               .executor = member->id,
                               .message = message,
                               .log = member->pod.log,
                               .host = member->pod.node};
    if (member->pod.taking) {
        bool has_ended = kind == OBSERVED_EXITED || kind == OBSERVED_FAILED;
        seen.kind = has_ended ? OBSERVED_EXITED : OBSERVED_STOPPING;
        seen.taken_by = "kubernetes";
        seen.message = member->pod.taking;
    }
    fleet_observe(member->fleet, &seen);
}

/* NULL if the engine does not know it. */
static const struct executor *executor_of(const struct member *member)
{
    const struct app *app = fleet_app(member->fleet, member->app);
    return app ? app_executor(app, member->id) : NULL;
}

/* For the first sign of its pod's deletion. Deleting a pod whose executor has exited takes nothing.
 */
static void note_deletion(struct member *member)
{
    bool had_ended = member->pod.has_exited || pod_has_ended(member->pod.state);
    if (!member->pod.taking && !had_ended && !executor_is_unwanted(executor_of(member)))
        text_set(&member->pod.taking, "its pod was deleted by somebody other than Damper");
}

void member_end_deleted(struct member *member)
{
    if (!member->pod.terminating)
        note_deletion(member);
    member_end(member, OBSERVED_EXITED, "its pod was deleted");
}

void member_end(struct member *member, enum observation_kind kind, const char *message)
{
    observe(member, kind, message);
    tell_style(member);
    member_destroy(member);
}

void member_explain(struct member *member, const char *message)
{
    if (!text_equal(member->pod.message, message) && text_set(&member->pod.message, message))
        observe(member, OBSERVED_PENDING, message);
}

/* An executor that exits before its driver has met it failed, whatever its exit code. */
static bool has_served(const struct member *member)
{
    const struct executor *executor = executor_of(member);
    return executor && executor->registered;
}

static void report(struct member *member)
{
    static const enum observation_kind kinds[] = {
        [POD_PENDING] = OBSERVED_PENDING,  [POD_RUNNING] = OBSERVED_STARTED,
        [POD_SPENT] = OBSERVED_STOPPING,   [POD_FAULTY] = OBSERVED_FAULTY,
        [POD_COMPLETED] = OBSERVED_EXITED, [POD_FAILED] = OBSERVED_FAILED,
    };
    enum pod_state state = member->pod.state;
    if (member->pod.terminating)
        observe(member, pod_has_ended(state) ? OBSERVED_EXITED : OBSERVED_STOPPING,
                "its pod was deleted");
    else if (state == POD_PENDING && member->pod.is_gated)
        observe(member, OBSERVED_QUEUED, member->pod.message);
    else if (state == POD_SPENT && !has_served(member))
        observe(member, OBSERVED_FAULTY, member->pod.message);
    else
        observe(member, kinds[state], member->pod.message);
}

/* ---- News of its pod ---- */

static void attach_pod(struct member *member, const json_t *pod)
{
    text_format(member->pod.uid, sizeof member->pod.uid, "%s",
                text_or_empty(kube_text(pod, "metadata.uid")));
    text_format(member->name, sizeof member->name, "%s",
                text_or_empty(kube_text(pod, "metadata.name")));
    tree_insert(&member->fleet->pods_held, &member->by_uid, member->pod.uid, compare_uid);
    chore_stop(&member->chore); /* whatever it asked has been answered */
    text_set(&member->refusal, NULL);
    member->unsure = false;
    member->lands_by_ms = 0;
}

/* Answers and the watch overtake each other, so a pod's state is only ever taken forward. Returns
 * whether the engine should hear of it. */
static bool record_pod(struct member *member, const json_t *pod)
{
    struct pod_view view;
    int64_t generation = json_integer_value(kube_field(pod, "metadata.generation"));
    pod_read(pod, &view);
    bool is_news = view.terminating && !member->pod.terminating;
    /* A disruption that comes after the executor's own exit did not cause it. */
    if (view.disruption[0] && !member->pod.taking && !member->pod.has_exited)
        is_news |= text_set(&member->pod.taking, view.disruption);
    member->pod.has_exited |= view.has_exited;
    if (view.terminating && !member->pod.terminating)
        note_deletion(member);
    member->pod.terminating |= view.terminating;
    member->pod.grace_s = view.grace_s;
    text_format(member->pod.version, sizeof member->pod.version, "%s",
                text_or_empty(kube_text(pod, "metadata.resourceVersion")));
    if (generation < member->pod.generation || view.state < member->pod.state)
        return is_news;
    is_news |= view.state != member->pod.state || !text_equal(view.message, member->pod.message);
    is_news |= view.is_gated != member->pod.is_gated;
    member->pod.is_gated = view.is_gated;
    member->pod.generation = generation;
    member->pod.state = view.state;
    member->pod.applied = view.applied;
    member->pod.resize_infeasible = view.resize_infeasible;
    text_set(&member->pod.message, view.message);
    text_set(&member->pod.log, view.log);
    text_set(&member->pod.node, view.node);
    text_set(&member->pod.resize_message, view.resize_message);
    if (pod_has_ended(view.state) && !member->pod.ended_ms)
        member->pod.ended_ms = chores_now(&member->fleet->chores);
    return is_news;
}

void member_take_pod(struct member *member, const json_t *pod)
{
    bool is_first = !member_has_pod(member);
    if (is_first)
        attach_pod(member, pod);
    if (record_pod(member, pod) || is_first)
        report(member);
    member->poll_ms = chores_now(&member->fleet->chores) + UNWATCHED_MS;
    touch(member);
}

void member_see_pod(struct member *member, const json_t *pod)
{
    member->pod.watched = true;
    member_take_pod(member, pod);
}

void member_lose_pod(struct member *member, const json_t *pod)
{
    if (kube_text(pod, "metadata.deletionTimestamp")) {
        record_pod(member, pod);
        member_end_deleted(member);
        return;
    }
    /* A pod also leaves the watch when it loses its labels. */
    member->pod.watched = false;
    member->unsure = true;
    touch(member);
}

/* ---- Wishes ---- */

void member_act(struct member *member, const struct action *action)
{
    if (action->kind == ACTION_RESIZE) {
        resize_begin(member, action);
    } else {
        member->wish = action->kind == ACTION_LAUNCH   ? WISH_LAUNCH
                       : action->kind == ACTION_CANCEL ? WISH_CANCEL
                                                       : WISH_REMOVE;
        member->hold_generation = action->generation;
    }
    bool is_past = action->kind == ACTION_CANCEL ? member->pod.state != POD_PENDING
                                                 : pod_has_ended(member->pod.state);
    if (is_past)
        report(member);
    touch(member);
}

void member_discard(struct member *member)
{
    member->wish = WISH_DISCARD;
    touch(member);
}

void member_refuse(struct member *member, const char *message)
{
    if (text_set(&member->refusal, message))
        touch(member);
    else
        chore_retry(&member->chore);
}
