/* The `direct` allocator: Damper creates each executor's pod itself. */
#include "allocators/kubernetes/pursue.h"
#include "allocators/kubernetes/template.h"
#include "allocators/kubernetes/usage.h"
#include "base/units.h"

struct direct {
    struct fleet fleet;
    struct usage usage;
};

static struct direct *direct_of(struct fleet *fleet)
{
    return container_of(fleet, struct direct, fleet);
}

static void launch(struct member *member)
{
    const struct executor *executor = member_confirm_launch(member);
    if (!executor)
        return;
    struct allocator *allocator = &member->fleet->allocator;
    json_t *pod = template_render(allocator, executor->profile, executor->id);
    if (pod && allocator_complete_pod(allocator, executor, pod)) {
        member_request_pod(member, KUBE_CREATE, kube_text(pod, "metadata.name"), pod);
    } else {
        json_decref(pod);
        chore_retry(&member->chore);
    }
}

static bool start(struct fleet *fleet)
{
    usage_start(&direct_of(fleet)->usage, fleet);
    return true;
}

static void stop(struct fleet *fleet)
{
    usage_stop(&direct_of(fleet)->usage);
}

static void configure(struct allocator *allocator, json_t *options)
{
    struct fleet *fleet = fleet_of(allocator);
    fleet_configure(allocator, options);
    fleet->resize_timeout_ms = option_ms(options, "resize_timeout", 2 * MINUTE_MS);
    direct_of(fleet)->usage.interval_ms = option_ms(options, "usage_interval", 30 * SECOND_MS);
    if (fleet->pods)
        start(fleet);
}

static struct allocator *create(struct host *host, const char *name, json_t *options,
                                struct error *error)
{
    (void)name;
    static const struct fleet_style style = {
        .names_pods = true, .launch = launch, .start = start, .stop = stop};
    struct allocator *allocator = fleet_create(sizeof(struct direct), &style, host, error);
    if (allocator)
        configure(allocator, options);
    return allocator;
}

static const struct option_spec options[] = {
    FLEET_OPTIONS,
    {.name = "resize_timeout", .type = OPTION_DURATION},
    {.name = "usage_interval", .type = OPTION_DURATION},
    {0},
};

const struct allocator_type direct_allocator = {
    .name = "direct",
    .can =
        {.launches = true, .observes = true, .drains = true, .resizes = true, .namespaced = true},
    .needs_kube = true,
    .completes_pods = true,
    .options = options,
    .create = create,
    .close = fleet_close,
    .prepare = template_prepare,
    .configure = configure,
    .list = fleet_list,
    .act = fleet_act,
    .remove_stray = fleet_remove_stray,
    .app_changed = fleet_app_changed,
};
