/* Pools: which one a profile gets, and how their room is shared beside the limits across them. */
#include "base/text.h"
#include "engine/explain.h"
#include "engine/profile_pod.h"
#include "rig.h"
#include "tap.h"

static struct pairs picks;

static void advise_admit(G_GNUC_UNUSED void *context, G_GNUC_UNUSED const struct app *app,
                         struct admit_advice *advice)
{
    advice->pools = &picks;
}

static void pick(const char *profile, const char *pool)
{
    pairs_set(&picks, profile, pool);
    engine_set_advisor(engine, &(struct advisor){.admit = advise_admit});
}

/* The pools spot and steady, of 8 cores each, and the queues a, b and c. */
static void begin(int cores)
{
    set_up(cores);
    add_pool(settings, "spot", 8);
    add_pool(settings, "steady", 8);
    add_queue(settings, "a");
    add_queue(settings, "b");
    add_queue(settings, "c");
    configure();
}

static void end(void)
{
    pairs_clear(&picks);
    tear_down();
}

static struct queue_pool_settings *queue_a_in(const char *pool)
{
    return add_queue_pool(&settings->queues[0], pool);
}

static int64_t cores_in_pool(const char *pool)
{
    return queue_in_pool(engine_queue(engine, ""), pool)->account.charged.of[RESOURCE_CPU] / 1000;
}

static struct app *submit_selecting(const char *id, const char *kind, struct spec spec)
{
    struct app *app = describe(id, spec);
    pairs_set(&app->profiles[0]->node_selector, "kind", kind);
    app = engine_register(engine, app, &error);
    settle();
    return app;
}

static const char *pool_of(const struct app *app)
{
    return text_or_empty(app->profiles[0]->pool);
}

static void a_profile_gets_the_first_pool_that_suits_it(void)
{
    set_up(100);
    amounts_set(&add_pool(settings, "a100", 16)->capacity, "gpu", 4);
    text_set(&add_pool(settings, "spot", 8)->queue, "short");
    add_pool(settings, "steady", 12);
    configure();
    CHECK_TEXT(pool_of(SUBMIT("plain", 0, .cores = 1)), "spot");
    CHECK_TEXT(pool_of(SUBMIT("large", 0, .cores = 10)), "steady");
    CHECK_TEXT(pool_of(submit_selecting("choosy", "steady", (struct spec){0})), "steady");
    CHECK_TEXT(pool_of(submit_selecting("apart", "other", (struct spec){0})), "");
    struct app *trainer = SUBMIT("trainer", 0, .gpus = 1, .head = 1);
    CHECK_TEXT(pool_of(trainer), "a100");
    CHECK_TEXT(trainer->head->pool, "spot");
    CHECK(!SUBMIT("huge", 0, .cores = 13)); /* it does not escape to the room outside the pools */
    CHECK_CONTAINS(error.message, "needs 13 cpu, and the limit for pool spot is 8");
    end();
}

static const char *pool_for_affinity(const char *affinity)
{
    static int number;
    char id[16];
    struct app *app = describe(text_format(id, sizeof id, "app-%d", ++number), (struct spec){0});
    text_set(&app->profiles[0]->node_affinity, affinity);
    app = engine_register(engine, app, &error);
    settle();
    return pool_of(app);
}

static void a_required_node_affinity_rules_pools_out_or_names_one(void)
{
    set_up(100);
    pairs_set(&add_pool(settings, "old", 8)->nodes, "generation", "3");
    pairs_set(&add_pool(settings, "spot", 8)->nodes, "generation", "5");
    add_pool(settings, "steady", 8);
    configure();
    CHECK_TEXT(pool_for_affinity("zone In a"), "old");
    CHECK_TEXT(pool_for_affinity("kind In older,spot"), "spot");
    CHECK_TEXT(pool_for_affinity("kind Exists & kind NotIn old,spot"), "steady");
    CHECK_TEXT(pool_for_affinity("kind In steady | generation Gt 3"), "spot");
    CHECK_TEXT(pool_for_affinity("generation Lt 3"), "steady");
    CHECK_TEXT(pool_for_affinity("generation DoesNotExist"), "steady");
    CHECK_TEXT(pool_for_affinity("kind DoesNotExist"), "");
    end();
}

