/* Turns plans into grants as the room really comes free, and grants into launches. */
#include <inttypes.h>

#include "engine/explain.h"
#include "engine/internal.h"

static void record_grant(struct engine *engine, struct profile *profile, const char *by,
                         const char *reason)
{
    if (profile->granted == profile->work.recorded_grant)
        return;
    app_mark_changed(engine, profile->app);
    engine_record_counts(engine, (struct decision){.kind = DECISION_GRANT,
                                                   .profile = profile,
                                                   .from = profile->work.recorded_grant,
                                                   .to = profile->granted,
                                                   .by = by,
                                                   .reason = reason});
    profile->work.recorded_grant = profile->granted;
}

void profile_lower_grant(struct engine *engine, struct profile *profile, int most, const char *by,
                         const char *reason)
{
    profile->work.plan = MIN(profile->work.plan, most);
    if (profile->granted > most) {
        profile->granted = most;
        record_grant(engine, profile, by, reason);
    }
    ledger_update(engine, profile);
}

static void grant_profile(struct engine *engine, struct profile *profile)
{
    const struct room *size = &profile->work.size;
    int active = profile_active(profile), paid = MAX(profile->granted, active);
    int granted = profile->work.plan;
    if (queue_has_outside_quota(profile->app->work.queue))
        granted = MIN(granted, MAX(profile->quota - profile->draining, active));
    app_each_account (account, profile->app) {
        int fits = account_fits(account, size);
        granted = MIN(granted, paid + fits);
    }
    if (granted > profile->granted && (granted >= profile_least(profile) || granted <= active)) {
        profile->granted = granted;
        ledger_update(engine, profile);
    }

    /* Later plans wait their turn where this one is short, or small ones would starve it. */
    int owed = profile->work.plan - MAX(profile->granted, active);
    app_each_account (account, profile->app) {
        if (owed > account_fits(account, size)) {
            room_add(&account->promised, size, owed);
            break;
        }
    }
}

void grant_room(struct engine *engine)
{
    list_each (profile, &engine->awaiting, struct profile, work.awaiting)
        grant_profile(engine, profile);
    list_each (profile, &engine->awaiting, struct profile, work.awaiting)
        app_each_account (account, profile->app)
            account->promised = (struct room){0};
}

static void launch(struct engine *engine, struct profile *profile)
{
    struct app *app = profile->app;
    while (app->work.can.launches && profile_active(profile) < profile->granted) {
        char id[24];
        text_format(id, sizeof id, "%" PRId64, app->last_executor + 1);
        if (!executor_create(engine, profile, id)) {
            profile_back_off(engine, profile, "the server has no room to track more executors");
            return;
        }
        app->last_executor++;
    }
}

void grant_apply(struct engine *engine, struct app *app)
{
    bool starved = false;
    app_each_profile (profile, app) {
        char reason[EXPLAIN_TEXT_SIZE];
        if (profile->granted != profile->work.recorded_grant)
            record_grant(engine, profile, BY_DAMPER,
                         engine_profile_reason(engine, profile, reason));
        launch(engine, profile);
        starved |= profile->granted < profile->target;
    }
    if (starved != (app->starved_since_ms != 0)) {
        app->starved_since_ms = starved ? engine->now_ms : 0;
        app_mark_changed(engine, app);
    }
}
