/* The course of a trial. The set in force runs first, so that the new one is blamed neither for
 * what was about to happen anyway nor for errors that are old. */
#include "base/text_table.h"
#include "base/units.h"
#include "offline/trial/internal.h"

/* For each of the two sets. A tenant's apps that are not asked by then keep their last answers. */
#define TENANT_HOOKS_US (3 * G_TIME_SPAN_SECOND)
#define ALL_US (12 * G_TIME_SPAN_SECOND)

struct run {
    struct trial *trial;
    struct offline_host *host;
    struct error_tally *errors;
    struct newcomers *newcomers;
    struct change_list *changes; /* NULL while the set in force runs */

    struct advisor_turns chain_turns; /* those of the policies, which the trial's own replace */
    struct app *admins_app;           /* detached */

    int64_t until_us;
    GHashTable *spent_us; /* in hooks, by tenant */
    int64_t *turn_us;     /* of the tenant whose app is being asked about */
    int64_t mark_us;      /* when its turn began, or its last hook ended */
    GHashTable *unasked;  /* the ids of apps */
};

/* An advisor has one context, and that is its chain's. */
static _Thread_local struct run *this_run;

/* ---- Bounding the time ---- */

static bool is_over(const struct run *run)
{
    return run->trial->stop || g_get_monotonic_time() > run->until_us;
}

/* The server's pace for each tenant does not apply here, but its bound on the time for one app
 * must. So each turn is taken from the chain as a question of the admin's, which has only that
 * bound. */
static const char *take_turn(void *chain, const struct app *app, bool is_routine)
{
    struct run *run = this_run;
    if (!run->chain_turns.take) /* there is no hook to ask */
        return NULL;
    run->mark_us = g_get_monotonic_time();
    run->turn_us = g_hash_table_lookup(run->spent_us, text_or_empty(app->tenant));
    if (!run->turn_us) {
        run->turn_us = g_new0(int64_t, 1);
        g_hash_table_insert(run->spent_us, g_strdup(text_or_empty(app->tenant)), run->turn_us);
    }
    if (*run->turn_us < TENANT_HOOKS_US && !is_over(run))
        return run->chain_turns.take(chain, run->admins_app, is_routine);
    g_hash_table_add(run->unasked, g_strdup(app->id));
    return "the trial has no time left for it";
}

static struct app *nobody_is_next(G_GNUC_UNUSED void *chain)
{
    return NULL;
}

static int64_t nobody_waits(G_GNUC_UNUSED void *chain)
{
    return -1;
}

static void on_call(void *context, const struct opinion *call)
{
    struct run *run = context;
    int64_t now_us = g_get_monotonic_time();
    *run->turn_us += now_us - run->mark_us;
    run->mark_us = now_us;
    error_tally_note(run->errors, call);
}

/* ---- Running one set ---- */

static void on_decision(void *context, const struct decision *decision)
{
    const struct run *run = context;
    if (run->changes)
        change_list_note(run->changes, decision);
}

static void run_set(struct run *run)
{
    struct offline_host *host = run->host;
    run->until_us = g_get_monotonic_time() + ALL_US;
    g_hash_table_remove_all(run->spent_us);
    g_hash_table_remove_all(run->unasked);
    run->chain_turns = host->advisor.turns;
    host->advisor.turns = (struct advisor_turns){take_turn, nobody_is_next, nobody_waits};
    offline_host_tick(host);
    do
        offline_host_pass(host);
    while (engine_next_due(host->engine) <= engine_now(host->engine) && !is_over(run));
    newcomers_ask(run->newcomers, host, run->errors);
    samples_ask(host, error_tally_note_sample, run->errors);
}

static bool run_both_sets(struct run *run, struct error *error)
{
    struct trial *trial = run->trial;
    const struct offline_options options = {
        .is_trial = true, .context = run, .on_decision = on_decision};
    struct chain *chain = chain_copy(trial->old_policies, on_call, run, error);
    if (chain)
        run->host =
            offline_host_restore(trial->old_config, chain, &options, trial->snapshot, error);
    if (!run->host)
        return false;
    run_set(run);

    run->changes = change_list_create(run->host->engine);
    error_tally_begin_new_set(run->errors);
    chain = chain_copy(trial->policies, on_call, run, error);
    if (!chain || !offline_host_replace(run->host, trial->config, chain, error))
        return false;
    run_set(run);

    change_list_report(run->changes, run->host->engine, trial->report);
    error_tally_report(run->errors, trial->report);
    newcomers_report(run->newcomers, trial->report);
    trial->report->totals.unasked = g_hash_table_size(run->unasked);
    return true;
}

bool trial_run(struct trial *trial, struct error *error)
{
    struct run run = {
        .trial = trial,
        .errors = error_tally_create(),
        .newcomers = newcomers_create(),
        .admins_app = app_create("trial"),
        .spent_us = text_table_create(g_free, g_free),
        .unasked = text_table_create(g_free, NULL),
    };
    this_run = &run;
    bool ok = run_both_sets(&run, error);
    this_run = NULL;
    if (run.host)
        offline_host_destroy(run.host);
    if (run.changes)
        change_list_free(run.changes);
    error_tally_free(run.errors);
    newcomers_free(run.newcomers);
    app_destroy(run.admins_app);
    g_hash_table_unref(run.spent_us);
    g_hash_table_unref(run.unasked);
    return ok;
}

bool trial_check(const struct config *config, const struct chain *policies, struct error *error)
{
    struct chain *chain = chain_copy(policies, NULL, NULL, error);
    if (!chain)
        return false;
    struct snapshot *nothing = snapshot_create(g_get_real_time() / 1000);
    struct offline_host *host = offline_host_restore(
        config, chain, &(struct offline_options){.is_trial = true}, nothing, error);
    snapshot_free(nothing);
    if (!host)
        return false;

    struct error_tally *tally = error_tally_create();
    struct reload_report report = {0};
    error_tally_begin_new_set(tally);
    samples_ask(host, error_tally_note_sample, tally);
    error_tally_report(tally, &report);
    bool ok = !report.error_count;
    if (!ok)
        error_set(error, ERROR_INVALID, "policy %s: its %s hook fails: %s", report.errors->policy,
                  report.errors->hook, report.errors->error.message);
    reload_report_clear(&report);
    error_tally_free(tally);
    offline_host_destroy(host);
    return ok;
}
