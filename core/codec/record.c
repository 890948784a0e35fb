#include "codec/record.h"

#include <limits.h>
#include <stddef.h>

#include "base/json/fields.h"
#include "base/json/writer.h"
#include "base/text.h"

/* One stored member of a struct. A list of them ends with a NULL key. */
struct member {
    const char *key;
    size_t offset;
    enum { TEXT, FLAG, INT, INT64, REAL, CHOICE, PAIRS, AMOUNTS } type;
    int usual; /* a number that is left out: what the struct's constructor sets */
    const char *const *names;
    size_t name_count;
};

#define NAMED(list) .type = CHOICE, .names = (list), .name_count = G_N_ELEMENTS(list)
#define COUNT .type = INT, .usual = NO_COUNT

#define APP(member) .offset = offsetof(struct app, member)
static const struct member app_registration[] = {
    {"name", APP(name), .type = TEXT},
    {"tenant", APP(tenant), .type = TEXT},
    {"user", APP(user), .type = TEXT},
    {"allocator", APP(allocator), .type = TEXT},
    {"namespace", APP(namespace), .type = TEXT},
    {"asked_queue", APP(asked_queue), .type = TEXT},
    {"driver", APP(driver), .type = TEXT},
    {"labels", APP(labels), .type = PAIRS},
    {"priority", APP(priority), .type = INT},
    {"decommission", APP(decommission), .type = FLAG},
    {"shuffle", APP(shuffle), NAMED(shuffle_names)},
    {"unattended", APP(unattended), .type = FLAG},
    {"arrival", APP(arrival), .type = INT64},
    {"created_ms", APP(created_ms), .type = INT64},
    {0},
};

static const struct member app_state_members[] = {
    {"queue", APP(queue), .type = TEXT},
    {"phase", APP(phase), NAMED(app_phase_names)},
    {"reason", APP(reason), .type = TEXT},
    {"version", APP(version), .type = INT64},
    {"hold_generation", APP(hold_generation), .type = INT64},
    {"ended_ms", APP(ended_ms), .type = INT64},
    {"lost_ms", APP(lost_ms), .type = INT64},
    {"idle_since_ms", APP(idle_since_ms), .type = INT64},
    {"starved_since_ms", APP(starved_since_ms), .type = INT64},
    {"active_jobs", APP(active_jobs), COUNT},
    {"inferred_seq", APP(seq[SOURCE_INFERRED]), .type = INT64, .usual = -1},
    {"explicit_seq", APP(seq[SOURCE_EXPLICIT]), .type = INT64, .usual = -1},
    {"override_seq", APP(seq[SOURCE_OVERRIDE]), .type = INT64, .usual = -1},
    {"last_executor", APP(last_executor), .type = INT64},
    {"rank_priority", APP(rank.priority), .type = INT},
    {"rank_weight", APP(rank.weight), .type = REAL, .usual = 1},
    {"rank_protect", APP(rank.protect), .type = FLAG},
    {"memos", APP(memos), .type = PAIRS},
    {0},
};

#define HOLD(member) .offset = offsetof(struct hold, member)
static const struct member hold_members[] = {
    {"active", HOLD(active), .type = FLAG},      {"force", HOLD(force), .type = FLAG},
    {"since_ms", HOLD(since_ms), .type = INT64}, {"by", HOLD(by), .type = TEXT},
    {"reason", HOLD(reason), .type = TEXT},      {0},
};

#define PROFILE(member) .offset = offsetof(struct profile, member)
static const struct member profile_registration[] = {
    {"id", PROFILE(id), .type = TEXT},
    {"resources", PROFILE(resources), .type = AMOUNTS},
    {"min", PROFILE(min), .type = INT},
    {"max", PROFILE(max), COUNT},
    {"max_memory", PROFILE(max_memory), .type = INT64},
    {0},
};

static const struct member profile_secrets[] = {{"launch", PROFILE(launch), .type = TEXT}, {0}};

