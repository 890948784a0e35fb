/* The simulation's store. It learns only what the changes tell it, so a field that the engine
 * alters without saying so shows up as a difference. */
#include <stdlib.h>
#include <string.h>

#include "world.h"

/* clang-format off */
#define EXECUTOR_NUMBERS(X) X(state) X(created_ms) X(started_ms) X(ended_ms) X(deadline_ms) \
    X(registered) X(removing) X(evicted) X(failed) X(overrun) X(pinned) X(memory) X(resize_to) \
    X(resize_refused)
#define EXECUTOR_TEXTS(X) X(reason) X(taken_by) X(host) X(resize_error)
#define PROFILE_NUMBERS(X) X(min) X(max) X(max_memory) X(inferred) X(explicit) X(override) \
    X(quota) X(target) X(granted) X(failures) X(retry_ms) X(unused_reclaims) X(reclaim_after_ms) X(admission) \
    X(scaling.cap) X(scaling.drain_cap) X(scaling.floor) X(scaling.failed)
#define PROFILE_TEXTS(X) X(last_error) X(admission_reason) \
    X(scaling.drain_policy) X(scaling.drain_reason) \
    X(scaling.cap_policy) X(scaling.floor_policy) X(scaling.reason)
#define HOLD_NUMBERS(X) X(active) X(force) X(since_ms)
#define HOLD_TEXTS(X) X(by) X(reason)
#define APP_NUMBERS(X) X(priority) X(decommission) X(shuffle) X(phase) X(version) \
    X(hold_generation) X(arrival) X(created_ms) X(ended_ms) X(lost_ms) X(idle_since_ms) \
    X(starved_since_ms) X(active_jobs) X(seq[0]) X(seq[1]) X(seq[2]) X(last_executor) \
    X(rank.priority) X(rank.weight) X(rank.protect)
#define APP_TEXTS(X) X(tenant) X(user) X(allocator) X(asked_queue) X(queue) X(reason)
/* clang-format on */

#define COPY_NUMBER(field) a->field = b->field;
#define COPY_TEXT(field) text_set(&a->field, b->field);
#define SAME_NUMBER(field) a->field == b->field &&
#define SAME_TEXT(field) text_equal(a->field, b->field) &&

/* Defines KIND_assign(to, from) and KIND_same(a, b) over the stored fields. */
#define STORED(kind, NUMBERS, TEXTS)                                                               \
    static void kind##_assign(struct kind *a, const struct kind *b)                                \
    {                                                                                              \
        NUMBERS(COPY_NUMBER) TEXTS(COPY_TEXT)                                                      \
    }                                                                                              \
    static bool kind##_same(const struct kind *a, const struct kind *b)                            \
    {                                                                                              \
        return NUMBERS(SAME_NUMBER) TEXTS(SAME_TEXT) true;                                         \
    }

STORED(executor, EXECUTOR_NUMBERS, EXECUTOR_TEXTS)
STORED(profile, PROFILE_NUMBERS, PROFILE_TEXTS)
STORED(hold, HOLD_NUMBERS, HOLD_TEXTS)
STORED(app, APP_NUMBERS, APP_TEXTS)

static void put_app(struct app *copy, const struct app *app)
{
    app_assign(copy, app);
    for (int owner = 0; owner < HOLD_OWNERS; owner++)
        hold_assign(&copy->holds[owner], &app->holds[owner]);
    app_each_profile (profile, app) {
        struct profile *twin = app_profile(copy, profile->id);
        twin = twin ? twin : app_add_profile(copy, profile->id);
        for (size_t i = 0; i < profile->resources.count; i++)
            amounts_set(&twin->resources, profile->resources.items[i].name,
                        profile->resources.items[i].value);
        profile_assign(twin, profile);
    }
}

static void put_executor(struct app *copy, const struct executor *executor)
{
    struct executor *twin = app_executor(copy, executor->id);
    twin = twin ? twin
                : app_add_executor(copy, app_profile(copy, executor->profile->id), executor->id);
    executor_assign(twin, executor);
}

static struct app *copy_without(const struct app *app, const char *left_out)
{
    struct app *copy = app_create(app->id);
    put_app(copy, app);
    app_each_executor (executor, app)
        if (!text_equal(executor->id, left_out))
            put_executor(copy, executor);
    return copy;
}

struct app *app_copy(const struct app *app)
{
    return copy_without(app, NULL);
}

bool apps_match(const struct app *a, const struct app *b)
{
    bool same = app_same(a, b) && a->profile_count == b->profile_count &&
                a->executors.count == b->executors.count;
    for (int owner = 0; same && owner < HOLD_OWNERS; owner++)
        same = hold_same(&a->holds[owner], &b->holds[owner]);
    for (size_t i = 0; same && i < a->profile_count; i++)
        same = profile_same(a->profiles[i], b->profiles[i]);
    const struct node *x = tree_first(&a->executors), *y = tree_first(&b->executors);
    for (; same && x; x = tree_next(x), y = tree_next(y))
        same = executor_same(container_of(x, struct executor, work.by_id),
                             container_of(y, struct executor, work.by_id));
    return same;
}

static size_t row_of(const struct world *world, const char *id)
{
    size_t row = 0;
    while (row < world->stored_count && strcmp(world->stored[row]->id, id) != 0)
        row++;
    return row;
}

struct app *stored_app(const struct world *world, const char *id)
{
    size_t row = row_of(world, id);
    return row < world->stored_count ? world->stored[row] : NULL;
}

void store_commit(struct world *world)
{
    const struct changes *changes = engine_changes(world->engine);
    list_each (app, &changes->apps, struct app, work.changed) {
        size_t row = row_of(world, app->id);
        MUST(row < STORED_MAX, "ended apps pile up");
        if (row == world->stored_count)
            world->stored[world->stored_count++] = app_create(app->id);
        put_app(world->stored[row], app);
        if (app_is_forgotten(app)) {
            app_destroy(world->stored[row]);
            world->stored[row] = world->stored[--world->stored_count];
        }
    }
    list_each (executor, &changes->executors, struct executor, work.changed) {
        struct app **row = &world->stored[row_of(world, executor->app->id)], *before = *row;
        if (executor_is_forgotten(executor)) {
            *row = copy_without(before, executor->id);
            app_destroy(before);
        } else {
            put_executor(before, executor);
        }
    }
}
