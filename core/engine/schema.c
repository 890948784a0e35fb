/* The tables of fields. A store keeps each part's fields in the order of their rows. */
#include "engine/schema.h"

#include "base/text.h"
#include "engine/engine.h"

/* A field is stored under its member's name, or with _AS under the key that is given. */
#define APP_AS(...) SCHEMA_FIELD(app, __VA_ARGS__)
#define PROFILE_AS(...) SCHEMA_FIELD(profile, __VA_ARGS__)
#define APP(member, part) APP_AS(#member, member, part)
#define PROFILE(member, part) PROFILE_AS(#member, member, part)
#define HOLD(member, part) SCHEMA_FIELD(hold, #member, member, part)
#define EXECUTOR(member, part) SCHEMA_FIELD(executor, #member, member, part)
#define DETAIL(member, part) SCHEMA_FIELD(executor_details, #member, member, part)
#define NAMES(list) .names = (list), .name_count = G_N_ELEMENTS(list)

const struct schema_field app_schema[] = {
    {APP(id, PART_UNSTORED)}, /* the record is stored under it */
    {APP(name, PART_FIXED)},
    {APP(tenant, PART_FIXED)},
    {APP(user, PART_FIXED)},
    {APP(allocator, PART_FIXED)},
    {APP(namespace, PART_FIXED)},
    {APP(asked_queue, PART_FIXED), .request_key = "queue"},
    {APP(asked_pool, PART_FIXED), .request_key = "pool"},
    {APP(run_as, PART_FIXED), .request_key = "user"},
    {APP(account, PART_FIXED)},
    {APP(walltime_ms, PART_FIXED), .request_key = "walltime"},
    {APP(driver, PART_REGISTERED)},
    {APP(driver_uid, PART_REGISTERED)},
    {APP(object, PART_REGISTERED)},
    {APP(labels, PART_FIXED)},
    {APP(priority, PART_FIXED)},
    {APP(decommission, PART_FIXED), .request_key = "features"},
    {APP(shuffle, PART_FIXED), NAMES(shuffle_names), .request_key = "features"},
    {APP(unattended, PART_REGISTERED)},
    {APP(preexisting, PART_REGISTERED)},
    {APP(arrival, PART_REGISTERED)},
    {APP(created_ms, PART_REGISTERED), .time = TIME_PAST},
    {APP(queue, PART_STATE)},
    {APP(phase, PART_STATE), NAMES(app_phase_names)},
    {APP(outcome, PART_STATE), NAMES(app_outcome_names)},
    {APP(reason, PART_STATE)},
    {APP(workload, PART_STATE)},
    {APP(version, PART_STATE)},
    {APP(hold_generation, PART_STATE)},
    {APP(admitted_ms, PART_STATE), .time = TIME_PAST},
    {APP(ended_ms, PART_STATE), .time = TIME_PAST},
    {APP(lost_ms, PART_STATE), .time = TIME_PAST},
    {APP(idle_since_ms, PART_STATE), .time = TIME_PAST},
    {APP(starved_since_ms, PART_STATE), .time = TIME_PAST},
    {APP(active_jobs, PART_STATE), .initial = NO_COUNT},
    {APP_AS("inferred_seq", seq[SOURCE_INFERRED], PART_STATE), .initial = -1},
    {APP_AS("explicit_seq", seq[SOURCE_EXPLICIT], PART_STATE), .initial = -1},
    {APP_AS("override_seq", seq[SOURCE_OVERRIDE], PART_STATE), .initial = -1},
    {APP(last_executor, PART_STATE)},
    {APP_AS("rank_priority", rank.priority, PART_STATE)},
    {APP_AS("rank_weight", rank.weight, PART_STATE), .initial = 1},
    {APP_AS("rank_protect", rank.protect, PART_STATE)},
    {APP(memos, PART_STATE)},
    {APP(warnings, PART_STATE)},
    {APP(observed, PART_STATE)},
    {APP(verdict, PART_STATE), NAMES(finding_names)},
    {APP(verdict_by, PART_STATE)},
    {APP(verdict_reason, PART_STATE)},
    {APP(suspension, PART_UNSTORED)},
    {APP(unreachable, PART_UNSTORED)},
    {APP(memo_pace_ms, PART_UNSTORED), .time = TIME_ANY},
    {APP(work.attached_ms, PART_UNSTORED), .time = TIME_ANY},
    {APP(work.contact_ms, PART_UNSTORED), .time = TIME_ANY},
    {APP(work.reviewed_ms, PART_UNSTORED), .time = TIME_ANY},
    {APP(work.unwatched_ms, PART_UNSTORED), .time = TIME_ANY},
    {APP(work.watched_ms, PART_UNSTORED), .time = TIME_ANY},
    {APP(work.due_ms, PART_UNSTORED), .time = TIME_ANY},
    {APP(work.churn.until_ms, PART_UNSTORED), .time = TIME_ANY},
    {0},
};

