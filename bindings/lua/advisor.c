/* Puts the engine's questions to each policy of the chain in turn. */
#include <string.h>

#include "base/text.h"
#include "bindings/lua/answer.h"
#include "bindings/lua/chain_state.h"
#include "bindings/lua/clock.h"

enum { DRY_RUNS_REMEMBERED_MAX = 256, EXECUTORS_EXPLAINED_MAX = 100, SLICE_APPS_MIN = 16 };

#define SLICE_NS (5 * MS_NS)

static struct opinion opinion_of(const struct policy *policy, const struct question *question,
                                 const char *answer, const char *error)
{
    return (struct opinion){
        .policy = policy->name,
        .hook = hook_names[question->hook],
        .dry_run = policy->dry_run,
        .app = question->app,
        .profile = question->added ? question->added : question->profile,
        .executor = question->executor,
        .answer = answer,
        .error = error,
    };
}

/* ---- Dry runs ---- */

static void trial_open(struct chain_link *link, const struct question *question, const void *advice)
{
    const struct merge_rule *rule = &merge_rules[question->hook];
    struct trial *trial = &link->trial;
    trial->is_open = true;
    trial->error.kind = ERROR_NONE;
    memcpy(&trial->advice, advice, rule->advice_size);
    if (policy_ask(link->policy, question, &trial->answer, &trial->error))
        rule->add(&trial->advice, question, link->policy, &trial->answer, NULL);
}

/* False if this is what was last reported. Reasons are left out of it: they often hold a number
 * that changes on every tick. */
static bool remember_effect(struct policy *policy, const struct question *question,
                            const char *effect)
{
    struct note *note = *effect ? notes_open(&policy->history->notes, question->app->id)
                                : policy_note(policy, question);
    if (!note)
        return false;
    const struct profile *profile = question->added ? question->added : question->profile;
    const char *subject = profile ? profile->id : "";
    if (question->executor)
        subject = question->executor->id;
    char key[REASON_SIZE];
    text_format(key, sizeof key, "%s/%s", hook_names[question->hook], subject);
    const char *last = pairs_get(&note->dry_runs, key);
    if (text_equal(last, effect) || (!last && note->dry_runs.count >= DRY_RUNS_REMEMBERED_MAX))
        return false;
    return pairs_set(&note->dry_runs, key, effect);
}

static void trial_close(struct chain *chain, struct chain_link *link,
                        const struct question *question, const void *advice)
{
    struct trial *trial = &link->trial;
    const char *error = trial->is_open && trial->error.kind ? trial->error.message : "";
    bool differs =
        trial->is_open && merge_rules[question->hook].differ(question, advice, &trial->advice);
    char text[ANSWER_TEXT_SIZE];
    trial->is_open = false;
    if (!remember_effect(link->policy, question,
                         differs ? answer_describe(&trial->answer, false, text) : error))
        return;
    struct opinion opinion = opinion_of(
        link->policy, question, differs ? answer_describe(&trial->answer, true, text) : "", error);
    if (chain->listener)
        chain->listener(chain->listener_context, &opinion);
}

/* ---- Advice ---- */

static void remember_rank(struct policy *policy, const struct question *question,
                          const struct answer *answer)
{
    struct note *note = notes_open(&policy->history->notes, question->app->id);
    if (note) {
        note->ranking = answer->ranking;
        note->has_ranked = true;
    }
}

static void obey(struct chain *chain, size_t index, const struct question *question, void *advice)
{
    const struct merge_rule *rule = &merge_rules[question->hook];
    struct policy *policy = chain->links[index].policy;
    struct answer answer;
    struct error error;
    const char *failure = policy_ask(policy, question, &answer, &error) ? NULL : error.message;
    if (failure && rule->stand_in)
        rule->stand_in(question, policy, &answer);
    if (question->hook == HOOK_RANK && question->purpose == FOR_DECISION)
        remember_rank(policy, question, &answer);
    rule->add(advice, question, policy, &answer, failure);
    for (size_t i = 0; chain->has_dry_run && i < index; i++)
        if (chain->links[i].trial.is_open)
            rule->add(&chain->links[i].trial.advice, question, policy, &answer, failure);
}

