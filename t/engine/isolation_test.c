/* Trouble with one app, tenant or allocator stays there: suspension, and the tenants' limits. */
#include "base/text.h"
#include "base/units.h"
#include "engine/explain.h"
#include "rig.h"
#include "tap.h"

static void tell(struct app *app, enum observation_kind kind)
{
    observe(app, NULL, kind, 0);
}

static void an_app_whose_queue_is_gone_is_charged_to_the_nearest(void)
{
    set_up(10);
    add_queue(settings, "ml");
    add_queue(settings, "ml.a");
    add_queue(settings, "ml.b");
    configure();
    SUBMIT("old", 4, .queue = "ml.a");
    text_set(&settings->queues[1].name, "ml.c");
    restart(engine_now(engine));
    struct app *old = engine_app(engine, "old");
    CHECK_INT(app_state(old), APP_SUSPENDED);
    CHECK_CONTAINS(app_reason(old), "queue ml.a is no longer in the config: put it back");
    ask(old, SOURCE_INFERRED, 8);
    CHECK_TEXT(counts(old), "granted 4, running 4, draining 0");
    CHECK_INT(cores_in("ml"), 4);

    struct app *other = SUBMIT("other", 10, .queue = "ml.b");
    CHECK_INT(granted(other), 6);
    CHECK_CONTAINS(reason(other), "4 of the 10 cpu of the cluster cannot be freed");
    struct explanation why;
    engine_explain(engine, other->profiles[0], &why);
    CHECK(why.unkillable_count == 1 && why.unkillable[0] == old);
    finish(other);

    configure();
    add_queue(settings, "ml.a");
    configure();
    CHECK_INT(app_state(old), APP_RUNNING);
    CHECK_INT(cores_in("ml.a"), 8);
    tear_down();
}

static void an_app_whose_tenant_is_gone_is_not_lost_for_a_day(void)
{
    set_up(10);
    add_tenant(settings, "a", "*");
    configure();
    struct app *app = SUBMIT("app", 2, .tenant = "a");
    text_set(&settings->tenants[0].name, "b");
    configure();
    engine_set_time(engine, engine_now(engine) + DAY_MS - 1);
    settle();
    CHECK_CONTAINS(app_reason(app), "tenant a is no longer in the config");
    CHECK_TEXT(counts(app), "granted 2, running 2, draining 0");
    engine_set_time(engine, engine_now(engine) + 1);
    settle();
    CHECK_CONTAINS(app_reason(app), "stayed silent for a day");
    tear_down();
}

static void room_of_an_allocator_that_is_gone_is_freed_only_by_force(void)
{
    set_up(10);
    configure();
    SUBMIT("app", 3, .user = "ann");
    text_set(&settings->allocators[0].name, "renamed");
    restart(engine_now(engine));
    struct app *app = engine_app(engine, "app");
    engine_finish(engine, app, OUTCOME_SUCCEEDED, "done", "ann");
    settle();
    char why[EXPLAIN_TEXT_SIZE];
    CHECK_INT(cores_in(""), 3);
    CHECK_CONTAINS(explain_holder(app, why), "damper finish --force app");
    engine_write_off(engine, app, "admin");
    settle();
    CHECK_INT(cores_in(""), 0);
    tear_down();
}

static void no_launch_times_out_while_an_app_is_unreachable(void)
{
    set_up(10);
    configure();
    launches_hang = true;
    struct app *app = SUBMIT("app", 2, .user = "ann");
    tell(app, OBSERVED_UNREACHABLE);
    CHECK_TEXT(app_reason(app), "it broke");
    pass_time(HOUR_MS);
    pass_time(9 * MINUTE_MS);
    tell(app, OBSERVED_REACHABLE);
    pass_time(9 * MINUTE_MS);
    CHECK_INT(app_state(app), APP_RUNNING);
    CHECK_TEXT(executors_in(app, EXECUTOR_LAUNCHING), "1 2");
    tear_down();
}

