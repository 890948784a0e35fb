#include "allocators/kubernetes/group.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "allocators/kubernetes/gate.h"
#include "allocators/kubernetes/pursue.h"
#include "allocators/kubernetes/template.h"
#include "base/os/log.h"
#include "base/text.h"
#include <jansson.h>

/* Changes are gathered, so that an executor's end and its replacement make no write. */
enum { GATHER_MS = 100, LABEL_SIZE = 64 };

/* A pod behind the gate. */
struct vacancy {
    struct node node;
    char name[NAME_SIZE], uid[UID_SIZE], version[VERSION_SIZE];
};

struct group {
    struct groups *groups;
    struct node by_key;
    struct chore chore;
    char app[LABEL_SIZE], profile[LABEL_SIZE], namespace[LABEL_SIZE], name[LABEL_SIZE];
    bool obsolete; /* its app has ended */
    int desired;
    struct tree vacancies; /* the lowest ordinal first */

    struct {
        char uid[UID_SIZE]; /* "" while there is none */
        int64_t generation, replicas;
        char failure[384]; /* why it makes no pods */
    } controller;
};

struct key {
    const char *app, *profile;
};

static void reconcile(struct chore *chore);

static struct group *group_of(struct chore *chore)
{
    return container_of(chore, struct group, chore);
}

/* ---- The records ---- */

static int compare_key(const void *key, const struct node *node)
{
    const struct key *a = key;
    const struct group *b = container_of(node, struct group, by_key);
    int order = strcmp(a->app, b->app);
    return order ? order : strcmp(a->profile, b->profile);
}

static int compare_vacancy(const void *name, const struct node *node)
{
    const char *other = container_of(node, struct vacancy, node)->name;
    int order = COMPARE(strlen(name), strlen(other));
    return order ? order : strcmp(name, other);
}

static struct group *group_find(const struct groups *groups, const char *app, const char *profile)
{
    struct key key = {text_or_empty(app), text_or_empty(profile)};
    return owner_of(tree_find(&groups->by_key, &key, compare_key), struct group, by_key);
}

/* A StatefulSet's name must be under 53 bytes, so a hash (FNV-1a) stands for what is cut. */
static void group_choose_name(struct group *group)
{
    char whole[3 * LABEL_SIZE];
    uint64_t hash = UINT64_C(14695981039346656037);
    text_format(whole, sizeof whole, "%s/%s/%s",
                host_instance(group->groups->fleet->allocator.host), group->app, group->profile);
    for (const char *c = whole; *c; c++)
        hash = (hash ^ (unsigned char)*c) * UINT64_C(1099511628211);
    text_format(group->name, sizeof group->name, "%.38s-%012" PRIx64, group->app,
                hash & UINT64_C(0xffffffffffff));
}

/* Finds or makes it. NULL for want of memory, or if it is of another namespace. */
static struct group *group_get(struct groups *groups, const char *app, const char *profile,
                               const char *namespace)
{
    struct group *group = group_find(groups, app, profile);
    if (group)
        return text_equal(group->namespace, namespace) ? group : NULL;
    if (!app || !profile || !namespace || !(group = calloc(1, sizeof *group)))
        return NULL;
    const struct app *known = fleet_app(groups->fleet, app);
    group->groups = groups;
    group->chore = (struct chore){.chores = &groups->fleet->chores, .run = reconcile};
    group->obsolete = !known || app_has_ended(known);
    text_format(group->app, sizeof group->app, "%s", app);
    text_format(group->profile, sizeof group->profile, "%s", profile);
    text_format(group->namespace, sizeof group->namespace, "%s", namespace);
    group_choose_name(group);
    tree_insert(&groups->by_key, &group->by_key, &(struct key){app, profile}, compare_key);
    return group;
}

static struct group *group_of_object(struct groups *groups, const json_t *object)
{
    return group_get(groups, object_label(object, LABEL_APP), object_label(object, LABEL_PROFILE),
                     kube_text(object, "metadata.namespace"));
}

