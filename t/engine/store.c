/* The simulation's store. It learns only what the changes tell it, so a field that the engine
 * alters without saying so shows up as a difference. */
#include "engine/schema.h"
#include "world.h"

static bool same_stored(const struct schema_field *schema, const void *a, const void *b)
{
    return !schema_difference(schema, PARTS_STORED, a, b);
}

static void put_app(struct app *copy, const struct app *app)
{
    schema_copy(app_schema, PARTS_STORED, copy, app);
    for (int owner = 0; owner < HOLD_OWNERS; owner++)
        schema_copy(hold_schema, PARTS_STORED, &copy->holds[owner], &app->holds[owner]);
    app_each_profile (profile, app) {
        struct profile *twin = app_profile(copy, profile->id);
        twin = twin ? twin : app_add_profile(copy, profile->id);
        schema_copy(profile_schema, PARTS_STORED, twin, profile);
    }
}

static void put_executor(struct app *copy, const struct executor *executor)
{
    struct executor *twin = app_executor(copy, executor->id);
    twin = twin ? twin
                : app_add_executor(copy, app_profile(copy, executor->profile->id), executor->id);
    schema_copy(executor_schema, PARTS_STORED, twin, executor);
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
    bool same = same_stored(app_schema, a, b) && a->profile_count == b->profile_count &&
                a->executors.count == b->executors.count;
    for (int owner = 0; same && owner < HOLD_OWNERS; owner++)
        same = same_stored(hold_schema, &a->holds[owner], &b->holds[owner]);
    for (size_t i = 0; same && i < a->profile_count; i++)
        same = same_stored(profile_schema, a->profiles[i], b->profiles[i]);
    const struct node *x = tree_first(&a->executors), *y = tree_first(&b->executors);
    for (; same && x; x = tree_next(x), y = tree_next(y))
        same = same_stored(executor_schema, container_of(x, struct executor, work.by_id),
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
