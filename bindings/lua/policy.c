/* Calls a policy's hooks, and limits the harm that a broken one can do: its log is rate-limited,
 * its last answer stands when it fails, and it is called less often when it runs away. All of this
 * goes by the engine's time, so that tests and simulations give the same results on every run. */
#include "bindings/lua/policy.h"

#include <inttypes.h>

#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"

enum { LOG_BURST = 20, DRY_RUNS_NOTED_MAX = 256 };

const struct sandbox_limits policy_hook_limits = {
    .steps = 1000000,
    .time_ms = 100,
    .memory_bytes = 16 << 20,
};

static int64_t now_of(const struct question *question)
{
    return engine_now(question->world->engine);
}

/* ---- Notes ---- */

/* What is remembered about one hook of the policy and one app. */
struct policy_note {
    struct policy_retry retry; /* after it ran away */
    bool has_answered;
    struct answer_values last_answer; /* if the hook is_remembered */
    struct pairs dry_runs;            /* the id of a profile or executor to what was last noted */
};

static void free_notes(void *app_notes)
{
    struct policy_note *notes = app_notes;
    for (int hook = 0; hook < hook_count; hook++)
        pairs_clear(&notes[hook].dry_runs);
    g_free(notes);
}

static struct policy_note *find_note(const struct policy *policy, const struct question *question)
{
    if (question->purpose == FOR_EVALUATION)
        return NULL;
    struct policy_note *notes =
        g_hash_table_lookup(policy->history.notes, text_or_empty(question->app->id));
    return notes ? &notes[question->hook] : NULL;
}

/* Finds or makes it. Only a decision may. */
static struct policy_note *open_note(struct policy *policy, const struct question *question)
{
    struct policy_note *note = find_note(policy, question);
    if (note)
        return note;
    struct policy_note *notes = g_new0(struct policy_note, hook_count);
    g_hash_table_insert(policy->history.notes, g_strdup(question->app->id), notes);
    return &notes[question->hook];
}

bool policy_note_dry_run(struct policy *policy, const struct question *question, const char *effect)
{
    struct policy_note *note = *effect ? open_note(policy, question) : find_note(policy, question);
    if (!note)
        return false;
    const char *subject = question->profile ? question->profile->id : "";
    if (question->executor)
        subject = question->executor->id;
    const char *last = pairs_get(&note->dry_runs, subject);
    if (text_equal(last, effect) || (!last && note->dry_runs.count >= DRY_RUNS_NOTED_MAX))
        return false;
    pairs_set(&note->dry_runs, subject, effect);
    return true;
}

/* ---- The policy's life ---- */

struct policy *policy_create(const struct policy_spec *spec, const char *name)
{
    struct policy *policy = g_new0(struct policy, 1);
    g_strlcpy(policy->name, name, sizeof policy->name);
    policy->source = g_strdup(spec->source);
    policy->dry_run = spec->dry_run;
    policy->match = json_deep_copy(spec->match);
    policy->sandbox = sandbox_create(&policy_hook_limits);
    policy->history.notes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_notes);
    return policy;
}

void policy_destroy(struct policy *policy)
{
    g_hash_table_unref(policy->history.notes);
    sandbox_destroy(policy->sandbox);
    json_decref(policy->match);
    g_free(policy->source);
    g_free(policy);
}

void policy_inherit(struct policy *policy, struct policy *old)
{
    struct policy_history blank = policy->history;
    policy->history = old->history;
    old->history = blank;

    GHashTableIter apps;
    g_hash_table_iter_init(&apps, policy->history.notes);
    for (void *notes; g_hash_table_iter_next(&apps, NULL, &notes);) {
        for (int hook = 0; hook < hook_count; hook++) {
            struct policy_note *note = (struct policy_note *)notes + hook;
            note->retry = (struct policy_retry){0}; /* the new code gets a fresh start */
            if (policy->dry_run != old->dry_run) {
                pairs_clear(&note->dry_runs);
                note->last_answer = (struct answer_values){0};
            }
        }
    }
}

/* ---- The log ---- */

/* Lets LOG_BURST lines through at once, and then one a second. `question` is NULL while the policy
 * loads. */
