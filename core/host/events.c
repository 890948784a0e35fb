/* The event log: turns each decision into a line of JSON, and publishes the lines of a pass once it
 * is stored. If the commit fails they are dropped, so nobody hears of what did not happen. */
#include <inttypes.h>

#include "base/json/writer.h"
#include "base/text_table.h"
#include "codec/answer.h"
#include "host/internal.h"

enum {
    PENDING_BYTES_MAX = 512 << 20, /* of one pass; half of it for events about single executors */
    KEPT_BYTES_DEFAULT = 32 << 20,
    MESSAGE_SIZE = 1024,
    RESTORED_MAX = 1000, /* of one tenant */
};

/* The `kind` of an event that is none of the engine's decisions. */
enum { KIND_OTHER = DECISION_KINDS, KIND_STREAM_ONLY };

/* An event and its strings, in one allocation of `size` bytes. */
struct event_record {
    struct event event;
    struct link link; /* in `pending` */
    struct event_lane *lane;
    int kind;
    const char *message; /* for the server's log; or "" */
    size_t size;
    char strings[];
};

/* ---- Writing an event ---- */

/* `app` may be NULL. The caller adds its own members, and then calls end_event(). */
static GString *begin_event(struct event_log *log, int64_t at_ms, const char *kind,
                            const struct app *app)
{
    GString *out = g_string_truncate(log->line, 0);
    put_integer(g_string_append(out, "id: "), NULL, log->next_id);
    put_object(g_string_append(out, "\ndata: "), NULL);
    put_time(out, "time", at_ms);
    put_text(out, "kind", kind);
    put_text(out, "revision", log->host->config->revision);
    if (app)
        put_text(out, "app", app->id);
    if (app && app->observed)
        put_boolean(out, "observed", true);
    return out;
}

/* Copies the text to *at, and moves *at past it. */
static const char *pack(char **at, const char *text)
{
    const char *start = *at;
    *at = stpcpy(*at, text) + 1;
    return start;
}

/* With `log->line` as its frame. */
static struct event_record *record_create(struct event_log *log, int64_t id, int kind,
                                          const struct app *app, bool is_of_executor,
                                          const char *message)
{
    const char *app_id = app ? app->id : "", *user = app ? text_or_empty(app->user) : "";
    struct event_lane *lane = event_lane_of(log, app ? app->tenant : NULL, is_of_executor);
    size_t size = sizeof(struct event_record) + strlen(app_id) + strlen(user) + log->line->len +
                  strlen(message) + 4;
    struct event_record *record = g_malloc(size);
    char *at = record->strings;
    *record = (struct event_record){.lane = lane, .kind = kind, .size = size};
    record->event.id = id;
    record->event.app = pack(&at, app_id);
    record->event.user = pack(&at, user);
    record->event.frame = pack(&at, log->line->str);
    record->event.frame_size = log->line->len;
    record->message = pack(&at, message);
    return record;
}

static void end_event(struct event_log *log, int kind, const struct app *app,
                      const struct executor *executor, const char *message)
{
    end_object(log->line);
    g_string_append(log->line, "\n\n");
    int64_t id = log->next_id++;
    struct event_record *record = record_create(log, id, kind, app, executor != NULL, message);
    if (kind < DECISION_KINDS)
        log->pending_decisions[kind]++;
    if (log->pending_bytes + record->size >
        (executor ? PENDING_BYTES_MAX / 2 : PENDING_BYTES_MAX)) {
        log->pending_unlogged += kind != KIND_STREAM_ONLY;
        event_note_dropped(log, record->lane, id);
        g_free(record);
        return;
    }
    list_append(&log->pending, &record->link);
    log->pending_bytes += record->size;
}

/* Adds the event to its app's history, with the members that it has so far. */
static void add_to_history(struct event_log *log, const struct app *app, enum topic topic)
{
    GString *out = log->line;
    end_object(out);
    const char *line = strchr(out->str, '{');
    history_add(&log->host->history, app, topic, log->next_id, line,
                (size_t)(out->str + out->len - line));
    g_string_truncate(out, out->len - 1);
}

void put_past_event(GString *out, const struct past_event *event)
{
    g_string_append_printf(out, "id: %" PRId64 "\ndata: %s\n\n", event->id, event->line);
}

static void put_subject(GString *out, const struct profile *profile,
                        const struct executor *executor)
{
    if (profile)
        put_text(out, "profile", profile->id);
    if (executor)
        put_text(out, "executor", executor->id);
}

/* ---- The kinds of event ---- */

