/* A discrete-event simulation on the offline host. The clock jumps to whatever is due next: an
 * arrival, a fact, a driver's next step, a tick or one of the engine's timers. A pass touches only
 * the drivers that are due or whose apps changed, so its cost does not grow with the trace. */
#include <math.h>
#include <sys/param.h>

#include "base/text.h"
#include "base/text_table.h"
#include "offline/host.h"
#include "offline/simulate/internal.h"

/* The default tick is stretched until the workload lasts no more than this many. */
enum { TICKS_MAX = 20000 };

/* A backlog grows with the trace, and to ask about all of it at each tick would take quadratic
 * time. So the apps that have no executor are left out of some ticks, and this many of them are
 * asked for each tick on average. */
enum { BACKLOG_PER_TICK = 50 };

/* More passes than this with the clock standing still mean that the policies never settle. */
enum { PASSES_AT_ONE_TIME_MAX = 100000 };

/* When all apps have arrived and none makes progress, only time can free them: at worst, a budget
 * that renews each month. The replay waits that long, with a slower tick after the first day. */
#define STALL_MAX_MS (32 * DAY_MS)
#define STALL_TICK_MS (15 * MINUTE_MS)

struct replay {
    const struct sim_workload *workload;
    const struct replay_options *options;
    struct sim_outcome *outcome;
    struct offline_host *host;

    guint facts_sent; /* outcome->app_count is the same for jobs */
    int64_t next_tick_ms, last_progress_ms;
    int64_t full_tick_ms; /* when all apps were last asked */
    GHashTable *drivers;  /* by the app's id, until it has ended and its executors are gone */
    struct tree due;      /* the same, by when each is next due */
    struct list changed;  /* those to review after this pass */
    struct list moving;   /* those that make progress, or still have an intervention to come */
    struct list served;   /* those that have an executor; the others are the backlog */
};

static const struct sim_job *next_job(const struct replay *replay)
{
    const GPtrArray *jobs = replay->workload->jobs;
    size_t arrived = replay->outcome->app_count;
    return arrived < jobs->len ? jobs->pdata[arrived] : NULL;
}

static const struct fact_change *next_fact(const struct replay *replay)
{
    const GArray *facts = replay->workload->facts;
    guint sent = replay->facts_sent;
    return sent < facts->len ? &g_array_index(facts, struct fact_change, sent) : NULL;
}

static struct sim_driver *next_driver(const struct replay *replay)
{
    return owner_of(tree_first(&replay->due), struct sim_driver, by_due);
}

/* ---- What the host tells ---- */

static void on_decision(void *context, const struct decision *decision)
{
    struct replay *replay = context;
    enum decision_kind kind = decision->kind;
    if (kind == DECISION_CHURN)
        notes_add(&replay->outcome->notes,
                  "apps took turns at draining each other, and had to back off: look for a rank "
                  "hook whose answer follows from what an app has or has used");
    if (kind != DECISION_RECLAIM && kind != DECISION_KILL && kind != DECISION_HOLD &&
        kind != DECISION_WARNING)
        return;
    struct sim_driver *driver = g_hash_table_lookup(replay->drivers, decision->app->id);
    driver->result->reclaimed += kind == DECISION_RECLAIM;
    driver->result->killed += kind == DECISION_KILL;
    driver->result->holds += kind == DECISION_HOLD;
    if (kind == DECISION_WARNING && !driver->result->warning)
        text_set(&driver->result->warning, decision->reason);
}

static void on_app_changed(void *context, const struct app *app)
{
    struct replay *replay = context;
    struct sim_driver *driver = g_hash_table_lookup(replay->drivers, app->id);
    if (driver)
        list_append(&replay->changed, &driver->changed);
}

static void on_action(void *context, const struct action *action)
{
    struct replay *replay = context;
    struct sim_driver *driver = g_hash_table_lookup(replay->drivers, action->executor->app->id);
    driver_add_executor(driver, action->executor->id);
    list_append(&replay->changed, &driver->changed);
}

/* ---- Arrivals. The config may lack the tenant, queue, pool or allocator that the trace names.
 * ---- */

