/* A tally has a cell for each combination of tenant, user, label's value and queue that it goes by.
 */
#include "bindings/lua/views/census.h"

#include "base/text.h"
#include "base/text_table.h"

/* Beyond so many, the tally that was used longest ago makes way. */
enum { TALLIES_MAX = 32 };

/* The apps that one question is about. */
struct cell {
    char *key;
    struct cell *parent;                /* of the queue above, or NULL */
    int references;                     /* from the apps and the cells right below it */
    int counts[2][CENSUS_ADMITTED + 1]; /* by whether they are observed, and by state */
};

/* How one app is counted: in its cell, and in all above that. */
struct entry {
    struct cell *cell;
    enum app_state state;
    bool is_admitted, is_observed;
};

struct tally {
    bool by_tenant, by_user, by_queue;
    char *label;         /* or NULL */
    GHashTable *cells;   /* by key */
    GHashTable *entries; /* by app */
};

struct census {
    const struct engine *engine;
    GQueue tallies;      /* the last one used first */
    GHashTable *changed; /* the apps that have to be counted again */
};

/* ---- Cells ---- */

/* Any text may be a user or a label's value, so their lengths keep the parts apart. */
static char *make_key(const struct tally *tally, const char *tenant, const char *user,
                      const char *value, const char *queue)
{
    tenant = tally->by_tenant ? text_or_empty(tenant) : "";
    user = tally->by_user ? text_or_empty(user) : "";
    value = text_or_empty(value);
    return g_strdup_printf("%zu:%s%zu:%s%zu:%s%s", strlen(tenant), tenant, strlen(user), user,
                           strlen(value), value, tally->by_queue ? text_or_empty(queue) : "");
}

static void free_cell(void *item)
{
    struct cell *cell = item;
    g_free(cell->key);
    g_free(cell);
}

/* The key ends with the name of the queue, which begins at `queue_at`. */
static struct cell *open_cell(struct tally *tally, const char *key, size_t queue_at)
{
    struct cell *cell = g_hash_table_lookup(tally->cells, key);
    if (!cell) {
        cell = g_new0(struct cell, 1);
        cell->key = g_strdup(key);
        g_hash_table_insert(tally->cells, cell->key, cell);
        const char *dot = strrchr(key + queue_at, '.');
        g_autofree char *above = dot ? g_strndup(key, (size_t)(dot - key)) : NULL;
        cell->parent = above ? open_cell(tally, above, queue_at) : NULL;
    }
    cell->references++;
    return cell;
}

static void close_cell(struct tally *tally, struct cell *cell)
{
    while (cell && --cell->references == 0) {
        struct cell *parent = cell->parent;
        g_hash_table_remove(tally->cells, cell->key);
        cell = parent;
    }
}

/* ---- One tally ---- */

static void add_to_cells(const struct entry *entry, int amount)
{
    for (struct cell *cell = entry->cell; cell; cell = cell->parent) {
        cell->counts[entry->is_observed][entry->state] += amount;
        cell->counts[entry->is_observed][CENSUS_ADMITTED] += entry->is_admitted ? amount : 0;
    }
}

static void count_out(struct tally *tally, const struct app *app)
{
    const struct entry *entry = g_hash_table_lookup(tally->entries, app);
    if (!entry)
        return;
    add_to_cells(entry, -1);
    close_cell(tally, entry->cell);
    g_hash_table_remove(tally->entries, app);
}

/* An observed app counts as what it would be. An admitted one counts as running while its head
 * waits for room, or a burst of apps with heads would pass any limit on those that run. */
static void count_in(struct tally *tally, const struct app *app)
{
    const char *value = tally->label ? pairs_get(&app->labels, tally->label) : NULL;
    if (app_has_ended(app) || app->verdict == FINDING_REFUSED)
        return;
    struct entry *entry = g_new(struct entry, 1);
    *entry = (struct entry){.state = app_state(app), .is_observed = app->observed};
    entry->is_admitted = app->observed
                             ? app->verdict == FINDING_OBSERVED || app->verdict == FINDING_HELD
                             : app->phase == PHASE_ADMITTED;
    if (entry->state == APP_WAITING || entry->state == APP_RUNNING)
        entry->state = entry->is_admitted ? APP_RUNNING : APP_WAITING;
    if (app->verdict == FINDING_HELD)
        entry->state = APP_HELD;

    g_autofree char *key = make_key(tally, app->tenant, app->user, value, app->queue);
    size_t queue_length = tally->by_queue ? strlen(text_or_empty(app->queue)) : 0;
    entry->cell = open_cell(tally, key, strlen(key) - queue_length);
    add_to_cells(entry, 1);
    g_hash_table_insert(tally->entries, (void *)app, entry);
}