static void a_suspended_allocator_admits_nobody_until_it_has_listed(void)
{
    set_up(10);
    configure();
    engine_suspend_allocator(engine, "direct", "it is slow");
    struct app *app = SUBMIT("app", 2, .user = "ann");
    CHECK_TEXT(reason(app), "suspended: it is slow");
    CHECK_INT(granted(SUBMIT("other", 2, .allocator = "deployment")), 2);
    engine_listed(engine, "direct");
    settle();
    CHECK_INT(granted(app), 2);
    tear_down();
}

static void a_suspended_app_keeps_no_place_in_its_users_line(void)
{
    set_up(10);
    add_queue(settings, "default")->user_apps = 1;
    configure();
    struct app *first = SUBMIT("first", 1, .user = "ann"),
               *second = SUBMIT("second", 1, .user = "ann");
    struct app *third = SUBMIT("third", 1, .user = "ann");
    tell(second, OBSERVED_UNREACHABLE);
    finish(first);
    CHECK_INT(app_state(third), APP_RUNNING);
    tear_down();
}

static struct tenant_limits *set_up_tenants(int cores)
{
    set_up(cores);
    add_tenant(settings, "a", "*");
    add_tenant(settings, "b", "*");
    return &settings->tenants[0].limits;
}

static void a_full_server_keeps_out_neither_another_tenant_nor_an_admin(void)
{
    set_up_tenants(10)->apps = 3;
    settings->max_apps = 2;
    configure();
    CHECK(SUBMIT("a1", 0, .tenant = "a") && SUBMIT("a2", 0, .tenant = "a"));
    CHECK(!SUBMIT("a3", 0, .tenant = "a"));
    CHECK_CONTAINS(error.message, "max_apps of 2");
    CHECK(SUBMIT("b1", 0, .tenant = "b") && SUBMIT("admin", 0, .user = "root"));
    settings->max_apps = 100;
    CHECK(SUBMIT("a3", 0, .tenant = "a") && !SUBMIT("a4", 0, .tenant = "a"));
    CHECK_CONTAINS(error.message, "tenant a has its limits.apps of 3");
    tear_down();
}

static struct app *submit_wordy(const char *id)
{
    g_autofree char *text = g_strnfill(40000, 'x');
    struct app *app = describe(id, (struct spec){.tenant = "a"});
    pairs_set(&app->labels, "words", text);
    app = engine_register(engine, app, &error);
    settle();
    return app;
}

static void ended_apps_make_way_within_their_own_tenant(void)
{
    set_up_tenants(10)->bytes = 100000;
    settings->max_ended_apps = 3;
    configure();
    finish(SUBMIT("kept", 0, .tenant = "b"));
    struct app *first = submit_wordy("first");
    CHECK(submit_wordy("second") && !submit_wordy("third"));
    CHECK_CONTAINS(error.message, "tenant a has its limits.bytes of 100000");
    finish(first);
    CHECK(submit_wordy("third") && !engine_app(engine, "first"));
    for (char id[] = "e0"; id[1] <= '9'; id[1]++)
        finish(SUBMIT(id, 0, .tenant = "a"));
    CHECK(engine_app(engine, "kept") && engine_app(engine, "e9") && !engine_app(engine, "e0"));
    tear_down();
}

#define SAID(name, said)                                                                           \
    {                                                                                              \
        .id = (name), .has_state = true, .state = EXECUTOR_##said                                  \
    }

static void a_report_over_a_limit_is_refused_whole(void)
{
    set_up_tenants(10)->executors = 2;
    configure();
    struct app *app = SUBMIT("app", 5, .tenant = "a", .allocator = "external");
    const struct report two[] = {SAID("2", RUNNING), SAID("3", RUNNING)};
    const struct report swap[] = {SAID("3", RUNNING), SAID("1", GONE)};
    const struct report all[] = {SAID("4", RUNNING), SAID("3", RUNNING)};
    CHECK(report(app, "1", EXECUTOR_RUNNING, false));
    CHECK(!engine_report(engine, app, two, 2, false, &error));
    CHECK_INT(error.kind, ERROR_BUSY);
    CHECK_CONTAINS(error.message, "limits.executors of 2");
    CHECK_TEXT(executors_in(app, EXECUTOR_RUNNING), "1");
    CHECK(engine_report(engine, app, two, 1, false, &error));
    CHECK(engine_report(engine, app, swap, 2, false, &error));
    CHECK(engine_report(engine, app, all, 2, true, &error));
    CHECK_TEXT(executors_in(app, EXECUTOR_RUNNING), "3 4");
    tear_down();
}