static void choose_queue(struct replay *replay, struct app *app)
{
    const struct pairs *mapping = &replay->options->queues;
    const char *asked = app->asked_queue, *chosen = pairs_get(mapping, text_or_empty(asked));
    if (!chosen && asked && engine_queue(replay->host->engine, asked))
        return;
    if (!chosen)
        chosen = pairs_get(mapping, ANY_QUEUE);
    if (!chosen && asked)
        notes_add(&replay->outcome->notes,
                  "asked for no queue, as the config lacks \"%s\" (map it with --queue)", asked);
    text_set(&app->asked_queue, chosen);
}

static void drop_unknown_pool(struct replay *replay, char **asked)
{
    if (!*asked || settings_pool(replay->host->settings, *asked))
        return;
    notes_add(&replay->outcome->notes, "asked for no pool, as the config lacks \"%s\"", *asked);
    text_set(asked, NULL);
}

static bool queue_allows(const struct queue *queue, const char *allocator)
{
    for (; queue; queue = queue->parent)
        if (queue->settings->allocators.count &&
            !names_contain(&queue->settings->allocators, allocator))
            return false;
    return true;
}

/* Prefers an allocator that the app's queue allows, then one that can drain, then the first. */
static void choose_allocator(const struct offline_host *host, struct app *app)
{
    if (settings_allocator(host->settings, app->allocator))
        return;
    const struct queue *queue = engine_queue(host->engine, app->asked_queue);
    int best_score = -1;
    for (size_t i = 0; i < host->settings->allocator_count; i++) {
        const struct allocator_settings *allocator = &host->settings->allocators[i];
        int score = 2 * queue_allows(queue, allocator->name) + allocator->can.drains;
        if (score > best_score) {
            text_set(&app->allocator, allocator->name);
            best_score = score;
        }
    }
}

static void register_job(struct replay *replay, const struct sim_job *job)
{
    struct sim_outcome *outcome = replay->outcome;
    struct engine *engine = replay->host->engine;
    struct app *app = job_copy_registration(job);
    app->unattended = true;
    if (app->tenant && !settings_tenant(replay->host->settings, app->tenant)) {
        notes_add(&outcome->notes, "ran with no tenant, as the config lacks \"%s\"", app->tenant);
        text_set(&app->tenant, NULL);
    }
    choose_queue(replay, app);
    choose_allocator(replay->host, app);
    drop_unknown_pool(replay, &app->asked_pool);
    app_each_with_head (profile, app)
        drop_unknown_pool(replay, &profile->asked_pool);

    struct queue_outcome *queue = outcome_queue(outcome, app->asked_queue);
    struct app_result *result = &outcome->apps[outcome->app_count++];
    *result =
        (struct app_result){job, queue ? queue : outcome->queues, .ending = ENDING_UNFINISHED};
    struct error error;
    if (engine_register(engine, app, &error)) {
        g_hash_table_insert(replay->drivers, job->registration->id,
                            driver_create(engine, outcome, result, replay->options));
    } else {
        result->ending = ENDING_REJECTED;
        text_set(&result->reason, error.message);
    }
}

/* ---- Passes ---- */

/* Ticks fall on round times and take the apps at once. That is far cheaper than the engine's own
 * ticks, which would need a pass for each app. */
static void send_tick(struct replay *replay, int64_t now_ms)
{
    struct sim_outcome *outcome = replay->outcome;
    int64_t tick_ms = outcome->tick_ms;
    if (now_ms - replay->last_progress_ms > DAY_MS)
        tick_ms = MAX(tick_ms, STALL_TICK_MS);
    replay->next_tick_ms = (now_ms / tick_ms + 1) * tick_ms;

    size_t backlog = g_hash_table_size(replay->drivers) - replay->served.count;
    int64_t backlog_tick_ms = outcome->tick_ms * (int64_t)howmany(backlog, BACKLOG_PER_TICK);
    if (backlog > BACKLOG_PER_TICK && now_ms - replay->full_tick_ms < backlog_tick_ms) {
        outcome->backlog_tick_ms = MAX(outcome->backlog_tick_ms, backlog_tick_ms);
        list_each (driver, &replay->served, struct sim_driver, served)
            driver_report(driver);
        return;
    }
    replay->full_tick_ms = now_ms;
    offline_host_tick(replay->host);
}

static bool has_policies(const struct replay *replay)
{
    return chain_count(replay->host->chain) > 0;
}

