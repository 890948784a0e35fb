/* The engine's host in a simulation: it jumps the clock to whatever is due next, and goes round the
 * same cycle as the server, with nothing to store. */
#include "offline/simulate/replay.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "offline/simulate/arrival.h"
#include "offline/simulate/driver.h"

/* A default tick is stretched until the workload is no longer than this many. */
enum { TICKS_MAX = 20000 };

/* More passes than this with the clock standing still mean that the policies never settle. */
enum { PASSES_AT_ONE_TIME_MAX = 100000 };

/* Once all have arrived and none moves, only time can free them: a monthly budget, at worst. */
#define HALT_MAX_MS (32 * DAY_MS)
#define HALT_TICK_MS (15 * MINUTE_MS)

struct replay {
    const struct replay_options *options;
    struct outcome *outcome;
    struct settings settings; /* the config's, but for its allocators and tick */
    struct engine *engine;
    struct chain *chain;
    struct advisor advisor;

    const struct job *next_job;
    const struct fact_change *next_fact;
    int64_t next_tick_ms, last_motion_ms;
    struct tree drivers, due;
    struct list changed, moving;
};

static int64_t earlier(int64_t a_ms, int64_t b_ms)
{
    return a_ms < b_ms ? a_ms : b_ms;
}

static int compare_id(const void *id, const struct node *node)
{
    return strcmp(id, driver_id(container_of(node, struct driver, by_id)));
}

static int compare_due(const void *due_ms, const struct node *node)
{
    return COMPARE(*(const int64_t *)due_ms, container_of(node, struct driver, by_due)->due_ms);
}

static struct driver *find_driver(const struct replay *replay, const struct app *app)
{
    return owner_of(tree_find(&replay->drivers, app->id, compare_id), struct driver, by_id);
}

static struct driver *first_due(const struct replay *replay)
{
    return owner_of(tree_first(&replay->due), struct driver, by_due);
}

static void count_decision(void *context, const struct decision *decision)
{
    struct replay *replay = context;
    enum decision_kind kind = decision->kind;
    if (kind == DECISION_CHURN)
        notes_add(&replay->outcome->notes,
                  "apps took turns at draining each other, and had to back off: look for a rank "
                  "hook whose answer follows from what an app has or has used");
    if (kind != DECISION_RECLAIM && kind != DECISION_KILL && kind != DECISION_HOLD)
        return;
    struct result *result = find_driver(replay, decision->app)->result;
    result->reclaimed += kind == DECISION_RECLAIM;
    result->killed += kind == DECISION_KILL;
    result->holds += kind == DECISION_HOLD;
}

static void take_action(void *context, const struct action *action)
{
    struct replay *replay = context;
    struct driver *driver = find_driver(replay, action->executor->app);
    replay->outcome->out_of_memory |= !fleet_adopt(&driver->fleet, action->executor);
    list_append(&replay->changed, &driver->changed);
}

static bool start_driver(struct replay *replay, struct result *result)
{
    const struct job *job = result->job;
    struct fleet fleet = {.launch_ms = job->launch_included ? 0 : replay->options->launch_ms,
                          .drain_ms = replay->options->drain_ms,
                          .linger_ms = job->linger_ms};
    struct driver *driver = driver_create(replay->engine, replay->outcome, result, fleet);
    if (driver)
        tree_insert(&replay->drivers, &driver->by_id, driver_id(driver), compare_id);
    return driver != NULL;
}

/* False for want of memory. */
static bool arrive(struct replay *replay, const struct job *job)
{
    struct outcome *outcome = replay->outcome;
    struct app *app = job_copy_registration(job);
    if (!app || !arrival_adapt(app, replay->engine, &replay->options->queues, &outcome->notes)) {
        app_destroy(app);
        return false;
    }
    struct row *row = outcome_row(outcome, app->asked_queue);
    struct result *result = &outcome->results[outcome->result_count++];
    *result =
        (struct result){.job = job, .row = row ? row : outcome->rows, .ending = ENDING_UNFINISHED};
    struct error error;
    if (engine_register(replay->engine, app, &error))
        return start_driver(replay, result);
    result->ending = ENDING_REJECTED;
    return error.kind != ERROR_UNAVAILABLE && text_set(&result->reason, error.message);
}

static void put_facts(struct replay *replay, int64_t now_ms)
{
    for (const struct fact_change *fact; (fact = replay->next_fact) && fact->at_ms <= now_ms;) {
        struct error error;
        if (!engine_put_fact(replay->engine, fact->name, fact->value, fact->expires_ms, &error))
            notes_add(&replay->outcome->notes, "a fact was refused: %s", error.message);
        replay->next_fact = owner_of(tree_next(&fact->by_time), struct fact_change, by_time);
    }
}