/* All that `damper simulate` needs to register the app again. */
static void put_registration(GString *out, const struct app *app)
{
    put_app_identity(out, app);
    put_text_or_null(out, "queue", app->asked_queue);
    put_text_or_null(out, "pool", app->asked_pool);
    put_head_shape(out, app);
    put_object(out, "profiles");
    app_each_profile (profile, app) {
        put_object(out, profile->id);
        put_profile_shape(out, profile);
        if (profile->pod)
            put_json(out, "pod", profile->pod);
        end_object(out);
    }
    end_object(out);
}

/* The server's log tells of an app's life and its troubles. Changes of counts would flood it. */
static const char *log_message(const struct decision *decision, char out[MESSAGE_SIZE])
{
    static const bool quiet[DECISION_KINDS] = {
        [DECISION_ADMITTED] = true, [DECISION_DEMAND] = true, [DECISION_TARGET] = true,
        [DECISION_GRANT] = true,    [DECISION_DRAIN] = true,  [DECISION_RECLAIM] = true,
        [DECISION_OBSERVED] = true,
    };
    if (quiet[decision->kind])
        return "";
    const char *by = text_equal(decision->by, "damper") ? "" : text_or_empty(decision->by);
    return text_format(out, MESSAGE_SIZE, "app %s: %s%s%s%s%s", decision->app->id,
                       decision_names[decision->kind], *by ? " by " : "", by,
                       *decision->reason ? ": " : "", decision->reason);
}

static enum topic topic_of(const struct decision *decision)
{
    switch (decision->kind) {
    case DECISION_REGISTERED:
    case DECISION_ADMITTED:
    case DECISION_REJECTED:
    case DECISION_FINISHED:
        return TOPIC_ACTS;
    case DECISION_HOLD:
    case DECISION_RESUME:
        return decision->owner == HOLD_OPERATOR ? TOPIC_ACTS : TOPIC_OWN_HOLDS;
    case DECISION_DEMAND:
        return text_equal(decision->reason, source_names[SOURCE_OVERRIDE]) ? TOPIC_ACTS
                                                                           : TOPIC_COUNTS;
    case DECISION_TARGET:
    case DECISION_GRANT:
    case DECISION_OBSERVED:
        return TOPIC_COUNTS;
    default:
        return decision->executor ? TOPIC_EXECUTORS : TOPIC_TROUBLE;
    }
}

static void on_decision(void *log, const struct decision *decision)
{
    const struct app *app = decision->app;
    char message[MESSAGE_SIZE];
    GString *out = begin_event(log, decision->at_ms, decision_names[decision->kind], app);
    put_subject(out, decision->profile, decision->executor);
    if (decision->from != NO_COUNT || decision->to != NO_COUNT) {
        put_count(out, "from", decision->from);
        put_count(out, "to", decision->to);
    }
    put_text(out, "by", decision->by);
    put_text(out, "reason", decision->reason);
    if (decision->kind == DECISION_ADMITTED)
        put_text(out, "queue", app->queue);
    if (decision->kind == DECISION_HOLD || decision->kind == DECISION_RESUME) {
        put_text(out, "owner", hold_owner_names[decision->owner]);
        put_boolean(out, "force", app->holds[decision->owner].force);
    }
    add_to_history(log, app, topic_of(decision));
    if (decision->kind == DECISION_REGISTERED)
        put_registration(out, app);
    end_event(log, (int)decision->kind, app, decision->executor, log_message(decision, message));
}

static void on_dry_run(void *context, const struct opinion *opinion)
{
    struct event_log *log = context;
    GString *out = begin_event(log, engine_now(log->host->engine), "dry_run", opinion->app);
    put_subject(out, opinion->profile, opinion->executor);
    put_text(out, "policy", opinion->policy);
    put_text(out, "hook", opinion->hook);
    put_text(out, "answer", opinion->answer);
    put_text_or_null(out, "error", opinion->error);
    if (opinion->app && app_is_attached(opinion->app))
        add_to_history(log, opinion->app, TOPIC_COUNTS);
    end_event(log, KIND_OTHER, opinion->app, opinion->executor, "");
}

void host_record_fact(struct host *host, const char *name, const char *by)
{
    const struct fact *fact = engine_fact(host->engine, name);
    GString *out = begin_event(&host->events, engine_now(host->engine), "fact", NULL);
    put_text(out, "name", name);
    put_json(out, "value", fact ? fact->value : "null");
    put_time(out, "expires", fact ? fact->expires_ms : 0);
    put_text(out, "by", by);
    end_event(&host->events, KIND_OTHER, NULL, NULL, "");
}

void event_log_running(struct event_log *log, const struct app *app, int from, int to, int draining)
{
    GString *out = begin_event(log, engine_now(log->host->engine), "running", app);
    put_integer(out, "from", from);
    put_integer(out, "to", to);
    put_integer(out, "draining", draining);
    end_event(log, KIND_STREAM_ONLY, app, NULL, "");
}