const struct schema_field hold_schema[] = {
    {HOLD(active, PART_STATE)},
    {HOLD(force, PART_STATE)},
    {HOLD(since_ms, PART_STATE), .time = TIME_PAST},
    {HOLD(by, PART_STATE)},
    {HOLD(reason, PART_STATE)},
    {0},
};

const struct schema_field profile_schema[] = {
    {PROFILE(id, PART_FIXED)},
    {PROFILE(resources, PART_FIXED)},
    {PROFILE(min, PART_FIXED)},
    {PROFILE(max, PART_FIXED), .initial = NO_COUNT},
    {PROFILE(max_memory, PART_FIXED)},
    {PROFILE(allocator, PART_FIXED)},
    {PROFILE(asked_pool, PART_FIXED), .request_key = "pool"},
    {PROFILE(launch, PART_SECRET)},
    {PROFILE(pod, PART_REGISTERED)},
    {PROFILE(node_selector, PART_REGISTERED)},
    {PROFILE(node_affinity, PART_REGISTERED)},
    {PROFILE(pool, PART_STATE)},
    {PROFILE(admission, PART_STATE), NAMES(profile_admission_names)},
    {PROFILE(admission_reason, PART_STATE)},
    {PROFILE(inferred, PART_STATE), .initial = NO_COUNT},
    {PROFILE(explicit, PART_STATE), .initial = NO_COUNT},
    {PROFILE(override, PART_STATE), .initial = NO_COUNT},
    {PROFILE_AS("cap", scaling.cap, PART_STATE), .initial = NO_COUNT},
    {PROFILE_AS("drain_cap", scaling.drain_cap, PART_STATE), .initial = NO_COUNT},
    {PROFILE_AS("floor", scaling.floor, PART_STATE)},
    {PROFILE_AS("scaling_failed", scaling.failed, PART_STATE)},
    {PROFILE_AS("cap_policy", scaling.cap_policy, PART_STATE)},
    {PROFILE_AS("floor_policy", scaling.floor_policy, PART_STATE)},
    {PROFILE_AS("scaling_reason", scaling.reason, PART_STATE)},
    {PROFILE_AS("drain_policy", scaling.drain_policy, PART_STATE)},
    {PROFILE_AS("drain_reason", scaling.drain_reason, PART_STATE)},
    {PROFILE(quota, PART_STATE)},
    {PROFILE(target, PART_STATE)},
    {PROFILE(granted, PART_STATE)},
    {PROFILE(failures, PART_STATE)},
    {PROFILE(retry_ms, PART_STATE), .time = TIME_ANY},
    {PROFILE(last_error, PART_STATE)},
    {PROFILE(unused_reclaims, PART_STATE)},
    {PROFILE(reclaim_after_ms, PART_STATE), .time = TIME_ANY},
    {PROFILE(real_resources, PART_STATE)},
    {PROFILE(ungated, PART_STATE)},
    {PROFILE(found, PART_STATE)},
    {PROFILE(quota_reason, PART_UNSTORED)},
    {PROFILE(last_error_log, PART_UNSTORED)},
    {PROFILE(work.took_ms, PART_UNSTORED), .time = TIME_ANY},
    {PROFILE(work.unused_since_ms, PART_UNSTORED), .time = TIME_ANY},
    {PROFILE(work.retrial_ms, PART_UNSTORED), .time = TIME_ANY},
    {PROFILE(work.progress_ms, PART_UNSTORED), .time = TIME_ANY},
    {PROFILE(work.matures_ms, PART_UNSTORED), .time = TIME_ANY},
    {0},
};

const struct schema_field executor_schema[] = {
    {EXECUTOR(id, PART_UNSTORED)},
    {EXECUTOR(state, PART_STATE), NAMES(executor_state_names)},
    {EXECUTOR(created_ms, PART_STATE), .time = TIME_PAST},
    {EXECUTOR(started_ms, PART_STATE), .time = TIME_PAST},
    {EXECUTOR(registered, PART_STATE)},
    {EXECUTOR(removing, PART_STATE)},
    {EXECUTOR(evicted, PART_STATE)},
    {EXECUTOR(failed, PART_STATE)},
    {EXECUTOR(overrun, PART_STATE)},
    {EXECUTOR(pinned, PART_STATE)},
    {EXECUTOR(host, PART_STATE)},
    {EXECUTOR(departure, PART_STATE), NAMES(departure_names)},
    {EXECUTOR(paused, PART_STATE)},
    {0},
};

