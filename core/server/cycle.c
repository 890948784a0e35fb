#include "server/cycle.h"

#include "os/log.h"
#include "server/server.h"
#include "util/text.h"
#include "util/units.h"

enum {
    PENDING_DEFAULT = 32768,
    PATIENCE_MS = 10000, /* of a job, while the state is not loaded */
    GATHER_TURNS = 16,
    RETRY_FIRST_MS = 50,
    RETRY_MAX_MS = 5000,
    SLEEP_MIN_MS = 10,   /* so that the ticks of many apps share a pass */
    SLEEP_MAX_MS = 1000, /* so that a jump of the wall clock is noticed */
};

#define each_observer(item, server, hook)                                                          \
    list_each (item, &(server)->cycle.observers, struct observer, link)                            \
        if ((item)->hook)

/* ---- The inbox ---- */

static size_t pending_max(const struct server *server)
{
    const json_t *most = config_value(server->setup.config, "max_pending_requests", NULL);
    return most ? (size_t)json_integer_value(most) : PENDING_DEFAULT;
}

bool server_submit(struct server *server, struct job *job, struct error *error)
{
    struct cycle *cycle = &server->cycle;
    if (cycle->stage == STAGE_CLOSED)
        return fail(error, ERROR_UNAVAILABLE, "the server is stopping");
    if (cycle->reads.count + cycle->writes.count >= pending_max(server)) {
        cycle->refused++;
        return fail(error, ERROR_BUSY, "%zu requests are waiting already: try again shortly",
                    pending_max(server));
    }
    job->error.kind = ERROR_NONE;
    job->submitted_ms = (int64_t)uv_now(&server->loop);
    list_append(job->apply ? &cycle->writes : &cycle->reads, &job->waiting);
    cycle_wake(server);
    return true;
}

bool server_read_now(struct server *server)
{
    const struct cycle *cycle = &server->cycle;
    if (cycle->stage != STAGE_IDLE || cycle->just_loaded || cycle->outdated || cycle->reads.count)
        return false;
    engine_set_time(server->engine, server_now_ms());
    return true;
}

void server_observe(struct server *server, struct observer *observer)
{
    list_append(&server->cycle.observers, &observer->link);
}

bool server_is_ready(const struct server *server, struct error *error)
{
    const struct cycle *cycle = &server->cycle;
    if (cycle->stage == STAGE_IDLE || cycle->stage == STAGE_COMMITTING)
        return true;
    if (server->stopping)
        return fail(error, ERROR_UNAVAILABLE, "the server is stopping");
    if (cycle->stage == STAGE_LISTING)
        return fail(error, ERROR_UNAVAILABLE, "allocator %s has not listed its executors yet",
                    hosting_unlisted(&server->hosting));
    if (cycle->failures)
        return fail(error, ERROR_UNAVAILABLE, "the store is failing: %s", cycle->failure.message);
    if (server->leftovers.pods)
        return fail(error, ERROR_UNAVAILABLE, "the cluster has not listed its pods yet");
    return fail(error, ERROR_UNAVAILABLE, "the state is not loaded yet");
}

/* Those that a finish() submits stay for the next pass. */
static void finish_jobs(struct list *jobs, int64_t submitted_by_ms, const struct error *error)
{
    for (size_t left = jobs->count; left > 0 && jobs->first; left--) {
        struct job *job = container_of(jobs->first, struct job, waiting);
        if (job->submitted_ms > submitted_by_ms)
            return;
        list_remove(&job->waiting);
        job->finish(job, error || job->error.kind == ERROR_NONE ? error : &job->error);
    }
}

static void turn_away(struct server *server, int64_t submitted_by_ms)
{
    struct error why;
    if (server_is_ready(server, &why))
        return;
    finish_jobs(&server->cycle.reads, submitted_by_ms, &why);
    finish_jobs(&server->cycle.writes, submitted_by_ms, &why);
}

/* ---- Loading ---- */

static void drop_state(struct server *server)
{
    server->cycle.stage = STAGE_EMPTY;
    server->cycle.outdated = false;
    hosting_forget(&server->hosting);
    each_observer (observer, server, state_dropped)
        observer->state_dropped(observer);
    engine_destroy(server->engine);
    server->engine = NULL;
}

static void back_off(struct server *server, const struct error *error)
{
    struct cycle *cycle = &server->cycle;
    int64_t pause_ms = cycle->failures < 8 ? RETRY_FIRST_MS << cycle->failures : RETRY_MAX_MS;
    pause_ms = pause_ms < RETRY_MAX_MS ? pause_ms : RETRY_MAX_MS;
    cycle->failures++;
    cycle->store_errors++;
    cycle->failure = *error;
    cycle->retry_ms = (int64_t)uv_now(&server->loop) + pause_ms;
    if (!server->stopping)
        log_error("the store failed: %s; loading it again in %s", error->message,
                  duration_format(pause_ms).text);
    drop_state(server);
}

