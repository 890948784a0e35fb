/* GET /v1/apps/ID/explain: each step from requested to running, and what each policy says. The
 * engine and the policies work it out; this file writes it, and hides other tenants' apps. */
#include "engine/explain.h"
#include "codec/answer.h"
#include "sources/http/internal.h"

static void put_steps(GString *out, const struct explanation *explanation,
                      const struct profile *profile, const struct caller *caller)
{
    put_array(out, "steps");
    for (size_t i = 0; i < G_N_ELEMENTS(explanation->steps); i++) {
        const char *reason = explanation->steps[i].reason;
        bool quotes_error =
            profile->last_error && g_str_has_suffix(text_or_empty(reason), profile->last_error);
        put_object(out, NULL);
        put_text(out, "name", explanation->steps[i].name);
        put_integer(out, "count", explanation->steps[i].count);
        put_with_log(out, "reason", reason, quotes_error ? profile->last_error_log : NULL,
                     caller_sees_logs(caller));
        end_object(out);
    }
    end_array(out);
}

static void put_explanation(GString *out, const struct api_call *call,
                            const struct profile *profile)
{
    struct explanation explanation;
    engine_explain(host_engine(call->host), profile, &explanation);
    const struct app *rival = explanation.rival;
    put_object(out, profile_is_head(profile) ? "head" : profile->id);
    put_steps(out, &explanation, profile, &call->caller);
    put_text_or_null(out, "pool", profile->pool);
    put_text(out, "warning", explanation.warning);
    if (explanation.limit) {
        put_object(out, "limit");
        put_text(out, "queue", explanation.limit->queue->name);
        const struct pool_settings *pool = explanation.limit->queue->pool;
        put_text_or_null(out, "pool", pool ? pool->name : NULL);
        put_text_or_null(out, "user", explanation.limit->user);
        put_text_or_null(out, "tenant", explanation.limit->tenant);
        put_text_or_null(out, "resource", explanation.resource);
        end_object(out);
    } else {
        put_null(out, "limit");
    }

    /* A tenant hears of another's app only by its queue. */
    put_text_or_null(out, "rival",
                     rival && caller_sees_app(&call->caller, rival) ? rival->id : NULL);
    put_array(out, "cannot_kill");
    for (size_t i = 0; i < explanation.unkillable_count; i++) {
        const struct app *app = explanation.unkillable[i];
        put_object(out, NULL);
        put_text_or_null(out, "app", caller_sees_app(&call->caller, app) ? app->id : NULL);
        put_text(out, "queue", app->queue);
        char why[EXPLAIN_TEXT_SIZE];
        put_text_or_null(out, "why",
                         caller_sees_app(&call->caller, app) ? explain_holder(app, why) : NULL);
        end_object(out);
    }
    end_array(out);
    put_count(out, "place", explanation.place ? explanation.place : NO_COUNT);
    put_count(out, "line", explanation.place ? explanation.line : NO_COUNT);
    end_object(out);
}

static void put_opinion(void *out, const struct opinion *opinion)
{
    put_object(out, NULL);
    put_text(out, "policy", opinion->policy);
    put_text(out, "hook", opinion->hook);
    put_boolean(out, "dry_run", opinion->dry_run);
    put_text_or_null(out, "profile", opinion->profile ? opinion->profile->id : NULL);
    put_text_or_null(out, "executor", opinion->executor ? opinion->executor->id : NULL);
    put_text(out, "answer", opinion->answer);
    put_text_or_null(out, "error", opinion->error);
    end_object(out);
}

static void put_memo(void *out, const char *policy, const char *memo)
{
    put_text(out, policy, memo);
}

bool answer_explain(struct api_call *call, GString *out, struct error *error)
{
    const struct app *app = call_app(call, error);
    if (!app)
        return false;
    put_object(out, NULL);
    put_app_standing(out, app);
    put_text(out, "name", app->name);
    put_text(out, "user", app->user);
    put_text_or_null(out, "run_as", app_unix_user(engine_settings(host_engine(call->host)), app));
    if (app->head)
        put_explanation(out, call, app->head);
    else
        put_null(out, "head");
    put_object(out, "profiles");
    app_each_profile (profile, app)
        put_explanation(out, call, profile);
    end_object(out);
    put_array(out, "policies");
    if (!app_has_ended(app))
        chain_explain(host_policies(call->host), app, put_opinion, out);
    end_array(out);
    /* A policy may note what it has read of any tenant, so memos are for those who see all. */
    put_object(out, "memos");
    if (caller_sees(&call->caller, NULL))
        chain_show_memos(host_policies(call->host), app, put_memo, out);
    end_object(out);
    end_object(out);
    return true;
}
