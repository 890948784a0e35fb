/* The rules for each hook: with several policies, and when one fails. */
#include "bindings/lua/merge.h"

#include <string.h>

#include "base/text.h"

static void copy_text(char *out, size_t size, const char *text)
{
    size_t length = strlen(text_or_empty(text));
    if (length < size)
        memcpy(out, text_or_empty(text), length + 1);
    else
        text_format(out, size, "%s", text);
}

#define COPY(array, text) copy_text(array, sizeof(array), text)

/* Keeps the first. */
static void note_failure(char out[REASON_SIZE], const char *failure)
{
    if (failure && !out[0])
        copy_text(out, REASON_SIZE, failure);
}

/* ---- admit: the first reject, else the first wait; a failure waits ---- */

static void add_admit(void *context, const struct question *question, const struct policy *policy,
                      const struct answer *answer, const char *failure)
{
    (void)question;
    struct admit_advice *advice = context;
    if (advice->verdict == ADMIT_REJECT)
        return;
    if (answer->queue[0])
        COPY(advice->queue, answer->queue);
    if (answer->queue[0] && advice->verdict == ADMIT_ACCEPT)
        COPY(advice->policy, policy->name);
    if (!answer->rejects && !((answer->waits || failure) && advice->verdict == ADMIT_ACCEPT))
        return;
    advice->verdict = answer->rejects ? ADMIT_REJECT : ADMIT_WAIT;
    COPY(advice->policy, policy->name);
    if (failure)
        text_format(advice->reason, sizeof advice->reason, "policy %s failed: %s", policy->name,
                    failure);
    else
        COPY(advice->reason, answer->reason);
}

static bool admits_differ(const struct question *question, const void *advice, const void *other)
{
    (void)question;
    const struct admit_advice *a = advice, *b = other;
    return a->verdict != b->verdict || !text_equal(a->queue, b->queue);
}

/* ---- rank: for each key, the last that sets it ---- */

static void add_rank(void *context, const struct question *question, const struct policy *policy,
                     const struct answer *answer, const char *failure)
{
    (void)question, (void)policy;
    struct rank_advice *advice = context;
    struct rank *rank = &advice->rank;
    note_failure(advice->failure, failure);
    const struct rank_answer *ranking = &answer->ranking;
    rank->priority = ranking->has_priority ? ranking->rank.priority : rank->priority;
    rank->weight = ranking->has_weight ? ranking->rank.weight : rank->weight;
    rank->protect = ranking->has_protect ? ranking->rank.protect : rank->protect;
}

/* After a restart only the merged rank is known. What of it is not the default may be this
 * policy's, so that much stands. */
static void recall_rank(const struct question *question, const struct policy *policy,
                        struct answer *answer)
{
    const struct note *note = policy_note(policy, question);
    const struct app *app = question->app;
    if (note && note->has_ranked)
        answer->ranking = note->ranking;
    else if (app->created_ms < question->world->bound_ms)
        answer->ranking = (struct rank_answer){app->rank.priority != app->priority,
                                               app->rank.weight != 1, app->rank.protect, app->rank};
}

static bool ranks_differ(const struct question *question, const void *advice, const void *other)
{
    (void)question;
    const struct rank_advice *a = advice, *b = other;
    return a->rank.priority != b->rank.priority || a->rank.weight != b->rank.weight ||
           a->rank.protect != b->rank.protect;
}

/* ---- scale: the lowest cap and the highest floor ---- */

static bool lowers(int cap, int so_far)
{
    return cap != NO_COUNT && (so_far == NO_COUNT || cap < so_far);
}

/* There is one reason: a failure's, else that of the cap, unless only the floor has any effect. */
static bool floor_explains(const struct scale_advice *advice, const struct profile *profile)
{
    return advice->floor > 0 &&
           (advice->cap == NO_COUNT ||
            (advice->cap >= advice->floor && advice->cap >= profile_requested(profile)));
}

