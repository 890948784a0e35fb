#include "server/reload.h"

#include "server/server.h"
#include "util/text.h"

enum { LOOK_EVERY_MS = 400 };

static const char *fixed_key_changed(const struct config *from, const struct config *to)
{
    if (!text_equal(from->listen.host, to->listen.host) || from->listen.port != to->listen.port)
        return "listen";
    if (!text_equal(from->state_dir, to->state_dir))
        return "state_dir";
    if (!from->cert_file != !to->cert_file)
        return "whether there is tls";
    static const char *const keys[] = {"store", "kubernetes"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *before = config_value(from, keys[i], NULL);
        const json_t *after = config_value(to, keys[i], NULL);
        if ((before || after) && !json_equal(before, after))
            return keys[i];
    }
    return NULL;
}

/* The engine has the last word, since nothing can be taken back after it agrees. */
static bool accept_config(struct server *server, const struct config *next, struct error *error)
{
    const char *key = fixed_key_changed(server->setup.config, next);
    if (key)
        return fail(error, ERROR_CONFLICT, "changing %s needs a restart", key);
    return hosting_can_change(server->setup.config, next, error) &&
           (!server->engine || engine_configure(server->engine, &next->settings, error));
}

static void swap_setup(struct server *server, struct setup *next)
{
    struct setup old = server->setup;
    server->setup = *next;
    *next = (struct setup){0};
    const struct config *config = server->setup.config;
    chain_inherit(server->setup.chain, old.chain);
    if (server->cycle.stage == STAGE_IDLE) {
        struct advisor advisor = chain_bind(server->setup.chain, server->engine);
        engine_set_advisor(server->engine, &advisor);
    }
    hosting_change(&server->hosting, old.config, config);
    log_configure(config->log_level, config->log_format);
    if (!server->stopping)
        http_server_configure(server->http, &config->http, server->setup.tls);
    list_each (observer, &server->cycle.observers, struct observer, link)
        if (observer->reloaded)
            observer->reloaded(observer, old.config);
    setup_clear(&old);
}

static void answer_jobs(struct server *server, const struct error *failure)
{
    for (struct link *link; (link = list_shift(&server->reload.served));) {
        struct job *job = container_of(link, struct job, waiting);
        struct error error;
        if (failure)
            error_set(&error, ERROR_UNSUPPORTED, "%s", failure->message);
        if (failure || !server_submit(server, job, &error))
            job->finish(job, &error);
    }
}

/* A changed file is loaded once it has stood still for one look, so that an editor can finish. */
static void look_in_worker(uv_work_t *work)
{
    struct server *server = work->data;
    struct reload *reload = &server->reload;
    uint64_t stamp = files_stamp(&reload->watched.files);
    reload->loads |= stamp != reload->watched.stamp && stamp == reload->last_stamp;
    reload->last_stamp = stamp;
    if (reload->loads)
        setup_load(&reload->next, &server->source, &reload->watched, &reload->next_error);
}

static void look(struct server *server);

static void looked(uv_work_t *work, int status)
{
    (void)status; /* it is never cancelled */
    struct server *server = work->data;
    struct reload *reload = &server->reload;
    if (reload->step == RELOAD_CLOSED)
        return;
    reload->step = reload->loads ? RELOAD_LOADED : RELOAD_IDLE;
    if (reload->loads)
        cycle_wake(server);
    else if (reload->wanted)
        look(server);
}

static void look(struct server *server)
{
    struct reload *reload = &server->reload;
    if (reload->step != RELOAD_IDLE)
        return;
    while (reload->waiting.first)
        list_append(&reload->served, reload->waiting.first);
    reload->step = RELOAD_WORKING;
    reload->loads = reload->wanted;
    reload->wanted = false;
    uv_queue_work(&server->loop, &reload->work, look_in_worker, looked);
}

void reload_install(struct server *server)
{
    struct reload *reload = &server->reload;
    if (reload->step != RELOAD_LOADED)
        return;
    bool ok =
        reload->next.config && accept_config(server, reload->next.config, &reload->next_error);
    reload->last_ms = server_now_ms();
    if (ok) {
        swap_setup(server, &reload->next);
        reload->succeeded_ms = reload->last_ms;
        reload->error = (struct error){0};
        reload->successes++;
        log_info("reloaded the config and %zu policies", chain_count(server->setup.chain));
    } else {
        setup_clear(&reload->next);
        reload->error = reload->next_error;
        reload->failures++;
        log_error("the reload failed, and the old config and policies stay: %s",
                  reload->error.message);
    }
    answer_jobs(server, ok ? NULL : &reload->error);
    reload->step = RELOAD_IDLE;
    if (reload->wanted)
        look(server);
}

void reload_request(struct server *server, struct job *job)
{
    if (job)
        list_append(&server->reload.waiting, &job->waiting);
    server->reload.wanted = true;
    look(server);
}

static void on_timer(uv_timer_t *timer)
{
    look(timer->data);
}

void reload_start(struct server *server)
{
    struct reload *reload = &server->reload;
    reload->last_ms = reload->succeeded_ms = server->started_ms;
    reload->timer.data = reload->work.data = server;
    uv_timer_init(&server->loop, &reload->timer);
    if (reload->watched.files.count)
        uv_timer_start(&reload->timer, on_timer, LOOK_EVERY_MS, LOOK_EVERY_MS);
}

void reload_close(struct server *server)
{
    server->reload.step = RELOAD_CLOSED;
    uv_close((uv_handle_t *)&server->reload.timer, NULL);
}

void reload_clear(struct reload *reload)
{
    setup_clear(&reload->next);
    names_clear(&reload->watched.files);
}
