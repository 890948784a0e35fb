#include "server/admitter.h"

#include "kueue/kueue.h"
#include "server/server.h"

static struct admitter *admitter_of(struct observer *observer)
{
    return container_of(observer, struct admitter, observer);
}

static void wake(void *context)
{
    struct admitter *admitter = context;
    admitter->wants_pass = true;
    cycle_wake(admitter->server);
}

static void on_app_stored(struct observer *observer, const struct app *app)
{
    struct admitter *admitter = admitter_of(observer);
    if (admitter->kueue)
        kueue_app_changed(admitter->kueue, app, admitter->server->setup.config);
}

static void on_pass_stored(struct observer *observer)
{
    struct admitter *admitter = admitter_of(observer);
    struct server *server = admitter->server;
    if (admitter->kueue)
        kueue_act(admitter->kueue, server->engine, server->setup.config);
}

static void on_state_dropped(struct observer *observer)
{
    struct admitter *admitter = admitter_of(observer);
    kueue_close(admitter->kueue);
    admitter->kueue = NULL;
}

static void on_reloaded(struct observer *observer, const struct config *before)
{
    (void)before;
    struct admitter *admitter = admitter_of(observer);
    if (admitter->kueue)
        kueue_review_all(admitter->kueue);
    wake(admitter);
}

void admitter_start(struct server *server)
{
    server->admitter = (struct admitter){
        .server = server,
        .observer = {.app_stored = on_app_stored,
                     .pass_stored = on_pass_stored,
                     .state_dropped = on_state_dropped,
                     .reloaded = on_reloaded},
    };
    server_observe(server, &server->admitter.observer);
}

void admitter_plan(struct admitter *admitter)
{
    struct server *server = admitter->server;
    const struct config *config = server->setup.config;
    if (!admitter->kueue && server->kube && kueue_is_configured(&config->settings))
        admitter->kueue = kueue_create(&(struct kueue_host){
            &server->loop, server->kube, server->engine, server->store->instance, wake, admitter});
    if (admitter->kueue)
        kueue_plan(admitter->kueue, server->engine, config);
    admitter->wants_pass = false;
}

bool admitter_place_pod(struct admitter *admitter, const struct executor *executor, json_t *pod)
{
    if (!kueue_settings(admitter->server->setup.config, executor->app))
        return true;
    return admitter->kueue && kueue_place_pod(admitter->kueue, executor, pod);
}