static void send_events(struct replay *replay, int64_t now_ms)
{
    for (const struct fact_change *fact; (fact = next_fact(replay)) && fact->at_ms <= now_ms;) {
        struct error error;
        if (!engine_put_fact(replay->host->engine, fact->name, fact->value, fact->expires_ms,
                             &error))
            notes_add(&replay->outcome->notes, "a fact was refused: %s", error.message);
        replay->facts_sent++;
    }
    for (struct sim_driver *driver; (driver = next_driver(replay)) && driver->due_ms <= now_ms;) {
        tree_remove(&driver->by_due);
        list_append(&replay->changed, &driver->changed);
        driver_advance(driver);
    }
    for (const struct sim_job *job; (job = next_job(replay)) && job->arrival_ms <= now_ms;)
        register_job(replay, job);
    if (has_policies(replay) && now_ms >= replay->next_tick_ms)
        send_tick(replay, now_ms);
}

static int compare_due(const void *due_ms, const struct node *node)
{
    return COMPARE(*(const int64_t *)due_ms, container_of(node, struct sim_driver, by_due)->due_ms);
}

static void review_driver(struct replay *replay, struct sim_driver *driver)
{
    driver->due_ms = driver_review(driver);
    if (driver->result->ending != ENDING_UNFINISHED && driver->executors.count == 0) {
        g_hash_table_remove(replay->drivers, driver->result->job->registration->id);
        return;
    }
    tree_insert(&replay->due, &driver->by_due, &driver->due_ms, compare_due);
    if (driver_is_moving(driver) || driver->next_intervention)
        list_append(&replay->moving, &driver->moving);
    else
        list_remove(&driver->moving);
    if (driver->executors.count > 0)
        list_append(&replay->served, &driver->served);
    else
        list_remove(&driver->served);
}

static bool is_stalled(const struct replay *replay)
{
    return !next_job(replay) && replay->moving.count == 0;
}

/* NEVER once there is nothing more to wait for. */
static int64_t next_pass_ms(const struct replay *replay)
{
    const struct sim_job *job = next_job(replay);
    const struct fact_change *fact = next_fact(replay);
    const struct sim_driver *driver = next_driver(replay);
    int64_t due_ms = job ? job->arrival_ms : NEVER;
    if (fact && (driver || job))
        due_ms = MIN(due_ms, fact->at_ms);
    if (!driver)
        return due_ms; /* no app is there for a timer or a tick to act on */
    int64_t timer_ms = engine_next_due(replay->host->engine);
    due_ms = MIN(due_ms, MIN(driver->due_ms, timer_ms));
    if (has_policies(replay))
        due_ms = MIN(due_ms, replay->next_tick_ms);
    if (is_stalled(replay) && due_ms > replay->last_progress_ms + STALL_MAX_MS)
        return NEVER;
    return MAX(due_ms, engine_now(replay->host->engine));
}

static bool run_passes(struct replay *replay, progress_callback *progress, struct error *error)
{
    int at_one_time = 0;
    for (int64_t due_ms; (due_ms = next_pass_ms(replay)) != NEVER;) {
        at_one_time = due_ms == engine_now(replay->host->engine) ? at_one_time + 1 : 0;
        if (at_one_time > PASSES_AT_ONE_TIME_MAX)
            return fail(error, ERROR_CONFLICT,
                        "the grants never settle: a policy may be undoing its own answer");
        if (due_ms > 2 * TRACE_TIME_MAX_MS)
            return fail(error, ERROR_TOO_LARGE, "the replay would last for thousands of years");
        if (!is_stalled(replay))
            replay->last_progress_ms = due_ms;
        engine_set_time(replay->host->engine, due_ms);
        send_events(replay, due_ms);
        offline_host_pass(replay->host);
        for (struct link *link; (link = list_shift(&replay->changed));)
            review_driver(replay, container_of(link, struct sim_driver, changed));
        progress("replaying", replay->outcome->app_count - replay->due.count,
                 replay->workload->jobs->len);
    }
    return true;
}

/* ---- The start and the end ---- */

/* The config's tick, or the first round one above it that spans the workload in TICKS_MAX. */
static int64_t default_tick_ms(const GPtrArray *jobs, int64_t start_ms, int64_t tick_ms)
{
    static const int64_t round_ticks_ms[] = {15 * SECOND_MS, MINUTE_MS, 5 * MINUTE_MS,
                                             15 * MINUTE_MS, HOUR_MS,   DAY_MS};
    double span_ms = 0;
    for (guint i = 0; i < jobs->len; i++) {
        const struct sim_job *job = jobs->pdata[i];
        span_ms = fmax(span_ms, (double)(job->arrival_ms - start_ms) + job_ideal_ms(job));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(round_ticks_ms); i++)
        if (span_ms / (double)tick_ms > TICKS_MAX)
            tick_ms = MAX(tick_ms, round_ticks_ms[i]);
    return tick_ms;
}

