/* A phase lasts from one demand to the next. Its work is what the app was granted meanwhile, as far
 * as it wanted that. Time in which it waited adds nothing; time in which it wanted none is kept. */
#include "offline/simulate/track.h"

#include <math.h>
#include <string.h>

#include "base/text.h"

enum { TEXT_SIZE_MAX = 4096, ENTRIES_MAX = 1024 };

static enum demand_source own_source(const struct track_profile *tracked)
{
    return tracked->counts[SOURCE_EXPLICIT] != NO_COUNT ? SOURCE_EXPLICIT : SOURCE_INFERRED;
}

static int wanted(const struct track_profile *tracked)
{
    int count = tracked->counts[own_source(tracked)];
    return count == NO_COUNT ? 0 : count;
}

static void count_until(struct track *track, int64_t at_ms)
{
    double length_ms = (double)(at_ms - track->counted_ms);
    bool wants = false;
    for (size_t i = 0; i < track->profile_count; i++) {
        struct track_profile *tracked = &track->profiles[i];
        tracked->work_ms += length_ms * fmin(tracked->granted, wanted(tracked));
        wants |= wanted(tracked) > 0;
    }
    if (track->admitted && !wants)
        track->idle_ms += length_ms;
    track->counted_ms = at_ms;
}

static bool close_phase(struct track *track, struct error *error)
{
    struct load loads[PROFILES_MAX];
    for (size_t i = 0; i < track->profile_count; i++) {
        struct track_profile *tracked = &track->profiles[i];
        loads[i] =
            (struct load){tracked->profile, own_source(tracked), wanted(tracked), tracked->work_ms};
        tracked->work_ms = 0;
    }
    double least_ms = track->idle_ms;
    track->idle_ms = 0;
    return job_add_phase(track->job, least_ms, loads, track->profile_count, error);
}

static bool add_profile(struct track *track, const struct fields *profiles, const char *id)
{
    if (track->profile_count == PROFILES_MAX)
        return fail(profiles->error, ERROR_TOO_LARGE, "over %d profiles", PROFILES_MAX);
    struct profile *profile = app_add_profile(track->job->registration, id);
    if (!profile)
        return fail_memory(profiles->error);
    track->profiles[track->profile_count++] =
        (struct track_profile){.profile = profile, .counts = {NO_COUNT, NO_COUNT, NO_COUNT}};
    struct fields fields;
    return fields_enter(profiles, id, NULL, &fields) &&
           field_amounts(&fields, "resources", ENTRIES_MAX, &profile->resources) &&
           field_count(&fields, "min", EXECUTORS_MAX, &profile->min) &&
           field_count(&fields, "max", EXECUTORS_MAX, &profile->max);
}

static bool on_registered(struct track *track, const struct fields *line)
{
    struct app *app = track->job->registration;
    struct fields features, profiles;
    int64_t priority = 0;
    int shuffle = SHUFFLE_LOCAL;
    bool ok = field_copy(line, "name", TEXT_SIZE_MAX, &app->name) &&
              field_copy(line, "user", TEXT_SIZE_MAX, &app->user) &&
              field_copy(line, "tenant", TEXT_SIZE_MAX, &app->tenant) &&
              field_copy(line, "queue", TEXT_SIZE_MAX, &app->asked_queue) &&
              field_copy(line, "allocator", TEXT_SIZE_MAX, &app->allocator) &&
              field_copy(line, "namespace", TEXT_SIZE_MAX, &app->namespace) &&
              field_pairs(line, "labels", ENTRIES_MAX, TEXT_SIZE_MAX, &app->labels) &&
              field_integer(line, "priority", INT32_MIN, INT32_MAX, &priority) &&
              fields_enter(line, "features", NULL, &features) &&
              field_boolean(&features, "decommission", &app->decommission) &&
              field_choice(&features, "shuffle", shuffle_names, SHUFFLES, &shuffle) &&
              field_required(line, "profiles") && fields_enter(line, "profiles", NULL, &profiles);
    if (!ok)
        return false;
    app->priority = (int)priority;
    app->shuffle = shuffle;
    const char *id;
    json_t *value;
    json_object_foreach (profiles.object, id, value)
        if (!app_profile(app, id) && !add_profile(track, &profiles, id))
            return false;
    return true;
}