/* Ticks fall on round times and take all apps at once, which is far cheaper than a pass for each.
 */
static void tick(struct replay *replay, int64_t now_ms)
{
    if (now_ms < replay->next_tick_ms)
        return;
    engine_set_advisor(replay->engine, &replay->advisor);
    int64_t tick_ms = replay->outcome->tick_ms;
    if (now_ms - replay->last_motion_ms > DAY_MS && tick_ms < HALT_TICK_MS)
        tick_ms = HALT_TICK_MS;
    replay->next_tick_ms = (now_ms / tick_ms + 1) * tick_ms;
}

static void send_events(struct replay *replay, int64_t now_ms)
{
    put_facts(replay, now_ms);
    for (struct driver *driver; (driver = first_due(replay)) && driver->due_ms <= now_ms;) {
        tree_remove(&driver->by_due);
        list_append(&replay->changed, &driver->changed);
        driver_advance(driver);
    }
    for (const struct job *job; (job = replay->next_job) && job->arrival_ms <= now_ms;) {
        replay->outcome->out_of_memory |= !arrive(replay, job);
        replay->next_job = owner_of(tree_next(&job->by_arrival), struct job, by_arrival);
    }
    tick(replay, now_ms);
}

static void review_driver(struct replay *replay, struct driver *driver)
{
    driver->due_ms = driver_review(driver);
    if (driver_is_done(driver)) {
        driver_destroy(driver);
        return;
    }
    tree_insert(&replay->due, &driver->by_due, &driver->due_ms, compare_due);
    if (driver_is_moving(driver) || driver->cue)
        list_append(&replay->moving, &driver->moving);
    else
        list_remove(&driver->moving);
}

static void run_pass(struct replay *replay, int64_t now_ms)
{
    if (replay->next_job || replay->moving.count)
        replay->last_motion_ms = now_ms;
    engine_set_time(replay->engine, now_ms);
    send_events(replay, now_ms);
    if (replay->outcome->out_of_memory)
        return;
    engine_decide(replay->engine);
    list_each (app, &engine_changes(replay->engine)->apps, struct app, work.changed) {
        struct driver *driver = find_driver(replay, app);
        if (driver)
            list_append(&replay->changed, &driver->changed);
    }
    engine_committed(replay->engine, take_action, replay);
    for (struct link *link; (link = list_shift(&replay->changed));)
        review_driver(replay, container_of(link, struct driver, changed));
}

/* NEVER once there is nothing more to wait for. */
static int64_t next_pass_ms(const struct replay *replay)
{
    const struct driver *driver = first_due(replay);
    int64_t due_ms = replay->next_job ? replay->next_job->arrival_ms : NEVER;
    if (replay->next_fact && (driver || replay->next_job))
        due_ms = earlier(due_ms, replay->next_fact->at_ms);
    if (!driver)
        return due_ms;
    due_ms = earlier(due_ms, earlier(driver->due_ms, engine_next_due(replay->engine)));
    if (chain_count(replay->chain) > 0)
        due_ms = earlier(due_ms, replay->next_tick_ms);
    bool halted = !replay->next_job && replay->moving.count == 0;
    if (halted && due_ms > replay->last_motion_ms + HALT_MAX_MS)
        return NEVER;
    return due_ms < engine_now(replay->engine) ? engine_now(replay->engine) : due_ms;
}

static bool run_passes(struct replay *replay, size_t jobs, struct progress *progress,
                       struct error *error)
{
    int passes_at_one_time = 0;
    for (int64_t due_ms; (due_ms = next_pass_ms(replay)) != NEVER;) {
        passes_at_one_time = due_ms == engine_now(replay->engine) ? passes_at_one_time + 1 : 0;
        if (passes_at_one_time > PASSES_AT_ONE_TIME_MAX)
            return fail(error, ERROR_CONFLICT,
                        "the grants never settle: a policy may be undoing its own answer");
        if (due_ms > 2 * TRACE_TIME_MAX_MS)
            return fail(error, ERROR_TOO_LARGE, "the replay would last for thousands of years");
        run_pass(replay, due_ms);
        if (replay->outcome->out_of_memory)
            return fail_memory(error);
        progress_show(progress, "replaying", replay->outcome->result_count - replay->drivers.count,
                      jobs);
    }
    return true;
}

