/* Turns the decisions of a trial into one row for each profile that changes. */
#include "base/json/writer.h"
#include "base/text_table.h"
#include "offline/trial/internal.h"

/* The decisions about a whole app that a row shows, the gravest first. */
static const enum decision_kind app_decisions[] = {
    DECISION_FINISHED,    DECISION_REJECTED, DECISION_HOLD,    DECISION_SUSPENDED,
    DECISION_UNSUSPENDED, DECISION_RESUME,   DECISION_ADMITTED};

enum { NO_DECISION = G_N_ELEMENTS(app_decisions), HARMFUL_DECISIONS = 4 };

/* Who is behind a change, and why. */
struct cause {
    char *by, *reason;
};

struct row {
    struct app_change *owner;
    const struct profile *profile; /* NULL for an app that has none */
    int target, granted;           /* before */
    int drains;
    struct cause cause; /* of its first drain, else of its target, else of its grant */
    bool has_new_target;
};

struct app_change {
    const struct app *app;
    size_t decision; /* an index into app_decisions, or NO_DECISION */
    struct cause cause;
    size_t row_count;
    struct row rows[];
};

struct change_list {
    GHashTable *apps; /* by id: struct app_change */
};

static void free_app_change(void *item)
{
    struct app_change *change = item;
    for (size_t i = 0; i < change->row_count; i++) {
        g_free(change->rows[i].cause.by);
        g_free(change->rows[i].cause.reason);
    }
    g_free(change->cause.by);
    g_free(change->cause.reason);
    g_free(change);
}

struct change_list *change_list_create(const struct engine *engine)
{
    struct change_list *list = g_new(struct change_list, 1);
    list->apps = text_table_create(g_free, free_app_change);
    for (const struct app *app = engine_app_after(engine, ""); app; app = engine_next_app(app)) {
        if (app_has_ended(app))
            continue;
        size_t count = MAX(app->profile_count, 1);
        struct app_change *change = g_malloc0(sizeof *change + count * sizeof(struct row));
        change->decision = NO_DECISION;
        change->row_count = count;
        change->rows[0].owner = change;
        for (size_t i = 0; i < app->profile_count; i++) {
            const struct profile *profile = app->profiles[i];
            change->rows[i] = (struct row){.owner = change,
                                           .profile = profile,
                                           .target = profile->target,
                                           .granted = profile->granted};
        }
        g_hash_table_insert(list->apps, g_strdup(app->id), change);
    }
    return list;
}

void change_list_free(struct change_list *list)
{
    g_hash_table_unref(list->apps);
    g_free(list);
}

/* ---- Noting decisions ---- */

static void set_cause(struct cause *cause, const struct decision *decision)
{
    text_set(&cause->by, decision->by);
    text_set(&cause->reason, decision->reason);
}

static void note_in_row(struct row *row, const struct decision *decision)
{
    bool drains = decision->kind == DECISION_DRAIN || decision->kind == DECISION_RECLAIM;
    bool sets_target = decision->kind == DECISION_TARGET;
    bool sets_grant = decision->kind == DECISION_GRANT;
    if (!row->drains && (drains || sets_target || (sets_grant && !row->has_new_target)))
        set_cause(&row->cause, decision);
    row->drains += drains;
    row->has_new_target |= sets_target;
}

void change_list_note(struct change_list *list, const struct decision *decision)
{
    struct app_change *change = g_hash_table_lookup(list->apps, decision->app->id);
    if (!change)
        return;
    for (size_t i = 0; i < change->decision; i++) {
        if (decision->kind == app_decisions[i]) {
            change->decision = i;
            set_cause(&change->cause, decision);
        }
    }
    for (size_t i = 0; decision->profile && i < change->row_count; i++)
        if (change->rows[i].profile == decision->profile)
            note_in_row(&change->rows[i], decision);
}

/* ---- Reporting ---- */

static bool has_decision(const struct app_change *change, enum decision_kind kind)
{
    return change->decision != NO_DECISION && app_decisions[change->decision] == kind;
}

