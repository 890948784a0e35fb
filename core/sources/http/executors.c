/* The routes of an app's executors: report, release, list and resize. The engine takes all the
 * reports of one request, or none of them. */
#include "codec/answer.h"
#include "codec/request.h"
#include "sources/http/internal.h"

enum { HOST_SIZE_MAX = 255, ADDRESS_KINDS_MAX = 16, ADDRESSES_MAX = 64, ADDRESS_SIZE_MAX = 128 };

#define REPORT_KEYS                                                                                \
    KEYS("id", "profile", "state", "idle", "pinned", "cached", "addresses", "memory_used", "host")

/* The engine keeps the addresses of one kind as one string, with commas between. */
static bool read_address_list(const struct fields *kinds, const char *kind, struct pairs *out)
{
    json_t *list = NULL, *item;
    size_t index;
    if (!*kind || strlen(kind) > ADDRESS_SIZE_MAX)
        return fail(kinds->error, ERROR_INVALID, "%s: each name must have 1 to %d bytes",
                    kinds->path, ADDRESS_SIZE_MAX);
    if (!field_array(kinds, kind, ADDRESSES_MAX, &list))
        return false;
    char joined[ADDRESSES_MAX * (ADDRESS_SIZE_MAX + 1)], *end = joined;
    json_array_foreach (list, index, item) {
        const char *address = text_or_empty(json_string_value(item));
        if (!*address || strlen(address) > ADDRESS_SIZE_MAX || strchr(address, ','))
            return field_fail(kinds, kind, ERROR_INVALID,
                              "expected strings of 1 to %d bytes with no comma, such as [\"0\"]",
                              ADDRESS_SIZE_MAX);
        end = stpcpy(stpcpy(end, index ? "," : ""), address);
    }
    if (end != joined)
        pairs_set(out, kind, joined);
    return true;
}

/* The caller clears `addresses`. */
static bool read_report(const struct fields *fields, struct report *report, struct pairs *addresses)
{
    int state = -1;
    struct fields kinds;
    const char *kind;
    json_t *value;
    if (!field_text(fields, "id", NAME_SIZE_MAX, &report->id) ||
        !name_check("the executor id", report->id, fields->error) ||
        !field_text(fields, "profile", ID_SIZE_MAX, &report->profile) ||
        !field_choice(fields, "state", executor_state_names, EXECUTOR_GONE + 1, &state) ||
        !field_boolean(fields, "idle", &report->idle) ||
        !field_boolean(fields, "pinned", &report->pinned) ||
        !field_quantity(fields, "cached", "memory", &report->cached) ||
        !field_quantity(fields, "memory_used", "memory", &report->memory_used) ||
        !field_text(fields, "host", HOST_SIZE_MAX, &report->host) ||
        !fields_enter(fields, "addresses", NULL, &kinds))
        return false;
    if (json_object_size(kinds.object) > ADDRESS_KINDS_MAX)
        return field_fail(fields, "addresses", ERROR_TOO_LARGE, "has more than %d entries",
                          ADDRESS_KINDS_MAX);
    json_object_foreach (kinds.object, kind, value)
        if (!read_address_list(&kinds, kind, addresses))
            return false;

    report->has_state = state >= 0;
    report->state = report->has_state ? (enum executor_state)state : EXECUTOR_LAUNCHING;
    report->has_idle = field_value(fields, "idle");
    report->has_pinned = field_value(fields, "pinned");
    report->has_cached = field_value(fields, "cached");
    report->addresses = addresses->count ? addresses : NULL;
    return true;
}

static bool send_reports(struct engine *engine, struct app *app, const struct report *reports,
                         size_t count, bool complete, struct error *error)
{
    bool ok = engine_report(engine, app, reports, count, complete, error);
    if (ok || error->kind == ERROR_NO_ROOM) /* a lost app has no room until it is revived */
        engine_contact(engine, app);
    return ok;
}

bool apply_report(struct api_call *call, struct engine *engine, struct error *error)
{
    struct fields fields;
    struct report report = {.id = call->executor};
    struct pairs addresses = {0};
    struct app *app = call_app(call, error);
    if (!app || !fields_open(&fields, call->body, "", REPORT_KEYS, error))
        return false;
    bool ok = read_report(&fields, &report, &addresses);
    if (ok && !text_equal(report.id, call->executor))
        ok = field_fail(&fields, "id", ERROR_INVALID, "differs from the one in the path");
    ok = ok && send_reports(engine, app, &report, 1, false, error);
    pairs_clear(&addresses);
    return ok;
}

static bool read_reports(const struct fields *fields, size_t count, struct report *reports,
                         struct pairs *addresses)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < count; i++) {
        struct fields item;
        if (!fields_enter_item(fields, "executors", i, REPORT_KEYS, &item) ||
            !field_required(&item, "id") || !read_report(&item, &reports[i], &addresses[i]))
            return false;
        if (!g_hash_table_add(seen, (char *)reports[i].id))
            return field_fail(&item, "id", ERROR_INVALID, "%s is reported twice", reports[i].id);
    }
    return true;
}

bool apply_reports(struct api_call *call, struct engine *engine, struct error *error)
{
    struct fields fields;
    json_t *list = NULL;
    bool complete = false;
    struct app *app = call_app(call, error);
    if (!app || !fields_open(&fields, call->body, "", KEYS("executors", "complete"), error) ||
        !field_required(&fields, "executors") ||
        !field_array(&fields, "executors", EXECUTORS_MAX, &list) ||
        !field_boolean(&fields, "complete", &complete))
        return false;
    size_t count = json_array_size(list);
    struct report *reports = g_new0(struct report, count + 1);
    struct pairs *addresses = g_new0(struct pairs, count + 1);
    bool ok = read_reports(&fields, count, reports, addresses) &&
              send_reports(engine, app, reports, count, complete, error);
    for (size_t i = 0; i < count; i++)
        pairs_clear(&addresses[i]);
    g_free(addresses);
    g_free(reports);
    return ok;
}

bool apply_release(struct api_call *call, struct engine *engine, struct error *error)
{
    const struct report report = {.id = call->executor, .has_state = true, .state = EXECUTOR_GONE};
    struct app *app = call_app(call, error);
    return app && name_check("the executor id", report.id, error) &&
           send_reports(engine, app, &report, 1, false, error);
}

bool apply_resize(struct api_call *call, struct engine *engine, struct error *error)
{
    struct fields fields;
    int64_t memory = 0;
    const struct app *app = call_app(call, error);
    if (!app || !fields_open(&fields, call->body, "", KEYS("memory"), error) ||
        !field_required(&fields, "memory") || !field_quantity(&fields, "memory", "memory", &memory))
        return false;
    struct executor *executor = app_executor(app, call->executor);
    if (!executor)
        return fail(error, ERROR_NOT_FOUND, "app %s has no executor %s", app->id, call->executor);
    return engine_resize(engine, executor, memory, call->caller.user, error);
}

bool answer_executors(struct api_call *call, GString *out, struct error *error)
{
    unsigned states = 0;
    const struct app *app = call_app(call, error);
    if (!app ||
        !query_choices(call, "state", executor_state_names, EXECUTOR_GONE + 1, &states, error))
        return false;
    put_object(out, NULL);
    put_array(out, "executors");
    app_each_executor (executor, app)
        if ((!states || states & 1U << executor->state) && out->len < ANSWER_SIZE_MAX)
            put_executor(out, executor, caller_sees_logs(&call->caller));
    end_array(out);
    end_object(out);
    return true;
}