static void close_outcome(struct replay *replay)
{
    tree_each (driver, &replay->due, struct sim_driver, by_due)
        driver_give_up(driver);
    for (size_t i = 0; i < chain_count(replay->host->chain); i++) {
        struct policy_stats stats = chain_stats(replay->host->chain, i);
        if (stats.errors > 0)
            notes_add(&replay->outcome->notes, "policy %s failed in %lld calls, last with: %s",
                      stats.name, (long long)stats.errors, stats.last_error);
        if (stats.dry_run)
            notes_add(&replay->outcome->notes, "policy %s is a dry run, and changes nothing here",
                      stats.name);
    }
    if (replay->outcome->backlog_tick_ms)
        notes_add(&replay->outcome->notes,
                  "the backlog was long, so its apps waited up to %s for a tick; "
                  "a smaller --tick shortens that",
                  span_format((double)replay->outcome->backlog_tick_ms / SECOND_MS).text);
    outcome_close(replay->outcome);
}

bool replay_run(const struct sim_workload *workload, const struct config *config,
                const struct replay_options *options, progress_callback *progress,
                struct sim_outcome *outcome, struct error *error)
{
    const struct settings *settings = &config->settings;
    if (options->launch_ms >= settings->timing.launch_timeout_ms)
        return fail(error, ERROR_INVALID, "--launch-time must be below the launch_timeout of %s",
                    duration_format(settings->timing.launch_timeout_ms).text);
    if (settings->capacity.count == 0)
        notes_add(&outcome->notes, "the config sets no capacity, so the cluster is endless");
    for (size_t i = 0; i < settings->queue_count; i++)
        if (settings->queues[i].outside_quota)
            notes_add(&outcome->notes, "Kueue's quota is not simulated");

    struct replay replay = {.workload = workload, .options = options, .outcome = outcome};
    const struct offline_options host_options = {
        .tick_ms = TRACE_TIME_MAX_MS, /* never: see send_tick() */
        .ignore_outside_quota = true,
        .skip_resize_hooks = true, /* no trace says how much memory is in use */
        .context = &replay,
        .on_decision = on_decision,
        .on_app_changed = on_app_changed,
        .on_action = on_action,
    };
    const struct sim_job *first = workload->jobs->pdata[0];
    replay.host = offline_host_create(config, &host_options, first->arrival_ms, error);
    if (!replay.host)
        return false;
    replay.drivers = text_table_create(NULL, driver_destroy);

    outcome_open(outcome, replay.host->engine, workload->jobs->len);
    text_set(&outcome->name, config->file ? config->file : "the default config");
    outcome->tick_ms = options->tick_ms;
    if (!outcome->tick_ms)
        outcome->tick_ms =
            default_tick_ms(workload->jobs, first->arrival_ms, settings->timing.tick_ms);
    bool ok = run_passes(&replay, progress, error);
    if (ok)
        close_outcome(&replay);
    g_hash_table_unref(replay.drivers);
    offline_host_destroy(replay.host);
    return ok;
}

bool config_has_dry_run(const struct config *config)
{
    for (size_t i = 0; i < config->policy_count; i++)
        if (config->policies[i].dry_run)
            return true;
    return false;
}

bool replay_run_enforced(const struct sim_workload *workload, const struct config *config,
                         const struct replay_options *options, progress_callback *progress,
                         struct sim_outcome *outcome, struct error *error)
{
    g_autofree struct policy_spec *policies =
        g_memdup2(config->policies, config->policy_count * sizeof *policies);
    for (size_t i = 0; i < config->policy_count; i++)
        policies[i].dry_run = false;
    struct config enforced = *config; /* a shallow copy */
    enforced.policies = policies;
    if (!replay_run(workload, &enforced, options, progress, outcome, error))
        return false;
    g_autofree char *name = g_strconcat(outcome->name, " (no dry run)", NULL);
    text_set(&outcome->name, name);
    return true;
}
