/* A hook's error is new unless the set in force raises the same one for the same app. A hook blocks
 * the reload if it has a new error for every tenant that it was asked about: one tenant's odd app
 * must not keep an operator from reloading. */
#include "base/text_table.h"
#include "offline/trial/internal.h"

struct hook_tally {
    struct hook_error first;
    bool is_dry_run;
    GHashTable *asked_tenants, *failed_tenants, *failed_apps; /* sets of names */
};

struct error_tally {
    bool has_new_set;
    GHashTable *old_errors; /* a set of error_key() */
    GHashTable *failed_apps;
    GPtrArray *hooks; /* of struct hook_tally */
};

static GHashTable *set_create(void)
{
    return text_table_create(g_free, NULL);
}

static void set_add(GHashTable *set, const char *name)
{
    if (!g_hash_table_contains(set, text_or_empty(name)))
        g_hash_table_add(set, g_strdup(text_or_empty(name)));
}

static void free_hook(void *item)
{
    struct hook_tally *hook = item;
    g_hash_table_unref(hook->asked_tenants);
    g_hash_table_unref(hook->failed_tenants);
    g_hash_table_unref(hook->failed_apps);
    g_free(hook);
}

struct error_tally *error_tally_create(void)
{
    struct error_tally *tally = g_new0(struct error_tally, 1);
    tally->old_errors = set_create();
    tally->failed_apps = set_create();
    tally->hooks = g_ptr_array_new_with_free_func(free_hook);
    return tally;
}

void error_tally_free(struct error_tally *tally)
{
    g_hash_table_unref(tally->old_errors);
    g_hash_table_unref(tally->failed_apps);
    g_ptr_array_unref(tally->hooks);
    g_free(tally);
}

void error_tally_begin_new_set(struct error_tally *tally)
{
    tally->has_new_set = true;
}

static struct hook_tally *open_hook(struct error_tally *tally, const struct opinion *call)
{
    for (size_t i = 0; i < tally->hooks->len; i++) {
        struct hook_tally *hook = tally->hooks->pdata[i];
        if (text_equal(hook->first.policy, call->policy) &&
            text_equal(hook->first.hook, call->hook))
            return hook;
    }
    struct hook_tally *hook = g_new0(struct hook_tally, 1);
    text_copy(hook->first.policy, sizeof hook->first.policy, call->policy);
    text_copy(hook->first.hook, sizeof hook->first.hook, call->hook);
    hook->is_dry_run = call->dry_run;
    hook->asked_tenants = set_create();
    hook->failed_tenants = set_create();
    hook->failed_apps = set_create();
    g_ptr_array_add(tally->hooks, hook);
    return hook;
}

/* It leaves out the error's digits, since an edit elsewhere in the file moves its line. An error
 * that a dry run had is new once the policy is obeyed. */
static char *error_key(const struct opinion *call, const char *app)
{
    GString *key = g_string_new("");
    g_string_printf(key, "%s\n%d\n%s\n%s\n", call->policy, call->dry_run, call->hook, app);
    for (const char *c = call->error; *c; c++)
        if (!g_ascii_isdigit(*c))
            g_string_append_c(key, *c);
    return g_string_free(key, false);
}

/* Says whether the error is new. `app` is "" for a sample. */
static bool note_error(struct error_tally *tally, const struct opinion *call, const char *app)
{
    g_autofree char *key = error_key(call, app);
    if (!tally->has_new_set)
        set_add(tally->old_errors, key);
    if (g_hash_table_contains(tally->old_errors, key))
        return false;
    struct hook_error *first = &open_hook(tally, call)->first;
    if (!first->error.kind) {
        text_copy(first->app, sizeof first->app, app);
        error_set(&first->error, ERROR_INVALID, "%s", call->error);
    }
    return true;
}

void error_tally_note(struct error_tally *tally, const struct opinion *call)
{
    bool is_new = *call->error && note_error(tally, call, call->app->id);
    if (!tally->has_new_set)
        return;
    struct hook_tally *hook = open_hook(tally, call);
    set_add(hook->asked_tenants, call->app->tenant);
    if (!is_new)
        return;
    set_add(hook->failed_tenants, call->app->tenant);
    set_add(hook->failed_apps, call->app->id);
    set_add(tally->failed_apps, call->app->id);
}

/* A sample lacks the labels and facts that a site's policy may rightly count on. So of its errors
 * only those count that the text of the policy alone is to blame for: a name that does not exist,
 * or an answer that no app could make right. */
static bool is_in_the_text(const char *error)
{
    static const char *const signs[] = {" has no field \"",
                                        "\" is not defined",
                                        " the unknown key \"",
                                        "the sandbox has no ",
                                        "attempt to call a nil value (method '",
                                        "attempt to call a nil value (field '",
                                        "require reads a file",
                                        ": return nil, or a table",
                                        ": choose one"};
    if (strstr(error, " has no field \"nil\"") || strstr(error, "(field '?')"))
        return false; /* the name was to come from the app */
    for (size_t i = 0; i < G_N_ELEMENTS(signs); i++)
        if (strstr(error, signs[i]))
            return true;
    return false;
}

void error_tally_note_sample(void *context, const struct opinion *opinion)
{
    struct error_tally *tally = context;
    if (is_in_the_text(opinion->error) &&
        (!tally->has_new_set || !g_hash_table_size(open_hook(tally, opinion)->asked_tenants)))
        note_error(tally, opinion, "");
}

void error_tally_report(const struct error_tally *tally, struct reload_report *report)
{
    report->totals.errors = g_hash_table_size(tally->failed_apps);
    report->errors = g_new(struct hook_error, tally->hooks->len);
    for (size_t i = 0; i < tally->hooks->len; i++) {
        const struct hook_tally *hook = tally->hooks->pdata[i];
        if (!hook->first.error.kind)
            continue;
        struct hook_error *error = &report->errors[report->error_count++];
        *error = hook->first;
        error->apps = g_hash_table_size(hook->failed_apps);
        error->blocks = !hook->is_dry_run && g_hash_table_size(hook->failed_tenants) ==
                                                 g_hash_table_size(hook->asked_tenants);
        if (!error->blocks || report->refusal.kind)
            continue;
        char cause[280]; /* so that the way out fits */
        error_set(&report->refusal, ERROR_INVALID,
                  "policy %s: its %s hook fails for %s%s: %s; mend it, or run `damper reload "
                  "--force`",
                  error->policy, error->hook, *error->app ? "app " : "a sample app", error->app,
                  text_copy(cause, sizeof cause, error->error.message));
    }
}
