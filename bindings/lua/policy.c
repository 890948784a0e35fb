/* Calls a policy's hooks, and limits the harm that a broken one can do: its log is rate-limited,
 * its last answer stands when it fails, and it is called less often for an app for which it runs
 * away. Each of these is kept apart by app or by tenant, and goes by the engine's time, so that
 * tests and simulations give the same results on every run. */
#include "bindings/lua/policy.h"

#include <inttypes.h>

#include "base/os/log.h"
#include "base/text.h"
#include "base/text_table.h"
#include "base/units.h"
#include "bindings/lua/modules.h"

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

/* What is remembered about all the apps of one tenant. */
struct policy_tenant {
    int64_t calm_at_ms;   /* each runaway moves this a second on */
    int64_t last_slot_ms; /* the latest that a retry has been promised */

    int64_t log_empty_at_ms, log_lines_dropped; /* a leaky bucket */
    unsigned logged_error;                      /* the hash of the last one */
    int64_t error_logged_ms;
};

/* `question` is NULL while the policy loads, which counts as the admin's doing. */
static struct policy_tenant *open_tenant(struct policy *policy, const struct question *question)
{
    const char *name = question ? text_or_empty(question->app->tenant) : "";
    struct policy_tenant *tenant = g_hash_table_lookup(policy->tenants, name);
    if (!tenant) {
        tenant = g_new0(struct policy_tenant, 1);
        g_hash_table_insert(policy->tenants, g_strdup(name), tenant);
    }
    return tenant;
}

struct policy_retry {
    char *error; /* of the runaway; NULL once a call has ended by itself */
    int64_t wait_ms;
    int64_t at_ms, slot_ms; /* it may come from the first, and is certain from the second */
};

/* What is remembered about one hook of the policy and one app. */
struct policy_note {
    struct policy_retry retry; /* after it ran away */
    bool has_answered;
    struct answer_values last_answer; /* if the hook is_remembered */
    struct pairs dry_runs;            /* the id of a profile or executor to what was last noted */
};

struct app_notes {
    int64_t warning_pace_ms;
    struct policy_note of[]; /* each hook */
};

static void free_notes(void *item)
{
    struct app_notes *notes = item;
    for (int hook = 0; hook < hook_count; hook++) {
        g_free(notes->of[hook].retry.error);
        pairs_clear(&notes->of[hook].dry_runs);
    }
    g_free(notes);
}

static struct policy_note *find_note(const struct policy *policy, const struct question *question)
{
    if (question->purpose == FOR_EVALUATION)
        return NULL;
    struct app_notes *notes =
        g_hash_table_lookup(policy->history.notes, text_or_empty(question->app->id));
    return notes ? &notes->of[question->hook] : NULL;
}

/* Finds or makes them. Only a decision may. */
static struct app_notes *open_notes(struct policy *policy, const struct app *app)
{
    struct app_notes *notes = g_hash_table_lookup(policy->history.notes, app->id);
    if (!notes) {
        notes = g_malloc0(sizeof *notes + (size_t)hook_count * sizeof notes->of[0]);
        g_hash_table_insert(policy->history.notes, g_strdup(app->id), notes);
    }
    return notes;
}

static struct policy_note *open_note(struct policy *policy, const struct question *question)
{
    return &open_notes(policy, question->app)->of[question->hook];
}

