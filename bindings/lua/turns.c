#include "bindings/lua/turns.h"

#include "base/text.h"
#include "base/text_table.h"
#include "base/units.h"
#include "bindings/lua/sandbox/state.h"

#define SLICE_NS (20 * MS_NS)      /* of a pass, for each tenant */
#define SAVINGS_NS (10000 * MS_NS) /* a tenant can save up the policy_time of this long */
#define REST_NS (100 * MS_NS)      /* the least that it then waits, so that its apps share a pass */
#define SLOW_TURN_NS MS_NS
#define LONGEST_TURN_MS 500

/* An app in line. */
struct ticket {
    char *id;
    struct link in_line, in_news;
};

struct tenant_turns {
    int64_t policy_ms;        /* 0 for no limit */
    const char *limit_reason; /* interned, since apps point to it */
    int64_t repaid_ns;        /* when it will have earned back all the time that it has used */
    int64_t rests_until_ns;
    int64_t pass, pass_ns; /* the last pass in which it used time, and how much */

    GHashTable *tickets;        /* by app id */
    struct list line;           /* the oldest first */
    struct list news;           /* those of them to which something has happened, the latest last */
    bool took_oldest, was_slow; /* in its last turn */
    struct link waiting;
};

static int64_t clock_ns(void)
{
    return sandbox_clock_ns(CLOCK_MONOTONIC);
}

/* ---- Tenants ---- */

static void free_ticket(void *item)
{
    struct ticket *ticket = item;
    list_remove(&ticket->in_line);
    list_remove(&ticket->in_news);
    g_free(ticket->id);
    g_free(ticket);
}

static void free_tenant(void *item)
{
    struct tenant_turns *tenant = item;
    g_hash_table_unref(tenant->tickets);
    list_remove(&tenant->waiting);
    g_free(tenant);
}

void turns_clear(struct turns *turns)
{
    g_clear_pointer(&turns->tenants, g_hash_table_unref);
    *turns = (struct turns){.number = turns->number};
}

static struct tenant_turns *find_tenant(const struct turns *turns, const char *name)
{
    return turns->tenants ? g_hash_table_lookup(turns->tenants, text_or_empty(name)) : NULL;
}

/* The admin's apps count as one more tenant, which has a slice and no limit. */
static struct tenant_turns *open_tenant(struct turns *turns, const struct engine *engine,
                                        const struct app *app)
{
    struct tenant_turns *tenant = find_tenant(turns, app->tenant);
    if (tenant)
        return tenant;
    tenant = g_new0(struct tenant_turns, 1);
    tenant->tickets = text_table_create(NULL, free_ticket);
    if (app->tenant) {
        tenant->policy_ms =
            MAX(settings_limits(engine_settings(engine), app->tenant)->policy_ms, 1);
        g_autofree char *reason = g_strdup_printf(
            "tenant %s has used its limits.policy_time of %s a second: wait, or have the limit "
            "raised or the slow policy mended",
            app->tenant, duration_format(tenant->policy_ms).text);
        tenant->limit_reason = g_intern_string(reason);
    }
    if (!turns->tenants)
        turns->tenants = text_table_create(g_free, free_tenant);
    g_hash_table_insert(turns->tenants, g_strdup(text_or_empty(app->tenant)), tenant);
    return tenant;
}

static bool is_resting(const struct tenant_turns *tenant)
{
    return tenant->rests_until_ns && clock_ns() < tenant->rests_until_ns;
}

static bool has_time(const struct turns *turns, const struct tenant_turns *tenant)
{
    return (tenant->pass != turns->pass || tenant->pass_ns < SLICE_NS) && !is_resting(tenant);
}

/* ---- Lines ---- */

static void join_line(struct turns *turns, struct tenant_turns *tenant, const struct app *app,
                      bool is_routine)
{
    struct ticket *ticket = g_hash_table_lookup(tenant->tickets, app->id);
    if (!ticket) {
        ticket = g_new0(struct ticket, 1);
        ticket->id = g_strdup(app->id);
        g_hash_table_insert(tenant->tickets, ticket->id, ticket);
        list_append(&tenant->line, &ticket->in_line);
        list_append(&turns->waiting, &tenant->waiting);
    }
    if (!is_routine) {
        list_remove(&ticket->in_news);
        list_append(&tenant->news, &ticket->in_news);
    }
}

static void leave_line(struct tenant_turns *tenant, const char *id)
{
    g_hash_table_remove(tenant->tickets, id);
    if (!tenant->line.count)
        list_remove(&tenant->waiting);
}

void turns_forget(struct turns *turns, const struct app *app)
{
    struct tenant_turns *tenant = find_tenant(turns, app->tenant);
    if (tenant)
        leave_line(tenant, app->id);
}

size_t turns_count_in_line(const struct turns *turns, const char *tenant)
{
    const struct tenant_turns *found = find_tenant(turns, tenant);
    return found ? found->line.count : 0;
}

/* A line keeps its order while it moves quickly. Behind slow apps every other turn goes to the
 * latest news, so that a good app need not wait for all the bad ones that came before it. */