static void vacancy_destroy(struct vacancy *vacancy)
{
    tree_remove(&vacancy->node);
    g_free(vacancy);
}

static void group_destroy(struct group *group)
{
    tree_each (vacancy, &group->vacancies, struct vacancy, node)
        vacancy_destroy(vacancy);
    chore_stop(&group->chore);
    tree_remove(&group->by_key);
    g_free(group);
}

static void record_controller(struct group *group, const json_t *controller)
{
    const char *uid = text_or_empty(kube_text(controller, "metadata.uid"));
    int64_t generation = json_integer_value(kube_field(controller, "metadata.generation"));
    if (text_equal(uid, group->controller.uid) && generation < group->controller.generation)
        return;
    text_format(group->controller.uid, sizeof group->controller.uid, "%s", uid);
    group->controller.generation = generation;
    group->controller.replicas = json_integer_value(kube_field(controller, "spec.replicas"));
    text_format(group->controller.failure, sizeof group->controller.failure, "%s",
                text_or_empty(kube_text(kube_condition(controller, "ReplicaFailure"), "message")));
}

/* ---- The members ---- */

static struct member *next_in_group(const struct group *group, const struct member *after)
{
    struct member *member =
        after ? member_next(after) : member_first(group->groups->fleet, group->app);
    while (member && !text_equal(member->profile, group->profile))
        member = member_next(member);
    return member;
}

/* How many replicas keep the pod of this name. */
static int replicas_to_keep(const struct group *group, const char *pod)
{
    const char *dash = strrchr(pod, '-');
    long ordinal = dash && group->groups->kind->has_ordinals ? strtol(dash + 1, NULL, 10) : 0;
    return ordinal < EXECUTORS_MAX ? (int)ordinal + 1 : 1;
}

/* A Deployment that is scaled down before it has seen a pod's deletion removes a second pod, which
 * may be busy. It shows that it has seen every deletion by having replaced those pods. */
static bool may_pick_a_victim(const struct group *group, int alive)
{
    bool is_behind = alive + (int64_t)group->vacancies.count < group->controller.replicas;
    return !group->groups->kind->has_ordinals && alive > 0 && is_behind &&
           !group->controller.failure[0];
}

static int count_replicas(const struct group *group)
{
    int count = 0, alive = 0, least = 0;
    for (struct member *member = NULL; (member = next_in_group(group, member));) {
        if (!member_is_alive(member) && !member_awaits_pod(member))
            continue;
        int keeps = member_has_pod(member) || member->chore.call
                        ? replicas_to_keep(group, member->name)
                        : 0;
        least = keeps > least ? keeps : least;
        alive += member_is_alive(member);
        count++;
    }
    if (may_pick_a_victim(group, alive))
        least = (int)group->controller.replicas;
    return count > least ? count : least;
}

static struct vacancy *usable_vacancy(const struct group *group, const struct node *node)
{
    struct vacancy *vacancy = owner_of(node, struct vacancy, node);
    return vacancy && replicas_to_keep(group, vacancy->name) <= group->desired ? vacancy : NULL;
}

/* Wakes a waiting member for each vacancy, and tells the others why they wait. */
static void offer_vacancies(struct group *group)
{
    char message[512];
    struct vacancy *vacancy = usable_vacancy(group, tree_first(&group->vacancies));
    text_format(message, sizeof message, "%s %s has made no pod for it yet: %s",
                group->groups->kind->name, group->name,
                group->controller.failure[0] ? group->controller.failure : "see its events");
    for (struct member *member = NULL; (member = next_in_group(group, member));) {
        if (!member_awaits_pod(member) || member->chore.call || member->unsure ||
            !member_confirm_launch(member))
            continue;
        if (vacancy) {
            chore_schedule(&member->chore, 0);
            vacancy = usable_vacancy(group, tree_next(&vacancy->node));
        } else {
            member_explain(member, message);
        }
    }
}