static void a_policys_pool_wins_over_the_one_asked_for(void)
{
    begin(16);
    pick("0", "steady");
    struct app *app = SUBMIT("app", 2, .queue = "a", .pool = "spot", .head = 1);
    CHECK_TEXT(pool_of(app), "steady");
    CHECK_INT(cores_in_pool("steady"), 2);
    CHECK_INT(cores_in_pool("spot"), 1);
    CHECK_INT(app->admitted_ms, engine_now(engine));

    struct app *repeat = describe("app", (struct spec){.queue = "a", .pool = "spot"});
    amounts_set(&app_add_profile(repeat, "1")->resources, "cpu", CORES(2));
    CHECK(engine_register(engine, repeat, &error));
    engine_demand(
        engine, app,
        &(struct demand){SOURCE_INFERRED, {{"1", 9}}, 1, .active_jobs = NO_COUNT, .seq = -1},
        &error);
    settle();
    CHECK_INT(cores_in_pool("spot"), 1 + 3 * 2);
    end();
}

static void a_wrong_pool_is_refused_with_the_way_out(void)
{
    begin(16);
    CHECK(!SUBMIT("typo", 1, .queue = "a", .pool = "stedy"));
    CHECK_CONTAINS(error.message, "\"stedy\" does not exist: name one of these: spot, steady");
    CHECK(!submit_selecting("torn", "steady", (struct spec){.queue = "a", .pool = "spot"}));
    CHECK_CONTAINS(error.message,
                   "the nodeSelector of profile 0 asks for kind=steady: use another");

    pick("*", "spot");
    struct app *rejected = submit_selecting("torn", "steady", (struct spec){.queue = "a"});
    CHECK_INT(app_state(rejected), APP_REJECTED);
    CHECK_CONTAINS(rejected->reason,
                   "a policy chose pool spot: pool spot has the nodes with kind=spot");
    pick("*", "stedy");
    struct app *waiting = SUBMIT("waiting", 1, .queue = "a");
    CHECK_CONTAINS(waiting->reason, "a policy chose pool stedy: pool \"stedy\" does not exist");
    pick("*", "steady");
    settle();
    CHECK_INT(granted(waiting), 1);
    end();
}

static void a_pool_with_no_nodes_is_no_way_onto_anothers(void)
{
    begin(16);
    pairs_clear(&settings->pools[1].nodes);
    CHECK(!submit_selecting("sly", "spot", (struct spec){.queue = "a", .pool = "steady"}));
    CHECK_CONTAINS(error.message, "select the nodes of pool spot, so they cannot count in");
    CHECK(submit_selecting("apart", "other", (struct spec){.queue = "a", .pool = "steady"}));
    end();
}

static void reclaim_takes_only_from_the_pool_that_is_short(void)
{
    begin(16);
    struct app *spot = SUBMIT("spot", 20, .queue = "b", .pool = "spot");
    struct app *steady = SUBMIT("steady", 20, .queue = "b", .pool = "steady");
    CHECK_TEXT(reason(spot), "pool spot is at its capacity of 8 cpu");
    struct app *late = SUBMIT("late", 20, .queue = "a", .pool = "spot");
    CHECK_TEXT(counts(spot), "granted 4, running 4, draining 4");
    CHECK_TEXT(counts(steady), "granted 8, running 8, draining 0");
    CHECK_INT(with_deadline(spot), 0);
    let_drain();
    CHECK_INT(granted(late), 4);
    CHECK_TEXT(reason(late), "queue a is at its share of the 8 cpu of pool spot");
    struct explanation why;
    engine_explain(engine, late->profiles[0], &why);
    CHECK(why.rival == spot);
    end();
}

static void a_queue_has_its_guarantee_and_max_in_a_pool(void)
{
    begin(16);
    struct queue_pool_settings *own = queue_a_in("spot");
    amounts_set(&own->guaranteed, "cpu", CORES(6));
    amounts_set(&own->max, "cpu", CORES(7));
    configure();
    struct app *borrower = SUBMIT("borrower", 8, .queue = "b", .pool = "spot");
    struct app *other = SUBMIT("other", 8, .queue = "b", .pool = "steady");
    struct app *owner = SUBMIT("owner", 20, .queue = "a", .pool = "spot");
    CHECK_INT(with_deadline(borrower), 6);
    CHECK_INT(other->profiles[0]->draining, 0);
    pass_time(settings->timing.drain_timeout_ms);
    let_die();
    CHECK_INT(granted(owner), 6);
    finish(borrower);
    let_drain();
    CHECK_TEXT(reason(owner), "queue a in pool spot is at its max of 7 cpu");
    end();
}

