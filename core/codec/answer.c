/* Written field by field, since much of an answer is computed. openapi.json describes the same. */
#include "codec/answer.h"

#include "base/text.h"
#include "base/units.h"
#include "engine/explain.h"

void put_app_identity(GString *out, const struct app *app)
{
    put_text(out, "name", app->name);
    put_text_or_null(out, "tenant", app->tenant);
    put_text(out, "user", app->user);
    put_text(out, "allocator", app->allocator);
    put_text_or_null(out, "namespace", app->namespace);
    put_text_or_null(out, "account", app->account);
    put_pairs(out, "labels", &app->labels);
    put_integer(out, "priority", app->priority);
    put_object(out, "features");
    put_boolean(out, "decommission", app->decommission);
    put_text(out, "shuffle", shuffle_names[app->shuffle]);
    end_object(out);
}

static void put_resources(GString *out, const char *key, const struct amounts *resources)
{
    put_object(out, key);
    for (size_t i = 0; i < resources->count; i++) {
        const struct amount *amount = &resources->items[i];
        put_number(out, amount->name, quantity_to_number(amount->name, amount->value));
    }
    end_object(out);
}

/* Usually an executor has the size that was registered, and the answer does not repeat it. */
static void put_real_resources(GString *out, const struct amounts *resources)
{
    if (resources->count)
        put_resources(out, "real_resources", resources);
    else
        put_null(out, "real_resources");
}

void put_profile_shape(GString *out, const struct profile *profile)
{
    put_resources(out, "resources", &profile->resources);
    put_integer(out, "min", profile->min);
    put_count(out, "max", profile->max);
    put_text_or_null(out, "pool", profile->pool ? profile->pool : profile->asked_pool);
    put_count(out, "max_memory", profile->max_memory ? profile->max_memory : NO_COUNT);
}

void put_app_standing(GString *out, const struct app *app)
{
    put_text(out, "id", app->id);
    put_text(out, "state", app_state_names[app_state(app)]);
    put_text(out, "reason", app_reason(app));
    put_boolean(out, "observed", app->observed);
    put_text_or_null(out, "queue", app->queue);
    put_pairs(out, "warnings", &app->warnings);
    put_array(out, "holds");
    for (int owner = 0; owner < HOLD_OWNERS; owner++) {
        const struct hold *hold = &app->holds[owner];
        if (!hold->active)
            continue;
        put_object(out, NULL);
        put_text(out, "owner", hold_owner_names[owner]);
        put_text(out, "by", hold->by);
        put_text(out, "reason", hold->reason);
        put_boolean(out, "force", hold->force);
        put_time(out, "since", hold->since_ms);
        end_object(out);
    }
    end_array(out);
}

void put_with_log(GString *out, const char *key, const char *text, const char *log, bool with_logs)
{
    char both[2 * EXPLAIN_TEXT_SIZE];
    if (log && with_logs)
        text = text_format(both, sizeof both, "%s: %s", text_or_empty(text), log);
    put_text(out, key, text);
}

static void put_profile(GString *out, const struct profile *profile, const char *reason,
                        bool with_logs)
{
    put_object(out, profile->id);
    put_profile_shape(out, profile);
    put_real_resources(out, &profile->real_resources);
    put_text(out, "admission", profile_admission_names[profile->admission]);
    put_count(out, "inferred", profile->inferred);
    put_count(out, "explicit", profile->explicit);
    put_count(out, "override", profile->override);
    put_integer(out, "requested", profile_requested(profile));
    put_integer(out, "floor", profile_floor(profile));
    put_count(out, "cap", profile->scaling.cap);
    put_integer(out, "target", profile->target);
    put_integer(out, "granted", profile->granted);
    put_integer(out, "live", profile_live(profile));
    put_integer(out, "launching", profile->launching);
    put_integer(out, "running", profile->running);
    put_integer(out, "draining", profile->draining);
    put_text(out, "reason", reason);
    if (profile->last_error)
        put_with_log(out, "last_error", profile->last_error, profile->last_error_log, with_logs);
    else
        put_null(out, "last_error");
    end_object(out);
}

void put_head_shape(GString *out, const struct app *app)
{
    if (!app->head)
        return;
    put_object(out, "head");
    put_resources(out, "resources", &app->head->resources);
    end_object(out);
}

static void put_head(GString *out, const struct engine *engine, const struct app *app)
{
    char reason[EXPLAIN_TEXT_SIZE];
    if (!app->head) {
        put_null(out, "head");
        return;
    }
    const struct executor *head = app_head(app);
    put_object(out, "head");
    put_resources(out, "resources", &app->head->resources);
    put_real_resources(out, &app->head->real_resources);
    put_text_or_null(out, "pool", app->head->pool);
    put_text(out, "state", app_head_state(app));
    if (head)
        put_text(out, "reason",
                 head->state == EXECUTOR_LAUNCHING ? head->details->note : head->details->reason);
    else
        put_text(out, "reason", engine_profile_reason(engine, app->head, reason));
    put_text_or_null(out, "host", head ? head->host : NULL);
    put_time(out, "started", head ? head->started_ms : 0);
    end_object(out);
}

/* The ids that the driver is to decommission. Usually there are none, and the walk is skipped. */
static void put_drain(GString *out, const struct app *app, int most)
{
    int draining = 0;
    app_each_profile (profile, app)
        draining += profile->draining;
    put_array(out, "drain");
    int left = MIN(draining, most);
    app_each_executor (executor, app) {
        if (left == 0)
            break;
        if (executor->state == EXECUTOR_DRAINING && !profile_is_head(executor->profile)) {
            put_text(out, NULL, executor->id);
            left--;
        }
    }
    end_array(out);
}

