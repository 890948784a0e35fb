/* What use costs, in pools and by labels, while prices change. */
#include <math.h>

#include "base/text.h"
#include "base/units.h"
#include "rig.h"
#include "tap.h"

enum { POOLS = 2, TEAMS = 3, APPS = 6, STEPS = 300 };

static const char *const pools[POOLS] = {"spot", "steady"};
static const char *const teams[TEAMS] = {"etl", "ml", ""};

static void set_up_pools(void)
{
    set_up(1000);
    settings->pools = g_new0(struct pool_settings, POOLS);
    settings->pool_count = POOLS;
    for (int p = 0; p < POOLS; p++)
        text_set(&settings->pools[p].name, pools[p]);
    names_clear(&settings->usage_labels);
    names_add(&settings->usage_labels, "team");
}

static void set_core_price(int pool, double price)
{
    settings->pools[pool].price.of[RESOURCE_CPU] = price;
}

/* Its executors have a core and 2 GiB. */
static struct app *start(const char *id, int pool, int team, int executors)
{
    struct app *app = describe(id, (struct spec){.gib = 2});
    text_set(&app->asked_pool, pools[pool]);
    if (*teams[team])
        pairs_set(&app->labels, "team", teams[team]);
    app = engine_register(engine, app, &error);
    ask(app, SOURCE_INFERRED, executors);
    return app;
}

static struct usage_key team_key(int team)
{
    return (struct usage_key){.label = "team", .value = teams[team]};
}

static int64_t cents_since(struct usage_key key, int64_t since_ms)
{
    return llround(100 * engine_usage(engine, key, since_ms).of[MEASURE_COST]);
}

static void cost_by_team_and_pool_equals_a_sum_of_the_tests_own(void)
{
    g_autoptr(GRand) dice = g_rand_new_with_seed(1);
    struct {
        char id[16];
        int pool, team, executors;
    } apps[APPS] = {0};
    double cost[TEAMS][POOLS] = {0}, halfway[TEAMS] = {0};
    int64_t halfway_ms = 0;
    set_up_pools();
    configure();
    for (int step = 0; step < STEPS; step++) {
        int a = g_rand_int_range(dice, 0, APPS), action = g_rand_int_range(dice, 0, 4);
        if (*apps[a].id)
            finish(engine_app(engine, apps[a].id));
        let_drain();
        apps[a].pool = g_rand_int_range(dice, 0, POOLS);
        apps[a].team = g_rand_int_range(dice, 0, TEAMS);
        apps[a].executors = g_rand_int_range(dice, 0, 5);
        start(text_format(apps[a].id, sizeof apps[a].id, "app-%d", step), apps[a].pool,
              apps[a].team, apps[a].executors);

        int64_t ms = g_rand_int_range(dice, 1, 20) * QUARTER_MS;
        for (int i = 0; i < APPS; i++) {
            const double *price = settings->pools[apps[i].pool].price.of;
            cost[apps[i].team][apps[i].pool] += apps[i].executors * (double)ms / HOUR_MS *
                                                (price[RESOURCE_CPU] + 2 * price[RESOURCE_MEMORY]);
        }

        /* A new price is written into the config now, and is read after that time. */
        if (action < 2)
            settings->pools[step % POOLS].price =
                (struct price){{g_rand_int_range(dice, 0, 4), g_rand_int_range(dice, 0, 3) * 0.04}};
        if (action % 2) {
            restart(engine_now(engine) + ms);
        } else {
            pass_time(ms);
            configure();
        }
        for (int t = 0; step == STEPS / 2 && t < TEAMS; t++) {
            halfway[t] = cost[t][0] + cost[t][1];
            halfway_ms = engine_now(engine);
        }
    }
    for (int t = 0; t < TEAMS; t++) {
        struct usage_key key = team_key(t);
        CHECK(halfway[t] > 0);
        CHECK_INT(cents_since(key, halfway_ms),
                  llround(100 * (cost[t][0] + cost[t][1] - halfway[t])));
        for (int p = 0; p < POOLS; p++) {
            key.pool = pools[p];
            CHECK_INT(cents_since(key, 0), llround(100 * cost[t][p]));
        }
    }
    for (int p = 0; p < POOLS; p++)
        CHECK_INT(cents_since((struct usage_key){.queue = "default", .pool = pools[p]}, 0),
                  llround(100 * (cost[0][p] + cost[1][p] + cost[2][p])));
    tear_down();
}

