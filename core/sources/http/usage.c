/* GET /v1/usage: resource-hours by queue, user or app. The engine's meter has a series for each
 * of those, so this only selects series, and reads each between two times. */
#include <math.h>

#include "base/units.h"
#include "sources/http/internal.h"

enum { PAGE_ROWS_MAX = 10000 };

enum grouping { BY_QUEUE, BY_USER, BY_APP, GROUPINGS };

static const char *const grouping_names[GROUPINGS] = {"queue", "user", "app"};

struct usage_query {
    const struct caller *caller;
    const struct engine *engine;
    enum grouping by;
    const char *queue, *user, *after; /* each may be NULL */
    int64_t since_ms, until_ms;
};

/* "2026-03-01", or "2026-03-01T08:00:00" and then "Z" or an offset. */
static bool parse_date(const char *text, int64_t *ms)
{
    g_autofree char *whole = g_strconcat(text, strchr(text, 'T') ? "" : "T00:00:00Z", NULL);
    g_autoptr(GDateTime) date = g_date_time_new_from_iso8601(whole, NULL);
    if (date)
        *ms = g_date_time_to_unix(date) * SECOND_MS;
    return date;
}

static bool read_time(const struct api_call *call, const char *name, int64_t *ms,
                      struct error *error)
{
    const char *text = http_request_query(call->request, name);
    if (!text)
        return true;
    char *end;
    double seconds = g_ascii_strtod(text, &end);
    int64_t ago_ms;
    if (*text && !*end && seconds >= 0 && seconds < 1e11)
        *ms = llround(seconds * SECOND_MS);
    else if (duration_parse(text, &ago_ms, error))
        *ms = engine_now(host_engine(call->host)) - ago_ms;
    else if (!parse_date(text, ms))
        return fail(error, ERROR_INVALID,
                    "%s: \"%s\" is not seconds since 1970, a time such as 2026-03-01 or "
                    "2026-03-01T08:00:00Z, or a duration ago such as 7d",
                    name, text);
    return true;
}

static bool read_query(const struct api_call *call, struct usage_query *query, struct error *error)
{
    const struct engine *engine = host_engine(call->host);
    int64_t now_ms = engine_now(engine);
    *query = (struct usage_query){
        .caller = &call->caller,
        .engine = engine,
        .by = BY_QUEUE,
        .queue = http_request_query(call->request, "queue"),
        .user = http_request_query(call->request, "user"),
        .after = http_request_query(call->request, "after"),
        .since_ms = now_ms - engine_settings(engine)->timing.usage_retention_ms,
        .until_ms = now_ms,
    };
    const char *by = http_request_query(call->request, "by");
    while (by && !text_equal(by, grouping_names[query->by]))
        if (++query->by == GROUPINGS)
            return fail(error, ERROR_INVALID, "by: \"%s\" is not one of queue, user, app", by);
    if (!read_time(call, "since", &query->since_ms, error) ||
        !read_time(call, "until", &query->until_ms, error))
        return false;
    if (http_request_query(call->request, "since") && query->since_ms > query->until_ms)
        return fail(error, ERROR_INVALID, "since must not be after until, which defaults to now");
    query->until_ms = MIN(query->until_ms, now_ms);
    bool shows_users = query->by == BY_USER || (query->by == BY_QUEUE && query->user);
    if (shows_users && call->caller.role == ROLE_TENANT)
        return fail(
            error, ERROR_FORBIDDEN,
            "users' totals can span tenants: ask by=app, or with an admin's or viewer's token");
    return true;
}

/* Besides each app's series there is one for each queue, and one for each user in each queue. */
static bool is_asked_for(const struct usage_query *query, const struct series *series)
{
    bool in_queue = !query->queue || !*query->queue ||
                    queue_name_within(text_or_empty(series->queue), query->queue);
    bool of_user = !query->user || text_equal(series->user, query->user);
    if (query->by == BY_APP) {
        if (!series->app || !in_queue || !of_user)
            return false;
        const struct app *app = engine_app(query->engine, series->app);
        return caller_sees(query->caller, app ? app->tenant : NULL);
    }
    if (query->by == BY_USER)
        return series->user && of_user && text_equal(series->queue, query->queue);
    return series->queue && in_queue && text_equal(series->user, query->user) &&
           caller_sees_queue(query->caller, query->engine, series->queue);
}

/* False for a series with no use in that time, which gets no row. */
static bool put_row(GString *out, const struct usage_query *query, const struct series *series)
{
    struct hours hours = series_between(series, query->since_ms, query->until_ms);
    if (hours.of[RESOURCE_CPU] + hours.of[RESOURCE_MEMORY] + hours.of[RESOURCE_GPU] <= 0)
        return false;
    put_object(out, NULL);
    put_text_or_null(out, "queue", series->queue);
    put_text_or_null(out, "user", series->user);
    put_text_or_null(out, "app", series->app);
    put_number(out, "cpu_hours", hours.of[RESOURCE_CPU]);
    put_number(out, "memory_gib_hours", hours.of[RESOURCE_MEMORY]);
    put_number(out, "gpu_hours", hours.of[RESOURCE_GPU]);
    end_object(out);
    return true;
}

/* The series are sorted by app, with those of no app first. */
static int compare_app(const void *app, const struct node *node)
{
    return strcmp(app, text_or_empty(container_of(node, struct series, by_key)->app));
}

/* Returns the app to go on after, or NULL. */
static const char *put_rows(GString *out, const struct usage_query *query)
{
    const struct tree *all = engine_series(query->engine);
    bool by_app = query->by == BY_APP;
    const struct node *node =
        by_app ? tree_after(all, text_or_empty(query->after), compare_app) : tree_first(all);
    for (size_t rows = 0; node && out->len < ANSWER_SIZE_MAX; node = tree_next(node)) {
        const struct series *series = container_of(node, struct series, by_key);
        if (series->app && !by_app)
            break;
        if (is_asked_for(query, series) && put_row(out, query, series) && by_app &&
            ++rows == PAGE_ROWS_MAX)
            return series->app;
    }
    return NULL;
}

bool answer_usage(struct api_call *call, GString *out, struct error *error)
{
    struct usage_query query;
    if (!read_query(call, &query, error))
        return false;
    put_object(out, NULL);
    put_text(out, "by", grouping_names[query.by]);
    put_number(out, "since", (double)query.since_ms / SECOND_MS);
    put_number(out, "until", (double)query.until_ms / SECOND_MS);
    put_array(out, "usage");
    const char *next = put_rows(out, &query);
    end_array(out);
    put_text_or_null(out, "next", next);
    end_object(out);
    return true;
}