static int64_t default_tick_ms(const struct workload *workload, int64_t start_ms, int64_t tick_ms)
{
    static const int64_t round_ticks_ms[] = {15 * SECOND_MS, MINUTE_MS, 5 * MINUTE_MS,
                                             15 * MINUTE_MS, HOUR_MS,   DAY_MS};
    double span_ms = 0;
    tree_each (job, &workload->jobs, struct job, by_arrival)
        span_ms = fmax(span_ms, (double)(job->arrival_ms - start_ms) + job_ideal_ms(job));
    for (size_t i = 0; i < G_N_ELEMENTS(round_ticks_ms); i++)
        if (span_ms / (double)tick_ms > TICKS_MAX && round_ticks_ms[i] > tick_ms)
            tick_ms = round_ticks_ms[i];
    return tick_ms;
}

/* Every allocator becomes one whose executors Damper starts and sees. No outside admitter plays. */
static bool adapt_settings(struct replay *replay, const struct settings *from)
{
    struct settings *settings = &replay->settings;
    *settings = *from;
    settings->timing.tick_ms = TRACE_TIME_MAX_MS;
    settings->allocators = calloc(from->allocator_count + 1, sizeof *settings->allocators);
    settings->queues = calloc(from->queue_count + 1, sizeof *settings->queues);
    if (!settings->allocators || !settings->queues)
        return false;
    if (from->capacity.count == 0)
        notes_add(&replay->outcome->notes,
                  "the config sets no capacity, so the cluster is endless");
    for (size_t i = 0; i < from->allocator_count; i++) {
        settings->allocators[i] = from->allocators[i];
        settings->allocators[i].can.launches = settings->allocators[i].can.observes = true;
    }
    for (size_t i = 0; i < from->queue_count; i++) {
        settings->queues[i] = from->queues[i];
        settings->queues[i].outside_quota = false;
        if (from->queues[i].outside_quota)
            notes_add(&replay->outcome->notes, "Kueue's quota is not simulated");
    }
    return true;
}

static bool check_options(const struct replay *replay, struct error *error)
{
    if (replay->options->launch_ms >= replay->settings.timing.launch_timeout_ms)
        return fail(error, ERROR_INVALID, "--launch-time must be below the launch_timeout of %s",
                    duration_format(replay->settings.timing.launch_timeout_ms).text);
    return true;
}

static bool open_replay(struct replay *replay, const struct workload *workload,
                        const struct config *config, struct error *error)
{
    int64_t start_ms = replay->next_job->arrival_ms;
    replay->engine = engine_create(start_ms);
    if (!replay->engine || !adapt_settings(replay, &config->settings))
        return fail_memory(error);
    if (!check_options(replay, error) ||
        !engine_configure(replay->engine, &replay->settings, error))
        return false;
    replay->chain = chain_load(config->policies, config->policy_count, NULL, error);
    if (!replay->chain)
        return false;
    replay->advisor = chain_bind(replay->chain, replay->engine);
    replay->advisor.should_pause = NULL;
    replay->advisor.resize = NULL; /* no trace says how much memory is in use */
    engine_set_advisor(replay->engine, &replay->advisor);
    engine_set_recorder(replay->engine, count_decision, replay);
    engine_start(replay->engine);
    replay->outcome->tick_ms =
        replay->options->tick_ms
            ? replay->options->tick_ms
            : default_tick_ms(workload, start_ms, config->settings.timing.tick_ms);
    return outcome_open(replay->outcome, replay->engine, workload->jobs.count) ||
           fail_memory(error);
}

static void note_leftovers(struct replay *replay)
{
    tree_each (driver, &replay->drivers, struct driver, by_id)
        driver_give_up(driver);
    for (size_t i = 0; i < chain_count(replay->chain); i++) {
        struct policy_stats stats = chain_stats(replay->chain, i);
        if (stats.errors > 0)
            notes_add(&replay->outcome->notes, "policy %s failed in %lld calls, last with: %s",
                      stats.name, (long long)stats.errors, stats.last_error);
    }
}

static void close_replay(struct replay *replay)
{
    tree_each (driver, &replay->drivers, struct driver, by_id)
        driver_destroy(driver);
    engine_destroy(replay->engine);
    chain_destroy(replay->chain);
    g_free(replay->settings.allocators);
    g_free(replay->settings.queues);
}

bool replay_run(const struct workload *workload, const struct config *config,
                const struct replay_options *options, struct progress *progress,
                struct outcome *outcome, struct error *error)
{
    struct replay replay = {
        .options = options,
        .outcome = outcome,
        .next_job = container_of(tree_first(&workload->jobs), struct job, by_arrival),
        .next_fact = owner_of(tree_first(&workload->facts), struct fact_change, by_time),
    };
    outcome->name = config->file ? config->file : "the default config";
    bool ok = open_replay(&replay, workload, config, error) &&
              run_passes(&replay, workload->jobs.count, progress, error);
    if (ok)
        note_leftovers(&replay);
    close_replay(&replay);
    return ok && (outcome_close(outcome) || fail_memory(error));
}