static const struct ticket *choose_ticket(struct tenant_turns *tenant)
{
    tenant->took_oldest = !(tenant->took_oldest && tenant->was_slow && tenant->news.count);
    return tenant->took_oldest ? container_of(tenant->line.first, struct ticket, in_line)
                               : container_of(tenant->news.last, struct ticket, in_news);
}

struct app *turns_next(struct turns *turns, const struct engine *engine)
{
    list_each (tenant, &turns->waiting, struct tenant_turns, waiting) {
        while (tenant->line.count && has_time(turns, tenant)) {
            const struct ticket *ticket = choose_ticket(tenant);
            struct app *app = engine_app(engine, ticket->id);
            leave_line(tenant, ticket->id);
            turns->called = app;
            if (app)
                return app;
        }
    }
    turns->called = NULL;
    turns->pass++;
    return NULL;
}

int64_t turns_wait_ms(const struct turns *turns)
{
    if (!turns->waiting.count)
        return -1;
    int64_t first_ns = INT64_MAX;
    list_each (tenant, &turns->waiting, struct tenant_turns, waiting)
        first_ns = MIN(first_ns, tenant->rests_until_ns);
    int64_t wait_ns = first_ns - clock_ns();
    return wait_ns > 0 ? wait_ns / MS_NS + 1 : 0;
}

/* ---- Turns ---- */

static void begin_turn(struct turns *turns, struct tenant_turns *tenant, bool decides)
{
    turns->number++;
    turns->tenant = tenant;
    turns->decides = decides;
    turns->spent_ns = 0;
}

/* Questions that decide nothing leave half of the savings to the tenant's real apps. */
static const char *take_for_query(struct turns *turns, struct tenant_turns *tenant)
{
    if (tenant->repaid_ns - clock_ns() > SAVINGS_NS / 2)
        return tenant->limit_reason;
    begin_turn(turns, tenant, false);
    return NULL;
}

const char *turns_take(struct turns *turns, const struct engine *engine, const struct app *app,
                       bool is_routine)
{
    struct tenant_turns *tenant = open_tenant(turns, engine, app);
    if (!app_is_attached(app))
        return take_for_query(turns, tenant);
    if (app == turns->called || (!tenant->line.count && has_time(turns, tenant))) {
        begin_turn(turns, tenant, true);
        return NULL;
    }
    join_line(turns, tenant, app, is_routine);
    /* A tenant at its limit rests and works by turns, and the reason should not change with it. */
    bool is_at_limit = tenant->repaid_ns - clock_ns() > SAVINGS_NS - 2 * REST_NS;
    return is_at_limit ? tenant->limit_reason : "it is in line for the policies";
}

const char *turns_take_to_explain(struct turns *turns, const struct engine *engine,
                                  const struct app *app)
{
    return turns->number ? take_for_query(turns, open_tenant(turns, engine, app)) : NULL;
}

/* ---- Calls ----
 * A tenant is charged processor time, so that a busy machine makes no app wait. That clock is a
 * system call, so it is read once a millisecond at most, and counts only for longer calls. */

int64_t turns_begin_call(struct turns *turns)
{
    int64_t now_ns = clock_ns();
    if (now_ns - turns->mark_ns > MS_NS) {
        turns->mark_ns = now_ns;
        turns->mark_cpu_ns = sandbox_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    }
    return now_ns;
}

static void charge(struct turns *turns, struct tenant_turns *tenant, int64_t ns, int64_t now_ns)
{
    turns->spent_ns += ns;
    if (turns->decides) {
        tenant->pass_ns = (tenant->pass == turns->pass ? tenant->pass_ns : 0) + ns;
        tenant->pass = turns->pass;
        tenant->was_slow = turns->spent_ns > SLOW_TURN_NS;
    }
    if (!tenant->policy_ms)
        return;
    tenant->repaid_ns = MAX(tenant->repaid_ns, now_ns) + ns * SECOND_MS / tenant->policy_ms;
    if (tenant->repaid_ns - now_ns > SAVINGS_NS)
        tenant->rests_until_ns = tenant->repaid_ns - SAVINGS_NS + REST_NS;
}

int64_t turns_end_call(struct turns *turns, int64_t began_ns)
{
    int64_t now_ns = clock_ns(), ns = now_ns - began_ns;
    if (ns > MS_NS) {
        int64_t cpu_ns = sandbox_clock_ns(CLOCK_THREAD_CPUTIME_ID) - turns->mark_cpu_ns;
        ns = MIN(ns, cpu_ns);
    }
    if (turns->tenant)
        charge(turns, turns->tenant, ns, now_ns);
    return ns;
}

bool turns_check_length(struct turns *turns, struct error *error)
{
    if (turns->spent_ns <= LONGEST_TURN_MS * MS_NS)
        return true;
    turns->spent_ns = 0;
    return fail(error, ERROR_INVALID,
                "stopped after %s for one app; do less for each profile or executor",
                duration_format(LONGEST_TURN_MS).text);
}
