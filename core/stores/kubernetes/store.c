/* The Kubernetes store as the host sees it. Each load begins a term, with a journal of its own. */
#include "base/text_table.h"
#include "stores/kubernetes/internal.h"

enum {
    CHUNK_SIZE_DEFAULT = 256 << 10, /* a chunk's JSON is written and parsed on the loop */
    CONFLICTS_MAX = 3,
    GIVE_UP_POLL_MS = 10,
    HISTORY_WAIT_MS = 3000,
};

struct kube_path own_path(const struct kube_store *store, const char *plural, const char *name)
{
    return kube_path(CORE_API, kube_namespace(store->kube), plural, name);
}

void store_describe_failure(const char *action, const char *name, const struct kube_reply *reply,
                            struct error *error)
{
    if (reply->status == 403 && !strstr(reply->message, "quota"))
        error_set(error, ERROR_FORBIDDEN, "cannot %s %s: %s (the Helm chart has the rights)",
                  action, name, reply->message);
    else
        error_set(error, ERROR_UNAVAILABLE, "cannot %s %s: %s", action, name, reply->message);
}

void store_describe_missing(struct kube_store *store, const char *name, const char *sign,
                            struct error *error)
{
    store->base.is_missing = true;
    text_copy(store->base.sign, sizeof store->base.sign, sign);
    text_copy(store->missing, sizeof store->missing, name);
    error_set(error, ERROR_NOT_FOUND, "%s is missing", name);
}

static void end_term(struct kube_store *store)
{
    g_clear_pointer(&store->journal, journal_close);
}

void store_broken(struct kube_store *store, const struct error *error)
{
    end_term(store);
    store_outdated(store->host, error->message);
}

/* ---- Loading ---- */

static void begin_term(struct kube_store *store)
{
    end_term(store);
    store->journal = journal_create(store);
    load_start(store);
}

void store_loaded(struct kube_store *store, const struct error *error)
{
    struct journal *journal = store->journal;
    struct error outcome = error ? *error : (struct error){0};
    /* The last write of the leader before may well land between the read and the fence. */
    if (journal->failure.kind == ERROR_CONFLICT) {
        if (++store->conflicts < CONFLICTS_MAX) {
            begin_term(store);
            return;
        }
        outcome.kind = ERROR_UNAVAILABLE;
    }
    store->engine = NULL;
    g_clear_pointer(&store->late_apps, g_free);
    if (error) {
        end_term(store);
    } else {
        g_clear_pointer(&journal->load, load_destroy);
        journal->is_serving = true;
        journal->unmigrated = unmigrated_start(journal);
        garbage_sweep(journal);
    }
    store_done(store->host, error ? &outcome : NULL);
}

static void kube_store_load(struct store *base, struct engine *engine)
{
    struct kube_store *store = store_of(base);
    store->engine = engine;
    store->conflicts = 0;
    begin_term(store);
}

/* Work on a thread cannot be given up, since it uses the engine. It ends soon enough. */
static void give_up_load(void *context)
{
    struct kube_store *store = context;
    if (!store->engine)
        return;
    if (store->journal->scope.working)
        scope_after(&store->journal->scope, GIVE_UP_POLL_MS, give_up_load, store);
    else
        store_loaded(store, &(struct error){ERROR_UNAVAILABLE, "the server is stopping"});
}

/* ---- Committing ---- */

static bool kube_store_admit(struct store *base, const char *tenant, size_t size,
                             struct error *error)
{
    return budget_admit(&store_of(base)->budget, tenant, size, error);
}

static int64_t kube_store_pause_ms(struct store *base)
{
    struct journal *journal = store_of(base)->journal;
    return journal ? journal_pause_ms(journal) : 0;
}

static bool write_changes(void *context, GString *changes, G_GNUC_UNUSED struct error *error)
{
    struct kube_store *store = context;
    records_write_changes(changes, store->changes, store->shares);
    records_write_history(changes, host_history_rows(store->host), host_engine(store->host),
                          store->shares);
    g_string_append(changes, store->note_changes->str);
    store->text_size = changes->len;
    return true;
}

