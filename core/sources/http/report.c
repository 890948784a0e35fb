/* GET /v1/report: what observed apps used, and what the config would have done to them. The meter
 * has a series for each such app and for each of its findings, and this sums them. It walks them in
 * pieces, and writes the sums with the last. */
#include "base/text_table.h"
#include "base/units.h"
#include "host/pod_cache.h"
#include "sources/http/internal.h"

enum { TOP_APPS = 20 };

/* A tenant's pods choose their labels, so its further teams share rows. */
enum { TENANT_TEAMS_MAX = 200 };
#define OTHER_TEAMS "(other)"

struct sum {
    int64_t apps;
    struct hours hours;
};

/* The use of one team in one queue, one finding about that, or one app. */
struct report_row {
    char *tenant, *queue, *team;
    char *app, *name;
    enum finding_kind finding; /* for an app, its largest */
    char *by, *reason;
    struct sum used, affected;
};

struct report_sums {
    struct report_row total;
    GHashTable *use, *findings; /* of rows, by the texts that tell them apart */
    GHashTable *teams;          /* for each tenant, the set of those that have rows of their own */
    GPtrArray *apps;            /* the most affected first */
    bool has_limits;            /* among the findings */
};

/* ---- Rows ---- */

static void row_free(void *item)
{
    struct report_row *row = item;
    char *texts[] = {row->tenant, row->queue, row->team, row->app, row->name, row->by, row->reason};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_free(texts[i]);
    g_free(row);
}

/* `use` is an app's series of FINDING_OBSERVED, and `finding` another of its series or NULL. */
static struct report_row *row_create(const struct series *use, const char *team,
                                     const struct series *finding)
{
    struct report_row *row = g_new0(struct report_row, 1);
    text_set(&row->tenant, use->tenant);
    text_set(&row->queue, use->queue);
    text_set(&row->team, team);
    if (finding) {
        row->finding = finding->finding;
        text_set(&row->by, finding->by);
        text_set(&row->reason, finding->reason);
    }
    return row;
}

static struct report_row *row_for(GHashTable *rows, const struct series *use, const char *team,
                                  const struct series *finding)
{
    g_autofree char *key = g_strjoin(
        "\n", text_or_empty(use->tenant), text_or_empty(use->queue), text_or_empty(team),
        finding ? finding_names[finding->finding] : NULL, finding ? finding->by : NULL, NULL);
    struct report_row *row = g_hash_table_lookup(rows, key);
    if (!row) {
        row = row_create(use, team, finding);
        g_hash_table_insert(rows, g_steal_pointer(&key), row);
    }
    return row;
}

static bool is_nothing(const struct hours *hours)
{
    return hours->of[RESOURCE_CPU] + hours->of[RESOURCE_MEMORY] + hours->of[RESOURCE_GPU] <= 0;
}

static void sum_add(struct sum *sum, const struct hours *hours)
{
    sum->apps += !is_nothing(hours);
    hours_add(&sum->hours, *hours);
}

/* The most core-hours first: those that are affected, and then those that were used. */
static int compare_rows(const void *a, const void *b)
{
    const struct report_row *x = a, *y = b;
    int order = COMPARE(y->affected.hours.of[RESOURCE_CPU], x->affected.hours.of[RESOURCE_CPU]);
    return order ? order : COMPARE(y->used.hours.of[RESOURCE_CPU], x->used.hours.of[RESOURCE_CPU]);
}

/* ---- Summing ---- */

static struct report_sums *sums_create(void)
{
    struct report_sums *sums = g_new0(struct report_sums, 1);
    sums->use = text_table_create(g_free, row_free);
    sums->findings = text_table_create(g_free, row_free);
    sums->teams = text_table_create(g_free, (GDestroyNotify)g_hash_table_unref);
    sums->apps = g_ptr_array_new_with_free_func(row_free);
    return sums;
}

static void sums_free(void *item)
{
    struct report_sums *sums = item;
    g_hash_table_unref(sums->use);
    g_hash_table_unref(sums->findings);
    g_hash_table_unref(sums->teams);
    g_ptr_array_unref(sums->apps);
    g_free(sums);
}

static const char *team_of(struct report_sums *sums, const struct series *use)
{
    if (!use->team)
        return NULL;
    GHashTable *teams = g_hash_table_lookup(sums->teams, text_or_empty(use->tenant));
    if (!teams) {
        teams = text_table_create(g_free, NULL);
        g_hash_table_insert(sums->teams, g_strdup(text_or_empty(use->tenant)), teams);
    }
    if (g_hash_table_size(teams) < TENANT_TEAMS_MAX)
        g_hash_table_add(teams, g_strdup(use->team));
    return g_hash_table_contains(teams, use->team) ? use->team : OTHER_TEAMS;
}