static void write_log(struct policy *policy, const struct question *question, enum log_level level,
                      const char *message)
{
    int64_t now_ms = question ? now_of(question) : 0;
    int64_t empty_at_ms = MAX(policy->log_empty_at_ms, now_ms) + SECOND_MS;
    if (empty_at_ms > now_ms + LOG_BURST * SECOND_MS) {
        policy->log_lines_dropped++;
        return;
    }
    char dropped[64] = "";
    if (policy->log_lines_dropped)
        text_format(dropped, sizeof dropped, " (%" PRId64 " lines were dropped)",
                    policy->log_lines_dropped);
    policy->log_empty_at_ms = empty_at_ms;
    policy->log_lines_dropped = 0;
    log_write(level, "policy %s%s%s: %.1024s%s", policy->name, question ? ", app " : "",
              question ? text_or_empty(question->app->id) : "", message, dropped);
}

/* damper.log(...) and damper.warn(...). The upvalue is the level. */
static int log_arguments(lua_State *lua)
{
    const struct policy_call *running = sandbox_context(lua);
    const struct question *question = running->call.question;
    int count = lua_gettop(lua);
    luaL_Buffer line;
    luaL_buffinit(lua, &line);
    for (int i = 1; i <= count; i++) {
        luaL_addstring(&line, i > 1 ? " " : "");
        sandbox_to_text(lua, i);
        luaL_addvalue(&line);
    }
    luaL_pushresult(&line);
    enum log_level level = lua_tointeger(lua, lua_upvalueindex(1));
    if (!question || question->purpose != FOR_EXPLANATION)
        write_log(running->policy, question, level, lua_tostring(lua, -1));
    return 0;
}

void policy_open_log(lua_State *lua)
{
    lua_pushinteger(lua, LOG_WARN);
    lua_pushcclosure(lua, log_arguments, 1);
    lua_setfield(lua, -2, "warn");
    lua_pushinteger(lua, LOG_INFO);
    lua_pushcclosure(lua, log_arguments, 1);
    lua_pushvalue(lua, -1);
    lua_setglobal(lua, "print");
    lua_setfield(lua, -2, "log");
}

/* An error that repeats is logged once a minute. */
static void count_error(struct policy *policy, const struct question *question, const char *message)
{
    struct policy_history *history = &policy->history;
    int64_t now_ms = now_of(question);
    bool is_repeat =
        text_equal(history->last_error, message) && now_ms < policy->error_logged_ms + MINUTE_MS;
    if (!is_repeat && !policy->mutes_errors) {
        g_autofree char *line =
            g_strdup_printf("%s failed: %s", hook_table[question->hook].name, message);
        write_log(policy, question, LOG_WARN, line);
        policy->error_logged_ms = now_ms;
    }
    history->errors++;
    history->last_error_ms = now_ms;
    g_strlcpy(history->last_error, message, sizeof history->last_error);
}

/* ---- Backing off ----
 * A runaway costs a whole bound, and would cost it again for each of many apps. So the hook is not
 * called for that app for a while, and several runaways in a row suspend the policy for all apps.
 * Retries stop short of that number, so that a few bad apps do not keep it from the rest. */

enum { RUNAWAYS_TO_SUSPEND = 5, RUNAWAYS_TO_DELAY_RETRIES = 3 };

/* One of them is forgotten each second. */
static int64_t recent_runaways(const struct policy_backoff *backoff, int64_t now_ms)
{
    return (backoff->calm_at_ms - now_ms + SECOND_MS - 1) / SECOND_MS;
}

/* The wait doubles from a second to a minute, and starts over after a quiet minute. */
static void delay(struct policy_retry *retry, int64_t now_ms)
{
    bool starts_over = !retry->wait_ms || now_ms > retry->at_ms + MINUTE_MS;
    retry->wait_ms = starts_over ? SECOND_MS : MIN(2 * retry->wait_ms, MINUTE_MS);
    retry->at_ms = now_ms + retry->wait_ms;
}

static void count_runaway(struct policy *policy, const struct question *question)
{
    int64_t now_ms = now_of(question);
    bool decides = question->purpose == FOR_DECISION;
    struct policy_backoff *backoff = decides ? &policy->backoff : &policy->query_backoff;
    backoff->calm_at_ms = MAX(backoff->calm_at_ms, now_ms) + SECOND_MS;
    if (recent_runaways(backoff, now_ms) >= RUNAWAYS_TO_SUSPEND)
        delay(&backoff->suspension, now_ms);
    if (decides)
        delay(&open_note(policy, question)->retry, now_ms);
}

