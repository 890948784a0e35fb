#include "recount.h"

#include "fixture.h"

const char *const resources[KINDS] = {"cpu", "memory", "gpu"};

static int64_t amount_of(const struct amounts *real, const struct profile *profile, int r)
{
    return amounts_get(real->count ? real : &profile->resources,
                       r == RESOURCE_GPU ? "nvidia.com/gpu" : resources[r], 0);
}

int64_t size_of(const struct profile *profile, int r)
{
    return amount_of(&profile->real_resources, profile, r);
}

int64_t executor_size_of(const struct executor *executor, int r)
{
    int64_t grown =
        executor->details->resize_to ? executor->details->resize_to : executor->details->memory;
    return r == RESOURCE_MEMORY && grown
               ? grown
               : amount_of(&executor->details->resources, executor->profile, r);
}

struct counts count(const struct profile *profile)
{
    struct counts counts = {0};
    app_each_executor (executor, profile->app) {
        if (executor->profile != profile || executor->state == EXECUTOR_GONE)
            continue;
        counts.active += executor->state != EXECUTOR_DRAINING;
        counts.running += executor->state == EXECUTOR_RUNNING;
        counts.draining += executor->state == EXECUTOR_DRAINING;
        for (int r = 0; r < KINDS; r++) {
            int64_t size = executor_size_of(executor, r);
            counts.room.of[r] += size;
            counts.stuck.of[r] += executor->details->stuck ? size : 0;
        }
    }
    return counts;
}

static struct room profile_charge(const struct profile *profile)
{
    struct counts counts = count(profile);
    for (int r = 0; r < KINDS && profile->granted > counts.active; r++)
        counts.room.of[r] += (profile->granted - counts.active) * size_of(profile, r);
    return counts.room;
}

struct room charge_of(const struct app *app)
{
    struct room sum = {0};
    app_each_with_head (profile, app) {
        struct room charge = profile_charge(profile);
        room_add(&sum, &charge, 1);
    }
    return sum;
}

void open_books(const struct world *world, struct books *books)
{
    books->count = 0;
    each_app (app, world->engine) {
        books->apps[books->count] = app;
        struct room sum = {0}, *charge = books->of_profiles[books->count];
        app_each_with_head (profile, app) {
            *charge = profile_charge(profile);
            room_add(&sum, charge++, 1);
        }
        books->charges[books->count++] = sum;
    }
}

bool counts_in(const struct app *app, const char *queue, const struct app *user)
{
    return queue_name_within(app->queue, queue) &&
           (!user || (text_equal(app->user, user->user) && text_equal(app->tenant, user->tenant)));
}

struct room total(const struct books *books, const char *queue, const struct app *user)
{
    struct room sum = {0};
    for (size_t i = 0; i < books->count; i++)
        if (counts_in(books->apps[i], queue, user))
            room_add(&sum, &books->charges[i], 1);
    return sum;
}

bool is_in(const struct profile *profile, const char *pool)
{
    return !pool || text_equal(profile->pool, pool);
}

struct room total_in(const struct books *books, const char *queue, const char *pool)
{
    struct room sum = {0};
    for (size_t i = 0; i < books->count; i++) {
        const struct room *charge = books->of_profiles[i];
        if (counts_in(books->apps[i], queue, NULL))
            app_each_with_head (profile, books->apps[i])
                room_add(&sum, charge++, is_in(profile, pool));
    }
    return sum;
}

const char *pool_of(const struct world *world, const struct profile *profile)
{
    return settings_pool(world->settings, profile->pool) ? profile->pool : NULL;
}

const struct amounts *capacity_in(const struct world *world, const char *pool)
{
    return pool ? &settings_pool(world->settings, pool)->capacity : &world->settings->capacity;
}

/* Each queue has an entry for each pool. */
static const struct queue_pool_settings *entry_for(const struct queue_settings *queue,
                                                   const char *pool)
{
    const struct queue_pool_settings *entry = queue->pools;
    while (!text_equal(entry->pool, pool))
        entry++;
    return entry;
}

const struct amounts *max_in(const struct queue_settings *queue, const char *pool)
{
    return pool ? &entry_for(queue, pool)->max : &queue->max;
}

const struct amounts *guarantee_in(const struct queue_settings *queue, const char *pool)
{
    return pool ? &entry_for(queue, pool)->guaranteed : &queue->guaranteed;
}

