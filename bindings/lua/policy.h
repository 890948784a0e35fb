/* One policy: a Lua file in a sandbox of its own, with its hooks, its counters and what is
 * remembered for it about each app. */
#pragma once

#include "bindings/lua/hooks.h"
#include "bindings/lua/spec.h"

/* A wait that doubles each time. */
struct policy_retry {
    int64_t at_ms, wait_ms;
};

/* How often a policy has run away lately: that is, has been stopped by a bound. */
struct policy_backoff {
    int64_t calm_at_ms; /* each runaway moves this a second on */
    struct policy_retry suspension;
};

struct policy {
    char name[POLICY_NAME_SIZE];
    char *source;
    bool dry_run;
    json_t *match;
    struct sandbox *sandbox;
    struct policy_hook {
        int reference;          /* to its function, in the registry; 0 if it has no such hook */
        char place[PLACE_SIZE]; /* "mine.lua:7" */
    } hooks[HOOKS_MAX];

    /* A reload hands this on to the policy of the same name. It is in memory only. */
    struct policy_history {
        GHashTable *notes; /* by app id: a struct policy_note for each hook */
        int64_t calls, errors, time_ns;
        char last_error[sizeof(struct error){0}.message];
        int64_t last_error_ms;
    } history;

    /* Evaluations and explanations back off apart, so that they cannot suspend it for real apps. */
    struct policy_backoff backoff, query_backoff;
    bool is_suspended;    /* as of the last question */
    struct error runaway; /* the last one */

    int64_t log_empty_at_ms, log_lines_dropped; /* a leaky bucket */
    int64_t error_logged_ms;
    bool mutes_errors;
};

/* The sandbox's context whenever a policy's code runs. */
struct policy_call {
    struct call call;
    struct policy *policy;
};

extern const struct sandbox_limits policy_hook_limits;

/* A policy with no hooks yet. */
struct policy *policy_create(const struct policy_spec *spec, const char *name);
void policy_destroy(struct policy *policy);

/* From policy_load.c: creates the policy and runs its file. It blocks. An error names the line. */
struct policy *policy_load(const struct policy_spec *spec, const char *name, struct error *error);

/* Raises. Adds log and warn to the table on top of the stack, and makes `print` the same as log. */
void policy_open_log(lua_State *lua);

/* Takes over the history of the policy that it replaces. */
void policy_inherit(struct policy *policy, struct policy *old);

/* Whether it has the hook and matches the app. */
bool policy_applies(const struct policy *policy, const struct question *question);

/* Runs the hook. If that fails, the answer has the error and the memo is as it was. Where the
 * answer is going to be obeyed, it is then the policy's last one; otherwise it is no opinion. */
void policy_ask(struct policy *policy, const struct question *question, struct answer *answer);

/* Notes what a dry run would change, or "" for nothing. False if that is what was noted last. */
bool policy_note_dry_run(struct policy *policy, const struct question *question,
                         const char *effect);
