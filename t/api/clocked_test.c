/* What takes hours or hundreds of executors to show, on an engine with a clock of the test's own:
 * that the database keeps and drops usage and executors as the engine does, a long downtime, and a
 * long history. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "host/internal.h"
#include "host/source.h"
#include "stores/sqlite/database.h"
#include "tap.h"

#define MIDNIGHT_MS (20000 * DAY_MS)

static struct allocator_settings external = {"external", {.drains = true}};
static struct settings settings;
static struct database database;
static struct engine *engine;
static struct error error;
static char path[64];

static void restart(int64_t at_ms)
{
    char instance[INSTANCE_SIZE];
    engine_destroy(engine);
    database_close(&database);
    engine = engine_create(MIDNIGHT_MS + at_ms);
    CHECK(engine_configure(engine, &settings, &error) && database_open(&database, path, &error) &&
          database_load(&database, engine, instance, &error));
    engine_start(engine);
}

static void commit(void)
{
    engine_decide(engine);
    CHECK(database_save(&database, engine_changes(engine), &error));
    engine_committed(engine, NULL, NULL);
}

/* An app of 5-core executors. */
static struct app *describe(const char *id)
{
    struct app *app = app_create(id);
    app->unattended = true;
    text_set(&app->allocator, "external");
    text_set(&app->user, "ana");
    amounts_set(&app_add_profile(app, "0")->resources, "cpu", 5000);
    return app;
}

static void begin(void)
{
    settings = settings_defaults();
    settings.allocators = &external;
    settings.allocator_count = 1;
    settings.timing.usage_retention_ms = 2 * DAY_MS;
    close(mkstemp(text_format(path, sizeof path, "/tmp/damper-test-XXXXXX")));
    unlink(path);
    CHECK(database_write_empty(path, "", &error));
    restart(0);
    CHECK(engine_register(engine, describe("a"), &error));
    commit();
}

static void end(void)
{
    engine_destroy(engine);
    engine = NULL;
    database_close(&database);
    unlink(path);
}

static void report(int64_t at_ms, int number, enum executor_state state)
{
    char id[16];
    const struct report one = {
        .id = text_format(id, sizeof id, "%d", number), .has_state = true, .state = state};
    engine_set_time(engine, MIDNIGHT_MS + at_ms);
    CHECK(engine_report(engine, engine_app(engine, "a"), &one, 1, false, &error));
    commit();
}

static int64_t core_minutes_since(struct usage_key key, int64_t since_ms)
{
    return llround(60 * engine_usage(engine, key, MIDNIGHT_MS + since_ms).of[RESOURCE_CPU]);
}

static int rows(const char *table)
{
    char sql[64];
    sqlite3_stmt *query;
    text_format(sql, sizeof sql, "SELECT count(*) FROM %s", table);
    sqlite3_prepare_v2(database.handle, sql, -1, &query, NULL);
    int count = sqlite3_step(query) == SQLITE_ROW ? sqlite3_column_int(query, 0) : -1;
    sqlite3_finalize(query);
    return count;
}

static void usage_since_any_quarter_hour_is_exact_after_restarts(void)
{
    begin();
    report(10 * MINUTE_MS, 1, EXECUTOR_RUNNING);
    restart(HOUR_MS);
    report(70 * MINUTE_MS, 2, EXECUTOR_RUNNING);
    report(130 * MINUTE_MS, 1, EXECUTOR_GONE);
    restart(3 * HOUR_MS);
    const struct usage_key keys[] = {{.app = "a"}, {.user = "ana"}, {.queue = "default"}, {0}};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        CHECK_INT(core_minutes_since(keys[i], 0), 5 * (120 + 110));
        CHECK_INT(core_minutes_since(keys[i], HOUR_MS), 5 * (70 + 110));
        CHECK_INT(core_minutes_since(keys[i], 2 * HOUR_MS), 5 * (10 + 60));
    }
    end();
}

static void the_database_does_not_grow_with_time(void)
{
    int marks = 0;
    begin();
    for (int run = 0; run < GONE_EXECUTORS_KEPT + 20; run++) {
        report(2 * DAY_MS * run, run, EXECUTOR_RUNNING);
        report(2 * DAY_MS * run + 20 * MINUTE_MS, run, EXECUTOR_GONE);
        marks = run == 210 ? rows("marks") : marks;
    }
    CHECK(marks > 0);
    CHECK_INT(rows("marks"), marks);
    CHECK_INT(rows("executors"), GONE_EXECUTORS_KEPT);

    engine_finish(engine, engine_app(engine, "a"), OUTCOME_SUCCEEDED, "done", "ana");
    commit();
    restart(1000 * DAY_MS);
    commit();
    CHECK_INT(rows("registrations") + rows("apps") + rows("executors"), 0);
    CHECK_INT(rows("series") + rows("marks"), 0);
    end();
}

