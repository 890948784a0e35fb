/* What the engine's tests and the simulations share: settings, and apps as a store keeps them. */
#pragma once

#include "engine/engine.h"
#include "engine/schema.h"

#define CORES(count) ((int64_t)(count)*1000)
#define GIB(count) ((int64_t)(count) << 30)
#define START_MS INT64_C(1767225600000) /* 2026-01-01T00:00Z */

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define each_app(item, engine)                                                                     \
    for (struct app *item = engine_app_after(engine, ""); item; item = engine_next_app(item))
/* NOLINTEND(bugprone-macro-parentheses) */

/* So many cores, and the allocators direct, deployment, external and gated. */
struct settings *make_settings(int cores);
void free_settings(struct settings *settings);

/* Each result holds until the next is added. */
struct queue_settings *add_queue(struct settings *settings, const char *name);
struct pool_settings *add_pool(struct settings *settings, const char *name,
                               int cores); /* by name */
struct queue_pool_settings *add_queue_pool(struct queue_settings *queue, const char *pool);
struct tenant_settings *add_tenant(struct settings *settings, const char *name, const char *queue);

enum { PARTS_STORED = PARTS_REGISTRATION | PART_SECRET | PART_STATE };

/* A detached copy of the stored parts, and a comparison of those. */
struct app *app_copy(const struct app *app);
bool apps_match(const struct app *a, const struct app *b);