static const struct member profile_state[] = {
    {"admission", PROFILE(admission), NAMED(profile_admission_names)},
    {"admission_reason", PROFILE(admission_reason), .type = TEXT},
    {"inferred", PROFILE(inferred), COUNT},
    {"explicit", PROFILE(explicit), COUNT},
    {"override", PROFILE(override), COUNT},
    {"cap", PROFILE(scaling.cap), COUNT},
    {"drain_cap", PROFILE(scaling.drain_cap), COUNT},
    {"floor", PROFILE(scaling.floor), .type = INT},
    {"scaling_failed", PROFILE(scaling.failed), .type = FLAG},
    {"cap_policy", PROFILE(scaling.cap_policy), .type = TEXT},
    {"floor_policy", PROFILE(scaling.floor_policy), .type = TEXT},
    {"scaling_reason", PROFILE(scaling.reason), .type = TEXT},
    {"drain_policy", PROFILE(scaling.drain_policy), .type = TEXT},
    {"drain_reason", PROFILE(scaling.drain_reason), .type = TEXT},
    {"quota", PROFILE(quota), .type = INT},
    {"target", PROFILE(target), .type = INT},
    {"granted", PROFILE(granted), .type = INT},
    {"failures", PROFILE(failures), .type = INT},
    {"retry_ms", PROFILE(retry_ms), .type = INT64},
    {"last_error", PROFILE(last_error), .type = TEXT},
    {"unused_reclaims", PROFILE(unused_reclaims), .type = INT},
    {"reclaim_after_ms", PROFILE(reclaim_after_ms), .type = INT64},
    {0},
};

#define EXECUTOR(member) .offset = offsetof(struct executor, member)
static const struct member executor_members[] = {
    {"state", EXECUTOR(state), NAMED(executor_state_names)},
    {"created_ms", EXECUTOR(created_ms), .type = INT64},
    {"started_ms", EXECUTOR(started_ms), .type = INT64},
    {"ended_ms", EXECUTOR(ended_ms), .type = INT64},
    {"deadline_ms", EXECUTOR(deadline_ms), .type = INT64},
    {"registered", EXECUTOR(registered), .type = FLAG},
    {"removing", EXECUTOR(removing), .type = FLAG},
    {"evicted", EXECUTOR(evicted), .type = FLAG},
    {"failed", EXECUTOR(failed), .type = FLAG},
    {"overrun", EXECUTOR(overrun), .type = FLAG},
    {"pinned", EXECUTOR(pinned), .type = FLAG},
    {"reason", EXECUTOR(reason), .type = TEXT},
    {"taken_by", EXECUTOR(taken_by), .type = TEXT},
    {"host", EXECUTOR(host), .type = TEXT},
    {"addresses", EXECUTOR(addresses), .type = PAIRS},
    {"memory", EXECUTOR(memory), .type = INT64},
    {"resize_to", EXECUTOR(resize_to), .type = INT64},
    {"resize_refused", EXECUTOR(resize_refused), .type = INT64},
    {"resize_error", EXECUTOR(resize_error), .type = TEXT},
    {0},
};

#define SERIES(member) .offset = offsetof(struct series, member)
static const struct member series_members[] = {
    {"at_ms", SERIES(last.at_ms), .type = INT64},
    {"cpu_hours", SERIES(last.total.of[RESOURCE_CPU]), .type = REAL},
    {"memory_hours", SERIES(last.total.of[RESOURCE_MEMORY]), .type = REAL},
    {"gpu_hours", SERIES(last.total.of[RESOURCE_GPU]), .type = REAL},
    {"coarse_until_ms", SERIES(coarse_until_ms), .type = INT64},
    {"cpu", SERIES(rate[RESOURCE_CPU]), .type = INT64},
    {"memory", SERIES(rate[RESOURCE_MEMORY]), .type = INT64},
    {"gpu", SERIES(rate[RESOURCE_GPU]), .type = INT64},
    {0},
};

/* ---- Writing ---- */

static void put_stored_amounts(TEXT_OUT *out, const char *key, const struct amounts *amounts)
{
    put_object(out, key);
    for (size_t i = 0; i < amounts->count; i++)
        put_integer(out, amounts->items[i].name, amounts->items[i].value);
    end_object(out);
}

static void put_member(TEXT_OUT *out, const struct member *member, const void *at)
{
    if (member->type == TEXT && *(char *const *)at)
        put_text(out, member->key, *(char *const *)at);
    else if (member->type == FLAG && *(const bool *)at)
        put_boolean(out, member->key, true);
    else if (member->type == INT && *(const int *)at != member->usual)
        put_integer(out, member->key, *(const int *)at);
    else if (member->type == INT64 && *(const int64_t *)at != member->usual)
        put_integer(out, member->key, *(const int64_t *)at);
    else if (member->type == REAL && *(const double *)at != member->usual)
        put_number(out, member->key, *(const double *)at);
    else if (member->type == CHOICE)
        put_text(out, member->key, member->names[*(const int *)at]);
    else if (member->type == PAIRS && ((const struct pairs *)at)->count)
        put_pairs(out, member->key, at);
    else if (member->type == AMOUNTS)
        put_stored_amounts(out, member->key, at);
}