static void a_burst_of_gone_executors_outlives_a_restart_and_then_leaves_the_database(void)
{
    begin();
    for (int number = 1; number <= 300; number++)
        report(MINUTE_MS, number, EXECUTOR_GONE);
    restart(2 * MINUTE_MS);
    commit();
    CHECK_INT(rows("executors"), 300);
    engine_set_time(engine, MIDNIGHT_MS + 3 * MINUTE_MS);
    commit();
    CHECK_INT(rows("executors"), GONE_EXECUTORS_KEPT);
    end();
}

static void a_profile_keeps_its_own_allocator_and_pool(void)
{
    static struct pool_settings spot = {.name = "spot"};
    begin();
    settings.pools = &spot;
    settings.pool_count = 1;
    restart(0);
    struct app *app = describe("b");
    text_set(&app->profiles[0]->allocator, "external");
    text_set(&app->profiles[0]->asked_pool, "spot");
    CHECK(engine_register(engine, app, &error));
    commit();
    restart(SECOND_MS);
    CHECK_TEXT(engine_app(engine, "b")->profiles[0]->allocator, "external");
    CHECK_TEXT(engine_app(engine, "b")->profiles[0]->pool, "spot");
    CHECK(!engine_app(engine, "a")->profiles[0]->pool);
    end();
}

static void old_days_are_thinned_and_never_count_short(void)
{
    enum { DAYS = 40, RUNS_A_DAY = 4, RUN_MINUTES = 5 * 20 };
    const struct usage_key ana = {.user = "ana"};
    begin();
    for (int run = 0; run < DAYS * RUNS_A_DAY; run++) {
        report(6 * HOUR_MS * run + HOUR_MS, run, EXECUTOR_RUNNING);
        report(6 * HOUR_MS * run + HOUR_MS + 20 * MINUTE_MS, run, EXECUTOR_GONE);
    }
    restart(DAYS * DAY_MS);
    char first_week[64];
    text_format(first_week, sizeof first_week, "marks WHERE at_ms < %lld",
                (long long)(MIDNIGHT_MS + 7 * DAY_MS));
    CHECK_INT(rows(first_week), rows("series") * 7 * 2);
    for (int64_t run = 0; run < DAYS * RUNS_A_DAY; run++) {
        int64_t counted_from = run < 7 * RUNS_A_DAY ? run - run % RUNS_A_DAY : run;
        CHECK_INT(core_minutes_since(ana, 6 * HOUR_MS * run),
                  (DAYS * RUNS_A_DAY - counted_from) * RUN_MINUTES);
    }

    /* What is older than all marks counts whole. */
    report(420 * DAY_MS, 1000, EXECUTOR_RUNNING);
    restart(420 * DAY_MS);
    CHECK_INT(core_minutes_since(ana, DAY_MS), DAYS * RUNS_A_DAY * RUN_MINUTES);
    end();
}

static void an_id_that_is_forgotten_and_taken_in_one_pass_keeps_its_new_executors(void)
{
    external.can.launches = true; /* so that a new app has executors in its first pass */
    begin();
    engine_finish(engine, engine_app(engine, "a"), OUTCOME_SUCCEEDED, "done", "ana");
    commit();

    CHECK(engine_forget(engine, engine_app(engine, "a")));
    CHECK(engine_register(engine, describe("a"), &error));
    const struct demand two = {
        .counts = {{"0", 2}}, .count = 1, .active_jobs = NO_COUNT, .seq = -1};
    CHECK(engine_demand(engine, engine_app(engine, "a"), &two, &error));
    commit();
    restart(SECOND_MS);
    const struct app *app = engine_app(engine, "a");
    CHECK(app && !app_has_ended(app) && app->profiles[0]->launching == 2);
    external.can.launches = false;
    end();
}

