#include <stdlib.h>
#include <string.h>

#include "engine/internal.h"

const char *const executor_state_names[] = {"launching", "running", "draining", "gone"};
const char *const profile_admission_names[] = {"admitted", "waiting", "rejected"};
const char *const app_phase_names[] = {"waiting", "admitted", "rejected", "finished"};
const char *const app_state_names[] = {"waiting", "running",  "draining", "held",
                                       "lost",    "rejected", "finished"};
const char *const shuffle_names[] = {"local", "service", "reliable", "fallback"};
const char *const hold_owner_names[] = {"operator", "driver", "policy"};
const char *const source_names[] = {"inferred", "explicit", "override"};

struct app *app_create(const char *id)
{
    struct app *app = calloc(1, sizeof *app);
    if (!app || !(app->id = g_strdup(id))) {
        g_free(app);
        return NULL;
    }
    app->active_jobs = NO_COUNT;
    app->rank.weight = 1;
    for (int source = 0; source < SOURCES; source++)
        app->seq[source] = -1;
    return app;
}

struct profile *app_add_profile(struct app *app, const char *id)
{
    struct profile **profiles = realloc(app->profiles, (app->profile_count + 2) * sizeof *profiles);
    if (!profiles)
        return NULL;
    app->profiles = profiles;
    profiles[app->profile_count] = NULL;
    struct profile *profile = calloc(1, sizeof *profile);
    if (!profile || !(profile->id = g_strdup(id))) {
        g_free(profile);
        return NULL;
    }
    profile->app = app;
    profile->max = profile->inferred = profile->explicit = profile->override = NO_COUNT;
    profile->scaling.cap = profile->scaling.drain_cap = NO_COUNT;
    profiles[app->profile_count++] = profile;
    profiles[app->profile_count] = NULL;
    return profile;
}

/* Shorter first, which puts numbers in order. */
int executor_id_compare(const char *a, const char *b)
{
    size_t a_length = strlen(a), b_length = strlen(b);
    return a_length != b_length ? COMPARE(a_length, b_length) : strcmp(a, b);
}

static int compare_executor(const void *id, const struct node *node)
{
    return executor_id_compare(id, container_of(node, struct executor, work.by_id)->id);
}

struct executor *app_add_executor(struct app *app, struct profile *profile, const char *id)
{
    struct executor *executor = calloc(1, sizeof *executor);
    if (!executor || !(executor->id = g_strdup(id))) {
        g_free(executor);
        return NULL;
    }
    executor->app = app;
    executor->profile = profile;
    tree_insert(&app->executors, &executor->work.by_id, id, compare_executor);
    return executor;
}

void executor_destroy(struct executor *executor)
{
    tree_remove(&executor->work.by_id);
    g_free(executor->id);
    g_free(executor->reason);
    g_free(executor->host);
    g_free(executor->resize_error);
    g_free(executor->taken_by);
    g_free(executor->note);
    g_free(executor->reason_log);
    pairs_clear(&executor->addresses);
    g_free(executor);
}

static void profile_destroy(struct profile *profile)
{
    g_free(profile->id);
    g_free(profile->launch);
    g_free(profile->scaling.cap_policy);
    g_free(profile->scaling.floor_policy);
    g_free(profile->scaling.reason);
    g_free(profile->scaling.drain_policy);
    g_free(profile->scaling.drain_reason);
    g_free(profile->admission_reason);
    g_free(profile->last_error);
    g_free(profile->last_error_log);
    g_free(profile->quota_reason);
    amounts_clear(&profile->resources);
    g_free(profile);
}

void app_destroy(struct app *app)
{
    if (!app)
        return;
    app_each_executor (executor, app)
        executor_destroy(executor);
    app_each_profile (profile, app)
        profile_destroy(profile);
    for (int owner = 0; owner < HOLD_OWNERS; owner++) {
        g_free(app->holds[owner].by);
        g_free(app->holds[owner].reason);
    }
    char *texts[] = {app->id,        app->name,        app->tenant, app->user,  app->allocator,
                     app->namespace, app->asked_queue, app->driver, app->queue, app->reason};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_free(texts[i]);
    pairs_clear(&app->labels);
    pairs_clear(&app->memos);
    g_free(app->profiles);
    g_free(app);
}

struct profile *app_profile(const struct app *app, const char *id)
{
    app_each_profile (profile, app)
        if (text_equal(profile->id, id))
            return profile;
    return NULL;
}

struct executor *app_executor(const struct app *app, const char *id)
{
    return owner_of(tree_find(&app->executors, id, compare_executor), struct executor, work.by_id);
}

bool app_is_attached(const struct app *app)
{
    return app->work.attached;
}

bool app_has_ended(const struct app *app)
{
    return app->phase == PHASE_REJECTED || app->phase == PHASE_FINISHED;
}

static const struct hold *first_hold(const struct app *app)
{
    for (int owner = 0; owner < HOLD_OWNERS; owner++)
        if (app->holds[owner].active)
            return &app->holds[owner];
    return NULL;
}

bool app_is_held(const struct app *app)
{
    return first_hold(app) != NULL;
}

enum app_state app_state(const struct app *app)
{
    if (app_has_ended(app))
        return app->phase == PHASE_REJECTED ? APP_REJECTED : APP_FINISHED;
    if (app->lost_ms)
        return APP_LOST;
    if (app->phase == PHASE_WAITING)
        return APP_WAITING;
    if (app_is_held(app))
        return app->work.live ? APP_DRAINING : APP_HELD;
    return APP_RUNNING;
}

const char *app_reason(const struct app *app)
{
    enum app_state state = app_state(app);
    const struct hold *hold = first_hold(app);
    if (state == APP_LOST)
        return "its driver has gone silent";
    if (hold && (state == APP_DRAINING || state == APP_HELD))
        return text_or_empty(hold->reason);
    return text_or_empty(app->reason);
}

enum demand_source profile_source(const struct profile *profile)
{
    if (profile->override != NO_COUNT)
        return SOURCE_OVERRIDE;
    return profile->explicit != NO_COUNT ? SOURCE_EXPLICIT : SOURCE_INFERRED;
}

int *profile_count(struct profile *profile, enum demand_source source)
{
    if (source == SOURCE_OVERRIDE)
        return &profile->override;
    return source == SOURCE_EXPLICIT ? &profile->explicit : &profile->inferred;
}

int profile_requested(const struct profile *profile)
{
    const int counts[] = {profile->inferred, profile->explicit, profile->override};
    int count = counts[profile_source(profile)];
    return count == NO_COUNT ? 0 : count;
}

int profile_live(const struct profile *profile)
{
    return profile_active(profile) + profile->draining;
}

int profile_floor(const struct profile *profile)
{
    if (profile_source(profile) != SOURCE_INFERRED)
        return 0;
    int floor = profile->scaling.floor;
    if (profile->scaling.cap != NO_COUNT)
        floor = MIN(floor, profile->scaling.cap);
    return profile->max != NO_COUNT ? MIN(floor, profile->max) : floor;
}

int profile_least(const struct profile *profile)
{
    int requested = profile_requested(profile), floor = profile_floor(profile);
    return MIN(profile->min, MAX(requested, floor));
}

int64_t executor_memory(const struct executor *executor)
{
    return executor->memory ? executor->memory : executor->profile->work.size.of[RESOURCE_MEMORY];
}
