/* The chain's life: loading it, handing on its history, and its counters. */
#include "bindings/lua/chain.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "bindings/lua/chain_state.h"

struct policy *chain_find(const struct chain *chain, const char *name)
{
    for (size_t i = 0; i < chain->count; i++)
        if (text_equal(chain->links[i].policy->name, name))
            return chain->links[i].policy;
    return NULL;
}

static bool is_given_name(const struct policy_spec *specs, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (text_equal(specs[i].name, name))
            return true;
    return false;
}

/* A source that is listed twice is "budget", then "budget-2". */
static bool choose_name(const struct chain *chain, const struct policy_spec *specs, size_t count,
                        char name[POLICY_NAME_SIZE], struct error *error)
{
    const struct policy_spec *spec = &specs[chain->count];
    if (spec->name) {
        if (!text_equal(text_format(name, POLICY_NAME_SIZE, "%s", spec->name), spec->name))
            return fail(error, ERROR_INVALID, "a policy's name has at most %d bytes",
                        POLICY_NAME_SIZE - 1);
        return !chain_find(chain, name) ||
               fail(error, ERROR_INVALID, "two policies are named \"%s\": rename one", name);
    }
    const char *slash = strrchr(spec->source, '/'), *base = slash ? slash + 1 : spec->source;
    int length = (int)(strlen(base) - (text_ends_with(base, ".lua") ? strlen(".lua") : 0));
    char stem[POLICY_NAME_SIZE - sizeof "-128"];
    text_format(name, POLICY_NAME_SIZE, "%s", text_format(stem, sizeof stem, "%.*s", length, base));
    for (int n = 2; chain_find(chain, name) || is_given_name(specs, count, name); n++)
        text_format(name, POLICY_NAME_SIZE, "%s-%d", stem, n);
    return true;
}

static bool add_next_policy(struct chain *chain, const struct policy_spec *specs, size_t count,
                            struct error *error)
{
    const struct policy_spec *spec = &specs[chain->count];
    char name[POLICY_NAME_SIZE];
    if (chain->count == POLICIES_MAX) {
        error_set(error, ERROR_INVALID, "there are more than %d policies: join some", POLICIES_MAX);
        return spec_fail_at(spec, "", error);
    }
    if (!choose_name(chain, specs, count, name, error))
        return spec_fail_at(spec, "name", error);
    struct policy *policy = policy_load(spec, name, error);
    if (!policy)
        return false;
    chain->links[chain->count++].policy = policy;
    chain->has_dry_run |= policy->dry_run;
    return true;
}

static bool list_files(const struct policy_spec *specs, size_t count, struct names *files)
{
    for (size_t i = 0; files && i < count; i++)
        if (strchr(specs[i].source, '/') && !names_contain(files, specs[i].source) &&
            !names_add(files, specs[i].source))
            return false;
    return true;
}

struct chain *chain_load(const struct policy_spec *specs, size_t count, struct names *files,
                         struct error *error)
{
    struct chain *chain = calloc(1, sizeof *chain + count * sizeof chain->links[0]);
    bool ok = (list_files(specs, count, files) && chain) || fail_memory(error);
    while (ok && chain->count < count)
        ok = add_next_policy(chain, specs, count, error);
    if (ok)
        return chain;
    chain_destroy(chain);
    return NULL;
}

void chain_destroy(struct chain *chain)
{
    if (!chain)
        return;
    for (size_t i = 0; i < chain->count; i++)
        policy_destroy(chain->links[i].policy);
    json_decref(chain->world.facts);
    g_free(chain);
}

static void take_history(struct policy *policy, struct policy *old)
{
    struct policy_history *blank = policy->history;
    policy->history = old->history;
    old->history = blank;
    tree_each (note, &policy->history->notes, struct note, by_app) {
        memset(note->retries, 0, sizeof note->retries); /* the new code gets a fresh start */
        if (policy->dry_run != old->dry_run) {
            pairs_clear(&note->dry_runs);
            note->ranking = (struct rank_answer){0};
        }
    }
}

void chain_inherit(struct chain *chain, struct chain *previous)
{
    if (!previous)
        return;
    chain_on_dry_run(chain, previous->listener, previous->listener_context);
    chain->world.bound_ms = previous->world.bound_ms;
    for (size_t i = 0; i < chain->count; i++) {
        struct policy *old = chain_find(previous, chain->links[i].policy->name);
        if (old)
            take_history(chain->links[i].policy, old);
    }
}

void chain_on_dry_run(struct chain *chain, opinion_listener *listener, void *context)
{
    chain->listener = listener;
    chain->listener_context = context;
}

void chain_mute_errors(struct chain *chain)
{
    for (size_t i = 0; i < chain->count; i++)
        chain->links[i].policy->mutes_errors = true;
}

size_t chain_count(const struct chain *chain)
{
    return chain->count;
}

struct policy_stats chain_stats(const struct chain *chain, size_t index)
{
    const struct policy *policy = chain->links[index].policy;
    const struct policy_history *history = policy->history;
    struct policy_stats stats = {
        .name = policy->name,
        .source = policy->source,
        .dry_run = policy->dry_run,
        .calls = history->calls,
        .errors = history->errors,
        .time_ns = history->time_ns,
        .last_error = history->last_error,
        .last_error_ms = history->last_error_ms,
        .suspended_until_ms = policy->is_suspended ? policy->backoff.suspension.at_ms : 0,
    };
    static_assert(G_N_ELEMENTS(stats.hooks) == HOOKS + 1, "every hook has a place");
    for (int hook = 0, count = 0; hook < HOOKS; hook++)
        if (policy->hooks[hook].reference)
            stats.hooks[count++] = hook_names[hook];
    return stats;
}