static bool is_backing_off(struct policy *policy, const struct question *question,
                           const struct policy_note *note)
{
    int64_t now_ms = now_of(question);
    policy->is_suspended = now_ms < policy->backoff.suspension.at_ms;
    if (policy->is_suspended)
        return true;
    if (question->purpose != FOR_DECISION && now_ms < policy->query_backoff.suspension.at_ms)
        return true;
    if (!note || !note->retry.wait_ms)
        return false;
    return now_ms < note->retry.at_ms ||
           recent_runaways(&policy->backoff, now_ms) >= RUNAWAYS_TO_DELAY_RETRIES;
}

/* ---- Calls ---- */

struct hook_call {
    struct policy_call running; /* first, as the sandbox's context */
    struct answer *answer;
    struct packed_memo memo; /* as the hook left it, if it opened it */
};

bool policy_applies(const struct policy *policy, const struct question *question)
{
    return policy->hooks[question->hook].reference &&
           (!policy->match || match_accepts(policy->match, question->app, question->queue));
}

static void run_hook(lua_State *lua, void *context)
{
    struct hook_call *call = context;
    const struct question *question = call->answer->question;
    const struct hook *hook = &hook_table[question->hook];
    const struct policy_hook *function = &call->running.policy->hooks[question->hook];
    sandbox_set_place(lua, function->place);
    lua_rawgeti(lua, LUA_REGISTRYINDEX, function->reference);
    view_push(lua, &app_view, question->app);
    if (hook->subject == ABOUT_PROFILE)
        view_push(lua, &profile_view, question->profile);
    if (hook->subject == ABOUT_EXECUTOR)
        view_push(lua, &executor_view, question->executor);
    view_push(lua, &context_view, question->world->engine);
    lua_call(lua, lua_gettop(lua) - 1, 1);
    answer_read(lua, hook->name, &hook->form, call->answer);
    if (call->running.call.opened_memo)
        memo_pack(lua, &call->memo);
}

static void call_hook(struct policy *policy, const struct question *question, struct answer *answer)
{
    struct hook_call call; /* not zeroed: the memo is large, and most calls have none */
    call.running =
        (struct policy_call){{.question = question, .policy_name = policy->name}, policy};
    call.answer = answer;
    int64_t started_ns = sandbox_clock_ns(CLOCK_MONOTONIC);
    bool succeeded = sandbox_call(policy->sandbox, run_hook, &call, &answer->error);
    if (!succeeded)
        answer_clear(answer);
    else if (call.running.call.opened_memo && question->purpose == FOR_DECISION)
        engine_keep_memo(question->world->engine, question->app->id, policy->name, call.memo.text);
    if (question->purpose == FOR_EXPLANATION)
        return;
    policy->history.calls++;
    policy->history.time_ns += sandbox_clock_ns(CLOCK_MONOTONIC) - started_ns;
    if (!succeeded)
        count_error(policy, question, answer->error.message);
}

/* Lets the last answer stand in for a hook that failed, and remembers the one that stands now. */
static void keep_last_answer(struct policy *policy, const struct question *question,
                             struct answer *answer)
{
    const struct hook *hook = &hook_table[question->hook];
    if (answer->error.kind) {
        const struct policy_note *note = find_note(policy, question);
        if (note && note->has_answered)
            answer->values = note->last_answer;
        else if (hook->recall)
            hook->recall(answer);
    }
    if (hook->is_remembered && question->purpose == FOR_DECISION) {
        struct policy_note *note = open_note(policy, question);
        note->last_answer = answer->values;
        note->has_answered = true;
    }
}

void policy_ask(struct policy *policy, const struct question *question, struct answer *answer)
{
    answer->question = question;
    answer->policy = policy->name;
    answer->error.kind = ERROR_NONE;
    answer->error.message[0] = '\0';
    answer_clear(answer);

    /* Most policies never run away, and are spared the lookup. */
    struct policy_note *note = policy->runaway.kind ? find_note(policy, question) : NULL;
    if (is_backing_off(policy, question, note)) {
        answer->error = policy->runaway;
    } else {
        call_hook(policy, question, answer);
        if (sandbox_ran_away(policy->sandbox)) {
            policy->runaway = answer->error;
            count_runaway(policy, question);
        } else if (note && question->purpose == FOR_DECISION) {
            note->retry = (struct policy_retry){0};
        }
    }
    if (!policy->dry_run && question->purpose != FOR_EXPLANATION)
        keep_last_answer(policy, question, answer);
}