const struct schema_field executor_details_schema[] = {
    {DETAIL(deadline_ms, PART_STATE), .time = TIME_ANY},
    {DETAIL(ended_ms, PART_STATE), .time = TIME_PAST},
    {DETAIL(reason, PART_STATE)},
    {DETAIL(taken_by, PART_STATE)},
    {DETAIL(addresses, PART_STATE)},
    {DETAIL(memory, PART_STATE)},
    {DETAIL(resize_to, PART_STATE)},
    {DETAIL(resize_refused, PART_STATE)},
    {DETAIL(resize_error, PART_STATE)},
    {DETAIL(resources, PART_STATE)},
    {DETAIL(stuck, PART_STATE)},
    {DETAIL(name, PART_STATE)},
    {DETAIL(job, PART_STATE)},
    {DETAIL(job_state, PART_UNSTORED)},
    {DETAIL(note, PART_UNSTORED)},
    {DETAIL(reason_log, PART_UNSTORED)},
    {DETAIL(measured_ms, PART_UNSTORED), .time = TIME_ANY},
    {0},
};

void schema_init(const struct schema_field *schema, void *record)
{
    for (const struct schema_field *field = schema; field->key; field++) {
        void *at = (char *)record + field->offset;
        if (field->type == SCHEMA_INT)
            *(int *)at = field->initial;
        else if (field->type == SCHEMA_INT64)
            *(int64_t *)at = field->initial;
        else if (field->type == SCHEMA_DOUBLE)
            *(double *)at = field->initial;
    }
}

void schema_free(const struct schema_field *schema, void *record)
{
    for (const struct schema_field *field = schema; field->key; field++) {
        void *at = (char *)record + field->offset;
        if (field->type == SCHEMA_TEXT)
            g_free(*(char **)at);
        else if (field->type == SCHEMA_PAIRS)
            pairs_clear(at);
        else if (field->type == SCHEMA_AMOUNTS)
            amounts_clear(at);
    }
}

/* malloc adds a header, and rounds up. */
size_t text_bytes(const char *text)
{
    return text ? strlen(text) + 24 : 0;
}

size_t pairs_bytes(const struct pairs *pairs)
{
    size_t bytes = pairs->count * sizeof *pairs->items;
    for (size_t i = 0; i < pairs->count; i++)
        bytes += text_bytes(pairs->items[i].key) + text_bytes(pairs->items[i].value);
    return bytes;
}

static size_t amounts_bytes(const struct amounts *amounts)
{
    size_t bytes = amounts->count * sizeof *amounts->items;
    for (size_t i = 0; i < amounts->count; i++)
        bytes += text_bytes(amounts->items[i].name);
    return bytes;
}

size_t schema_bytes(const struct schema_field *schema, unsigned parts, const void *record)
{
    size_t bytes = 0;
    for (const struct schema_field *field = schema; field->key; field++) {
        const void *at = (const char *)record + field->offset;
        if (!(field->part & parts))
            continue;
        if (field->type == SCHEMA_TEXT)
            bytes += text_bytes(*(char *const *)at);
        else if (field->type == SCHEMA_PAIRS)
            bytes += pairs_bytes(at);
        else if (field->type == SCHEMA_AMOUNTS)
            bytes += amounts_bytes(at);
    }
    return bytes;
}

static int64_t *time_at(const struct schema_field *field, void *record)
{
    return (void *)((char *)record + field->offset);
}

void schema_shift_times(const struct schema_field *schema, void *record, int64_t by_ms)
{
    for (const struct schema_field *field = schema; field->key; field++) {
        int64_t *at = field->time == TIME_NONE ? NULL : time_at(field, record);
        if (at && *at != 0 && *at != NEVER)
            *at = MAX(*at + by_ms, 1);
    }
}

bool schema_limit_times(const struct schema_field *schema, void *record, int64_t now_ms)
{
    bool any = false;
    for (const struct schema_field *field = schema; field->key; field++) {
        if (field->time != TIME_PAST || *time_at(field, record) <= now_ms)
            continue;
        *time_at(field, record) = now_ms;
        any = true;
    }
    return any;
}

static bool values_equal(const struct schema_field *field, const void *a, const void *b)
{
    if (field->type == SCHEMA_TEXT)
        return text_equal(*(char *const *)a, *(char *const *)b);
    if (field->type == SCHEMA_PAIRS)
        return pairs_equal(a, b);
    if (field->type == SCHEMA_AMOUNTS)
        return amounts_equal(a, b);
    return memcmp(a, b, field->size) == 0;
}

const struct schema_field *schema_difference(const struct schema_field *schema, unsigned parts,
                                             const void *a, const void *b)
{
    for (const struct schema_field *field = schema; field->key; field++)
        if (field->part & parts &&
            !values_equal(field, (const char *)a + field->offset, (const char *)b + field->offset))
            return field;
    return NULL;
}