static struct track_profile *find_profile(struct track *track, const struct fields *line)
{
    const char *id = NULL;
    if (!field_required(line, "profile") || !field_text(line, "profile", TEXT_SIZE_MAX, &id))
        return NULL;
    for (size_t i = 0; i < track->profile_count; i++)
        if (text_equal(track->profiles[i].profile->id, id))
            return &track->profiles[i];
    field_error(line, "profile", ERROR_INVALID, "app %s registered no profile \"%s\"", track->id,
                id);
    return NULL;
}

static bool add_override(struct track *track, const struct profile *profile, int count,
                         struct error *error)
{
    struct cue cue = {
        .at_ms = track->counted_ms, .kind = CUE_OVERRIDE, .profile = profile, .count = count};
    return job_add_cue(track->job, cue, error);
}

static bool add_hold(struct track *track, enum cue_kind kind, enum hold_owner owner, bool force,
                     struct error *error)
{
    struct cue cue = {.at_ms = track->counted_ms, .kind = kind, .owner = owner, .force = force};
    return job_add_cue(track->job, cue, error);
}

static bool on_demand(struct track *track, const struct fields *line)
{
    struct track_profile *tracked = find_profile(track, line);
    int source = SOURCE_INFERRED, count = NO_COUNT;
    if (!tracked || !field_choice(line, "reason", source_names, SOURCES, &source) ||
        !field_count(line, "to", EXECUTORS_MAX, &count))
        return false;
    bool ok = source == SOURCE_OVERRIDE ? add_override(track, tracked->profile, count, line->error)
                                        : close_phase(track, line->error);
    tracked->counts[source] = count;
    return ok;
}

static bool on_grant(struct track *track, const struct fields *line)
{
    struct track_profile *tracked = find_profile(track, line);
    return tracked && field_count(line, "to", EXECUTORS_MAX, &tracked->granted);
}

/* A policy's holds are not replayed: the policies of the replay place their own. */
static bool on_hold(struct track *track, enum cue_kind kind, const struct fields *line)
{
    int owner = HOLD_POLICY;
    bool force = false;
    return field_choice(line, "owner", hold_owner_names, HOLD_OWNERS, &owner) &&
           field_boolean(line, "force", &force) &&
           (owner == HOLD_POLICY || add_hold(track, kind, owner, force, line->error));
}

bool track_follow(struct track *track, const char *kind, int64_t at_ms, const struct fields *line)
{
    count_until(track, at_ms);
    track->admitted |= text_equal(kind, decision_names[DECISION_ADMITTED]);
    if (text_equal(kind, decision_names[DECISION_REGISTERED]))
        return on_registered(track, line);
    if (text_equal(kind, decision_names[DECISION_DEMAND]))
        return on_demand(track, line);
    if (text_equal(kind, decision_names[DECISION_GRANT]))
        return on_grant(track, line);
    if (text_equal(kind, decision_names[DECISION_HOLD]))
        return on_hold(track, CUE_HOLD, line);
    if (text_equal(kind, decision_names[DECISION_RESUME]))
        return on_hold(track, CUE_RESUME, line);
    return true;
}

/* A replay may take longer than the recording, and nothing recorded must then stop it for ever. */
static bool lift_cues(struct track *track, struct error *error)
{
    for (size_t i = 0; i < track->profile_count; i++)
        if (!add_override(track, track->profiles[i].profile, NO_COUNT, error))
            return false;
    return add_hold(track, CUE_RESUME, HOLD_OPERATOR, false, error) &&
           add_hold(track, CUE_RESUME, HOLD_DRIVER, false, error);
}

bool track_end(struct track *track, int64_t at_ms, struct error *error)
{
    count_until(track, at_ms);
    return close_phase(track, error) && (track->job->cues.count == 0 || lift_cues(track, error));
}
