/* The routes of an app as a whole: register, demand, override, finish, history, evaluate and list.
 * Most writes have no answer step of their own, since they answer with the app. */
#include "codec/answer.h"
#include "codec/request.h"
#include "sources/http/internal.h"

enum { PAGE_DEFAULT = 100, PAGE_MAX = 1000, PAGE_SCAN_MAX = 20000 };

bool answer_app(struct api_call *call, GString *out, struct error *error)
{
    const struct app *app = call_app(call, error);
    if (app)
        put_app(out, host_engine(call->host), app, caller_sees_logs(&call->caller));
    return app;
}

bool apply_register(struct api_call *call, G_GNUC_UNUSED struct engine *engine, struct error *error)
{
    const struct app_spec spec = {.id = call->id, .body = call->body};
    return host_register(call->host, &call->caller, &spec, error);
}

bool apply_demand(struct api_call *call, struct engine *engine, struct error *error)
{
    struct demand demand = {.by = call->caller.user};
    struct app *app = call_app(call, error);
    if (!app || !demand_read(call->body, "", &demand, error) ||
        !engine_demand(engine, app, &demand, error))
        return false;
    engine_contact(engine, app);
    return true;
}

bool apply_override(struct api_call *call, struct engine *engine, struct error *error)
{
    struct demand demand = {.by = call->caller.user};
    struct app *app = call_app(call, error);
    return app && override_read(call->body, &demand, error) &&
           engine_demand(engine, app, &demand, error);
}

/* Takes the override away, so that the driver's number applies again. */
bool apply_automatic(struct api_call *call, struct engine *engine, struct error *error)
{
    const struct demand demand = {.source = SOURCE_OVERRIDE,
                                  .clear_others = true,
                                  .active_jobs = NO_COUNT,
                                  .seq = -1,
                                  .by = call->caller.user};
    struct app *app = call_app(call, error);
    return app && engine_demand(engine, app, &demand, error);
}

bool apply_finish(struct api_call *call, struct engine *engine, struct error *error)
{
    struct fields fields;
    char usual[USER_SIZE + 16];
    const char *reason = text_format(usual, sizeof usual, "%s ended it", call->caller.user);
    struct app *app = call_app(call, error);
    if (!app || !fields_open(&fields, call->body, "", KEYS("reason"), error) ||
        !field_text(&fields, "reason", REASON_SIZE_MAX, &reason))
        return false;
    engine_finish(engine, app, reason, call->caller.user);
    return true;
}

bool answer_history(struct api_call *call, GString *out, struct error *error)
{
    size_t count;
    if (!call_app(call, error))
        return false;
    const struct sample *samples = host_samples(call->host, call->id, &count);
    put_object(out, NULL);
    put_array(out, "samples");
    for (size_t i = 0; i < count; i++) {
        put_object(out, NULL);
        put_time(out, "time", samples[i].at_ms);
        put_integer(out, "requested", samples[i].requested);
        put_integer(out, "granted", samples[i].granted);
        put_integer(out, "running", samples[i].running);
        end_object(out);
    }
    end_array(out);
    end_object(out);
    return true;
}

bool answer_evaluate(struct api_call *call, GString *out, struct error *error)
{
    struct app *app = host_evaluate(call->host, &call->caller, call->body, error);
    if (!app)
        return false;
    put_app(out, host_engine(call->host), app, caller_sees_logs(&call->caller));
    app_destroy(app);
    return true;
}

/* ---- Listing ---- */

/* "team=ml", or "team" for any value. */
static bool has_label(const struct app *app, const char *wanted)
{
    size_t length = strcspn(wanted, "=");
    for (size_t i = 0; i < app->labels.count; i++) {
        const struct pair *label = &app->labels.items[i];
        if (strncmp(label->key, wanted, length) == 0 && !label->key[length])
            return !wanted[length] || text_equal(label->value, wanted + length + 1);
    }
    return false;
}

static bool mentions(const struct app *app, const char *part)
{
    const char *const texts[] = {app->id, app->name, app->user, app->queue};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        if (strcasestr(text_or_empty(texts[i]), part))
            return true;
    for (size_t i = 0; i < app->labels.count; i++)
        if (strcasestr(text_or_empty(app->labels.items[i].value), part))
            return true;
    return false;
}

/* Whether the app passes each filter of the query. `states` has a bit for each; 0 for any. */
static bool is_selected(const struct app *app, const struct http_request *request, unsigned states)
{
    for (size_t i = 0; i < request->query_count; i++)
        if (text_equal(request->query[i].name, "label") && !has_label(app, request->query[i].value))
            return false;
    const char *queue = http_request_query(request, "queue");
    const char *user = http_request_query(request, "user");
    const char *name = http_request_query(request, "name");
    const char *search = http_request_query(request, "search");
    return (!states || states & 1U << app_state(app)) &&
           (!queue || queue_name_within(text_or_empty(app->queue), queue)) &&
           (!user || text_equal(app->user, user)) && (!name || text_equal(app->name, name)) &&
           (!search || mentions(app, search));
}

/* A page is bounded in the apps that it shows, and in those that it looks at, so that a rare filter
 * does not hold up the loop. It ends at an app that the caller may see, since `next` names it. */
bool answer_apps(struct api_call *call, GString *out, struct error *error)
{
    const struct engine *engine = host_engine(call->host);
    unsigned states = 0;
    int64_t room = PAGE_DEFAULT, scans = PAGE_SCAN_MAX;
    if (!query_choices(call, "state", app_state_names, APP_STATES, &states, error) ||
        !query_integer(call, "limit", 1, PAGE_MAX, &room, error))
        return false;
    put_object(out, NULL);
    put_array(out, "apps");
    const struct app *last = NULL,
                     *app = engine_app_after(engine, http_request_query(call->request, "after"));
    for (; app && out->len < ANSWER_SIZE_MAX; app = engine_next_app(app)) {
        if (!caller_sees(&call->caller, app->tenant))
            continue;
        bool wanted = is_selected(app, call->request, states);
        if (scans-- == 0 || (wanted && room-- == 0))
            break;
        if (wanted)
            put_app(out, engine, app, caller_sees_logs(&call->caller));
        if (wanted || room > 0 || scans == 0)
            last = app;
    }
    end_array(out);
    put_text_or_null(out, "next", app && last ? last->id : NULL);
    end_object(out);
    return true;
}