static void a_guarantee_without_a_pool_covers_its_part_of_each(void)
{
    begin(16);
    amounts_set(&settings->queues[0].guaranteed, "cpu", CORES(12));
    configure();
    struct app *borrower = SUBMIT("borrower", 8, .queue = "b", .pool = "spot");
    SUBMIT("owner", 20, .queue = "a", .pool = "spot");
    CHECK_INT(with_deadline(borrower), 6);
    end();
}

static void limits_without_a_pool_count_across_all(void)
{
    begin(12);
    amounts_set(&settings->queues[0].max, "cpu", CORES(10));
    configure();
    struct app *spot = SUBMIT("spot", 20, .queue = "a", .pool = "spot");
    struct app *steady = SUBMIT("steady", 20, .queue = "a", .pool = "steady");
    let_drain();
    CHECK_INT(granted(spot), 5);
    CHECK_INT(granted(steady), 5);
    CHECK_TEXT(reason(steady), "queue a is at its max of 10 cpu");
    struct app *outside = submit_selecting("outside", "other", (struct spec){.queue = "b"});
    ask(outside, SOURCE_INFERRED, 20);
    let_drain();
    CHECK_INT(granted(outside), 6);
    end();
}

static void a_shortage_across_pools_spares_a_guarantee_in_one(void)
{
    begin(10);
    amounts_set(&queue_a_in("spot")->guaranteed, "cpu", CORES(5));
    settings->queues[0].reclaim.has_reasons = true; /* so that its own two apps do not even out */
    configure();
    struct app *spot = SUBMIT("spot", 6, .queue = "a", .pool = "spot");
    struct app *steady = SUBMIT("steady", 4, .queue = "a", .pool = "steady");
    struct app *late = SUBMIT("late", 8, .queue = "b", .pool = "steady");
    let_drain();
    CHECK_INT(granted(late), 5);
    CHECK_INT(granted(spot), 5);
    CHECK_INT(granted(steady), 0);
    end();
}

static void pools_share_the_cluster_fairly_without_reclaim(void)
{
    begin(8);
    settings->reclaim.has_reasons = true;
    configure();
    struct app *first = SUBMIT("first", 8, .queue = "c", .pool = "spot");
    struct app *spot = SUBMIT("spot", 8, .queue = "a", .pool = "spot");
    struct app *steady = SUBMIT("steady", 8, .queue = "b", .pool = "steady");
    finish(first);
    let_drain();
    CHECK_INT(granted(spot), 4);
    CHECK_INT(granted(steady), 4);
    end();
}

static void heads_leave_room_in_a_pool_for_apps_whose_heads_are_elsewhere(void)
{
    begin(100);
    settings->head_share = 1;
    configure();
    pick(HEAD_ID, "steady");
    struct app *visitor = SUBMIT("visitor", 0, .queue = "a", .pool = "spot", .head = 1, .cores = 5);
    pairs_clear(&picks);
    struct app *first = SUBMIT("first", 0, .queue = "a", .pool = "spot", .head = 2);
    struct app *second = SUBMIT("second", 0, .queue = "a", .pool = "spot", .head = 2);
    struct app *small = SUBMIT("small", 0, .queue = "a", .pool = "spot", .head = 1);
    struct app *other = SUBMIT("other", 0, .queue = "a", .pool = "steady", .head = 2);
    CHECK(app_head(first) && app_head(other));
    CHECK_CONTAINS(head_reason(second),
                   "heads take 2 of the 8 cpu of pool spot, and one more would");
    CHECK_TEXT(head_reason(small), "it is in line behind a head that waits for more room");
    finish(visitor);
    let_drain();
    CHECK(app_head(second) && app_head(small));
    end();
}

static void growth_in_place_and_an_estimate_stay_within_the_pool(void)
{
    begin(16);
    amounts_set(&settings->pools[0].capacity, "memory", GIB(8));
    configure();
    struct app *app = SUBMIT("app", 3, .queue = "a", .pool = "spot", .gib = 2);
    CHECK(!engine_resize(engine, app_executor(app, "1"), GIB(5), "ann", &error));
    CHECK_CONTAINS(error.message, "pool spot has no room");
    struct app *trial = describe("trial", (struct spec){.queue = "b", .pool = "spot"});
    trial->profiles[0]->inferred = 20;
    CHECK(engine_evaluate(engine, trial, &error));
    CHECK_INT(granted(trial), 5);
    app_destroy(trial);
    end();
}