static void load_failed(struct server *server, const struct error *error)
{
    if (server->cycle.has_loaded || error->kind == ERROR_UNAVAILABLE) {
        back_off(server, error);
    } else {
        drop_state(server);
        server_stop(server, error);
    }
    turn_away(server, NEVER);
}

/* No load begins until the search has ended. */
static void check_missing_store(struct server *server)
{
    drop_state(server);
    server->cycle.retry_ms = NEVER;
    leftovers_search(server);
}

void cycle_store_checked(struct server *server, const struct error *error)
{
    server->cycle.retry_ms = 0;
    server->store->may_create = !error;
    if (error)
        load_failed(server, error);
    cycle_wake(server);
}

static void begin_load(struct server *server)
{
    struct error error;
    server->engine = engine_create(server_now_ms());
    if (server->engine ? engine_configure(server->engine, &server->setup.config->settings, &error)
                       : fail_memory(&error)) {
        server->cycle.stage = STAGE_LOADING;
        server->store->is_missing = false;
        *server->store->sign = '\0';
        server->store->type->load(server->store, server->engine);
    } else {
        load_failed(server, &error);
    }
}

static void begin_listing(struct server *server)
{
    struct error error;
    server->store->may_create = false;
    if (server->stopping) {
        drop_state(server);
    } else if (!server->cycle.has_loaded && !hosting_start(server, &error)) {
        drop_state(server);
        server_stop(server, &error);
    } else {
        server->cycle.has_loaded = true;
        server->cycle.stage = STAGE_LISTING;
        hosting_list(&server->hosting);
    }
}

/* Drivers count as heard from only now, since none could be served before. */
static void begin_serving(struct server *server)
{
    struct advisor advisor = chain_bind(server->setup.chain, server->engine);
    engine_set_time(server->engine, server_now_ms());
    engine_set_advisor(server->engine, &advisor);
    engine_start(server->engine);
    each_observer (observer, server, state_loaded)
        observer->state_loaded(observer);
    server->cycle.stage = STAGE_IDLE;
    server->cycle.just_loaded = true;
    log_info("ready");
}

/* ---- A pass ---- */

static void announce(struct server *server, const struct app *app)
{
    if (!app_is_forgotten(app))
        hosting_app_changed(&server->hosting, app);
    each_observer (observer, server, app_stored)
        observer->app_stored(observer, app);
}

static void end_pass(struct server *server)
{
    struct cycle *cycle = &server->cycle;
    struct engine *engine = server->engine;
    cycle->stage = STAGE_IDLE;
    list_each (app, &engine_changes(engine)->apps, struct app, work.changed)
        if (!cycle->just_loaded || app_is_forgotten(app))
            announce(server, app);
    if (cycle->just_loaded)
        for (const struct app *app = engine_app_after(engine, ""); app; app = engine_next_app(app))
            announce(server, app);
    cycle->just_loaded = false;
    engine_committed(engine, hosting_act, &server->hosting);
    hosting_remove_strays(&server->hosting);
    each_observer (observer, server, pass_stored)
        observer->pass_stored(observer);
    finish_jobs(&cycle->applied, NEVER, NULL);
}

/* Even a refusal waits for the commit: it may rest on a write that is not stored yet. */
static void apply_writes(struct server *server)
{
    struct cycle *cycle = &server->cycle;
    while (cycle->writes.first) {
        struct job *job = container_of(cycle->writes.first, struct job, waiting);
        list_append(&cycle->applied, &job->waiting);
        if (job->apply(job, server->engine, &job->error))
            job->error.kind = ERROR_NONE;
    }
}

static void begin_pass(struct server *server)
{
    struct cycle *cycle = &server->cycle;
    uint64_t began_ns = uv_hrtime();
    hosting_report(&server->hosting, server->engine, cycle->just_loaded);
    apply_writes(server);
    admitter_plan(&server->admitter);
    engine_decide(server->engine);
    cycle->passes++;
    cycle->commit_began_ns = uv_hrtime();
    cycle->pass_ns += cycle->commit_began_ns - began_ns;
    if (changes_are_empty(engine_changes(server->engine))) {
        end_pass(server);
        return;
    }
    cycle->stage = STAGE_COMMITTING;
    server->store->type->commit(server->store, server->engine);
}

static void end_commit(struct server *server, const struct error *error)
{
    struct cycle *cycle = &server->cycle;
    if (error) {
        struct error answer;
        error_set(&answer, ERROR_UNAVAILABLE, "not stored (%s): try again", error->message);
        back_off(server, error);
        finish_jobs(&cycle->applied, NEVER, &answer);
        return;
    }
    cycle->failures = 0;
    cycle->commits++;
    cycle->commit_ns += uv_hrtime() - cycle->commit_began_ns;
    end_pass(server);
}