static void put_members(TEXT_OUT *out, const struct member *members, const void *record)
{
    for (const struct member *member = members; member->key; member++)
        put_member(out, member, (const char *)record + member->offset);
}

static void put_record(TEXT_OUT *out, const char *key, const struct member *members,
                       const void *record)
{
    put_object(out, key);
    put_members(out, members, record);
    end_object(out);
}

void record_put_registration(TEXT_OUT *out, const char *key, const struct app *app, bool secrets)
{
    put_object(out, key);
    put_members(out, app_registration, app);
    put_array(out, "profiles"); /* their order counts, and not every store keeps an object's */
    app_each_profile (profile, app) {
        put_object(out, NULL);
        put_members(out, profile_registration, profile);
        if (secrets)
            put_members(out, profile_secrets, profile);
        end_object(out);
    }
    end_array(out);
    end_object(out);
}

void record_put_state(TEXT_OUT *out, const char *key, const struct app *app)
{
    put_object(out, key);
    put_members(out, app_state_members, app);
    put_object(out, "holds");
    for (int owner = 0; owner < HOLD_OWNERS; owner++)
        if (app->holds[owner].active)
            put_record(out, hold_owner_names[owner], hold_members, &app->holds[owner]);
    end_object(out);
    put_object(out, "profiles");
    app_each_profile (profile, app)
        put_record(out, profile->id, profile_state, profile);
    end_object(out);
    end_object(out);
}

void record_put_executor(TEXT_OUT *out, const char *key, const struct executor *executor)
{
    put_object(out, key);
    put_text(out, "profile", executor->profile->id);
    put_members(out, executor_members, executor);
    end_object(out);
}

void record_put_series(TEXT_OUT *out, const char *key, const struct series *series)
{
    put_object(out, key);
    put_text(out, "queue", series->queue);
    put_text(out, "user", series->user);
    put_text(out, "app", series->app);
    put_members(out, series_members, series);
    end_object(out);
}

/* ---- Reading ---- */

static bool read_stored_amounts(const struct fields *fields, const char *key, struct amounts *out)
{
    struct fields map;
    const char *name;
    json_t *value;
    if (!fields_enter(fields, key, NULL, &map))
        return false;
    json_object_foreach (map.object, name, value) {
        int64_t amount = 0;
        if (!field_integer(&map, name, 0, EXECUTOR_AMOUNT_MAX, &amount))
            return false;
        if (!amounts_set(out, name, amount))
            return fail_memory(fields->error);
    }
    return true;
}

static bool read_int(const struct fields *fields, const char *key, int *out)
{
    int64_t number = *out;
    bool ok = field_integer(fields, key, INT_MIN, INT_MAX, &number);
    *out = (int)number;
    return ok;
}

static bool read_real(const struct fields *fields, const char *key, double *out)
{
    const json_t *value = field_value(fields, key);
    if (value && !json_is_number(value))
        return field_fail(fields, key, ERROR_INVALID, "expected a number");
    *out = value ? json_number_value(value) : *out;
    return true;
}

static bool read_member(const struct fields *fields, const struct member *member, void *at)
{
    switch (member->type) {
    case TEXT:
        return field_copy(fields, member->key, SIZE_MAX, at);
    case FLAG:
        return field_boolean(fields, member->key, at);
    case INT:
        return read_int(fields, member->key, at);
    case INT64:
        return field_integer(fields, member->key, -1, INT64_MAX, at);
    case REAL:
        return read_real(fields, member->key, at);
    case CHOICE:
        return field_choice(fields, member->key, member->names, member->name_count, at);
    case PAIRS:
        return field_pairs(fields, member->key, SIZE_MAX, SIZE_MAX, at);
    default:
        return read_stored_amounts(fields, member->key, at);
    }
}

static bool read_members(const struct fields *fields, const struct member *members, void *record)
{
    for (const struct member *member = members; member->key; member++)
        if (!read_member(fields, member, (char *)record + member->offset))
            return false;
    return true;
}

