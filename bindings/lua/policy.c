/* Calling a policy's hooks, and keeping count. */
#include "bindings/lua/policy.h"

#include <inttypes.h>

#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"
#include "bindings/lua/answer.h"
#include "bindings/lua/clock.h"
#include "bindings/lua/match.h"
#include "bindings/lua/views/view.h"

enum { LOG_BURST = 20 };

#define LOG_INTERVAL_MS SECOND_MS
#define SAME_ERROR_INTERVAL_MS MINUTE_MS

const struct sandbox_limits policy_hook_limits = {
    .steps = 1000000,
    .time_ms = 100,
    .memory_bytes = 16 << 20,
};

/* ---- The log ---- */

static bool gate_admits(struct log_gate *gate, int64_t now_ms)
{
    if (gate->empty_at_ms < now_ms)
        gate->empty_at_ms = now_ms;
    bool admits = gate->empty_at_ms + LOG_INTERVAL_MS <= now_ms + LOG_BURST * LOG_INTERVAL_MS;
    gate->empty_at_ms += admits ? LOG_INTERVAL_MS : 0;
    gate->dropped += !admits;
    return admits;
}

/* `question` is NULL while the policy loads. */
static void write_log(struct policy *policy, const struct question *question, enum log_level level,
                      const char *message)
{
    struct log_gate *gate = &policy->log_gate;
    if (!gate_admits(gate, question ? engine_now(question->world->engine) : 0))
        return;
    char dropped[64] = "";
    if (gate->dropped)
        text_format(dropped, sizeof dropped, " (%" PRId64 " lines were dropped)", gate->dropped);
    gate->dropped = 0;
    log_write(level, "policy %s%s%s: %.1024s%s", policy->name, question ? ", app " : "",
              question ? text_or_empty(question->app->id) : "", message, dropped);
}

static int log_arguments(lua_State *lua, enum log_level level)
{
    const struct call *call = sandbox_context(lua);
    int count = lua_gettop(lua);
    luaL_Buffer line;
    luaL_buffinit(lua, &line);
    for (int i = 1; i <= count; i++) {
        luaL_addstring(&line, i > 1 ? " " : "");
        sandbox_to_text(lua, i, NULL);
        luaL_addvalue(&line);
    }
    luaL_pushresult(&line);
    if (!call->question || call->question->purpose != FOR_EXPLANATION)
        write_log(call->policy, call->question, level, lua_tostring(lua, -1));
    return 0;
}

static int damper_log(lua_State *lua)
{
    return log_arguments(lua, LOG_INFO);
}

static int damper_warn(lua_State *lua)
{
    return log_arguments(lua, LOG_WARN);
}

void policy_open_log(lua_State *lua)
{
    static const luaL_Reg functions[] = {{"log", damper_log}, {"warn", damper_warn}, {NULL, NULL}};
    luaL_setfuncs(lua, functions, 0);
    lua_register(lua, "print", damper_log);
}

static void count_error(struct policy *policy, const struct question *question,
                        const struct error *error)
{
    struct policy_history *history = policy->history;
    int64_t now_ms = engine_now(question->world->engine);
    bool is_news = !text_equal(history->last_error, error->message) ||
                   now_ms >= policy->error_logged_ms + SAME_ERROR_INTERVAL_MS;
    if (is_news && !policy->mutes_errors) {
        char line[sizeof error->message + 32];
        text_format(line, sizeof line, "%s failed: %s", hook_names[question->hook], error->message);
        write_log(policy, question, LOG_WARN, line);
        policy->error_logged_ms = now_ms;
    }
    history->errors++;
    history->last_error_ms = now_ms;
    text_format(history->last_error, sizeof history->last_error, "%s", error->message);
}

/* ---- Calls ---- */

bool policy_applies(const struct policy *policy, const struct question *question)
{
    return policy->hooks[question->hook].reference &&
           (!policy->match || match_accepts(policy->match, question));
}

struct note *policy_note(const struct policy *policy, const struct question *question)
{
    if (question->purpose == FOR_EVALUATION)
        return NULL;
    return notes_find(&policy->history->notes, question->app->id);
}

static void run_hook(lua_State *lua, void *context)
{
    struct call *call = context;
    const struct question *question = call->question;
    const struct policy_hook *hook = &call->policy->hooks[question->hook];
    sandbox_set_place(lua, hook->place);
    lua_rawgeti(lua, LUA_REGISTRYINDEX, hook->reference);
    view_push(lua, &app_view, question->app);
    if (question->profile)
        view_push(lua, &profile_view, question->profile);
    if (question->executor)
        view_push(lua, &executor_view, question->executor);
    view_push(lua, &context_view, question->world->engine);
    lua_call(lua, lua_gettop(lua) - 1, 1);
    answer_read(lua, question->hook, call->answer);
    if (call->opened_memo) {
        context_push_memo(lua);
        memo_pack(lua, &call->memo);
    }
}

static bool keep_memo(const struct call *call, struct error *error)
{
    const struct question *question = call->question;
    if (!call->opened_memo || question->purpose != FOR_DECISION)
        return true;
    return engine_keep_memo(question->world->engine, question->app->id, call->policy->name,
                            call->memo.text) ||
           fail_memory(error);
}

static bool call_hook(struct policy *policy, const struct question *question, struct answer *answer,
                      struct error *error)
{
    struct call call; /* not zeroed: the memo is large, and most calls have none */
    call.policy = policy;
    call.question = question;
    call.answer = answer;
    call.opened_memo = false;
    int64_t started_ns = clock_ns(CLOCK_MONOTONIC);
    bool ok = sandbox_call(policy->sandbox, run_hook, &call, error) && keep_memo(&call, error);
    if (question->purpose == FOR_EXPLANATION)
        return ok;
    policy->history->calls++;
    policy->history->time_ns += clock_ns(CLOCK_MONOTONIC) - started_ns;
    if (!ok)
        count_error(policy, question, error);
    return ok;
}

static void count_runaway(struct policy *policy, const struct question *question,
                          const struct error *error)
{
    int64_t now_ms = engine_now(question->world->engine);
    policy->runaway = *error;
    if (question->purpose != FOR_DECISION) {
        backoff_count_runaway(&policy->trial_backoff, NULL, now_ms);
        return;
    }
    struct note *note = notes_open(&policy->history->notes, question->app->id);
    backoff_count_runaway(&policy->backoff, note ? &note->retries[question->hook] : NULL, now_ms);
}

bool policy_ask(struct policy *policy, const struct question *question, struct answer *answer,
                struct error *error)
{
    int64_t now_ms = engine_now(question->world->engine);
    bool decides = question->purpose == FOR_DECISION;
    struct note *note = policy->runaway.kind ? policy_note(policy, question) : NULL;
    struct retry *retry = note ? &note->retries[question->hook] : NULL;
    answer_clear(answer);
    policy->is_suspended = !backoff_allows(&policy->backoff, NULL, now_ms);
    if (!backoff_allows(&policy->backoff, retry, now_ms) ||
        (!decides && !backoff_allows(&policy->trial_backoff, NULL, now_ms))) {
        *error = policy->runaway;
        return false;
    }
    bool ok = call_hook(policy, question, answer, error);
    if (sandbox_ran_away(policy->sandbox))
        count_runaway(policy, question, error);
    else if (retry && decides)
        *retry = (struct retry){0};
    if (!ok)
        answer_clear(answer);
    return ok;
}