static void a_change_within_a_quarter_hour_leaves_the_minutes_before_it(void)
{
    set_up_pools();
    set_core_price(0, 60);
    configure();
    start("app", 0, 0, 1);
    pass_time(5 * MINUTE_MS);
    set_core_price(0, 600);
    configure();
    pass_time(HOUR_MS);
    start("other", 0, 0, 1);
    const struct series *series = engine_find_series(engine, team_key(0));
    CHECK_INT(llround(series_between(series, 0, START_MS + 4 * MINUTE_MS).of[MEASURE_COST]), 4);
    CHECK_INT(llround(series_between(series, 0, START_MS + 6 * MINUTE_MS).of[MEASURE_COST]), 15);
    tear_down();
}

static void tell(const char *id, enum observation_kind kind, int started_hour, int ended_hour)
{
    const struct observation observation = {kind, id, "1",
                                            .started_ms = START_MS + started_hour * HOUR_MS,
                                            .ended_ms = START_MS + ended_hour * HOUR_MS};
    CHECK(engine_observe(engine, engine_app(engine, id)->allocator, &observation));
}

static void what_ended_while_the_server_was_away_is_billed_at_the_price_of_then(void)
{
    set_up_pools();
    set_core_price(0, 1);
    configure();
    start("app", 0, 0, 2);
    set_core_price(0, 100);
    restart(START_MS + 10 * HOUR_MS);
    tell("app", OBSERVED_EXITED, 0, 3);
    CHECK_INT(cents_since(team_key(0), 0), 100 * (3 + 10));
    CHECK_INT(cents_since(team_key(0), START_MS + 5 * HOUR_MS), 100 * 5);
    tear_down();
}

/* Nothing ran in the pool at the stop, so only the pool's own total knows the old price. */
static void so_is_what_both_started_and_ended_then(void)
{
    set_up_pools();
    set_core_price(0, 1);
    configure();
    launches_hang = true;
    start("app", 0, 0, 1);
    set_core_price(0, 100);
    restart(START_MS + 4 * MINUTE_MS);
    const struct observation ran = {OBSERVED_EXITED, "app", "1", .started_ms = START_MS + MINUTE_MS,
                                    .ended_ms = START_MS + 3 * MINUTE_MS};
    CHECK(engine_observe(engine, engine_app(engine, "app")->allocator, &ran));
    settle();
    CHECK_INT(cents_since(team_key(0), 0), llround(100 * 2 / 60.0));
    CHECK_INT(cents_since((struct usage_key){0}, 0), llround(100 * 2 / 60.0));
    tear_down();
}

static void a_paused_executor_keeps_its_room_and_costs_nothing(void)
{
    set_up_pools();
    set_core_price(0, 1);
    configure();
    struct app *app = start("app", 0, 0, 1);
    pass_time(HOUR_MS);
    ask(app, SOURCE_INFERRED, 0); /* or another would take its place */
    observe(app, "1", OBSERVED_PAUSED, 0);
    pass_time(2 * HOUR_MS);
    restart(START_MS + 5 * HOUR_MS);
    CHECK_INT(engine_queue(engine, "")->account.charged.of[RESOURCE_CPU], CORES(1));
    observe(engine_app(engine, "app"), "1", OBSERVED_STARTED, 0);
    pass_time(HOUR_MS);
    CHECK_INT(cents_since(team_key(0), 0), 200);
    tear_down();
}

static void a_label_counts_from_when_it_is_listed(void)
{
    set_up_pools();
    set_core_price(0, 1);
    names_clear(&settings->usage_labels);
    configure();
    start("app", 0, 0, 1);
    pass_time(HOUR_MS);
    names_add(&settings->usage_labels, "team");
    configure();
    pass_time(2 * HOUR_MS);
    names_clear(&settings->usage_labels);
    configure();
    pass_time(4 * HOUR_MS);
    CHECK_INT(cents_since(team_key(0), 0), 200);
    CHECK_INT(cents_since((struct usage_key){.app = "app"}, 0), 700);
    tear_down();
}

static void a_reload_with_the_same_prices_stores_nothing(void)
{
    set_up_pools();
    set_core_price(0, 1);
    configure();
    start("app", 0, 0, 1);
    CHECK(engine_configure(engine, settings, &error));
    CHECK_INT(settle(), 0);
    tear_down();
}

int main(void)
{
    RUN(cost_by_team_and_pool_equals_a_sum_of_the_tests_own);
    RUN(a_change_within_a_quarter_hour_leaves_the_minutes_before_it);
    RUN(what_ended_while_the_server_was_away_is_billed_at_the_price_of_then);
    RUN(so_is_what_both_started_and_ended_then);
    RUN(a_paused_executor_keeps_its_room_and_costs_nothing);
    RUN(a_label_counts_from_when_it_is_listed);
    RUN(a_reload_with_the_same_prices_stores_nothing);
    return tap_done();
}