/* An overrun counts against its own queue's limit, but not against those that others share. */
static int64_t overrun_below(const struct books *books, const char *queue, const char *pool, int r)
{
    int64_t sum = 0;
    for (size_t i = 0; i < books->count; i++) {
        const struct app *app = books->apps[i];
        if (!queue_name_within(app->queue, queue) || (app->queue && text_equal(app->queue, queue)))
            continue;
        app_each_executor (executor, app)
            if (executor->overrun && executor->state != EXECUTOR_GONE &&
                is_in(executor->profile, pool))
                sum += executor_size_of(executor, r);
    }
    return sum;
}

static int64_t left_of(const struct amounts *limit, const struct books *books, const char *queue,
                       const char *pool, int r)
{
    int64_t most = amounts_get(limit, resources[r], UNLIMITED);
    if (most == UNLIMITED)
        return most;
    return most - total_in(books, queue, pool).of[r] + overrun_below(books, queue, pool, r);
}

int64_t spare_in(const struct world *world, const struct books *books, const struct app *app,
                 const char *pool, int r)
{
    const struct settings *settings = world->settings;
    int64_t spare = left_of(capacity_in(world, pool), books, "", pool, r);
    for (const struct queue_settings *queue = settings->queues;
         queue < settings->queues + settings->queue_count; queue++) {
        if (!queue_name_within(app->queue, queue->name))
            continue;
        int64_t all = left_of(max_in(queue, pool), books, queue->name, pool, r);
        int64_t own = amounts_get(&queue->user_max, resources[r], UNLIMITED) -
                      total(books, queue->name, app).of[r];
        spare = MIN(spare, pool ? all : MIN(all, own));
    }
    return spare;
}

int64_t spare_for(const struct world *world, const struct books *books,
                  const struct profile *profile, int r)
{
    const char *pool = pool_of(world, profile);
    int64_t overall = spare_in(world, books, profile->app, NULL, r);
    int64_t in_pool = pool ? spare_in(world, books, profile->app, pool, r) : overall;
    return MIN(overall, in_pool);
}

struct account *const *accounts_of(const struct profile *profile)
{
    return profile->work.pool ? profile->work.pool->accounts : profile->app->work.accounts;
}

bool is_gated(const struct app *app)
{
    return text_equal(app->allocator, "gated");
}

enum departure departure_of(const struct app *app)
{
    enum departure departure = DEPARTURE_USUAL;
    while (!text_equal(app->workload, departure_names[departure]))
        departure++;
    return departure;
}

bool can_drain(const struct app *app)
{
    if (is_gated(app))
        return departure_of(app) == DEPARTURE_GRACEFUL && !app->preexisting;
    return app->decommission && !text_equal(app->allocator, "deployment");
}

bool can_kill(const struct app *app)
{
    return !text_equal(app->allocator, "external") && departure_of(app) != DEPARTURE_NEVER;
}

bool has_forced_hold(const struct app *app)
{
    return app->holds[HOLD_OPERATOR].force || app->holds[HOLD_DRIVER].force ||
           (app->holds[HOLD_POLICY].force && !app->rank.protect);
}

int next_step(const struct world *world, const struct profile *profile)
{
    const struct app *app = profile->app;
    int least = profile->min < profile->target ? profile->min : profile->target;
    if (profile->granted >= profile->target || app->lost_ms || app->suspension ||
        profile->scaling.failed || profile->retry_ms > world->now_ms ||
        text_equal(app->queue, "kueue") ||
        (profile->target < profile->min && profile->target == profile->scaling.cap))
        return 0;
    if (app->tenant && profile->work.retrial_ms > world->now_ms)
        return 0; /* it has met its tenant's limit, and asks again at the next tick */
    int active = count(profile).active,
        held = active > profile->granted ? active : profile->granted;
    int step = least > held ? least - held : 1;
    if (app->head && !app_head(app))
        return 0;
    if (!is_gated(app))
        return step;
    int most = MIN(profile->target, active + (int)profile->work.offers.count);
    if (profile->scaling.cap != NO_COUNT)
        most = MIN(most, profile->scaling.cap - count(profile).draining);
    if (app->preexisting)
        most = MIN(most, MAX(profile->found, 1));
    return held + step <= most ? step : 0;
}