static void launches_wait_at_the_tenants_limit(void)
{
    set_up_tenants(20)->launches = 3;
    configure();
    launches_hang = true;
    struct app *app = SUBMIT("app", 5, .tenant = "a");
    CHECK_TEXT(executors_in(app, EXECUTOR_LAUNCHING), "1 2 3");
    CHECK_CONTAINS(reason(app), "limits.launches of 3: 2 more wait");
    CHECK_INT(SUBMIT("other", 5, .tenant = "b")->profiles[0]->launching, 5);
    observe(app, "1", OBSERVED_STARTED, 0);
    CHECK_TEXT(executors_in(app, EXECUTOR_LAUNCHING), "2 3 4");
    tear_down();
}

static void nobody_is_drained_for_executors_past_a_tenants_limit(void)
{
    set_up_tenants(10)->executors = 2;
    configure();
    struct app *other = SUBMIT("other", 10, .tenant = "b"), *app = SUBMIT("app", 5, .tenant = "a");
    let_drain();
    CHECK_TEXT(counts(other), "granted 8, running 8, draining 0");
    CHECK_TEXT(executors_in(other, EXECUTOR_GONE), "9 10");
    CHECK_TEXT(reason(app), "tenant a has its limits.executors of 2");
    tear_down();
}

static struct tenant_limits *set_up_people(int cores)
{
    struct tenant_limits *limits = set_up_tenants(cores);
    settings->tenants[0].has_people = true;
    return limits;
}

static void one_person_leaves_launches_to_the_others(void)
{
    set_up_people(40)->launches = 8;
    configure();
    launches_hang = true;
    struct app *ada = SUBMIT("ada", 6, .tenant = "a", .user = "ada");
    struct app *more = SUBMIT("more", 1, .tenant = "a", .user = "ada");
    CHECK_TEXT(executors_in(ada, EXECUTOR_LAUNCHING), "1 2 3 4");
    CHECK_CONTAINS(reason(more), "ada has one person's part of tenant a's limits.launches of 8");
    struct app *bob = SUBMIT("bob", 6, .tenant = "a", .user = "bob");
    CHECK_TEXT(executors_in(bob, EXECUTOR_LAUNCHING), "1 2");
    observe(bob, "1", OBSERVED_STARTED, 0);
    CHECK_TEXT(executors_in(bob, EXECUTOR_LAUNCHING), "2 3");

    finish(ada);
    let_die();
    CHECK_TEXT(executors_in(more, EXECUTOR_LAUNCHING), "1");
    CHECK_TEXT(executors_in(bob, EXECUTOR_LAUNCHING), "2 3 4 5");
    tear_down();
}

static void one_person_leaves_executors_to_the_others(void)
{
    set_up_people(40)->executors = 8;
    configure();
    struct app *ada = SUBMIT("ada", 10, .tenant = "a", .user = "ada");
    CHECK_INT(granted(ada), 4);
    CHECK_TEXT(reason(ada), "ada has one person's part of tenant a's limits.executors of 8");
    restart(engine_now(engine));
    CHECK_INT(granted(SUBMIT("more", 10, .tenant = "a", .user = "ada")), 0);
    struct app *own = SUBMIT("own", 0, .tenant = "a", .user = "ada", .allocator = "external");
    CHECK(!report(own, "1", EXECUTOR_RUNNING, false));
    CHECK_CONTAINS(error.message, "one person's part of tenant a's limits.executors of 8");
    CHECK_INT(granted(SUBMIT("bob", 10, .tenant = "a", .user = "bob")), 2);
    tear_down();
}