static void rank_app(GPtrArray *top, struct report_row *app)
{
    guint place = top->len;
    while (place > 0 && compare_rows(app, top->pdata[place - 1]) < 0)
        place--;
    g_ptr_array_insert(top, (int)place, app);
    if (top->len > TOP_APPS)
        g_ptr_array_remove_index(top, TOP_APPS);
}

static const struct series *next_series(const struct series *series)
{
    return owner_of(tree_next(&series->by_key), struct series, by_key);
}

static struct hours in_period(const struct api_call *call, const struct series *series)
{
    return series_between(series, call->list.since_ms, call->list.until_ms);
}

/* The app's findings follow its use among the series. No pod is under two at once, so they add. */
static void add_app(const struct api_call *call, struct report_sums *sums, const struct series *use)
{
    struct hours used = in_period(call, use);
    if (is_nothing(&used))
        return;
    const char *team = team_of(sums, use);
    const struct series *largest = NULL;
    struct sum affected = {0};
    double most = -1;
    for (const struct series *finding = next_series(use);
         finding && text_equal(finding->app, use->app); finding = next_series(finding)) {
        struct hours hours = in_period(call, finding);
        if (is_nothing(&hours))
            continue;
        sum_add(&row_for(sums->findings, use, team, finding)->affected, &hours);
        sums->has_limits |= finding->finding == FINDING_LIMITED;
        sum_add(&affected, &hours);
        if (hours.of[RESOURCE_CPU] > most) {
            most = hours.of[RESOURCE_CPU];
            largest = finding;
        }
    }
    struct report_row *app = largest ? row_create(use, team, largest) : NULL;
    struct report_row *rows[] = {&sums->total, row_for(sums->use, use, team, NULL), app, NULL};
    for (struct report_row **row = rows; *row; row++) {
        sum_add(&(*row)->used, &used);
        sum_add(&(*row)->affected, &affected.hours);
    }
    if (!app)
        return;
    text_set(&app->app, use->app);
    text_set(&app->name, use->name);
    rank_app(sums->apps, app);
}

static bool is_asked_tenant(const struct api_call *call, const char *tenant)
{
    const char *asked = http_request_query(call->request, "tenant");
    return caller_sees(&call->caller, tenant) && (!asked || text_equal(asked, tenant));
}

/* Goes on after the app in the cursor, until the piece is full. */
static void add_apps(struct api_call *call, const GString *out, struct report_sums *sums)
{
    const char *queue = text_or_empty(http_request_query(call->request, "queue"));
    const struct usage_key last = {.app = call->list.cursor[0], .finding = FINDING_KINDS};
    const char *visited = NULL;
    for (const struct series *series = engine_series_after(host_engine(call->host), last); series;
         series = next_series(series)) {
        if (!text_equal(series->app, visited) && piece_is_full(call, out))
            break;
        visited = series->app;
        if (series->finding == FINDING_OBSERVED && is_asked_tenant(call, series->tenant) &&
            (!*queue || queue_name_within(text_or_empty(series->queue), queue)))
            add_app(call, sums, series);
    }
    if (visited)
        text_set(&call->list.cursor[0], visited);
}

/* ---- What the reader must know ---- */

static bool is_observing(const struct engine *engine)
{
    const struct settings *settings = engine_settings(engine);
    for (size_t i = 0; i < settings->allocator_count; i++)
        if (settings->allocators[i].can.is_passive)
            return true;
    return false;
}

/* The meter forgets ended apps before it forgets their queues' totals. A gated app's user is its
 * tenant. */
static double forgotten_cpu_hours(const struct api_call *call, const struct report_sums *sums)
{
    const char *tenant =
        *call->caller.tenant ? call->caller.tenant : http_request_query(call->request, "tenant");
    const struct usage_key key = {.queue = http_request_query(call->request, "queue"),
                                  .user = tenant,
                                  .tenant = tenant,
                                  .finding = FINDING_OBSERVED};
    const struct series *series = engine_find_series(host_engine(call->host), key);
    double all =
        series && is_asked_tenant(call, tenant) ? in_period(call, series).of[RESOURCE_CPU] : 0;
    double missing = all - sums->total.used.hours.of[RESOURCE_CPU];
    return missing > all / 100 && missing > 0.01 ? missing : 0;
}

static size_t count_gated_pods(const struct api_call *call)
{
    size_t count = 0;
    tree_each (pod, &host_pod_cache(call->host)->pods, struct cached_pod, by_uid.node)
        count += pod->is_gated && is_asked_tenant(call, pod->tenant);
    return count;
}