/* A registration that was not stored leaves notes that no `forget` will come for. */
static void drop_stale_notes(struct chain *chain)
{
    for (size_t i = 0; i < chain->count; i++) {
        tree_each (note, &chain->links[i].policy->history->notes, struct note, by_app) {
            const struct app *app = engine_app(chain->world.engine, note->app);
            if (!app || app_has_ended(app))
                note_destroy(note);
        }
    }
    chain->has_stale_notes = false;
}

static bool is_settled(const struct question *question, const void *advice)
{
    return question->hook == HOOK_ADMIT &&
           ((const struct admit_advice *)advice)->verdict == ADMIT_REJECT;
}

static void consult(struct chain *chain, struct question question, void *advice)
{
    bool decides = app_is_attached(question.app);
    question.purpose = decides ? FOR_DECISION : FOR_EVALUATION;
    question.world = &chain->world;
    question.queue = question.queue ? question.queue : question.app->queue;
    if (chain->has_stale_notes)
        drop_stale_notes(chain);
    for (size_t i = 0; i < chain->count && !is_settled(&question, advice); i++) {
        struct chain_link *link = &chain->links[i];
        if (!policy_applies(link->policy, &question))
            continue;
        if (!link->policy->dry_run)
            obey(chain, i, &question, advice);
        else if (decides)
            trial_open(link, &question, advice);
    }
    for (size_t i = 0; decides && chain->has_dry_run && i < chain->count; i++)
        if (chain->links[i].policy->dry_run)
            trial_close(chain, &chain->links[i], &question, advice);
}

static void advise_admit(void *chain, const struct app *app, struct admit_advice *advice)
{
    /* An admitted app stays in its queue, so policies go on matching that one. */
    const char *queue = app->phase == PHASE_ADMITTED ? app->queue : advice->queue;
    consult(chain,
            (struct question){HOOK_ADMIT, .app = app, .queue = queue, .added = advice->added},
            advice);
}

static void advise_rank(void *chain, const struct app *app, struct rank_advice *advice)
{
    consult(chain, (struct question){HOOK_RANK, .app = app}, advice);
}

static void advise_scale(void *chain, const struct profile *profile, struct scale_advice *advice)
{
    consult(chain, (struct question){HOOK_SCALE, .app = profile->app, .profile = profile}, advice);
}

static void advise_hold(void *chain, const struct app *app, struct hold_advice *advice)
{
    consult(chain, (struct question){HOOK_HOLD, .app = app}, advice);
}

static void advise_resize(void *chain, const struct executor *executor,
                          struct resize_advice *advice)
{
    consult(chain, (struct question){HOOK_RESIZE, .app = executor->app, .executor = executor},
            advice);
}

static void forget(void *context, const struct app *app)
{
    struct chain *chain = context;
    for (size_t i = 0; app_is_attached(app) && i < chain->count; i++)
        note_destroy(notes_find(&chain->links[i].policy->history->notes, app->id));
}

/* A new pass shows by the engine's time. The first few apps are never put off, so that a small
 * cluster follows a fact or a reload in one pass even on a busy machine. */
static bool should_pause(void *context)
{
    struct chain *chain = context;
    struct slice *slice = &chain->slice;
    int64_t pass_ms = engine_now(chain->world.engine), now_ns = clock_ns(CLOCK_MONOTONIC);
    if (slice->pass_ms != pass_ms)
        *slice = (struct slice){.pass_ms = pass_ms, .ends_ns = now_ns + SLICE_NS};
    if (++slice->apps < SLICE_APPS_MIN || now_ns < slice->ends_ns)
        return false;
    *slice = (struct slice){0};
    return true;
}

static bool any_has(const struct chain *chain, enum hook hook)
{
    for (size_t i = 0; i < chain->count; i++)
        if (chain->links[i].policy->hooks[hook].reference)
            return true;
    return false;
}

static void drop_unowned_memos(const struct chain *chain, struct engine *engine)
{
    for (struct app *app = engine_app_after(engine, ""); app; app = engine_next_app(app))
        for (size_t i = app->memos.count; i-- > 0;)
            if (!chain_find(chain, app->memos.items[i].key))
                engine_keep_memo(engine, app->id, app->memos.items[i].key, "");
}