static void one_person_leaves_bytes_to_the_others(void)
{
    set_up_people(40)->bytes = 20000;
    configure();
    struct app *ada = SUBMIT("ada", 2, .tenant = "a", .user = "ada", .allocator = "external");
    g_autofree char *text = g_strnfill(6000, 'x');
    struct pairs addresses = {0};
    pairs_set(&addresses, "gpu", text);
    struct report said[] = {SAID("1", RUNNING), SAID("2", RUNNING)};
    said[0].addresses = said[1].addresses = &addresses;
    CHECK(engine_report(engine, ada, &said[0], 1, false, &error));
    CHECK(!engine_report(engine, ada, &said[1], 1, false, &error));
    CHECK_CONTAINS(error.message, "ada has one person's part of tenant a's limits.bytes of 20000");
    CHECK(report(ada, "1", EXECUTOR_GONE, false));
    CHECK(engine_report(engine, ada, &said[1], 1, false, &error));
    CHECK(SUBMIT("bob", 1, .tenant = "a", .user = "bob") != NULL);
    pairs_clear(&addresses);
    tear_down();
}

static void no_tenant_uses_up_a_resource_that_has_no_limit(void)
{
    set_up_tenants(1000000);
    configure();
    struct app *greedy = NULL;
    for (char id[] = "a0"; id[1] <= '3'; id[1]++)
        greedy = SUBMIT(id, 100000, .tenant = "a", .allocator = "external", .gib = 16384);
    CHECK_CONTAINS(reason(greedy), "as much as Damper can count");
    CHECK(!report(greedy, "1", EXECUTOR_RUNNING, false));
    CHECK_INT(granted(SUBMIT("other", 5, .tenant = "b", .gib = 16384)), 5);
    tear_down();
}

static void a_user_is_known_by_tenant_and_name(void)
{
    set_up_tenants(20);
    amounts_set(&add_queue(settings, "default")->user_max, "cpu", CORES(4));
    configure();
    CHECK_INT(granted(SUBMIT("a", 9, .tenant = "a", .user = "jovyan")), 4);
    CHECK_INT(granted(SUBMIT("b", 3, .tenant = "b", .user = "jovyan")), 3);
    pass_time(HOUR_MS);
    CHECK_INT(core_minutes_of((struct usage_key){.user = "jovyan", .tenant = "a"}, 0), 240);
    CHECK_INT(core_minutes_of((struct usage_key){.user = "jovyan", .tenant = "b"}, 0), 180);
    tear_down();
}

static void usage_that_was_stored_with_no_tenant_still_counts(void)
{
    set_up_tenants(20);
    configure();
    struct app *app = SUBMIT("old", 2, .user = "jovyan");
    pass_time(HOUR_MS);
    finish(app);
    tree_each (series, engine_series(engine), struct series, by_key)
        series->knows_tenants = false;
    restart(engine_now(engine));
    SUBMIT("admins", 5, .user = "jovyan");
    SUBMIT("new", 1, .tenant = "a", .user = "jovyan");
    pass_time(HOUR_MS);
    restart(engine_now(engine));
    const struct usage_key jovyan = {.user = "jovyan", .tenant = "a"};
    CHECK_INT(core_minutes_of(jovyan, 0), 180);
    CHECK_INT(core_minutes_of(jovyan, START_MS + HOUR_MS), 60);
    tear_down();
}

int main(void)
{
    RUN(an_app_whose_queue_is_gone_is_charged_to_the_nearest);
    RUN(an_app_whose_tenant_is_gone_is_not_lost_for_a_day);
    RUN(room_of_an_allocator_that_is_gone_is_freed_only_by_force);
    RUN(no_launch_times_out_while_an_app_is_unreachable);
    RUN(a_suspended_allocator_admits_nobody_until_it_has_listed);
    RUN(a_suspended_app_keeps_no_place_in_its_users_line);
    RUN(a_full_server_keeps_out_neither_another_tenant_nor_an_admin);
    RUN(ended_apps_make_way_within_their_own_tenant);
    RUN(a_report_over_a_limit_is_refused_whole);
    RUN(launches_wait_at_the_tenants_limit);
    RUN(nobody_is_drained_for_executors_past_a_tenants_limit);
    RUN(one_person_leaves_launches_to_the_others);
    RUN(one_person_leaves_executors_to_the_others);
    RUN(one_person_leaves_bytes_to_the_others);
    RUN(no_tenant_uses_up_a_resource_that_has_no_limit);
    RUN(a_user_is_known_by_tenant_and_name);
    RUN(usage_that_was_stored_with_no_tenant_still_counts);
    return tap_done();
}
