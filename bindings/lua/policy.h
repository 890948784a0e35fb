/* One policy, in a sandbox of its own. */
#pragma once

#include "bindings/lua/chain.h"
#include "bindings/lua/notes.h"

/* What a policy hands on to the one of the same name that a reload puts in its place. */
struct policy_history {
    struct tree notes;
    int64_t calls, errors, time_ns;
    char last_error[sizeof(struct error){0}.message];
    int64_t last_error_ms;
};

/* Lets a burst of lines through, and then one every few seconds. */
struct log_gate {
    int64_t empty_at_ms;
    int64_t dropped;
};

struct policy {
    char name[POLICY_NAME_SIZE];
    char *source;
    bool dry_run;
    json_t *match;
    struct sandbox *sandbox;
    struct policy_hook {
        int reference;               /* in the registry; 0 if the policy has no such hook */
        char place[LUA_IDSIZE + 16]; /* "mine.lua:7" */
    } hooks[HOOKS];

    struct policy_history *history;
    struct backoff backoff;
    bool is_suspended;            /* as of the last question */
    struct backoff trial_backoff; /* evaluations and explanations must not suspend it for others */
    struct error runaway;         /* the last one */
    struct log_gate log_gate;
    int64_t error_logged_ms;
    bool mutes_errors;
};

extern const struct sandbox_limits policy_hook_limits;

/* From policy_load.c. It blocks. An error names the file and the line. */
struct policy *policy_load(const struct policy_spec *spec, const char *name, struct error *error);
void policy_destroy(struct policy *policy);

/* Whether it has the hook and matches the app. */
bool policy_applies(const struct policy *policy, const struct question *question);

/* Runs the hook. If that fails, the answer is no opinion and the memo is as it was. */
bool policy_ask(struct policy *policy, const struct question *question, struct answer *answer,
                struct error *error);

/* What it remembers about the question's app, or NULL. */
struct note *policy_note(const struct policy *policy, const struct question *question);

/* Raises. Adds log and warn to the table on top of the stack, and makes `print` the same as log. */
void policy_open_log(lua_State *lua);