static int target_after(const struct row *row)
{
    return row->profile ? row->profile->target : 0;
}

static int granted_after(const struct row *row)
{
    return row->profile ? row->profile->granted : 0;
}

/* Apps that are stopped, then the most drains, then the largest loss. */
static int compare_rows(const void *first, const void *second)
{
    const struct row *a = *(struct row *const *)first, *b = *(struct row *const *)second;
    int order = COMPARE(MIN(a->owner->decision, HARMFUL_DECISIONS),
                        MIN(b->owner->decision, HARMFUL_DECISIONS));
    if (!order)
        order = COMPARE(b->drains, a->drains);
    if (!order)
        order = COMPARE(granted_after(a) - a->granted, granted_after(b) - b->granted);
    return order; /* the sort is stable, so the rest stay in order of id */
}

static void put_pair(GString *out, const char *key, int before, int after)
{
    put_array(out, key);
    put_integer(out, NULL, before);
    put_integer(out, NULL, after);
    end_array(out);
}

/* The engine gives no reason for a rise. */
static const char *reason_of(const struct row *row, const struct cause *cause)
{
    if (cause->reason)
        return cause->reason;
    if (target_after(row) > row->target)
        return "it may have more of what it asks for";
    return granted_after(row) > row->granted ? "there is room for more" : "";
}

static void put_row(GString *out, const struct row *row)
{
    const struct app_change *change = row->owner;
    bool is_decided = change->decision != NO_DECISION;
    bool is_stopped = change->decision < HARMFUL_DECISIONS;
    const struct cause *cause = is_stopped || !row->cause.by ? &change->cause : &row->cause;
    put_object(out, NULL);
    put_text(out, "app", change->app->id);
    put_text_or_null(out, "tenant", change->app->tenant);
    put_text_or_null(out, "profile", row->profile ? row->profile->id : NULL);
    put_pair(out, "target", row->target, target_after(row));
    put_pair(out, "granted", row->granted, granted_after(row));
    put_integer(out, "drains", row->drains);
    put_text_or_null(out, "decision",
                     is_decided ? decision_names[app_decisions[change->decision]] : NULL);
    put_text(out, "by", cause->by);
    put_text(out, "reason", reason_of(row, cause));
    end_object(out);
}

/* Adds the app's rows that show a change. */
static void count_app(struct app_change *change, GPtrArray *rows, struct reload_totals *totals)
{
    size_t count_before = rows->len;
    for (struct row *row = change->rows; row < change->rows + change->row_count; row++) {
        if (row->drains || row->target != target_after(row) || row->granted != granted_after(row))
            g_ptr_array_add(rows, row);
        totals->drains += row->drains;
    }
    if (rows->len == count_before && change->decision != NO_DECISION)
        g_ptr_array_add(rows, change->rows);
    totals->apps += rows->len > count_before;
    totals->holds += has_decision(change, DECISION_HOLD);
    totals->rejections += has_decision(change, DECISION_REJECTED);
    totals->ends += has_decision(change, DECISION_FINISHED);
}

void change_list_report(struct change_list *list, const struct engine *engine,
                        struct reload_report *report)
{
    g_autoptr(GPtrArray) rows = g_ptr_array_new();
    for (const struct app *app = engine_app_after(engine, ""); app; app = engine_next_app(app)) {
        struct app_change *change = g_hash_table_lookup(list->apps, app->id);
        if (!change)
            continue;
        change->app = app;
        count_app(change, rows, &report->totals);
    }
    g_ptr_array_sort(rows, compare_rows);
    size_t listed = MIN(rows->len, CHANGES_LISTED_MAX);
    GString *out = g_string_new("");
    put_array(out, NULL);
    for (size_t i = 0; i < listed; i++)
        put_row(out, rows->pdata[i]);
    end_array(out);
    report->changes = g_string_free(out, false);
    report->omitted = (int64_t)(rows->len - listed);
}
