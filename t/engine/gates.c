/* The simulation's heads and gated apps, and the last promise of the invariant Progress: admitted
 * drivers never leave too little room for any one of them to start its executors. */
#include "engine/explain.h"
#include "fixture.h"
#include "recount.h"

void roll_head_and_gate(struct world *world, struct app *app)
{
    if (chance(world, is_gated(app) ? 60 : 15)) {
        struct profile *head = app_add_head(app);
        amounts_set(&head->resources, "cpu", CORES(1 + roll(world, 3)));
        amounts_set(&head->resources, "memory", GIB(1 + roll(world, 4)));
    }
    if (!is_gated(app))
        return;
    enum departure departure = chance(world, 55)   ? DEPARTURE_GRACEFUL
                               : chance(world, 75) ? DEPARTURE_FORCED
                                                   : DEPARTURE_NEVER;
    text_set(&app->workload, departure_names[departure]);
    app->preexisting = !app->head && chance(world, 20);
}

static bool make_pod(struct world *world, struct slot *slot, struct profile *profile, bool ungated)
{
    char id[ID_SIZE];
    struct error error;
    struct amounts size = {0};
    amounts_copy(&size, &profile->resources);
    amounts_set(&size, "cpu", amounts_get(&size, "cpu", 0) + CORES(slot->surcharge));
    const struct worker worker = {.id = text_format(id, sizeof id, "%d", ++slot->next_executor),
                                  .profile = profile->id,
                                  .resources = &size,
                                  .departure = departure_of(profile->app)};
    bool taken =
        (ungated ? engine_adopt : engine_offer)(world->engine, profile->app, &worker, &error);
    trace(world, "%s/%s: pod %s %s%s", profile->app->id, profile->id, id,
          ungated ? "passes ungated" : "waits", taken ? "" : ": refused");
    world->adoptions += ungated && taken;
    slot->has_adopted |= ungated && taken;
    amounts_clear(&size);
    return taken;
}

bool make_pods_of(struct world *world, struct slot *slot, struct app *app)
{
    bool any = false;
    app_each_profile (profile, app) {
        int lacking =
            profile_requested(profile) - count(profile).active - (int)profile->work.offers.count;
        for (; lacking > 0 && make_pod(world, slot, profile, !world->calm && chance(world, 8));
             lacking--)
            any = true;
    }
    return any;
}

/* ---- Progress ---- */

/* Where a limit counts: in a queue, and there in one pool or for one user if either is given. */
struct scope {
    const char *queue, *pool;
    const struct app *user;
};

/* What the heads take that are through the gate. */
static int64_t heads_in(const struct books *books, struct scope scope, int r)
{
    int64_t sum = 0;
    for (size_t i = 0; i < books->count; i++) {
        const struct app *app = books->apps[i];
        if (app->head && counts_in(app, scope.queue, scope.user) && is_in(app->head, scope.pool))
            sum += count(app->head).room.of[r];
    }
    return sum;
}

/* Nothing is promised for executors that the cluster enlarges, or that no longer fit at all. */
static int64_t first_step_of(const struct world *world, const struct app *app, int r)
{
    static const struct books empty;
    const struct profile *profile = app->profiles[0];
    const char *pool = pool_of(world, profile);
    for (int each = 0; each < KINDS; each++) {
        int64_t step = size_of(profile, each) * MAX(profile->min, 1),
                head = size_of(app->head, each);
        if (step + head > spare_in(world, &empty, app, NULL, each) ||
            step + head * is_in(app->head, pool) > spare_in(world, &empty, app, pool, each))
            return 0;
    }
    return amounts_get(&profile->resources, resources[r], 0) * MAX(profile->min, 1);
}