/* A tenant pays for its share of the text, at the rate at which the whole was compressed. */
static void charge_tenants(struct kube_store *store, const struct segment *segment)
{
    GHashTableIter shares;
    void *tenant, *share;
    size_t text_size = MAX(segment_text_size(segment), store->text_size);
    g_hash_table_iter_init(&shares, store->shares);
    while (g_hash_table_iter_next(&shares, &tenant, &share))
        budget_charge(&store->budget, tenant,
                      GPOINTER_TO_SIZE(share) * segment->size / MAX(text_size, 1));
}

static void on_committed(void *context, const struct error *error)
{
    struct kube_store *store = context;
    if (error)
        end_term(store);
    else
        charge_tenants(store, store->journal->commit.result);
    g_hash_table_remove_all(store->shares);
    store->changes = NULL;
    store_done(store->host, error);
}

/* Nobody waits for the answer to a commit of history alone, so it must not hold up a stop. */
static void give_up_history(void *context)
{
    struct kube_store *store = context;
    if (!store->changes || !changes_are_empty(store->changes))
        return;
    if (store->journal->commit.step == COMMIT_PACKING)
        scope_after(&store->journal->scope, GIVE_UP_POLL_MS, give_up_history, store);
    else
        on_committed(store, &(struct error){ERROR_UNAVAILABLE, "the server is stopping"});
}

/* The host never commits between store_broken() and the next load. */
static void kube_store_commit(struct store *base, const struct changes *changes)
{
    struct kube_store *store = store_of(base);
    const char *key;
    json_t *note;
    g_string_truncate(store->note_changes, 0);
    json_object_foreach (base->changed_notes, key, note)
        records_write_note(store->note_changes, key, note);
    json_object_clear(base->changed_notes);
    store->changes = changes;
    journal_commit(store->journal, write_changes, on_committed, store);
    if (host_is_stopping(store->host))
        scope_after(&store->journal->scope, HISTORY_WAIT_MS, give_up_history, store);
}

static void kube_store_interrupt(struct store *base)
{
    struct kube_store *store = store_of(base);
    store->conflicts = CONFLICTS_MAX;
    if (store->engine)
        scope_after(&store->journal->scope, 0, give_up_load, store);
    else if (store->changes)
        scope_after(&store->journal->scope, HISTORY_WAIT_MS, give_up_history, store);
}

/* ---- Opening and closing ---- */

static struct store *kube_store_open(struct host *host, G_GNUC_UNUSED struct error *error)
{
    const json_t *options = config_value(host_config(host), "kubernetes", NULL);
    int64_t demand_interval_ms = option_integer(options, "demand_interval", SECOND_MS);
    int64_t chunk_size = option_integer(options, "chunk_size", CHUNK_SIZE_DEFAULT);
    struct kube_store *store = g_new0(struct kube_store, 1);
    store->base.demand_interval_ms = demand_interval_ms;
    store->base.changed_notes = json_object();
    store->note_changes = g_string_new("");
    store->host = host;
    store->kube = host_kube(host);
    store->chunk_size = (size_t)chunk_size;
    store->shares = text_table_create(NULL, NULL);
    budget_init(&store->budget, host_loop(host));
    return &store->base;
}

/* A merge may still be working on a thread, but it uses only its journal. */
static void kube_store_close(struct store *base)
{
    struct kube_store *store = store_of(base);
    end_term(store);
    budget_clear(&store->budget);
    g_hash_table_unref(store->shares);
    json_decref(base->notes);
    json_decref(base->changed_notes);
    g_string_free(store->note_changes, true);
    g_free(store->late_apps);
    g_free(store);
}

const struct store_type kubernetes_store = {
    .name = "kubernetes",
    .in_kubernetes = true,
    .open = kube_store_open,
    .load = kube_store_load,
    .describe_loss = instance_describe_loss,
    .admit = kube_store_admit,
    .pause_ms = kube_store_pause_ms,
    .commit = kube_store_commit,
    .interrupt = kube_store_interrupt,
    .close = kube_store_close,
};
