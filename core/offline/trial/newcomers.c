/* Apps that run do not meet admission again, but the next ones will be like them. So each is
 * evaluated as it was registered, once under each set. */
#include "base/text_table.h"
#include "engine/copy.h"
#include "offline/trial/internal.h"

struct newcomers {
    bool has_new_set;
    GHashTable *admitted; /* the ids of those that the set in force would admit */
    int64_t not_admitted; /* of those, by the new set */
    struct newcomer first;
};

/* The context of the advisor that the evaluations run under. */
struct asking {
    const struct offline_host *host;
    struct error_tally *errors;
};

struct newcomers *newcomers_create(void)
{
    struct newcomers *newcomers = g_new0(struct newcomers, 1);
    newcomers->admitted = text_table_create(g_free, NULL);
    return newcomers;
}

void newcomers_free(struct newcomers *newcomers)
{
    g_hash_table_unref(newcomers->admitted);
    g_free(newcomers);
}

/* A queue that does not exist raises no error in the hook, but the app waits just as if it did. */
static void ask_admit(void *context, const struct app *app, struct admit_advice *advice)
{
    const struct asking *asking = context;
    const struct advisor *policies = &asking->host->advisor;
    if (!policies->admit)
        return;
    g_autofree char *asked = g_strdup(advice->queue);
    policies->admit(policies->context, app, advice);
    if (advice->verdict != ADMIT_ACCEPT || text_equal(advice->queue, asked) ||
        engine_queue(asking->host->engine, advice->queue))
        return;
    g_autofree char *error = g_strdup_printf(
        "admit returned the queue \"%s\", which the config does not have", advice->queue);
    error_tally_note(asking->errors, &(struct opinion){advice->policy, "admit", .app = app,
                                                       .answer = "", .error = error});
}

static const char *take_turn(void *context, const struct app *app, bool is_routine)
{
    const struct advisor *policies = &((const struct asking *)context)->host->advisor;
    return policies->turns.take(policies->context, app, is_routine);
}

static void evaluate(struct newcomers *newcomers, struct engine *engine, const struct app *app)
{
    struct app *like_it = app_create(app->id);
    struct error refusal = {0};
    app_copy_fields(like_it, app, PARTS_REGISTRATION);
    like_it->preexisting = false;
    bool is_registered = engine_evaluate(engine, like_it, &refusal);
    bool is_admitted = is_registered && like_it->phase == PHASE_ADMITTED;
    if (!newcomers->has_new_set && is_admitted)
        g_hash_table_add(newcomers->admitted, g_strdup(app->id));

    bool has_lost = !is_admitted && !like_it->work.awaits_turn && !app->observed &&
                    g_hash_table_contains(newcomers->admitted, app->id);
    if (has_lost && newcomers->not_admitted++ == 0) {
        struct newcomer *first = &newcomers->first;
        first->waits = is_registered && like_it->phase == PHASE_WAITING;
        text_copy(first->like, sizeof first->like, app->id);
        text_copy(first->reason, sizeof first->reason,
                  is_registered ? like_it->reason : refusal.message);
    }
    app_destroy(like_it);
}

void newcomers_ask(struct newcomers *newcomers, const struct offline_host *host,
                   struct error_tally *errors)
{
    struct engine *engine = host->engine;
    struct asking asking = {host, errors};
    engine_set_advisor(
        engine, &(struct advisor){.context = &asking, .admit = ask_admit, .turns.take = take_turn});
    for (const struct app *app = engine_app_after(engine, ""); app; app = engine_next_app(app))
        if (app->phase == PHASE_ADMITTED && !app->suspension)
            evaluate(newcomers, engine, app);
    engine_set_advisor(engine, &host->advisor);
    newcomers->has_new_set = true;
}

void newcomers_report(const struct newcomers *newcomers, struct reload_report *report)
{
    report->totals.not_admitted = newcomers->not_admitted;
    report->first_not_admitted = newcomers->first;
}
