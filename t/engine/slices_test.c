/* Large changes are spread over several short passes, and end as they would have in one. */
#include "base/text.h"
#include "rig.h"
#include "tap.h"

static size_t changed_in_one_pass(void)
{
    engine_decide(engine);
    size_t changed = engine_changes(engine)->executors.count;
    engine_committed(engine, NULL, NULL);
    return changed;
}

static void large_changes_go_in_slices_and_hold_up_nobody(void)
{
    set_up(6000);
    add_tenant(settings, "a", "*");
    add_tenant(settings, "b", "*");
    configure();
    struct app *large = SUBMIT("large", 0, .tenant = "a"),
               *small = SUBMIT("small", 0, .tenant = "b");
    struct demand demand = {SOURCE_INFERRED, {{"0", 5000}}, 1, .active_jobs = NO_COUNT, .seq = -1};
    engine_demand(engine, large, &demand, &error);
    demand.counts[0].count = 3;
    engine_demand(engine, small, &demand, &error);
    CHECK_INT(changed_in_one_pass(), 1000);
    CHECK_INT(small->profiles[0]->launching, 3);
    settle();
    CHECK_INT(large->profiles[0]->running, 5000);

    amounts_set(&settings->capacity, "cpu", CORES(3003));
    CHECK(engine_configure(engine, settings, &error));
    CHECK(changed_in_one_pass() < 1200);
    settle();
    CHECK_TEXT(counts(large), "granted 3000, running 3000, draining 2000");
    CHECK(engine_hold(engine, large, &(struct hold_request){.generation = -1}, &error));
    CHECK(changed_in_one_pass() < 1200);
    settle();
    CHECK_INT(large->profiles[0]->draining, 5000);
    engine_finish(engine, large, OUTCOME_SUCCEEDED, "done", "ann");
    CHECK(changed_in_one_pass() < 2200); /* each removal also lifts another's deadline */
    settle();
    CHECK_INT(killed(large), 5000);
    tear_down();
}

static void planning_in_strides_ends_at_the_fair_shares(void)
{
    set_up(40000);
    add_queue(settings, "light")->weight = 1;
    add_queue(settings, "heavy")->weight = 3;
    configure();
    struct app *light = SUBMIT("light", 0, .queue = "light", .allocator = "external");
    struct app *heavy = SUBMIT("heavy", 0, .queue = "heavy", .allocator = "external");
    const struct demand all = {
        SOURCE_INFERRED, {{"0", 100000}}, 1, .active_jobs = NO_COUNT, .seq = -1};
    engine_demand(engine, light, &all, &error);
    engine_demand(engine, heavy, &all, &error);
    settle();
    CHECK_INT(granted(light), 10000);
    CHECK_INT(granted(heavy), 30000);
    tear_down();
}

enum { MANY_APPS = 2500 };

static void check_even_shares_in_short_passes(struct app **apps, int each)
{
    for (bool is_due = true; is_due; is_due = engine_next_due(engine) <= engine_now(engine)) {
        engine_decide(engine);
        CHECK(engine_changes(engine)->apps.count <= 1500);
        engine_committed(engine, NULL, NULL);
    }
    int uneven = 0;
    for (int i = 0; i < MANY_APPS; i++)
        uneven += granted(apps[i]) != each || apps[i]->profiles[0]->draining;
    CHECK_INT(uneven, 0);
}

static void many_apps_that_change_together_share_evenly_over_several_passes(void)
{
    static struct app *apps[MANY_APPS];
    set_up(2 * MANY_APPS);
    configure();
    for (int i = 0; i < MANY_APPS; i++) {
        char id[16];
        text_format(id, sizeof id, "a%d", i);
        apps[i] =
            engine_register(engine, describe(id, (struct spec){.allocator = "external"}), &error);
        engine_hold(engine, apps[i], &(struct hold_request){.generation = -1}, &error);
        const struct demand demand = {
            SOURCE_INFERRED, {{"0", 10}}, 1, .active_jobs = NO_COUNT, .seq = -1};
        engine_demand(engine, apps[i], &demand, &error);
    }
    settle();
    for (int i = 0; i < MANY_APPS; i++) {
        engine_resume(engine, apps[i],
                      &(struct hold_request){.generation = -1, .more_follow = true}, &error);
        if (i % 500 == 499)
            settle();
    }
    CHECK(granted(apps[0]) == 0);
    engine_resumed_all(engine, NULL);
    check_even_shares_in_short_passes(apps, 2);

    amounts_set(&settings->capacity, "cpu", CORES(4 * MANY_APPS));
    CHECK(engine_configure(engine, settings, &error));
    check_even_shares_in_short_passes(apps, 4);
    tear_down();
}

static void a_long_report_releases_what_it_left_out_in_parts(void)
{
    set_up(10);
    configure();
    struct app *app = SUBMIT("a", 4, .allocator = "external");
    for (char id[] = "1"; *id <= '4'; ++*id)
        report(app, id, EXECUTOR_RUNNING, false);
    CHECK(engine_begin_report(engine, app, &(struct report){.id = "2"}, 1, true, &error));
    CHECK(engine_release_left_out(engine, app, 1));
    report(app, "4", EXECUTOR_RUNNING, false); /* a later word stands */
    CHECK_TEXT(executors_in(app, EXECUTOR_RUNNING), "2 3 4");
    CHECK(engine_release_left_out(engine, app, 5) && !engine_release_left_out(engine, app, 5));
    CHECK_TEXT(executors_in(app, EXECUTOR_RUNNING), "2 4");
    tear_down();
}

int main(void)
{
    RUN(large_changes_go_in_slices_and_hold_up_nobody);
    RUN(planning_in_strides_ends_at_the_fair_shares);
    RUN(many_apps_that_change_together_share_evenly_over_several_passes);
    RUN(a_long_report_releases_what_it_left_out_in_parts);
    return tap_done();
}