const char *app_unix_user(const struct settings *settings, const struct app *app)
{
    if (app->run_as)
        return app->run_as;
    const struct tenant_settings *tenant = settings_tenant(settings, app->tenant);
    if (!tenant || !tenant->run_as)
        return NULL;
    const struct allocator_settings *allocator = settings_allocator(settings, app->allocator);
    return allocator && allocator->can.launches && !allocator->can.namespaced ? tenant->run_as
                                                                              : NULL;
}

const struct profile *starved_profile(const struct app *app)
{
    const struct profile *worst = NULL;
    if (!app->starved_since_ms)
        return NULL;
    app_each_with_head (profile, app) {
        int lack = profile->target - profile->granted;
        if (lack > 0 && profile_is_head(profile))
            return profile;
        if (lack > (worst ? worst->target - worst->granted : 0))
            worst = profile;
    }
    return worst;
}

static void put_starved(GString *out, const struct profile *profile, const char *reason)
{
    if (!profile) {
        put_null(out, "starved");
        return;
    }
    put_object(out, "starved");
    put_text_or_null(out, "profile", profile_is_head(profile) ? NULL : profile->id);
    put_integer(out, "target", profile->target);
    put_integer(out, "granted", profile->granted);
    put_text(out, "reason", reason);
    end_object(out);
}

void put_app(GString *out, const struct engine *engine, const struct app *app, bool with_logs,
             int drain_max)
{
    put_object(out, NULL);
    put_app_standing(out, app);
    put_app_identity(out, app);
    put_text_or_null(out, "run_as", app_unix_user(engine_settings(engine), app));
    put_integer(out, "version", app->version);
    put_integer(out, "hold_generation", app->hold_generation);
    put_text_or_null(out, "outcome", app->outcome ? app_outcome_names[app->outcome] : NULL);
    put_object(out, "seq");
    put_count(out, source_names[SOURCE_INFERRED], app->seq[SOURCE_INFERRED]);
    put_count(out, source_names[SOURCE_EXPLICIT], app->seq[SOURCE_EXPLICIT]);
    end_object(out);
    put_drain(out, app, drain_max);
    put_object(out, "rank");
    put_integer(out, "priority", app->rank.priority);
    put_number(out, "weight", app->rank.weight);
    put_boolean(out, "protect", app->rank.protect);
    end_object(out);
    put_count(out, "active_jobs", app->active_jobs);
    put_time(out, "created", app->created_ms);
    put_time(out, "admitted", app->admitted_ms);
    put_time(out, "ended", app->ended_ms);
    put_time(out, "idle_since", app->idle_since_ms);
    put_time(out, "starved_since", app->starved_since_ms);
    char why_starved[EXPLAIN_TEXT_SIZE], room[EXPLAIN_TEXT_SIZE];
    const struct profile *starved = starved_profile(app);
    const char *lack = starved ? engine_profile_reason(engine, starved, why_starved) : NULL;
    put_starved(out, starved, lack);
    put_head(out, engine, app);
    put_object(out, "profiles");
    app_each_profile (profile, app)
        put_profile(out, profile,
                    profile == starved ? lack : engine_profile_reason(engine, profile, room),
                    with_logs);
    end_object(out);
    end_object(out);
}

/* The engine keeps each resource's addresses as one text: "0,1". */
static void put_addresses(GString *out, const struct pairs *addresses)
{
    put_object(out, "addresses");
    for (size_t i = 0; i < addresses->count; i++) {
        g_auto(GStrv) list = g_strsplit(text_or_empty(addresses->items[i].value), ",", -1);
        put_texts(out, addresses->items[i].key, list);
    }
    end_object(out);
}

/* NULL until it is gone. */
static const char *executor_outcome(const struct executor *executor)
{
    if (executor->state != EXECUTOR_GONE)
        return NULL;
    if (executor->details->taken_by)
        return "taken";
    if (executor->failed)
        return "failed";
    return executor->removing ? "removed" : "exited";
}

void put_executor(GString *out, const struct executor *executor, bool with_logs)
{
    bool launching = executor->state == EXECUTOR_LAUNCHING;
    put_object(out, NULL);
    put_text(out, "id", executor->id);
    put_text_or_null(out, "pod", executor->details->name);
    put_text_or_null(out, "job", executor->details->job);
    put_text_or_null(out, "job_state", executor->details->job_state);
    put_text(out, "profile", executor->profile->id);
    put_text(out, "state", executor_state_names[executor->state]);
    put_with_log(out, "reason", launching ? executor->details->note : executor->details->reason,
                 executor->details->reason_log, with_logs);
    put_text_or_null(out, "outcome", executor_outcome(executor));
    put_text_or_null(out, "taken_by", executor->details->taken_by);
    put_text_or_null(out, "stuck", executor->details->stuck);
    put_real_resources(out, &executor->details->resources);
    put_text_or_null(out, "host", executor->host);
    put_addresses(out, &executor->details->addresses);
    put_boolean(out, "idle", executor->idle);
    put_boolean(out, "pinned", executor->pinned);
    put_integer(out, "cached", executor->cached);
    put_integer(out, "memory", executor_memory(executor));
    put_count(out, "memory_used", executor->memory_used ? executor->memory_used : NO_COUNT);
    put_count(out, "resize_to",
              executor->details->resize_to ? executor->details->resize_to : NO_COUNT);
    put_text_or_null(out, "resize_error", executor->details->resize_error);
    put_time(out, "created", executor->created_ms);
    put_time(out, "started", executor->started_ms);
    put_time(out, "ended", executor->details->ended_ms);
    put_time(out, "deadline", executor->details->deadline_ms);
    end_object(out);
}
