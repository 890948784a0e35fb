/* Chooses an arriving app's queue, tenant and allocator. */
#include "offline/simulate/arrival.h"

#include "base/text.h"

static bool adapt_queue(struct app *app, const struct engine *engine, const struct pairs *queues,
                        struct notes *notes)
{
    const char *mapped = pairs_get(queues, text_or_empty(app->asked_queue));
    if (mapped)
        return text_set(&app->asked_queue, mapped);
    if (app->asked_queue && engine_queue(engine, app->asked_queue))
        return true;
    const char *fallback = pairs_get(queues, ANY_QUEUE);
    if (app->asked_queue && !fallback)
        notes_add(notes, "asked for no queue, as the config lacks \"%s\" (map it with --queue)",
                  app->asked_queue);
    return text_set(&app->asked_queue, fallback);
}

static bool queue_takes(const struct queue *queue, const char *allocator)
{
    for (; queue; queue = queue->parent)
        if (queue->settings->allocators.count &&
            !names_contain(&queue->settings->allocators, allocator))
            return false;
    return true;
}

/* The first that the queue takes, and of those one that drains. */
static bool adapt_allocator(struct app *app, const struct engine *engine)
{
    const struct settings *settings = engine_settings(engine);
    if (settings_allocator(settings, app->allocator))
        return true;
    const struct queue *queue = engine_queue(engine, app->asked_queue);
    const char *best = NULL;
    int best_merit = -1;
    for (size_t i = 0; i < settings->allocator_count; i++) {
        const struct allocator_settings *allocator = &settings->allocators[i];
        int merit = 2 * queue_takes(queue, allocator->name) + allocator->can.drains;
        if (merit > best_merit) {
            best = allocator->name;
            best_merit = merit;
        }
    }
    return text_set(&app->allocator, best);
}

bool arrival_adapt(struct app *app, const struct engine *engine, const struct pairs *queues,
                   struct notes *notes)
{
    app->unattended = true;
    if (app->tenant && !settings_tenant(engine_settings(engine), app->tenant)) {
        notes_add(notes, "ran with no tenant, as the config lacks \"%s\"", app->tenant);
        text_set(&app->tenant, NULL);
    }
    return adapt_queue(app, engine, queues, notes) && adapt_allocator(app, engine);
}
