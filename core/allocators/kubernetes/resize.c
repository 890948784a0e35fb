#include "allocators/kubernetes/resize.h"

#include <stdlib.h>

#include "allocators/kubernetes/template.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"

enum step { STEP_ASK, STEP_AWAIT, STEP_UNDO, STEP_AWAIT_UNDO };

struct resize {
    enum step step;
    int64_t total; /* the whole executor's memory */
    int64_t hold_generation;
    int64_t deadline_ms;
    bool may_have_landed;
    char container[64];
    struct memory before, after;
    char failure[384];
};

static void finish(struct member *member, enum observation_kind kind, const char *why)
{
    char message[512];
    int64_t total = member->resize->total;
    text_format(message, sizeof message, "executor %s could not grow to %s: %s", member->id,
                quantity_format("memory", total).text, text_or_empty(why));
    fleet_observe(member->fleet, &(struct observation){.kind = kind,
                                                       .app = member->app,
                                                       .executor = member->id,
                                                       .message = why ? message : NULL,
                                                       .memory = total});
    g_free(member->resize);
    member->resize = NULL;
}

static struct resize *resize_create(const struct executor *executor)
{
    json_t *template = template_load(executor->profile, executor->id);
    const json_t *spec = json_object_get(template, "spec");
    struct resize *resize = spec ? malloc(sizeof *resize) : NULL;
    if (resize) {
        *resize = (struct resize){.total = executor->resize_to,
                                  .before = size_grow_container(spec, executor->memory),
                                  .after = size_grow_container(spec, executor->resize_to)};
        text_format(resize->container, sizeof resize->container, "%s",
                    text_or_empty(kube_text(size_executor_container(spec), "name")));
    }
    json_decref(template);
    return resize;
}

/* The engine asks for no other size until it has heard how this one went. */
void resize_begin(struct member *member, const struct action *action)
{
    if (!member->resize)
        member->resize = resize_create(action->executor);
    if (member->resize)
        member->resize->hold_generation = action->generation;
    else
        fleet_observe(member->fleet, &(struct observation){.kind = OBSERVED_RESIZE_FAILED,
                                                           .app = member->app,
                                                           .executor = member->id,
                                                           .message = "out of memory",
                                                           .memory = action->executor->resize_to});
}

static json_t *patch_for(const struct member *member, struct memory memory)
{
    json_t *resources =
        json_pack("{s{ss}}", "requests", "memory", quantity_format("memory", memory.request).text);
    if (memory.limit &&
        json_object_set_new(
            resources, "limits",
            json_pack("{ss}", "memory", quantity_format("memory", memory.limit).text)) != 0) {
        json_decref(resources);
        return NULL;
    }
    return json_pack("{s{ss} s{s[{ss so}]}}", "metadata", "uid", member->pod.uid, "spec",
                     "containers", "name", member->resize->container, "resources", resources);
}

static bool is_wanted(struct chore *chore)
{
    const struct member *member = member_of(chore);
    const struct engine *engine = fleet_engine(member->fleet);
    if (!engine || member->resize->step == STEP_UNDO)
        return engine;
    const struct executor *executor = engine_confirm_action(
        engine, ACTION_RESIZE, member->app, member->id, member->resize->hold_generation);
    return executor && executor->resize_to == member->resize->total;
}

static void undo(struct member *member, const char *why, const char *detail)
{
    struct resize *resize = member->resize;
    text_format(resize->failure, sizeof resize->failure, "%s%s%s", why, detail ? ": " : "",
                text_or_empty(detail));
    resize->step = STEP_UNDO;
    chore_schedule(&member->chore, 0);
}

static void on_asked(struct chore *chore, const struct kube_reply *reply)
{
    struct member *member = member_of(chore);
    struct resize *resize = member->resize;
    resize->may_have_landed |= reply->uncertain;
    if (reply->ok) {
        resize->step = STEP_AWAIT;
        resize->deadline_ms = chores_now(chore->chores) + member->fleet->resize_timeout_ms;
        member_take_pod(member, reply->body);
    } else if (reply->withdrawn) {
        chore_schedule(chore, 0);
    } else if (resize->may_have_landed) {
        undo(member, reply->message, NULL);
    } else {
        finish(member, OBSERVED_RESIZE_FAILED,
               reply->status == 404 ? "its pod is gone, or the cluster cannot resize pods (that "
                                      "needs Kubernetes 1.33)"
                                    : reply->message);
    }
}

static void on_undone(struct chore *chore, const struct kube_reply *reply)
{
    struct member *member = member_of(chore);
    if (reply->ok) {
        member->resize->step = STEP_AWAIT_UNDO;
        member_take_pod(member, reply->body);
        return;
    }
    if (!reply->withdrawn)
        log_warn("kubernetes: cannot undo the resize of pod %s/%s, so it stays charged: %s",
                 member->namespace, member->name, reply->message);
    chore_retry(chore);
}

static void send_patch(struct member *member, struct memory memory,
                       void (*done)(struct chore *, const struct kube_reply *))
{
    char pod[KUBE_PATH_MAX], path[KUBE_PATH_MAX];
    chore_send(&member->chore, &(struct errand){.verb = KUBE_STRATEGIC_PATCH,
                                                .path = text_format(path, sizeof path, "%s/resize",
                                                                    member_path(member, pod)),
                                                .body = patch_for(member, memory),
                                                .wanted = is_wanted,
                                                .done = done});
}

static void await_verdict(struct member *member)
{
    const struct resize *resize = member->resize;
    int64_t left_ms = resize->deadline_ms - chores_now(&member->fleet->chores);
    if (member->pod.applied.request >= resize->after.request &&
        member->pod.applied.limit >= resize->after.limit)
        finish(member, OBSERVED_RESIZED, NULL);
    else if (member->pod.resize_infeasible)
        undo(member, "it is infeasible on its node", member->pod.resize_message);
    else if (left_ms <= 0)
        undo(member, "its node did not apply it within resize_timeout", member->pod.resize_message);
    else
        chore_schedule(&member->chore, left_ms);
}

void resize_pursue(struct member *member)
{
    struct resize *resize = member->resize;
    switch (resize->step) {
    case STEP_ASK:
        if (is_wanted(&member->chore)) {
            send_patch(member, resize->after, on_asked);
        } else if (!resize->may_have_landed) {
            g_free(resize);
            member->resize = NULL;
        }
        break;
    case STEP_AWAIT:
        await_verdict(member);
        break;
    case STEP_UNDO:
        send_patch(member, resize->before, on_undone);
        break;
    case STEP_AWAIT_UNDO:
        if (member->pod.applied.request < resize->after.request)
            finish(member, OBSERVED_RESIZE_FAILED, resize->failure);
    }
}
