/* Kueue as the host's quota system. It runs while an engine is loaded and a queue names it. */
#include "host/quota.h"
#include "quota/kueue/kueue.h"

struct quota {
    struct host *host;
    struct observer observer;
    struct kueue *kueue; /* or NULL */
};

static struct quota *quota_of(struct observer *observer)
{
    return container_of(observer, struct quota, observer);
}

static void wake(void *host)
{
    host_request_pass(host);
}

static void on_app_stored(struct observer *observer, const struct app *app)
{
    struct quota *quota = quota_of(observer);
    if (quota->kueue)
        kueue_app_changed(quota->kueue, app, host_config(quota->host));
}

static void on_pass_stored(struct observer *observer)
{
    struct quota *quota = quota_of(observer);
    if (quota->kueue)
        kueue_act(quota->kueue, host_engine(quota->host), host_config(quota->host));
}

static void on_state_dropped(struct observer *observer)
{
    g_clear_pointer(&quota_of(observer)->kueue, kueue_close);
}

static void on_reloaded(struct observer *observer, const struct config *before)
{
    (void)before;
    struct quota *quota = quota_of(observer);
    if (quota->kueue)
        kueue_review_all(quota->kueue);
    host_request_pass(quota->host);
}

static struct quota *open_quota(struct host *host)
{
    struct quota *quota = g_new0(struct quota, 1);
    quota->host = host;
    quota->observer = (struct observer){.app_stored = on_app_stored,
                                        .pass_stored = on_pass_stored,
                                        .state_dropped = on_state_dropped,
                                        .reloaded = on_reloaded};
    host_observe(host, &quota->observer);
    return quota;
}

static void plan(struct quota *quota, struct engine *engine)
{
    struct host *host = quota->host;
    const struct config *config = host_config(host);
    if (!quota->kueue && host_kube(host) && kueue_is_configured(&config->settings))
        quota->kueue = kueue_create(&(struct kueue_host){host_loop(host), host_kube(host), engine,
                                                         host_instance(host), wake, host});
    if (quota->kueue)
        kueue_plan(quota->kueue, engine, config);
}

static bool place_pod(struct quota *quota, const struct executor *executor, json_t *pod)
{
    if (!kueue_settings(host_config(quota->host), executor->app))
        return true;
    return quota->kueue && kueue_place_pod(quota->kueue, executor, pod);
}

static void close_quota(struct quota *quota)
{
    list_remove(&quota->observer.link);
    g_free(quota);
}

const struct quota_type kueue_quota = {
    .name = "kueue",
    .queue_options = kueue_options,
    .open = open_quota,
    .plan = plan,
    .place_pod = place_pod,
    .close = close_quota,
};
