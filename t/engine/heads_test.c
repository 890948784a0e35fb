/* Heads: which drivers are let through and when, and how a connector takes over a gated app. */
#include "base/text.h"
#include "base/units.h"
#include "rig.h"
#include "tap.h"

#define DRIVER(id, ...) SUBMIT(id, 0, .allocator = "gated", __VA_ARGS__)

static void end_head(struct app *app)
{
    engine_observe(engine, "gated",
                   &(struct observation){OBSERVED_EXITED, app->id, HEAD_ID, .message = "done"});
    settle();
    let_drain();
}

static void a_head_is_charged_metered_and_kept_through_a_hold(void)
{
    set_up(10);
    configure();
    struct app *app = SUBMIT("a", 20, .head = 2);
    CHECK_TEXT(app_head_state(app), "running");
    CHECK_TEXT(counts(app), "granted 8, running 8, draining 0");
    CHECK(hold(app, true));
    let_drain();
    CHECK(app_state(app) == APP_HELD && cores_in("") == 2);
    pass_time(HOUR_MS);
    CHECK(core_minutes_of((struct usage_key){.app = "a"}, 0) == 120);
    restart(engine_now(engine));
    app = engine_app(engine, "a");
    CHECK(engine_report(engine, app, NULL, 0, true, &error));
    CHECK_TEXT(app_head_state(app), "running");
    finish(app);
    CHECK(cores_in("") == 0);
    tear_down();
}

static void twelve_drivers_on_room_for_a_few_all_finish(void)
{
    set_up(9);
    settings->head_share = 1;
    configure();
    struct app *apps[12];
    for (int i = 0; i < 12; i++) {
        char id[8];
        text_format(id, sizeof id, "a%d", i);
        apps[i] = engine_register(
            engine, describe(id, (struct spec){.allocator = "gated", .head = 2, .cores = 3}),
            &error);
    }
    settle();
    CHECK(cores_in("") == 6 && app_state(apps[3]) == APP_WAITING);
    CHECK_CONTAINS(head_reason(apps[3]), "too little to start its executors");
    for (int i = 0; i < 12; i++) {
        CHECK_TEXT(app_head_state(apps[i]), "running");
        make_pods(apps[i], 1, DEPARTURE_GRACEFUL);
        CHECK(apps[i]->profiles[0]->running == 1 && cores_in("") <= 9);
        end_head(apps[i]);
        CHECK(app_state(apps[i]) == APP_FINISHED);
    }
    CHECK(cores_in("") == 0);
    tear_down();
}

static void head_share_bounds_all_but_the_first(void)
{
    set_up(10);
    add_queue(settings, "etl");
    add_queue(settings, "web");
    configure();
    struct app *first = DRIVER("first", .queue = "etl", .head = 6);
    struct app *second = DRIVER("second", .queue = "etl", .head = 1);
    CHECK(app_head(first) && !app_head(second));
    CHECK_CONTAINS(head_reason(second), "head_share is 0.5");
    CHECK(app_head(DRIVER("other", .queue = "web", .head = 1)));
    settings->head_share = 0.9;
    configure();
    CHECK(app_head(second));
    tear_down();
}

static void a_large_head_does_not_starve(void)
{
    set_up(10);
    configure();
    struct app *small = DRIVER("small", .head = 1), *large = DRIVER("large", .head = 5);
    struct app *later = DRIVER("later", .head = 1);
    CHECK(!app_head(large) && !app_head(later));
    CHECK_CONTAINS(head_reason(later), "in line behind a head");
    end_head(small);
    CHECK(app_head(large) && !app_head(later));
    tear_down();
}

static void a_user_at_the_limit_holds_up_no_other(void)
{
    set_up(40);
    amounts_set(&add_queue(settings, "etl")->user_max, "cpu", CORES(4));
    configure();
    struct app *first = DRIVER("first", .head = 2), *second = DRIVER("second", .head = 2);
    CHECK(app_head(DRIVER("other", .head = 2, .user = "bo")) && !app_head(second));
    CHECK_CONTAINS(head_reason(second), "user ann in queue etl");
    end_head(first);
    CHECK(app_head(second));
    tear_down();
}