static void add_scale(void *context, const struct question *question, const struct policy *policy,
                      const struct answer *answer, const char *failure)
{
    struct scale_advice *advice = context;
    bool sets_cap = lowers(answer->cap, advice->cap), sets_floor = answer->floor > advice->floor;
    if (answer->drains && lowers(answer->cap, advice->drain_cap)) {
        advice->drain_cap = answer->cap;
        COPY(advice->drain_policy, policy->name);
        COPY(advice->drain_reason,
             answer->reason[0] ? answer->reason : "it is above a policy's cap");
    }
    if (sets_cap) {
        advice->cap = answer->cap;
        COPY(advice->cap_policy, policy->name);
    }
    if (sets_floor) {
        advice->floor = answer->floor;
        COPY(advice->floor_policy, policy->name);
    }
    if (advice->failed)
        return;
    advice->failed = failure;
    if (failure)
        COPY(advice->reason, failure);
    else if (floor_explains(advice, question->profile) ? sets_floor : sets_cap)
        COPY(advice->reason, answer->reason);
}

static void recall_scale(const struct question *question, const struct policy *policy,
                         struct answer *answer)
{
    const struct scaling *last = &question->profile->scaling;
    if (text_equal(last->drain_policy, policy->name)) {
        answer->cap = last->drain_cap;
        COPY(answer->reason, last->drain_reason);
    } else if (text_equal(last->cap_policy, policy->name)) {
        answer->cap = last->cap;
        answer->drains = false;
    }
    if (text_equal(last->floor_policy, policy->name))
        answer->floor = last->floor;
}

static int capped(int count, int cap)
{
    return lowers(cap, count) ? cap : count;
}

static int target_under(const struct scale_advice *advice, const struct profile *profile)
{
    int target = profile_requested(profile);
    if (profile_source(profile) == SOURCE_INFERRED && advice->floor > target)
        target = advice->floor;
    return capped(capped(target, advice->cap), profile->max);
}

static bool scales_differ(const struct question *question, const void *advice, const void *other)
{
    const struct scale_advice *a = advice, *b = other;
    int active = question->profile->launching + question->profile->running;
    return target_under(a, question->profile) != target_under(b, question->profile) ||
           capped(active, a->drain_cap) != capped(active, b->drain_cap);
}

/* ---- hold: any one holds ---- */

/* The policy that is named is the one whose hold stands if its hook fails, so it stays named. */
static bool takes_over(const struct hold_advice *advice, const struct question *question,
                       const struct policy *policy, const struct answer *answer)
{
    if (!advice->hold || answer->force != advice->force)
        return !advice->hold || answer->force;
    return text_equal(question->app->holds[HOLD_POLICY].by, policy->name);
}

static void add_hold(void *context, const struct question *question, const struct policy *policy,
                     const struct answer *answer, const char *failure)
{
    struct hold_advice *advice = context;
    note_failure(advice->failure, failure);
    if (!answer->holds || !takes_over(advice, question, policy, answer))
        return;
    advice->hold = true;
    advice->force = answer->force;
    COPY(advice->policy, policy->name);
    COPY(advice->reason, answer->reason);
}

static void recall_hold(const struct question *question, const struct policy *policy,
                        struct answer *answer)
{
    const struct hold *last = &question->app->holds[HOLD_POLICY];
    answer->holds = last->active && text_equal(last->by, policy->name);
    answer->force = last->force;
    COPY(answer->reason, last->reason);
}

static bool holds_differ(const struct question *question, const void *advice, const void *other)
{
    (void)question;
    const struct hold_advice *a = advice, *b = other;
    return a->hold != b->hold || a->force != b->force;
}

/* ---- resize: the largest ---- */

static void add_resize(void *context, const struct question *question, const struct policy *policy,
                       const struct answer *answer, const char *failure)
{
    (void)failure;
    struct resize_advice *advice = context;
    if (answer->memory <= advice->memory || answer->memory <= executor_memory(question->executor))
        return;
    advice->memory = answer->memory;
    COPY(advice->policy, policy->name);
    COPY(advice->reason, answer->reason);
}

static bool resizes_differ(const struct question *question, const void *advice, const void *other)
{
    (void)question;
    const struct resize_advice *a = advice, *b = other;
    return a->memory != b->memory;
}

const struct merge_rule merge_rules[HOOKS] = {
    [HOOK_ADMIT] = {sizeof(struct admit_advice), add_admit, NULL, admits_differ},
    [HOOK_RANK] = {sizeof(struct rank_advice), add_rank, recall_rank, ranks_differ},
    [HOOK_SCALE] = {sizeof(struct scale_advice), add_scale, recall_scale, scales_differ},
    [HOOK_HOLD] = {sizeof(struct hold_advice), add_hold, recall_hold, holds_differ},
    [HOOK_RESIZE] = {sizeof(struct resize_advice), add_resize, NULL, resizes_differ},
};