struct advisor chain_bind(struct chain *chain, struct engine *engine)
{
    drop_unowned_memos(chain, engine);
    int64_t bound_ms = chain->world.bound_ms ? chain->world.bound_ms : engine_now(engine);
    json_decref(chain->world.facts);
    chain->world = (struct world){.engine = engine, .bound_ms = bound_ms};
    chain->has_stale_notes = true;
    return (struct advisor){
        .context = chain,
        .admit = any_has(chain, HOOK_ADMIT) ? advise_admit : NULL,
        .rank = any_has(chain, HOOK_RANK) ? advise_rank : NULL,
        .scale = any_has(chain, HOOK_SCALE) ? advise_scale : NULL,
        .hold = any_has(chain, HOOK_HOLD) ? advise_hold : NULL,
        .resize = any_has(chain, HOOK_RESIZE) ? advise_resize : NULL,
        .forget = forget,
        .should_pause = should_pause,
    };
}

/* ---- Explaining ---- */

struct inquiry {
    struct question question; /* its queue is the one below */
    char queue[QUEUE_NAME_SIZE];
    opinion_listener *listener;
    void *context;
};

static void explain_hook(struct inquiry *inquiry, struct policy *policy, enum hook hook,
                         const struct profile *profile, const struct executor *executor)
{
    struct question question = inquiry->question;
    question.hook = hook;
    question.added = hook == HOOK_ADMIT ? profile : NULL;
    question.profile = hook == HOOK_SCALE ? profile : NULL;
    question.executor = executor;
    if (!policy_applies(policy, &question))
        return;
    struct answer answer;
    struct error error;
    char text[ANSWER_TEXT_SIZE];
    const char *failure = policy_ask(policy, &question, &answer, &error) ? "" : error.message;
    struct opinion opinion =
        opinion_of(policy, &question, answer_describe(&answer, true, text), failure);
    if (*opinion.answer || *opinion.error)
        inquiry->listener(inquiry->context, &opinion);
    if (answer.queue[0] && !policy->dry_run && !question.added)
        text_format(inquiry->queue, sizeof inquiry->queue, "%s", answer.queue);
}

static void explain_policy(struct inquiry *inquiry, struct policy *policy)
{
    const struct app *app = inquiry->question.app;
    /* What a dry_run policy says about admission matters most for an app that got in. */
    if (app->phase != PHASE_ADMITTED || policy->dry_run)
        explain_hook(inquiry, policy, HOOK_ADMIT, NULL, NULL);
    if (app->phase != PHASE_ADMITTED)
        return;
    explain_hook(inquiry, policy, HOOK_RANK, NULL, NULL);
    explain_hook(inquiry, policy, HOOK_HOLD, NULL, NULL);
    app_each_profile (profile, app) {
        enum hook hook = profile->admission == PROFILE_ADMITTED ? HOOK_SCALE : HOOK_ADMIT;
        explain_hook(inquiry, policy, hook, profile, NULL);
    }
    int left = policy->hooks[HOOK_RESIZE].reference ? EXECUTORS_EXPLAINED_MAX : 0;
    app_each_executor (executor, app) {
        if (left == 0)
            break;
        if (executor->state == EXECUTOR_RUNNING) {
            explain_hook(inquiry, policy, HOOK_RESIZE, NULL, executor);
            left--;
        }
    }
}

void chain_explain(struct chain *chain, const struct app *app, opinion_listener *listener,
                   void *context)
{
    struct inquiry inquiry = {.listener = listener, .context = context};
    inquiry.question = (struct question){
        .purpose = FOR_EXPLANATION, .world = &chain->world, .app = app, .queue = inquiry.queue};
    const char *queue = app->queue ? app->queue : placement_default(chain->world.engine, app);
    text_format(inquiry.queue, sizeof inquiry.queue, "%s", text_or_empty(queue));
    for (size_t i = 0; app->phase != PHASE_FINISHED && i < chain->count; i++)
        explain_policy(&inquiry, chain->links[i].policy);
}