void cycle_store_done(struct server *server, const struct error *error)
{
    if (server->cycle.stage == STAGE_COMMITTING)
        end_commit(server, error);
    else if (error && server->store->is_missing)
        check_missing_store(server);
    else if (error)
        load_failed(server, error);
    else
        begin_listing(server);
    cycle_wake(server);
}

void cycle_outdated(struct server *server, const char *reason)
{
    enum stage stage = server->cycle.stage;
    if (server->cycle.outdated || stage == STAGE_EMPTY || stage == STAGE_CLOSED)
        return;
    log_warn("loading the state again: %s", reason);
    server->cycle.outdated = true;
    cycle_wake(server);
}

/* ---- What to do next ---- */

static bool pass_is_due(const struct server *server)
{
    const struct cycle *cycle = &server->cycle;
    if (cycle->writes.count)
        return true;
    return !server->stopping && (cycle->just_loaded || hosting_has_news(&server->hosting) ||
                                 server->admitter.wants_pass ||
                                 engine_next_due(server->engine) <= engine_now(server->engine));
}

/* While each turn of the loop brings more writes the pass waits, so that they share its planning
 * and its commit. A lone write waits for one turn, which does not sleep. */
static bool is_gathering(struct cycle *cycle)
{
    bool grows = cycle->writes.count > cycle->gathered && cycle->gathering < GATHER_TURNS;
    cycle->gathering = grows ? cycle->gathering + 1 : 0;
    cycle->gathered = grows ? cycle->writes.count : 0;
    return grows;
}

/* After a load, reads wait for the first pass, which takes in the listings. */
static void serve(struct server *server)
{
    engine_set_time(server->engine, server_now_ms());
    if (!server->cycle.just_loaded || server->stopping)
        finish_jobs(&server->cycle.reads, NEVER, NULL);
    if (!is_gathering(&server->cycle) && pass_is_due(server))
        begin_pass(server);
}

static bool store_is_busy(const struct cycle *cycle)
{
    return cycle->stage == STAGE_LOADING || cycle->stage == STAGE_COMMITTING;
}

static void advance(struct server *server)
{
    struct cycle *cycle = &server->cycle;
    int64_t loop_ms = (int64_t)uv_now(&server->loop);
    if (cycle->outdated && !store_is_busy(cycle))
        drop_state(server);
    if (!store_is_busy(cycle) || (cycle->stage == STAGE_LOADING && server->store->standby))
        reload_install(server);
    if (cycle->stage == STAGE_EMPTY && loop_ms >= cycle->retry_ms && !server->stopping)
        begin_load(server);
    if (cycle->stage == STAGE_LISTING && !hosting_unlisted(&server->hosting))
        begin_serving(server);
    if (cycle->stage == STAGE_IDLE)
        serve(server);
    turn_away(server, server->stopping ? NEVER : loop_ms - PATIENCE_MS);
}

static int64_t sleep_ms(const struct server *server)
{
    const struct cycle *cycle = &server->cycle;
    int64_t ms = SLEEP_MAX_MS;
    if (cycle->stage == STAGE_IDLE && (cycle->reads.count || pass_is_due(server)))
        return 0;
    if (server->stopping)
        return ms;
    if (cycle->stage == STAGE_IDLE)
        ms = engine_next_due(server->engine) - server_now_ms();
    else if (cycle->stage == STAGE_EMPTY)
        ms = cycle->retry_ms - (int64_t)uv_now(&server->loop);
    return ms < SLEEP_MIN_MS ? SLEEP_MIN_MS : ms < SLEEP_MAX_MS ? ms : SLEEP_MAX_MS;
}

static void on_timer(uv_timer_t *timer)
{
    cycle_wake(timer->data);
}

static void on_soon(uv_idle_t *soon)
{
    struct server *server = soon->data;
    struct cycle *cycle = &server->cycle;
    uv_idle_stop(soon);
    advance(server);
    if (server->stopping && !server->http && !store_is_busy(cycle) && !cycle->reads.count &&
        !cycle->writes.count) {
        server_close(server);
        return;
    }
    int64_t ms = sleep_ms(server);
    if (ms == 0)
        cycle_wake(server);
    else
        uv_timer_start(&cycle->timer, on_timer, (uint64_t)ms, 0);
}

void cycle_wake(struct server *server)
{
    if (server->cycle.stage != STAGE_CLOSED)
        uv_idle_start(&server->cycle.soon, on_soon);
}

void cycle_start(struct server *server)
{
    uv_idle_init(&server->loop, &server->cycle.soon);
    uv_timer_init(&server->loop, &server->cycle.timer);
    server->cycle.soon.data = server->cycle.timer.data = server;
    cycle_wake(server);
}

void cycle_close(struct server *server)
{
    drop_state(server);
    server->cycle.stage = STAGE_CLOSED;
    uv_close((uv_handle_t *)&server->cycle.soon, NULL);
    uv_close((uv_handle_t *)&server->cycle.timer, NULL);
}