static void a_head_never_borrows_guaranteed_room_and_a_guarantee_takes_room_for_one(void)
{
    set_up(10);
    settings->head_share = 1;
    guarantee("prod", 7);
    add_queue(settings, "adhoc");
    configure();
    struct app *first = SUBMIT("first", 8, .queue = "adhoc", .head = 2);
    struct app *second = DRIVER("second", .queue = "adhoc", .head = 2);
    CHECK_CONTAINS(head_reason(second), "guaranteed to other queues");
    struct app *never = DRIVER("never", .queue = "adhoc", .head = 4);
    CHECK(app_state(never) == APP_REJECTED);
    CHECK_CONTAINS(app_reason(never), "the head can never fit");
    CHECK(!SUBMIT("refused", 1, .queue = "prod", .head = 8, .cores = 3));
    CHECK_CONTAINS(error.message, "with 1 of profile 0 it needs 11 cpu");

    struct app *prod = DRIVER("prod", .queue = "prod", .head = 3);
    CHECK(with_deadline(first) == 3 && !app_head(prod));
    let_drain();
    CHECK(app_head(prod) && !app_head(second));
    CHECK(queue_can_have_head(engine_queue(engine, "adhoc")));
    amounts_set(&settings->queues[0].guaranteed, "cpu", CORES(10));
    configure();
    CHECK(!queue_can_have_head(engine_queue(engine, "adhoc")));
    CHECK_CONTAINS(head_reason(second), "can never fit");
    tear_down();
}

static void room_is_not_kept_for_what_cannot_fit_beside_the_heads(void)
{
    set_up(10);
    configure();
    struct app *app = DRIVER("a", .head = 2), *large = SUBMIT("large", 1, .cores = 9);
    CHECK_CONTAINS(reason(large), "heads take 2 of the 10 cpu");
    make_pods(app, 3, DEPARTURE_GRACEFUL);
    CHECK(granted(app) == 3);
    end_head(app);
    CHECK(granted(large) == 1);
    tear_down();
}

/* ---- The connector ---- */

static struct app *set_up_gated_driver(void)
{
    set_up(10);
    add_queue(settings, "default");
    add_queue(settings, "ml");
    add_tenant(settings, "lab", "*");
    add_tenant(settings, "rival", "*");
    configure();
    struct app *app = describe(
        "spark-1", (struct spec){.allocator = "gated", .tenant = "lab", .head = 2, .pod = "uid"});
    pairs_set(&app->labels, "team", "vision");
    app = engine_register(engine, app, &error);
    settle();
    return app;
}

#define CONNECT(id, executors, ...)                                                                \
    SUBMIT(id, executors, .pod = "uid", .user = "bo", .cores = 2, __VA_ARGS__)

static void a_connector_takes_over_the_executors(void)
{
    struct app *gated = set_up_gated_driver();
    pass_time(HOUR_MS);
    CHECK(CONNECT("spark-1", 2, .tenant = "lab", .queue = "ml") == gated);
    CHECK(CONNECT("spark-1", 3, .tenant = "lab", .queue = "ml") == gated);
    CHECK_TEXT(counts(gated), "granted 3, running 3, draining 0");
    CHECK_TEXT(pairs_get(&gated->labels, "team"), "vision");
    CHECK_TEXT(profile_allocator(gated->head), "gated");
    CHECK(cores_in("ml") == 8 && cores_in("default") == 0);
    pass_time(HOUR_MS);
    CHECK(core_minutes_of((struct usage_key){.queue = "default"}, 0) == 120);
    CHECK(core_minutes_of((struct usage_key){.user = "bo", .tenant = "lab"}, 0) == 480);

    restart(engine_now(engine));
    struct app *app = engine_app_of_head(engine, NULL, "uid");
    CHECK(
        engine_register(
            engine,
            describe("again",
                     (struct spec){.allocator = "gated", .tenant = "lab", .head = 2, .pod = "uid"}),
            &error) == app);
    finish(app); /* as when its driver stops Spark, and goes on with something else */
    CHECK(cores_in("") == 2 && !app_head(app)->removing);
    end_head(app);
    CHECK(cores_in("") == 0);
    tear_down();
}