int64_t *policy_warning_pace(struct policy *policy, const struct app *app)
{
    return &open_notes(policy, app)->warning_pace_ms;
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

size_t policy_count_runaways(const struct policy *policy)
{
    size_t count = 0;
    GHashTableIter apps;
    g_hash_table_iter_init(&apps, policy->history.notes);
    for (void *notes; policy->has_run_away && g_hash_table_iter_next(&apps, NULL, &notes);) {
        bool backs_off = false;
        for (int hook = 0; hook < hook_count; hook++)
            backs_off |= ((const struct app_notes *)notes)->of[hook].retry.error != NULL;
        count += backs_off;
    }
    return count;
}

/* ---- The policy's life ---- */

struct policy *policy_create(const struct policy_spec *spec, const char *name, GString *text)
{
    struct policy *policy = g_new0(struct policy, 1);
    g_strlcpy(policy->name, name, sizeof policy->name);
    policy->source = g_strdup(spec->source);
    policy->dry_run = spec->dry_run;
    policy->match = json_deep_copy(spec->match);
    policy->text = text;
    policy->modules = modules_create();
    policy->options = json_deep_copy(spec->options);
    policy->tenants = text_table_create(g_free, g_free);
    policy->history.notes = text_table_create(g_free, free_notes);
    policy->history.standings = standings_create();
    return policy;
}

void policy_destroy(struct policy *policy)
{
    g_hash_table_unref(policy->history.notes);
    g_hash_table_unref(policy->history.standings);
    g_hash_table_unref(policy->tenants);
    sandbox_destroy(policy->code.sandbox);
    names_clear(&policy->queues);
    json_decref(policy->options);
    json_decref(policy->config);
    g_hash_table_unref(policy->modules);
    g_string_free(policy->text, true);
    json_decref(policy->match);
    g_free(policy->source);
    g_free(policy);
}

static bool is_same_json(const json_t *a, const json_t *b)
{
    return a == b || json_equal(a, b); /* either may be NULL */
}

/* The same text with the same options requires the same modules, until one of them differs. */
static bool is_edited(const struct policy *policy, const struct policy *old)
{
    if (!g_string_equal(policy->text, old->text) || !is_same_json(policy->options, old->options) ||
        !is_same_json(policy->match, old->match))
        return true;
    GHashTableIter modules;
    g_hash_table_iter_init(&modules, policy->modules);
    for (void *name, *text; g_hash_table_iter_next(&modules, &name, &text);) {
        const GString *old_text = g_hash_table_lookup(old->modules, name);
        if (!old_text || !g_string_equal(text, old_text))
            return true;
    }
    return false;
}

void policy_inherit(struct policy *policy, struct policy *old)
{
    struct policy_history blank = policy->history;
    policy->history = old->history;
    old->history = blank;
    bool was_edited = is_edited(policy, old);
    if (was_edited) {
        policy->history.last_error[0] = '\0';
        policy->history.last_error_ms = 0;
    }
    if (was_edited || policy->dry_run != old->dry_run)
        g_hash_table_remove_all(policy->history.standings);

    GHashTableIter apps;
    g_hash_table_iter_init(&apps, policy->history.notes);
    for (void *notes; g_hash_table_iter_next(&apps, NULL, &notes);) {
        for (int hook = 0; hook < hook_count; hook++) {
            struct policy_note *note = &((struct app_notes *)notes)->of[hook];
            g_free(note->retry.error);
            note->retry = (struct policy_retry){0}; /* the new code gets a fresh start */
            if (policy->dry_run != old->dry_run) {
                pairs_clear(&note->dry_runs);
                note->last_answer = (struct answer_values){0};
            }
        }
    }
}

/* ---- The log ---- */

/* Lets LOG_BURST lines through at once for each tenant, and then one a second. `question` is NULL
 * while the policy loads. */
static void write_log(struct policy *policy, const struct question *question, enum log_level level,
                      const char *message)
{
    if (policy->is_silent)
        return;
    struct policy_tenant *tenant = open_tenant(policy, question);
    int64_t now_ms = question ? now_of(question) : 0;
    int64_t empty_at_ms = MAX(tenant->log_empty_at_ms, now_ms) + SECOND_MS;
    if (empty_at_ms > now_ms + LOG_BURST * SECOND_MS) {
        tenant->log_lines_dropped++;
        return;
    }
    char dropped[64] = "";
    if (tenant->log_lines_dropped)
        text_format(dropped, sizeof dropped, " (%" PRId64 " lines were dropped)",
                    tenant->log_lines_dropped);
    tenant->log_empty_at_ms = empty_at_ms;
    tenant->log_lines_dropped = 0;
    log_write(level, "policy %s%s%s: %.1600s%s", policy->name, question ? ", app " : "",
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
    struct policy_tenant *tenant = open_tenant(policy, question);
    int64_t now_ms = now_of(question);
    unsigned hash = g_str_hash(message);
    bool is_repeat = hash == tenant->logged_error && now_ms < tenant->error_logged_ms + MINUTE_MS;
    if (!is_repeat && !policy->mutes_errors) {
        g_autofree char *line =
            g_strdup_printf("%s failed: %s", hook_table[question->hook].name, message);
        write_log(policy, question, LOG_WARN, line);
        tenant->logged_error = hash;
        tenant->error_logged_ms = now_ms;
    }
    history->errors++;
    history->last_error_ms = now_ms;
    g_strlcpy(history->last_error, message, sizeof history->last_error);
}

/* ---- Backing off ----
 * A runaway costs a whole bound, so the hook is not called for that app for a while. Many such apps
 * would still cost much, so a tenant's retries stop once a few have failed. Each is also promised a
 * slot, a second after the tenant's last, so that those that keep failing cannot shut out one that
 * would now succeed. */

#define RETRIES_STOP_MS (3 * SECOND_MS)

/* The wait doubles from a second to a minute, and starts over after a quiet minute. */
static void back_off(struct policy *policy, const struct question *question, const char *error)
{
    struct policy_tenant *tenant = open_tenant(policy, question);
    struct policy_retry *retry = &open_note(policy, question)->retry;
    int64_t now_ms = now_of(question);
    bool starts_over = !retry->wait_ms || (!retry->error && now_ms > retry->at_ms + MINUTE_MS);
    retry->wait_ms = starts_over ? SECOND_MS : MIN(2 * retry->wait_ms, MINUTE_MS);
    retry->at_ms = now_ms + retry->wait_ms;
    if (retry->slot_ms <= now_ms)
        retry->slot_ms = tenant->last_slot_ms = MAX(tenant->last_slot_ms, now_ms) + SECOND_MS;
    text_set(&retry->error, error);
    tenant->calm_at_ms = CLAMP(tenant->calm_at_ms, now_ms, now_ms + RETRIES_STOP_MS) + SECOND_MS;
    policy->has_run_away = true;
}

static void note_runaway(struct policy *policy, const struct turns *turns,
                         const struct question *question, const struct error *error)
{
    if (question->purpose == FOR_DECISION) {
        back_off(policy, question, error->message);
        return;
    }
    policy->query_runaway.turn = turns->number;
    policy->query_runaway.hook = question->hook;
    policy->query_runaway.error = *error;
}

/* The error that stands while the hook is not to be called, or NULL. */
static const char *standing_runaway(struct policy *policy, const struct turns *turns,
                                    const struct question *question, const struct policy_note *note)
{
    if (turns->number && policy->query_runaway.turn == turns->number &&
        policy->query_runaway.hook == question->hook)
        return policy->query_runaway.error.message;
    if (!note || !note->retry.error)
        return NULL;
    int64_t now_ms = now_of(question);
    bool is_calm = open_tenant(policy, question)->calm_at_ms < now_ms + RETRIES_STOP_MS;
    bool is_due = now_ms >= note->retry.at_ms && (is_calm || now_ms >= note->retry.slot_ms);
    return is_due ? NULL : note->retry.error;
}

/* ---- Memory ----
 * All apps share the policy's state. One that keeps something of each in its own variables would
 * let one tenant fill it, and then fail for all. So it is run afresh before that happens. */

static bool keeps_too_much(const struct policy_code *code)
{
    size_t most = policy_hook_limits.memory_bytes;
    size_t quarter = (most - MIN(code->loaded_bytes, most)) / 4;
    /* The gap between the two marks keeps collections rare. */
    bool is_suspect = sandbox_ran_away(code->sandbox) ||
                      sandbox_used_bytes(code->sandbox) > code->loaded_bytes + 3 * quarter;
    return is_suspect && sandbox_collect(code->sandbox) > code->loaded_bytes + 2 * quarter;
}

static void free_memory(struct policy *policy, const struct question *question)
{
    if (!keeps_too_much(&policy->code))
        return;
    struct error error;
    write_log(policy, question, LOG_WARN,
              policy_restart(policy, &error)
                  ? "its variables were filling its memory and are reset: keep state in ctx.memo"
                  : error.message);
}

/* ---- Calls ---- */

struct hook_call {
    struct policy_call running; /* first, as the sandbox's context */
    struct answer *answer;
    struct packed_memo memo; /* as the hook left it, if it opened it */
};

bool policy_applies(const struct policy *policy, const struct question *question)
{
    return policy->code.hooks[question->hook].reference &&
           (!policy->match || match_accepts(policy->match, question->app, question->queue));
}

static void run_hook(lua_State *lua, void *context)
{
    struct hook_call *call = context;
    const struct question *question = call->answer->question;
    const struct hook *hook = &hook_table[question->hook];
    const struct policy_hook *function = &call->running.policy->code.hooks[question->hook];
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

/* Returns whether it ran away. */
static bool call_hook(struct policy *policy, struct turns *turns, const struct question *question,
                      struct answer *answer)
{
    struct hook_call call; /* not zeroed: the memo is large, and most calls have none */
    call.running =
        (struct policy_call){{.question = question, .policy_name = policy->name}, policy};
    call.answer = answer;
    int64_t began_ns = turns_begin_call(turns);
    bool succeeded = sandbox_call(policy->code.sandbox, run_hook, &call, &answer->error);
    bool ran_away = sandbox_ran_away(policy->code.sandbox);
    free_memory(policy, question);
    int64_t time_ns = turns_end_call(turns, began_ns);
    if (!turns_check_length(turns, &answer->error)) {
        error_prefix(&answer->error, "%s", policy->code.hooks[question->hook].place);
        succeeded = false;
        ran_away = true;
    }
    if (!succeeded)
        answer_clear(answer);
    else if (call.running.call.opened_memo && question->purpose == FOR_DECISION)
        engine_keep_memo(question->world->engine, question->app->id, policy->name, call.memo.text);
    if (question->purpose == FOR_EXPLANATION)
        return ran_away;
    policy->history.calls++;
    policy->history.time_ns += time_ns;
    if (!succeeded)
        count_error(policy, question, answer->error.message);
    return ran_away;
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

void policy_ask(struct policy *policy, struct turns *turns, const struct question *question,
                struct answer *answer)
{
    answer->question = question;
    answer->policy = policy->name;
    answer->error.kind = ERROR_NONE;
    answer->error.message[0] = '\0';
    answer_clear(answer);

    /* Most policies never run away, and are spared the lookup. */
    struct policy_note *note = policy->has_run_away ? find_note(policy, question) : NULL;
    const char *runaway = standing_runaway(policy, turns, question, note);
    if (runaway)
        error_set(&answer->error, ERROR_INVALID, "%s", runaway);
    else if (call_hook(policy, turns, question, answer))
        note_runaway(policy, turns, question, &answer->error);
    else if (note && question->purpose == FOR_DECISION)
        text_set(&note->retry.error, NULL);
    if (!policy->dry_run && question->purpose != FOR_EXPLANATION)
        keep_last_answer(policy, question, answer);
}

/* ---- Showing a memo ---- */

struct memo_showing {
    const char *packed;
    char *shown;
};

static void show_memo(lua_State *lua, void *context)
{
    struct memo_showing *showing = context;
    memo_unpack(lua, showing->packed);
    showing->shown = g_strdup(sandbox_show(lua, -1, sizeof(struct packed_memo)));
}

char *policy_show_memo(struct policy *policy, const struct app *app)
{
    struct memo_showing showing = {.packed = pairs_get(&app->memos, policy->name)};
    struct error error;
    if (showing.packed && !sandbox_call(policy->code.sandbox, show_memo, &showing, &error))
        text_set(&showing.shown, error.message);
    return showing.shown;
}