static void on_reloaded(struct observer *observer, G_GNUC_UNUSED const struct config *before)
{
    struct event_log *log = container_of(observer, struct event_log, observer);
    GString *out = begin_event(log, host_now_ms(), "reload", NULL);
    put_reload_summary(out, host_last_reload(log->host));
    end_event(log, KIND_OTHER, NULL, NULL, "");
}

/* ---- Publishing ---- */

struct event_ids host_event_ids(const struct host *host)
{
    return host->events.ids;
}

void event_log_restore(struct event_log *log, struct past_event *const *events, size_t count)
{
    log->next_id = MAX(log->next_id, count ? events[count - 1]->id + 1 : 0);
    if (log->has_restored)
        return;
    log->has_restored = true;
    /* This server may have started long before the last leader did. */
    log->ids.first = log->ids.next = log->next_id = MAX(log->next_id, host_now_ms() * 1000);

    g_autoptr(GHashTable) counts = text_table_create(NULL, NULL); /* by tenant */
    g_autoptr(GPtrArray) latest = g_ptr_array_new();
    for (size_t i = count; i-- > 0;) {
        char *tenant = (char *)text_or_empty(events[i]->timeline->app->tenant);
        int later = GPOINTER_TO_INT(g_hash_table_lookup(counts, tenant));
        if (later == RESTORED_MAX)
            continue;
        g_hash_table_insert(counts, tenant, GINT_TO_POINTER(later + 1));
        g_ptr_array_add(latest, events[i]);
    }
    for (guint i = latest->len; i-- > 0;) {
        const struct past_event *past = latest->pdata[i];
        put_past_event(g_string_truncate(log->line, 0), past);
        g_autofree struct event_record *record =
            record_create(log, past->id, KIND_STREAM_ONLY, past->timeline->app,
                          past->topic == TOPIC_EXECUTORS, "");
        kept_events_add(log, record->lane, &record->event);
    }
}

static void publish(struct event_log *log, struct event_record *record, size_t kept_bytes_max)
{
    const struct event *event = &record->event;
    bool is_trouble = record->kind == DECISION_FAILURE || record->kind == DECISION_WARNING;
    if (*record->message)
        log_write(is_trouble ? LOG_WARN : LOG_INFO, "%s", record->message);
    if (record->kind != KIND_STREAM_ONLY) {
        const char *line = strchr(event->frame, '{'), *end = event->frame + event->frame_size - 2;
        decision_log_add(log->host, line, (size_t)(end - line));
    }
    kept_events_add(log, record->lane, event);
    kept_events_trim(log, kept_bytes_max);
    g_free(record);
}

static void on_state_dropped(struct observer *observer)
{
    struct event_log *log = container_of(observer, struct event_log, observer);
    for (struct link *link; (link = list_shift(&log->pending));)
        g_free(container_of(link, struct event_record, link));
    log->pending_bytes = log->pending_unlogged = 0;
    memset(log->pending_decisions, 0, sizeof log->pending_decisions);
}

static void on_pass_stored(struct observer *observer)
{
    struct event_log *log = container_of(observer, struct event_log, observer);
    struct host_stats *stats = &log->host->stats;
    int64_t kept_bytes_max =
        option_integer(log->host->config->values, "max_events_size", KEPT_BYTES_DEFAULT);
    for (struct link *link; (link = list_shift(&log->pending));)
        publish(log, container_of(link, struct event_record, link), (size_t)kept_bytes_max);
    for (int kind = 0; kind < DECISION_KINDS; kind++)
        stats->decisions[kind] += log->pending_decisions[kind];
    stats->lost_events += log->pending_unlogged;
    log->ids.next = log->next_id;
    on_state_dropped(observer); /* nothing is pending now */
    decision_log_flush(log->host);
}

static void on_state_loaded(struct observer *observer)
{
    struct event_log *log = container_of(observer, struct event_log, observer);
    engine_set_recorder(log->host->engine, on_decision, log);
    chain_on_dry_run(log->host->policies, on_dry_run, log);
}

void event_log_start(struct event_log *log, struct host *host)
{
    log->host = host;
    log->line = g_string_new("");
    kept_events_start(log);
    log->ids.first = log->ids.next = log->next_id = host->stats.started_ms * 1000;
    log->observer = (struct observer){.state_loaded = on_state_loaded,
                                      .pass_stored = on_pass_stored,
                                      .state_dropped = on_state_dropped,
                                      .reloaded = on_reloaded};
    host_observe(host, &log->observer);
}

void event_log_clear(struct event_log *log)
{
    if (!log->line) /* it was never started */
        return;
    on_state_dropped(&log->observer);
    kept_events_clear(log);
    g_string_free(log->line, true);
}