static bool read_record(const struct fields *fields, const char *key, const struct member *members,
                        void *record)
{
    struct fields inner;
    return fields_enter(fields, key, NULL, &inner) && read_members(&inner, members, record);
}

static bool read_profile(const struct fields *registration, size_t index, struct app *app)
{
    struct fields fields;
    const char *id = NULL;
    if (!fields_enter_item(registration, "profiles", index, NULL, &fields) ||
        !field_required(&fields, "id") || !field_text(&fields, "id", SIZE_MAX, &id))
        return false;
    struct profile *profile = app_add_profile(app, id);
    if (!profile)
        return fail_memory(fields.error);
    return read_members(&fields, profile_registration, profile) &&
           read_members(&fields, profile_secrets, profile);
}

static bool read_registration(struct app *app, const json_t *record, struct error *error)
{
    struct fields fields;
    json_t *profiles = NULL;
    if (!fields_open(&fields, record, "registration", NULL, error) ||
        !read_members(&fields, app_registration, app) || !field_required(&fields, "profiles") ||
        !field_array(&fields, "profiles", PROFILES_MAX, &profiles))
        return false;
    for (size_t i = 0; i < json_array_size(profiles); i++)
        if (!read_profile(&fields, i, app))
            return false;
    return true;
}

/* A record may name one policy for both caps. */
static bool fill_drain_policy(struct scaling *scaling, struct error *error)
{
    if (scaling->drain_cap == NO_COUNT || scaling->drain_policy)
        return true;
    return (text_set(&scaling->drain_policy, scaling->cap_policy) &&
            text_set(&scaling->drain_reason, scaling->reason)) ||
           fail_memory(error);
}

static bool read_state(struct app *app, const json_t *record, struct error *error)
{
    struct fields fields, holds, profiles;
    if (!fields_open(&fields, record, "state", NULL, error) || !field_required(&fields, "phase") ||
        !read_members(&fields, app_state_members, app) ||
        !fields_enter(&fields, "holds", NULL, &holds) ||
        !fields_enter(&fields, "profiles", NULL, &profiles))
        return false;
    for (int owner = 0; owner < HOLD_OWNERS; owner++)
        if (!read_record(&holds, hold_owner_names[owner], hold_members, &app->holds[owner]))
            return false;
    app_each_profile (profile, app)
        if (!read_record(&profiles, profile->id, profile_state, profile) ||
            !fill_drain_policy(&profile->scaling, error))
            return false;
    return true;
}

struct app *record_read_app(const char *id, const json_t *registration, const json_t *state,
                            struct error *error)
{
    struct app *app = app_create(id);
    if (app ? read_registration(app, registration, error) && read_state(app, state, error)
            : fail_memory(error))
        return app;
    app_destroy(app);
    error_prefix(error, "app %s", id);
    return NULL;
}

static bool read_executor(struct app *app, const char *id, const json_t *record,
                          struct error *error)
{
    struct fields fields;
    const char *profile_id = "";
    if (!fields_open(&fields, record, "", NULL, error) ||
        !field_text(&fields, "profile", SIZE_MAX, &profile_id))
        return false;
    struct profile *profile = app_profile(app, profile_id);
    if (!profile)
        return fail(error, ERROR_INVALID, "there is no profile \"%s\"", profile_id);
    struct executor *executor = app_add_executor(app, profile, id);
    return executor ? read_members(&fields, executor_members, executor) : fail_memory(error);
}

bool record_read_executor(struct app *app, const char *id, const json_t *record,
                          struct error *error)
{
    return read_executor(app, id, record, error) ||
           fail_within(error, "executor %s of app %s", id, app->id);
}

struct series *record_restore_series(struct engine *engine, const json_t *record,
                                     struct error *error)
{
    struct fields fields;
    struct usage_key key = {0};
    struct series read = {0};
    if (!fields_open(&fields, record, "usage", NULL, error) ||
        !field_text(&fields, "queue", SIZE_MAX, &key.queue) ||
        !field_text(&fields, "user", SIZE_MAX, &key.user) ||
        !field_text(&fields, "app", SIZE_MAX, &key.app) ||
        !read_members(&fields, series_members, &read))
        return NULL;
    struct series *series = engine_restore_series(engine, key, read.last, read.rate);
    if (!series) {
        (void)fail_memory(error);
        return NULL;
    }
    series->coarse_until_ms = read.coarse_until_ms;
    return series;
}