static void a_true_end_and_a_step_back_rewrite_the_stored_usage(void)
{
    const struct usage_key app = {.app = "a"};
    begin();
    report(0, 1, EXECUTOR_RUNNING);
    report(0, 2, EXECUTOR_RUNNING);
    restart(5 * HOUR_MS);
    report(5 * HOUR_MS, 3, EXECUTOR_RUNNING);
    engine_observe(
        engine, "external",
        &(struct observation){OBSERVED_EXITED, "a", "1", .ended_ms = MIDNIGHT_MS + HOUR_MS});
    commit();
    restart(5 * HOUR_MS);
    CHECK_INT(core_minutes_since(app, 0), 5 * (60 + 300));
    CHECK_INT(core_minutes_since(app, 2 * HOUR_MS), 5 * 180);

    engine_set_clocks(engine, 0, MIDNIGHT_MS + 5 * HOUR_MS);
    engine_set_clocks(engine, 0, MIDNIGHT_MS + 3 * HOUR_MS);
    commit();
    restart(4 * HOUR_MS);
    CHECK_INT(core_minutes_since(app, 0), 5 * (60 + 300 + 120));
    CHECK_INT(core_minutes_since(app, 3 * HOUR_MS), 5 * 120);
    end();
}

static void past_cost_is_stored_and_a_start_knows_the_old_price(void)
{
    const struct usage_key ana = {.user = "ana"};
    begin();
    settings.price.of[RESOURCE_CPU] = 1;
    restart(0);
    report(0, 1, EXECUTOR_RUNNING);
    settings.price.of[RESOURCE_CPU] = 10;
    restart(2 * HOUR_MS);
    commit();
    settings.price.of[RESOURCE_CPU] = 100;
    restart(3 * HOUR_MS);
    commit();
    restart(4 * HOUR_MS);
    const int64_t since_hour[] = {1 + 1 + 10 + 100, 1 + 10 + 100, 10 + 100, 100};
    for (int hour = 0; hour < 4; hour++)
        CHECK_INT(llround(engine_usage(engine, ana, MIDNIGHT_MS + hour * HOUR_MS).of[MEASURE_COST]),
                  5 * since_hour[hour]);
    end();
}

static void the_servers_downtime_does_not_count_against_a_driver(void)
{
    begin();
    struct app *driven = describe("b");
    driven->unattended = false;
    CHECK(engine_register(engine, driven, &error));
    commit();
    restart(DAY_MS);
    const struct app *app = engine_app(engine, "b");
    int64_t due_ms = MIDNIGHT_MS + DAY_MS + settings.timing.driver_timeout_ms;
    engine_set_time(engine, due_ms - 1);
    commit();
    CHECK_INT(app_state(app), APP_RUNNING);
    engine_set_time(engine, due_ms);
    commit();
    CHECK_INT(app_state(app), APP_LOST);
    engine_set_time(engine, due_ms + settings.timing.lost_timeout_ms);
    commit();
    CHECK_INT(app_state(app), APP_FINISHED);
    end();
}

static void a_long_history_keeps_its_start_and_its_recent_past(void)
{
    static struct host host;
    begin();
    host.engine = engine;
    history_start(&host);
    for (int second = 1; second <= 1000; second++) {
        const struct demand demand = {
            .counts = {{"0", second}}, .count = 1, .active_jobs = NO_COUNT, .seq = -1};
        engine_set_time(engine, MIDNIGHT_MS + second * SECOND_MS);
        CHECK(engine_demand(engine, engine_app(engine, "a"), &demand, &error));
        host.history.observer.app_stored(&host.history.observer, engine_app(engine, "a"));
    }
    size_t count;
    const struct sample *samples = host_samples(&host, "a", &count);
    if (CHECK(count > SAMPLES_MAX / 2 && count <= SAMPLES_MAX)) {
        CHECK_INT(samples[0].requested, 1);
        for (size_t back = 0; back < SAMPLES_MAX / 2; back++)
            CHECK_INT(samples[count - 1 - back].requested, 1000 - (int64_t)back);
    }
    history_clear(&host.history);
    end();
}

int main(void)
{
    RUN(usage_since_any_quarter_hour_is_exact_after_restarts);
    RUN(the_database_does_not_grow_with_time);
    RUN(a_burst_of_gone_executors_outlives_a_restart_and_then_leaves_the_database);
    RUN(a_profile_keeps_its_own_allocator_and_pool);
    RUN(old_days_are_thinned_and_never_count_short);
    RUN(an_id_that_is_forgotten_and_taken_in_one_pass_keeps_its_new_executors);
    RUN(a_true_end_and_a_step_back_rewrite_the_stored_usage);
    RUN(past_cost_is_stored_and_a_start_knows_the_old_price);
    RUN(the_servers_downtime_does_not_count_against_a_driver);
    RUN(a_long_history_keeps_its_start_and_its_recent_past);
    return tap_done();
}