static void pods_that_pass_ungated_pay_for_their_own_pools_limit(void)
{
    begin(100);
    struct app *neighbour = SUBMIT("neighbour", 5, .queue = "b", .pool = "spot");
    struct app *gated = engine_register(
        engine, describe("gated", (struct spec){.queue = "a", .allocator = "gated"}), &error);
    pass_ungated(gated, 5, DEPARTURE_GRACEFUL);
    CHECK_INT(cores_in_pool("spot"), 10);
    CHECK_INT(gated->profiles[0]->draining, 2);
    CHECK_TEXT(counts(neighbour), "granted 5, running 5, draining 0");
    end();
}

static void a_head_stays_in_its_pool_when_its_connector_registers(void)
{
    begin(16);
    SUBMIT("gate", 0, .queue = "a", .allocator = "gated", .head = 2, .pod = "uid");
    struct app *app = SUBMIT("connector", 3, .queue = "a", .pool = "steady", .pod = "uid");
    CHECK_TEXT(app->head->pool, "spot");
    CHECK_INT(cores_in_pool("spot"), 2);
    CHECK_INT(cores_in_pool("steady"), 3);
    end();
}

/* The head passed ungated, and may be found in the very pass that admits its connector's app. */
static void a_head_that_joins_its_connectors_app_counts_in_the_pool_that_its_pod_asks_for(void)
{
    for (int is_admitted = 0; is_admitted < 2; is_admitted++) {
        begin(16);
        struct spec own = {.queue = "a", .pod = "uid"};
        struct spec found = {.queue = "a", .pod = "uid", .allocator = "gated", .head = 2};
        struct app *app = engine_register(engine, describe("app", own), &error);
        if (is_admitted)
            settle();
        CHECK(engine_register(engine, describe("found", found), &error) == app);
        engine_set_pod(engine, app->head,
                       &(struct profile_pod){.pod = "{}", .asked_pool = "steady"});
        CHECK(engine_adopt(engine, app, &(struct worker){HEAD_ID, .has_started = true}, &error));
        settle();
        CHECK_INT(cores_in_pool("steady"), 2);
        CHECK_INT(cores_in_pool("spot"), 0);
        end();
    }
}

static void a_pool_in_use_survives_a_reload_and_its_absence_at_a_start(void)
{
    begin(16);
    SUBMIT("app", 3, .queue = "a", .pool = "steady");
    struct settings *without = make_settings(16);
    add_queue(without, "a");
    CHECK(!engine_configure(engine, without, &error));
    CHECK_TEXT(error.message,
               "pool steady still has apps, such as app: keep it until they have finished");

    struct settings *with = settings;
    settings = without;
    restart(engine_now(engine));
    struct app *app = engine_app(engine, "app");
    ask(app, SOURCE_INFERRED, 5);
    CHECK_CONTAINS(reason(app), "suspended: pool steady is no longer in the config: put it back");
    CHECK_TEXT(counts(app), "granted 3, running 3, draining 0");
    settings = with;
    configure();
    free_settings(without);
    settle();
    CHECK_INT(cores_in_pool("steady"), 5);
    end();
}

static void apps_that_ran_before_the_first_pools_stay_outside_them(void)
{
    set_up(16);
    configure();
    struct app *old = SUBMIT("old", 10, .cores = 1);
    add_pool(settings, "spot", 4);
    configure();
    struct app *new = SUBMIT("new", 10, .cores = 1);
    CHECK_TEXT(counts(old), "granted 10, running 10, draining 0");
    CHECK_TEXT(pool_of(old), "");
    CHECK_INT(granted(new), 4);
    end();
}

static void a_pool_whose_nodes_now_contradict_an_app_suspends_it(void)
{
    begin(16);
    struct app *app = submit_selecting("app", "spot", (struct spec){.queue = "a"});
    ask(app, SOURCE_INFERRED, 2);
    pairs_set(&settings->pools[0].nodes, "kind", "cheap");
    configure();
    ask(app, SOURCE_INFERRED, 4);
    CHECK_CONTAINS(reason(app), "pool spot has the nodes with kind=cheap");
    CHECK_TEXT(counts(app), "granted 2, running 2, draining 0");
    end();
}

