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
    return hosting_can_change(server->setup.config, next, error) &&
           (!server->engine || engine_configure(server->engine, &next->settings, error));
}

/* Takes over a keyring of the config in force. */
static void swap_keyring(struct server *server, struct keyring *next)
{
    keyring_clear(&server->keyring);
    server->keyring = *next;
    *next = (struct keyring){0};
    if (!server->stopping)
        http_server_configure(server->http, &server->setup.config->http, server->keyring.tls);
    list_each (observer, &server->cycle.observers, struct observer, link)
        if (observer->keyring_changed)
            observer->keyring_changed(observer);
}

static void swap_setup(struct server *server, struct setup *next, struct keyring *keyring)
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
    swap_keyring(server, keyring);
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

static void clear_next(struct reload *reload)
{
    setup_clear(&reload->next);
    keyring_clear(&reload->next_keyring);
}

static bool load_next(struct server *server, struct error *error)
{
    struct reload *reload = &server->reload;
    if (!setup_load(&reload->next, &server->source, &reload->watched, error))
        return false;
    const char *key = fixed_key_changed(server->setup.config, reload->next.config);
    if (key)
        return fail(error, ERROR_CONFLICT, "changing %s needs a restart", key);
    return keyring_load(&reload->next_keyring, reload->next.config, error);
}

/* A changed file is read once it has stood still for one look, so that an editor can finish. */
static bool has_changed(const struct watched *watched, uint64_t *last_stamp)
{
    uint64_t stamp = files_stamp(&watched->files);
    bool stood_still = stamp == *last_stamp;
    *last_stamp = stamp;
    return stamp != watched->stamp && stood_still;
}

static void look_in_worker(uv_work_t *work)
{
    struct server *server = work->data;
    struct reload *reload = &server->reload;
    const struct watched *keyring_files = &server->keyring.watched;
    reload->loads |= has_changed(&reload->watched, &reload->last_stamp);
    reload->loads |= has_changed(keyring_files, &reload->last_keyring_stamp);
    reload->renews = reload->loads && reload->last_keyring_stamp != keyring_files->stamp &&
                     keyring_renew(&reload->renewed, server->setup.config, &server->keyring);
    if (!reload->loads)
        return;
    clear_next(reload);
    if (!load_next(server, &reload->next_error))
        clear_next(reload);
}

static void look(struct server *server);

static void looked(uv_work_t *work, int status)
{
    (void)status; /* it is never cancelled */
    struct server *server = work->data;
    struct reload *reload = &server->reload;
    if (reload->step == RELOAD_CLOSED)
        return;
    reload->step = RELOAD_IDLE;
    if (reload->renews)
        swap_keyring(server, &reload->renewed);
    reload->loaded |= reload->loads;
    if (reload->loaded)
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
    if (!reload->loaded || reload->step != RELOAD_IDLE)
        return;
    bool ok =
        reload->next.config && accept_config(server, reload->next.config, &reload->next_error);
    reload->last_ms = server_now_ms();
    if (ok) {
        swap_setup(server, &reload->next, &reload->next_keyring);
        reload->succeeded_ms = reload->last_ms;
        reload->error = (struct error){0};
        reload->successes++;
        log_info("reloaded the config and %zu policies", chain_count(server->setup.chain));
    } else {
        clear_next(reload);
        reload->error = reload->next_error;
        reload->failures++;
        log_error("the reload failed, and the old config and policies stay: %s",
                  reload->error.message);
    }
    answer_jobs(server, ok ? NULL : &reload->error);
    reload->loaded = false;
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
    uv_timer_start(&reload->timer, on_timer, LOOK_EVERY_MS, LOOK_EVERY_MS);
}

void reload_close(struct server *server)
{
    server->reload.step = RELOAD_CLOSED;
    uv_close((uv_handle_t *)&server->reload.timer, NULL);
}

void reload_clear(struct reload *reload)
{
    clear_next(reload);
    keyring_clear(&reload->renewed);
    names_clear(&reload->watched.files);
}