static void an_app_that_is_taken_over_counts_against_its_new_user(void)
{
    struct app *gated = set_up_gated_driver();
    settings->tenants[0].has_people = true;
    settings->tenants[0].limits.apps = 2;
    configure();
    CHECK(CONNECT("spark-1", 1, .tenant = "lab") == gated);
    CHECK(!SUBMIT("second", 1, .tenant = "lab", .user = "bo"));
    CHECK_CONTAINS(error.message, "bo has one person's part");
    finish(gated);
    CHECK(SUBMIT("second", 1, .tenant = "lab", .user = "bo"));
    tear_down();
}

static void the_head_moves_to_a_connector_with_another_id(void)
{
    struct app *gated = set_up_gated_driver();
    hold(gated, false);
    struct app *app = CONNECT("mine", 2, .tenant = "lab");
    CHECK(engine_app_of_head(engine, NULL, "uid") == app && cores_in("") == 2);
    CHECK_TEXT(app_reason(gated), "its driver goes on as app mine");
    CHECK(app_state(app) == APP_HELD);
    resume(app);
    CHECK(CONNECT("mine", 2, .tenant = "lab") == app && cores_in("") == 6);
    tear_down();
}

static void a_head_that_its_connector_takes_to_a_full_queue_drains_nobody(void)
{
    struct app *gated = set_up_gated_driver();
    amounts_set(&settings->queues[1].max, "cpu", CORES(5));
    configure();
    struct app *other = SUBMIT("other", 5, .tenant = "rival", .queue = "ml");
    CHECK(CONNECT("spark-1", 0, .tenant = "lab", .queue = "ml") == gated && cores_in("ml") == 7);
    CHECK(!with_deadline(other));
    tear_down();
}

static void another_tenant_cannot_claim_the_pod(void)
{
    struct app *gated = set_up_gated_driver();
    CHECK(!CONNECT("spark-1", 1, .tenant = "rival"));
    CHECK(!CONNECT("theirs", 1, .tenant = "rival")->head);
    CHECK(engine_app_of_head(engine, NULL, "uid") == gated && app_state(gated) == APP_RUNNING);
    tear_down();
}

static void a_head_that_passed_ungated_joins_its_connectors_app(void)
{
    set_up(10);
    configure();
    struct app *app = CONNECT("mine", 2, .tenant = NULL);
    CHECK(engine_register(
              engine,
              describe("spark-1", (struct spec){.allocator = "gated", .head = 2, .pod = "uid"}),
              &error) == app);
    CHECK(engine_adopt(engine, app, &(struct worker){HEAD_ID, .has_started = true}, &error));
    settle();
    CHECK(cores_in("") == 6 && granted(app) == 2 && !engine_app(engine, "spark-1"));
    tear_down();
}

int main(void)
{
    RUN(a_head_is_charged_metered_and_kept_through_a_hold);
    RUN(twelve_drivers_on_room_for_a_few_all_finish);
    RUN(head_share_bounds_all_but_the_first);
    RUN(a_large_head_does_not_starve);
    RUN(a_user_at_the_limit_holds_up_no_other);
    RUN(a_head_never_borrows_guaranteed_room_and_a_guarantee_takes_room_for_one);
    RUN(room_is_not_kept_for_what_cannot_fit_beside_the_heads);
    RUN(a_connector_takes_over_the_executors);
    RUN(an_app_that_is_taken_over_counts_against_its_new_user);
    RUN(the_head_moves_to_a_connector_with_another_id);
    RUN(a_head_that_its_connector_takes_to_a_full_queue_drains_nobody);
    RUN(another_tenant_cannot_claim_the_pod);
    RUN(a_head_that_passed_ungated_joins_its_connectors_app);
    return tap_done();
}