static void an_observed_app_is_judged_by_the_pool_that_it_would_run_in(void)
{
    set_up(100);
    add_pool(settings, "spot", 8);
    add_tenant(settings, "lab", "default");
    settings->allocators[3].can.is_passive = true;
    configure();
    struct app *app = SUBMIT("seen", 0, .allocator = "gated", .tenant = "lab");
    pass_ungated(app, 10, DEPARTURE_GRACEFUL);
    CHECK_TEXT(app->reason, "only observed; capacity of pool spot would limit it: at most 8 cpu");
    CHECK_INT(queue_used(queue_in_pool(engine_queue(engine, ""), "spot")).of[RESOURCE_CPU],
              CORES(10));

    settings->allocators[3].can.is_passive = false; /* nothing has sent its pods to those nodes */
    restart(engine_now(engine));
    app = engine_app(engine, "seen");
    CHECK_TEXT(pool_of(app), "");
    CHECK_INT(app->profiles[0]->running, 10);
    end();
}

static void show_pod_selecting(struct app *app, const char *kind)
{
    struct profile_pod pod = {.pod = kind};
    pairs_set(&pod.node_selector, "kind", kind);
    engine_set_pod(engine, app->profiles[0], &pod);
    pairs_clear(&pod.node_selector);
}

/* Its head has planned the workers, and their selector shows only in their pods. */
static void a_planned_profile_follows_the_selector_of_pods_that_run_unasked(void)
{
    for (int is_observed = 0; is_observed < 2; is_observed++) {
        set_up(100);
        add_pool(settings, "spot", 8);
        add_pool(settings, "steady", 8);
        add_tenant(settings, "lab", "default");
        settings->allocators[3].can.is_passive = is_observed;
        configure();
        struct app *app = SUBMIT("app", 0, .allocator = "gated", .tenant = "lab");
        CHECK_TEXT(pool_of(app), "spot");
        show_pod_selecting(app, "steady");
        pass_ungated(app, 2, DEPARTURE_GRACEFUL);
        CHECK_TEXT(pool_of(app), "steady");
        CHECK_INT(app->profiles[0]->admission, PROFILE_ADMITTED);
        CHECK_INT(app->profiles[0]->running, 2);
        end();
    }
}

static void a_profile_that_its_pool_refuses_is_blamed_on_no_policy(void)
{
    set_up(100);
    add_pool(settings, "spot", 8);
    add_tenant(settings, "lab", "default");
    settings->allocators[3].can.is_passive = true;
    configure();
    pick("0", "spot");
    struct app *app = SUBMIT("app", 0, .allocator = "gated", .tenant = "lab");
    show_pod_selecting(app, "steady");
    pass_ungated(app, 2, DEPARTURE_GRACEFUL);
    CHECK(g_str_has_prefix(app->reason, "only observed; damper would refuse it: "));
    CHECK(strstr(app->reason, "pool spot"));
    end();
}

int main(void)
{
    RUN(a_profile_gets_the_first_pool_that_suits_it);
    RUN(a_required_node_affinity_rules_pools_out_or_names_one);
    RUN(a_policys_pool_wins_over_the_one_asked_for);
    RUN(a_wrong_pool_is_refused_with_the_way_out);
    RUN(a_pool_with_no_nodes_is_no_way_onto_anothers);
    RUN(reclaim_takes_only_from_the_pool_that_is_short);
    RUN(a_queue_has_its_guarantee_and_max_in_a_pool);
    RUN(a_guarantee_without_a_pool_covers_its_part_of_each);
    RUN(limits_without_a_pool_count_across_all);
    RUN(a_shortage_across_pools_spares_a_guarantee_in_one);
    RUN(pools_share_the_cluster_fairly_without_reclaim);
    RUN(heads_leave_room_in_a_pool_for_apps_whose_heads_are_elsewhere);
    RUN(growth_in_place_and_an_estimate_stay_within_the_pool);
    RUN(pods_that_pass_ungated_pay_for_their_own_pools_limit);
    RUN(a_head_stays_in_its_pool_when_its_connector_registers);
    RUN(a_head_that_joins_its_connectors_app_counts_in_the_pool_that_its_pod_asks_for);
    RUN(a_pool_in_use_survives_a_reload_and_its_absence_at_a_start);
    RUN(apps_that_ran_before_the_first_pools_stay_outside_them);
    RUN(a_pool_whose_nodes_now_contradict_an_app_suspends_it);
    RUN(an_observed_app_is_judged_by_the_pool_that_it_would_run_in);
    RUN(a_profile_that_its_pool_refuses_is_blamed_on_no_policy);
    RUN(a_planned_profile_follows_the_selector_of_pods_that_run_unasked);
    return tap_done();
}
