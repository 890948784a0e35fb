/* A snapshot that is taken one item at a time, with a pass after each, equals one that is taken at
 * once when the first is whole. */
#include "host/snapshot.h"

#include "base/text.h"
#include "rig.h"
#include "tap.h"

enum { APPS = 8, SEEDS = 200 };

static void change_executor(GRand *dice, struct app *app)
{
    app_each_executor (executor, app) {
        if (executor->state == EXECUTOR_GONE || g_rand_boolean(dice))
            continue;
        bool starts = executor->state == EXECUTOR_LAUNCHING;
        engine_observe(engine, app->allocator,
                       &(struct observation){starts ? OBSERVED_STARTED : OBSERVED_EXITED,
                                             .app = app->id, .executor = executor->id});
    }
}

static void change_something(GRand *dice)
{
    char id[16], value[16];
    text_format(id, sizeof id, "a%d", g_rand_int_range(dice, 0, APPS));
    text_format(value, sizeof value, "%d", g_rand_int_range(dice, 0, 100));
    struct app *app = engine_app(engine, id);
    int choice = g_rand_int_range(dice, 0, 10);
    if (choice == 0) {
        engine_put_fact(engine, id, g_rand_boolean(dice) ? value : NULL, 0, &error);
    } else if (!app) {
        engine_register(engine, describe(id, (struct spec){.user = id}), &error);
    } else if (choice == 1) {
        engine_finish(engine, app, OUTCOME_UNKNOWN, "done", "test");
    } else if (choice < 5) {
        const struct demand demand = {
            SOURCE_EXPLICIT, {{"0", g_rand_int_range(dice, 0, 6)}}, 1, .seq = -1, .by = "test"};
        engine_demand(engine, app, &demand, &error);
    } else {
        change_executor(dice, app);
    }
}

/* The snapshot may be NULL. */
static void run_pass(GRand *dice, struct snapshot *snapshot)
{
    engine_set_time(engine, engine_now(engine) + 1000);
    change_something(dice);
    engine_decide(engine);
    if (snapshot)
        snapshot_follow_changes(snapshot, engine);
    engine_committed(engine, NULL, NULL);
}

static struct engine *restore(struct snapshot *snapshot)
{
    struct engine *copy = engine_create(snapshot_time(snapshot));
    CHECK(engine_configure(copy, settings, &error) && snapshot_restore(snapshot, copy, &error));
    snapshot_free(snapshot);
    return copy;
}

static bool engines_match(const struct engine *sliced, const struct engine *whole)
{
    const struct app *a = engine_app_after(sliced, ""), *b = engine_app_after(whole, "");
    for (; a && b; a = engine_next_app(a), b = engine_next_app(b)) {
        if (!text_equal(a->id, b->id) || !apps_match(a, b))
            return false;
        const struct usage_key keys[] = {{.app = a->id}, {.user = a->user}, {0}};
        for (size_t i = app_has_ended(a); i < G_N_ELEMENTS(keys); i++)
            if (engine_usage(sliced, keys[i], 0).of[RESOURCE_CPU] !=
                engine_usage(whole, keys[i], 0).of[RESOURCE_CPU])
                return false;
    }
    tree_each (fact, engine_facts(engine), struct fact, by_name) {
        const struct fact *copy = engine_fact(sliced, fact->name);
        if (!copy || !text_equal(copy->value, fact->value))
            return false;
    }
    return !a && !b && engine_facts(sliced)->count == engine_facts(engine)->count;
}

static void slices_between_passes_show_one_moment(void)
{
    int mismatched_seed = 0, passes = 0;
    for (int seed = 1; seed <= SEEDS && !mismatched_seed; seed++) {
        g_autoptr(GRand) dice = g_rand_new_with_seed((guint32)seed);
        set_up(20);
        settings->timing.ended_retention_ms = 0; /* so that ids are used again */
        settings->timing.usage_retention_ms = 1; /* and series expire */
        configure();
        for (int i = 0; i < 100; i++)
            run_pass(dice, NULL);

        struct snapshot *in_slices = snapshot_create(1), *at_once = snapshot_create(1);
        for (; !snapshot_take_slice(in_slices, engine, 0); passes++)
            run_pass(dice, in_slices);
        while (!snapshot_take_slice(at_once, engine, 0))
            continue;
        struct engine *sliced = restore(in_slices), *whole = restore(at_once);
        mismatched_seed = engines_match(sliced, whole) ? 0 : seed;
        engine_destroy(sliced);
        engine_destroy(whole);
        tear_down();
    }
    CHECK_INT(mismatched_seed, 0);
    CHECK(passes > 20 * SEEDS);
}

int main(void)
{
    RUN(slices_between_passes_show_one_moment);
    return tap_done();
}
