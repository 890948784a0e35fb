/* The routes of an app's executors: report, release, list and resize. The reports of one request
 * are checked together, so a refusal changes nothing. */
#include "base/text_table.h"
#include "codec/answer.h"
#include "codec/request.h"
#include "sources/http/apps.h"

enum { HOST_SIZE_MAX = 255, ADDRESS_KINDS_MAX = 16, ADDRESSES_MAX = 64, ADDRESS_SIZE_MAX = 128 };

enum {
    PAGE_MAX = 10000,
    PASS_REPORTS_MAX = 10000,
    REPORT_DRAIN_MAX = 1000,
};

#define REPORT_KEYS                                                                                \
    KEYS("id", "profile", "state", "idle", "pinned", "cached", "addresses", "memory_used", "host", \
         "error")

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
        !field_text(fields, "error", REASON_SIZE_MAX, &report->error) ||
        !fields_enter(fields, "addresses", NULL, &kinds))
        return false;
    if (report->error && state >= 0 && state != EXECUTOR_GONE)
        return field_fail(fields, "error", ERROR_INVALID,
                          "says that the executor has failed, so its state can only be \"gone\"");
    if (report->error)
        state = EXECUTOR_GONE;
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

static void note_if_gone(struct api_call *call, const struct app *app, const struct report *report)
{
    if (!report->has_state || report->state == EXECUTOR_GONE)
        return;
    const struct executor *executor = app_executor(app, report->id);
    if (!executor || executor->state == EXECUTOR_GONE)
        call_note_ignored(call, report->id,
                          "executor %s is gone, and ids are not reused: if it still runs it is "
                          "not charged, so end it",
                          report->id);
}

static bool send_reports(struct api_call *call, struct engine *engine, struct app *app,
                         const struct report *reports, size_t count, bool complete,
                         struct error *error)
{
    bool ok = engine_report(engine, app, reports, count, complete, error);
    for (size_t i = 0; ok && i < count; i++)
        note_if_gone(call, app, &reports[i]);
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
    ok = ok && send_reports(call, engine, app, &report, 1, false, error);
    pairs_clear(&addresses);
    return ok;
}

static bool read_reports(const struct fields *fields, size_t count, struct report *reports,
                         struct pairs *addresses)
{
    g_autoptr(GHashTable) seen = text_table_create(NULL, NULL);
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

/* The reports borrow their texts from the call's body. */
struct report_list {
    struct report *reports;
    struct pairs *addresses;
    size_t count;
    bool complete;
};

static void report_list_free(void *value)
{
    struct report_list *list = value;
    for (size_t i = 0; i < list->count; i++)
        pairs_clear(&list->addresses[i]);
    g_free(list->addresses);
    g_free(list->reports);
    g_free(list);
}

/* Releases come first, so that a report which swaps executors at a limit is within it after each of
 * its passes. The rest is the engine's own order of ids, in which it checks them quickest. */
static int compare_reports(const void *first, const void *second)
{
    const struct report *a = first, *b = second;
    int by_release = COMPARE(a->state != EXECUTOR_GONE, b->state != EXECUTOR_GONE);
    int by_length = COMPARE(strlen(a->id), strlen(b->id));
    if (by_release)
        return by_release;
    return by_length ? by_length : strcmp(a->id, b->id);
}

bool read_many_reports(struct api_call *call, struct error *error)
{
    struct fields fields;
    json_t *items = NULL;
    struct report_list *list = call->input.value = g_new0(struct report_list, 1);
    call->input.free = report_list_free;
    if (!fields_open(&fields, call->body, "", KEYS("executors", "complete"), error) ||
        !field_required(&fields, "executors") ||
        !field_array(&fields, "executors", EXECUTORS_MAX, &items) ||
        !field_boolean(&fields, "complete", &list->complete))
        return false;
    list->count = json_array_size(items);
    list->reports = g_new0(struct report, list->count + 1);
    list->addresses = g_new0(struct pairs, list->count + 1);
    if (!read_reports(&fields, list->count, list->reports, list->addresses))
        return false;
    if (list->count > PASS_REPORTS_MAX)
        qsort(list->reports, list->count, sizeof *list->reports, compare_reports);
    return true;
}

/* A long report is checked in one pass, and applied in the following ones. */
bool apply_reports(struct api_call *call, struct engine *engine, struct error *error)
{
    struct app *app = call_app(call, error);
    const struct report_list *list = app ? call_input(call, error) : NULL;
    if (!list)
        return false;
    bool may_release_many = list->complete && app->work.live > PASS_REPORTS_MAX;
    if (list->count <= PASS_REPORTS_MAX && !may_release_many && !call->job.goes_on)
        return send_reports(call, engine, app, list->reports, list->count, list->complete, error);
    if (!call->job.goes_on) {
        call->job.goes_on = true;
        engine_contact(engine, app);
        return engine_begin_report(engine, app, list->reports, list->count, list->complete, error);
    }
    if (engine_release_left_out(engine, app, PASS_REPORTS_MAX))
        return true;
    const struct report *part = list->reports + call->applied;
    size_t count = MIN(list->count - call->applied, PASS_REPORTS_MAX);
    call->applied += count;
    call->job.goes_on = call->applied < list->count;
    return send_reports(call, engine, app, part, count, false, error);
}

bool apply_release(struct api_call *call, struct engine *engine, struct error *error)
{
    const struct report report = {.id = call->executor, .has_state = true, .state = EXECUTOR_GONE};
    struct app *app = call_app(call, error);
    return app && name_check("the executor id", report.id, error) &&
           send_reports(call, engine, app, &report, 1, false, error);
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

/* With the whole of `drain` in each answer, releasing executors one by one would be quadratic. */
bool answer_reported(struct api_call *call, GString *out, struct error *error)
{
    return call_put_app(call, out, REPORT_DRAIN_MAX, error);
}

static const struct executor *next_executor(const struct executor *executor)
{
    return owner_of(tree_next(&executor->work.by_id), struct executor, work.by_id);
}

/* Without `limit` the list is whole, however long. */
bool answer_executors(struct api_call *call, GString *out, struct error *error)
{
    char **last_id = &call->list.cursor[0];
    unsigned states = 0;
    int64_t limit = 0;
    const struct app *app = call_app(call, error);
    if (!app || !query_integer(call, "limit", 1, PAGE_MAX, &limit, error) ||
        !query_choices(call, "state", executor_state_names, EXECUTOR_GONE + 1, &states, error))
        return false;
    if (!call->list.has_begun) {
        put_object(out, NULL);
        put_array(out, "executors");
        text_set(last_id, http_request_query(call->request, "after"));
    }
    const struct executor *executor = app_executor_after(app, *last_id), *last = NULL;
    for (; executor && !piece_is_full(call, out); executor = next_executor(executor)) {
        if (!profile_is_head(executor->profile) && (!states || states & 1U << executor->state)) {
            if (limit && (call->list.count++ == limit || page_is_full(call, out)))
                break;
            put_executor(out, executor, caller_sees_logs(&call->caller));
        }
        last = executor;
    }
    if (last)
        text_set(last_id, last->id);
    if (call->list.goes_on)
        return true;
    end_array(out);
    put_text_or_null(out, "next", executor ? *last_id : NULL);
    end_object(out);
    return true;
}