/* ---- Writing the controller ---- */

static bool is_write_wanted(struct chore *chore)
{
    struct group *group = group_of(chore);
    return fleet_engine(group->groups->fleet) &&
           (group->obsolete || count_replicas(group) == group->desired);
}

static void fail_write(struct group *group, const struct kube_reply *reply)
{
    /* A failed test in a patch gives 422: the watch will bring the controller as it is now. */
    bool is_stale = reply->status == 409 ||
                    (group->controller.uid[0] && (reply->status == 404 || reply->status == 422));
    bool is_refused = !is_stale && !kube_may_pass(reply->status);
    if (!is_stale)
        log_warn("kubernetes: cannot write %s %s/%s: %s", group->groups->kind->name,
                 group->namespace, group->name, reply->message);
    for (struct member *member = NULL; (member = next_in_group(group, member));)
        if (is_refused && member_awaits_pod(member))
            member_refuse(member, reply->message);
    chore_retry(&group->chore);
}

static void on_written(struct chore *chore, const struct kube_reply *reply)
{
    if (reply->ok)
        record_controller(group_of(chore), reply->body);
    if (reply->ok || reply->withdrawn)
        chore_schedule(chore, 0);
    else
        fail_write(group_of(chore), reply);
}

static void on_deleted(struct chore *chore, const struct kube_reply *reply)
{
    if (reply->ok || reply_says_missing(reply))
        group_destroy(group_of(chore));
    else if (!reply->withdrawn)
        fail_write(group_of(chore), reply);
}

static void send_write(struct group *group, enum kube_verb verb, json_t *body)
{
    char path[KUBE_PATH_MAX];
    kube_path(path, APPS_API, group->namespace, group->groups->kind->plural,
              verb == KUBE_CREATE ? NULL : group->name);
    chore_send(&group->chore,
               &(struct errand){.verb = verb,
                                .path = path,
                                .body = body,
                                .wanted = is_write_wanted,
                                .done = verb == KUBE_DELETE ? on_deleted : on_written});
}

static json_t *new_controller(const struct group *group, const struct profile *profile)
{
    const struct allocator *allocator = &group->groups->fleet->allocator;
    const struct controller_kind *kind = group->groups->kind;
    json_t *metadata = template_metadata(allocator, profile);
    json_t *labels = json_object_get(metadata, "labels");
    json_t *controller =
        json_pack("{ss ss so s{si s{sO} so}}", "apiVersion", "apps/v1", "kind", kind->name,
                  "metadata", metadata, "spec", "replicas", group->desired, "selector",
                  "matchLabels", labels, "template", gate_template(allocator, profile));
    if (controller && json_object_set_new(metadata, "name", json_string(group->name)) == 0 &&
        json_object_update_new(json_object_get(controller, "spec"),
                               json_loads(kind->spec, 0, NULL)) == 0)
        return controller;
    json_decref(controller);
    return NULL;
}

/* A resourceVersion would fail at each change of the status; the generation is the spec's. */
static json_t *scaling_patch(const struct group *group)
{
    return json_pack("[{ss ss ss} {ss ss sI} {ss ss si}]", "op", "test", "path", "/metadata/uid",
                     "value", group->controller.uid, "op", "test", "path", "/metadata/generation",
                     "value", (json_int_t)group->controller.generation, "op", "add", "path",
                     "/spec/replicas", "value", group->desired);
}