static bool answers(const struct tally *tally, const struct census_query *query)
{
    return tally->by_tenant == (query->tenant != NULL) && tally->by_user == (query->user != NULL) &&
           tally->by_queue == (query->queue != NULL) && g_strcmp0(tally->label, query->label) == 0;
}

static struct tally *tally_create(const struct engine *engine, const struct census_query *query)
{
    struct tally *tally = g_new(struct tally, 1);
    *tally = (struct tally){
        .by_tenant = query->tenant != NULL,
        .by_user = query->user != NULL,
        .by_queue = query->queue != NULL,
        .label = g_strdup(query->label),
        .cells = text_table_create(NULL, free_cell),
        .entries = g_hash_table_new_full(NULL, NULL, NULL, g_free),
    };
    for (const struct app *app = engine_app_after(engine, ""); app; app = engine_next_app(app))
        count_in(tally, app);
    return tally;
}

static void tally_destroy(void *item)
{
    struct tally *tally = item;
    g_hash_table_unref(tally->entries);
    g_hash_table_unref(tally->cells);
    g_free(tally->label);
    g_free(tally);
}

/* ---- The census ---- */

struct census *census_create(const struct engine *engine)
{
    struct census *census = g_new0(struct census, 1);
    census->engine = engine;
    census->changed = g_hash_table_new(NULL, NULL);
    return census;
}

void census_destroy(struct census *census)
{
    if (!census)
        return;
    g_queue_clear_full(&census->tallies, tally_destroy);
    g_hash_table_unref(census->changed);
    g_free(census);
}

/* One that has ended goes at once, since it may be freed before the next question. */
void census_note(struct census *census, const struct app *app)
{
    if (!app_has_ended(app)) {
        g_hash_table_add(census->changed, (void *)app);
        return;
    }
    g_hash_table_remove(census->changed, app);
    for (const GList *link = census->tallies.head; link; link = link->next)
        count_out(link->data, app);
}

static void count_again(void *app, void *same G_GNUC_UNUSED, void *context)
{
    const struct census *census = context;
    for (const GList *link = census->tallies.head; link; link = link->next) {
        count_out(link->data, app);
        count_in(link->data, app);
    }
}

static struct tally *find_tally(struct census *census, const struct census_query *query)
{
    for (GList *link = census->tallies.head; link; link = link->next) {
        if (answers(link->data, query)) {
            g_queue_unlink(&census->tallies, link);
            g_queue_push_head_link(&census->tallies, link);
            return link->data;
        }
    }
    if (census->tallies.length == TALLIES_MAX)
        tally_destroy(g_queue_pop_tail(&census->tallies));
    g_queue_push_head(&census->tallies, tally_create(census->engine, query));
    return g_queue_peek_head(&census->tallies);
}

static bool is_counted(const struct entry *entry, const struct cell *cell,
                       const struct census_query *query)
{
    if (!entry || (entry->is_observed && !query->with_observed))
        return false;
    if (query->state == CENSUS_ADMITTED ? !entry->is_admitted : (int)entry->state != query->state)
        return false;
    for (const struct cell *own = entry->cell; own; own = own->parent)
        if (own == cell)
            return true;
    return false;
}

int census_count(struct census *census, const struct census_query *query)
{
    if (g_hash_table_size(census->changed)) {
        g_hash_table_foreach(census->changed, count_again, census);
        g_hash_table_remove_all(census->changed);
    }
    const struct tally *tally = find_tally(census, query);
    g_autofree char *key = make_key(tally, query->tenant, query->user, query->value, query->queue);
    const struct cell *cell = g_hash_table_lookup(tally->cells, key);
    if (!cell)
        return 0;
    int count = cell->counts[false][query->state];
    count += query->with_observed ? cell->counts[true][query->state] : 0;
    return count - is_counted(g_hash_table_lookup(tally->entries, query->except), cell, query);
}