static void put_notes(GString *out, const struct api_call *call, const struct report_sums *sums)
{
    char note[512];
    bool observes = is_observing(host_engine(call->host));
    size_t gated = observes ? count_gated_pods(call) : 0;
    double forgotten = forgotten_cpu_hours(call, sums);
    put_array(out, "notes");
    if (!observes)
        put_text(out, NULL,
                 "This server is not in observe mode, and the report covers only apps that were "
                 "observed. \"damper usage\" has all use.");
    if (gated)
        put_text(out, NULL,
                 text_format(note, sizeof note,
                             "%zu pod%s at the gate, which observe mode never lifts: take "
                             "damper.dev/grant out of spec.schedulingGates, or delete the pod.",
                             gated, gated == 1 ? " waits" : "s wait"));
    if (forgotten > 0)
        put_text(out, NULL,
                 text_format(note, sizeof note,
                             "%.1f core-hours are left out, since the meter no longer has their "
                             "apps: ask for a shorter period.",
                             forgotten));
    if (sums->total.affected.apps)
        put_text(out, NULL,
                 "Affected hours are not savings. They ran beyond what the config allows, and "
                 "under it a capped, held or delayed job would have run longer or later. \"damper "
                 "simulate\" estimates by how much.");
    if (sums->has_limits)
        put_text(out, NULL,
                 "Over a limit, the newest apps count as those that would have gone without. "
                 "Enforced, the room is shared fairly instead.");
    end_array(out);
}

/* ---- The answer ---- */

static void put_sum(GString *out, const char *key, const struct sum *sum)
{
    put_object(out, key);
    put_integer(out, "apps", sum->apps);
    put_number(out, "cpu_hours", sum->hours.of[RESOURCE_CPU]);
    put_number(out, "memory_gib_hours", sum->hours.of[RESOURCE_MEMORY]);
    put_number(out, "gpu_hours", sum->hours.of[RESOURCE_GPU]);
    end_object(out);
}

static void put_row(void *item, void *out)
{
    const struct report_row *row = item;
    put_object(out, NULL);
    if (row->app) {
        put_text(out, "app", row->app);
        put_text(out, "name", row->name);
    }
    put_text_or_null(out, "tenant", row->tenant);
    put_text_or_null(out, "queue", row->queue);
    put_text_or_null(out, "team", row->team);
    if (row->finding) {
        put_text(out, "finding", finding_names[row->finding]);
        put_text(out, "by", row->by);
        put_text(out, "reason", row->reason);
    }
    if (row->used.apps)
        put_sum(out, "used", &row->used);
    put_sum(out, "affected", &row->affected);
    end_object(out);
}

/* Rows with equal hours go by their keys, so that every server gives the same order. */
static int compare_row_keys(const void *a, const void *b, void *rows)
{
    int order = compare_rows(g_hash_table_lookup(rows, a), g_hash_table_lookup(rows, b));
    return order ? order : strcmp(a, b);
}

static void put_rows(GString *out, const char *key, GHashTable *rows)
{
    g_autoptr(GList) keys =
        g_list_sort_with_data(g_hash_table_get_keys(rows), compare_row_keys, rows);
    put_array(out, key);
    for (const GList *item = keys; item; item = item->next)
        put_row(g_hash_table_lookup(rows, item->data), out);
    end_array(out);
}

/* The meter is exact at quarter hours and now, so the period is widened to those. */
static bool read_period(struct api_call *call, struct error *error)
{
    int64_t now_ms = engine_now(host_engine(call->host));
    int64_t until_ms = now_ms;
    if (!query_time(call, "until", &until_ms, error))
        return false;
    int64_t since_ms = MIN(until_ms, now_ms) - 7 * DAY_MS;
    if (!query_time(call, "since", &since_ms, error))
        return false;
    if (since_ms > MIN(until_ms, now_ms))
        return fail(error, ERROR_INVALID, "since must not be after until, which defaults to now");
    call->list.since_ms = MAX(since_ms, 0) / QUARTER_MS * QUARTER_MS;
    call->list.until_ms =
        MIN((MAX(until_ms, 0) + QUARTER_MS - 1) / QUARTER_MS * QUARTER_MS, now_ms);
    return true;
}

bool answer_report(struct api_call *call, GString *out, struct error *error)
{
    if (!call->list.has_begun) {
        if (!read_period(call, error))
            return false;
        put_object(out, NULL);
        put_number(out, "since", (double)call->list.since_ms / SECOND_MS);
        put_number(out, "until", (double)call->list.until_ms / SECOND_MS);
        call->input.value = sums_create();
        call->input.free = sums_free;
        text_set(&call->list.cursor[0], " "); /* it sorts before every app's id */
    }
    struct report_sums *sums = call->input.value;
    add_apps(call, out, sums);
    if (call->list.goes_on)
        return true;
    put_sum(out, "used", &sums->total.used);
    put_sum(out, "affected", &sums->total.affected);
    put_rows(out, "teams", sums->use);
    put_rows(out, "findings", sums->findings);
    put_array(out, "apps");
    g_ptr_array_foreach(sums->apps, put_row, out);
    end_array(out);
    put_notes(out, call, sums);
    end_object(out);
    return true;
}