static void check_limit(struct world *world, const struct books *books, struct scope scope,
                        const struct amounts *limit)
{
    for (int r = 0; r < RESOURCE_GPU; r++) {
        int64_t left = amounts_get(limit, resources[r], UNLIMITED) - heads_in(books, scope, r);
        for (size_t i = 0; i < books->count; i++) {
            const struct app *app = books->apps[i];
            if (app_head(app) && !app_has_ended(app) && counts_in(app, scope.queue, scope.user) &&
                is_in(app->profiles[0], scope.pool))
                MUST(first_step_of(world, app, r) <= left,
                     "progress: the heads in \"%s\" %s leave %s too little %s", scope.queue,
                     text_or_empty(scope.pool), app->id, resources[r]);
        }
    }
}

/* Among the top queues, in cores. */
static void check_guarantees(struct world *world, const struct books *books, const struct app *app,
                             const char *pool)
{
    const struct queue *root = engine_queue(world->engine, "");
    root = pool ? queue_in_pool(root, pool) : root;
    int64_t pledged = 0;
    bool borrows = false;
    for (const struct queue *top = root->first_child; top; top = top->next_sibling) {
        int64_t heads = heads_in(books, (struct scope){top->name, pool, NULL}, RESOURCE_CPU);
        pledged += MAX(heads, top->guaranteed.of[RESOURCE_CPU]);
        borrows |=
            heads > top->guaranteed.of[RESOURCE_CPU] && queue_name_within(app->queue, top->name);
    }
    MUST(!borrows || pledged <= root->account.limit.of[RESOURCE_CPU],
         "guarantee: the head of %s borrows what is guaranteed to others", app->id);
}

static void check_limits(struct world *world, const struct books *books, const struct app *app,
                         const char *pool)
{
    const struct settings *settings = world->settings;
    check_limit(world, books, (struct scope){"", pool, NULL}, capacity_in(world, pool));
    for (size_t i = 0; i < settings->queue_count; i++) {
        const struct queue_settings *queue = &settings->queues[i];
        if (!queue_name_within(app->queue, queue->name))
            continue;
        check_limit(world, books, (struct scope){queue->name, pool, NULL}, max_in(queue, pool));
        if (!pool)
            check_limit(world, books, (struct scope){queue->name, NULL, app}, &queue->user_max);
    }
}

void check_head(struct world *world, const struct app *app)
{
    struct books books;
    open_books(world, &books);
    MUST(app_state(app) == APP_RUNNING, "the head of %s is let through while it is %s", app->id,
         app_state_names[app_state(app)]);
    check_limits(world, &books, app, NULL);
    check_guarantees(world, &books, app, NULL);
    if (app->profiles[0]->pool)
        check_limits(world, &books, app, app->profiles[0]->pool);
    if (app->head->pool) {
        check_limits(world, &books, app, app->head->pool);
        check_guarantees(world, &books, app, app->head->pool);
    }
}

/* While any executor runs, its end may bring the room. Without one, nobody may wait for room that
 * is free; and without any head, no head that could ever fit. */
void check_no_deadlock(struct world *world)
{
    struct books books;
    open_books(world, &books);
    struct room all = total(&books, "", NULL);
    int64_t heads = heads_in(&books, (struct scope){.queue = ""}, RESOURCE_CPU);
    bool head_is_due = false, head_waits = false;
    for (size_t i = 0; i < books.count; i++) {
        const struct app *app = books.apps[i];
        if (app->head && app->head->target && !app_head(app) && app_state(app) == APP_WAITING) {
            char why[EXPLAIN_TEXT_SIZE];
            head_waits |=
                !strstr(engine_profile_reason(world->engine, app->head, why), "never fit");
        }
        head_is_due |= app->head && app->head->work.goal;
        app_each_profile (profile, app) {
            int step = all.of[RESOURCE_CPU] == heads ? next_step(world, profile) : 0;
            bool fits = step > 0;
            for (int r = 0; fits && r < KINDS; r++)
                fits = !size_of(profile, r) ||
                       step * size_of(profile, r) <= spare_for(world, &books, profile, r);
            MUST(!fits, "progress: only heads run, and %s/%s waits for free room", app->id,
                 profile->id);
        }
    }
    world->heads_waiting += head_waits;
    MUST(!head_waits || head_is_due || heads, "progress: a head waits for no other");
}