static void reconcile(struct chore *chore)
{
    struct group *group = group_of(chore);
    const struct fleet *fleet = group->groups->fleet;
    const struct app *app = fleet_app(fleet, group->app);
    const struct profile *profile = app ? app_profile(app, group->profile) : NULL;
    bool exists = group->controller.uid[0];
    if (!fleet_engine(fleet))
        return;
    group->desired = group->obsolete ? 0 : count_replicas(group);
    if (!fleet->listed) /* the members are not all known */
        chore_schedule(chore, GATHER_MS);
    else if (exists && group->obsolete)
        send_write(group, KUBE_DELETE, delete_options(group->controller.uid, NULL));
    else if (exists && group->controller.replicas != group->desired)
        send_write(group, KUBE_JSON_PATCH, scaling_patch(group));
    else if (exists)
        offer_vacancies(group);
    else if (group->desired && profile)
        send_write(group, KUBE_CREATE, new_controller(group, profile));
    else if (group->obsolete || !group->vacancies.count)
        group_destroy(group);
}

/* ---- News ---- */

/* It leaves the pause after a failure as it is. */
static void group_touch(struct group *group)
{
    if (group && !group->chore.by_due.tree)
        chore_schedule(&group->chore, GATHER_MS);
}

void groups_launch(struct groups *groups, struct member *member)
{
    const struct executor *executor = member_confirm_launch(member);
    if (!executor)
        return;
    struct group *group = group_get(groups, member->app, member->profile, member->namespace);
    if (!group) {
        chore_retry(&member->chore);
        return;
    }
    /* While the controller is being scaled, a vacancy may be about to go. */
    struct vacancy *vacancy =
        group->chore.call ? NULL : usable_vacancy(group, tree_first(&group->vacancies));
    if (vacancy) {
        member_request_pod(member, KUBE_STRATEGIC_PATCH, vacancy->name,
                           gate_opening(executor, vacancy->uid, vacancy->version));
        vacancy_destroy(vacancy);
    }
    group_touch(group);
}

void groups_see_controller(struct groups *groups, const json_t *controller, bool deleted)
{
    const char *uid = kube_text(controller, "metadata.uid");
    struct group *group = NULL;
    if (deleted) {
        tree_each (other, &groups->by_key, struct group, by_key)
            if (text_equal(other->controller.uid, uid))
                group = other;
    } else if (!fleet_disowns(groups->fleet, controller)) {
        group = group_of_object(groups, controller);
    }
    if (group && text_equal(group->name, kube_text(controller, "metadata.name")))
        record_controller(group, deleted ? NULL : controller);
    group_touch(group);
}

/* A pod that went while the watch was broken has no labels, and is found out when it is offered. */
void groups_see_pod(struct groups *groups, const json_t *pod, bool deleted)
{
    const char *name = text_or_empty(kube_text(pod, "metadata.name"));
    struct group *group = group_of_object(groups, pod);
    if (!group)
        return;
    struct node *known = tree_find(&group->vacancies, name, compare_vacancy);
    if (known)
        vacancy_destroy(container_of(known, struct vacancy, node));
    struct vacancy *vacancy = !deleted && gate_holds(pod) ? calloc(1, sizeof *vacancy) : NULL;
    if (vacancy) {
        text_format(vacancy->name, sizeof vacancy->name, "%s", name);
        text_format(vacancy->uid, sizeof vacancy->uid, "%s",
                    text_or_empty(kube_text(pod, "metadata.uid")));
        text_format(vacancy->version, sizeof vacancy->version, "%s",
                    text_or_empty(kube_text(pod, "metadata.resourceVersion")));
        tree_insert(&group->vacancies, &vacancy->node, name, compare_vacancy);
    }
    group_touch(group);
}

void groups_see_member(struct groups *groups, const struct member *member)
{
    group_touch(group_find(groups, member->app, member->profile));
}

void groups_see_app(struct groups *groups, const struct app *app)
{
    app_each_profile (profile, app) {
        struct group *group = group_find(groups, app->id, profile->id);
        if (group && group->obsolete != app_has_ended(app)) {
            group->obsolete = app_has_ended(app);
            group_touch(group);
        }
    }
}

void groups_clear(struct groups *groups)
{
    tree_each (group, &groups->by_key, struct group, by_key)
        group_destroy(group);
}
