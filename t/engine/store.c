/* The simulation's store. It learns only what the changes tell it, so a field that the engine
 * alters without saying so shows up as a difference. */
#include "engine/copy.h"
#include "fixture.h"
#include "world.h"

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
        app_copy_fields(world->stored[row], app, PARTS_STORED);
        if (app_is_forgotten(app)) {
            app_destroy(world->stored[row]);
            world->stored[row] = world->stored[--world->stored_count];
        }
    }
    list_each (executor, &changes->executors, struct executor, work.changed) {
        struct app *stored = world->stored[row_of(world, executor->app->id)];
        if (executor_is_forgotten(executor))
            app_drop_executor(stored, executor->id);
        else
            app_copy_executor(stored, executor, PARTS_STORED);
    }
}
