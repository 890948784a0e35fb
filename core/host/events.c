/* The event log: turns each decision into a line of JSON, and publishes the lines of a pass once it
 * is stored. If the commit fails they are dropped, so nobody hears of what did not happen. */
#include "base/json/writer.h"
#include "codec/answer.h"
#include "host/internal.h"

enum { PENDING_BYTES_MAX = 64 << 20, KEPT_BYTES_MAX = 16 << 20, MESSAGE_SIZE = 1024 };

/* The `kind` of an event that is none of the engine's decisions. */
enum { KIND_OTHER = DECISION_KINDS, KIND_STREAM_ONLY };

/* An event and its strings, in one allocation of `size` bytes. */
struct event_record {
    struct event event;
    struct link link;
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
    put_object(out, NULL);
    put_time(out, "time", at_ms);
    put_text(out, "kind", kind);
    if (app)
        put_text(out, "app", app->id);
    return out;
}

/* Copies the text to *at, and moves *at past it. */
static const char *pack(char **at, const char *text)
{
    const char *start = *at;
    *at = stpcpy(*at, text) + 1;
    return start;
}

static void end_event(struct event_log *log, int kind, const struct app *app, const char *message)
{
    end_object(log->line);
    const char *id = app ? app->id : "", *tenant = app ? app->tenant : NULL;
    size_t size = sizeof(struct event_record) + strlen(id) + strlen(text_or_empty(tenant)) +
                  log->line->len + strlen(message) + 4;
    if (log->pending_bytes + size > PENDING_BYTES_MAX) {
        log->host->stats.lost_events++;
        return;
    }
    struct event_record *record = g_malloc(size);
    char *at = record->strings;
    *record = (struct event_record){.kind = kind, .size = size};
    record->event.app = pack(&at, id);
    record->event.tenant = tenant ? pack(&at, tenant) : NULL;
    record->event.line = pack(&at, log->line->str);
    record->message = pack(&at, message);
    list_append(&log->pending, &record->link);
    log->pending_bytes += size;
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
    put_object(out, "profiles");
    app_each_profile (profile, app) {
        put_object(out, profile->id);
        put_profile_shape(out, profile);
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
    };
    if (quiet[decision->kind])
        return "";
    const char *by = text_equal(decision->by, "damper") ? "" : text_or_empty(decision->by);
    return text_format(out, MESSAGE_SIZE, "app %s: %s%s%s%s%s", decision->app->id,
                       decision_names[decision->kind], *by ? " by " : "", by,
                       *decision->reason ? ": " : "", decision->reason);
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
    if (decision->kind == DECISION_REGISTERED)
        put_registration(out, app);
    if (decision->kind == DECISION_ADMITTED)
        put_text(out, "queue", app->queue);
    if (decision->kind == DECISION_HOLD || decision->kind == DECISION_RESUME) {
        put_text(out, "owner", hold_owner_names[decision->owner]);
        put_boolean(out, "force", app->holds[decision->owner].force);
    }
    end_event(log, (int)decision->kind, app, log_message(decision, message));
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
    end_event(log, KIND_OTHER, opinion->app, "");
}

void host_record_fact(struct host *host, const char *name, const char *by)
{
    const struct fact *fact = engine_fact(host->engine, name);
    GString *out = begin_event(&host->events, engine_now(host->engine), "fact", NULL);
    put_text(out, "name", name);
    put_json(out, "value", fact ? fact->value : "null");
    put_time(out, "expires", fact ? fact->expires_ms : 0);
    put_text(out, "by", by);
    end_event(&host->events, KIND_OTHER, NULL, "");
}

void event_log_running(struct event_log *log, const struct app *app, int from, int to)
{
    GString *out = begin_event(log, engine_now(log->host->engine), "running", app);
    put_integer(out, "from", from);
    put_integer(out, "to", to);
    end_event(log, KIND_STREAM_ONLY, app, "");
}

static void on_reloaded(struct observer *observer, G_GNUC_UNUSED const struct config *before)
{
    struct event_log *log = container_of(observer, struct event_log, observer);
    begin_event(log, host_now_ms(), "reload", NULL);
    end_event(log, KIND_OTHER, NULL, "");
}

/* ---- Publishing ---- */

struct event_ids host_event_ids(const struct host *host)
{
    return host->events.ids;
}

const struct event *host_event(const struct host *host, int64_t id)
{
    return &host->events.kept[id % EVENTS_KEPT_MAX]->event;
}

static void drop_oldest(struct event_log *log)
{
    struct event_record *record = log->kept[log->ids.first++ % EVENTS_KEPT_MAX];
    log->kept_bytes -= record->size;
    g_free(record);
}

static void on_pass_stored(struct observer *observer)
{
    struct event_log *log = container_of(observer, struct event_log, observer);
    for (struct link *link; (link = list_shift(&log->pending));) {
        struct event_record *record = container_of(link, struct event_record, link);
        if (record->kind < DECISION_KINDS)
            log->host->stats.decisions[record->kind]++;
        if (*record->message)
            log_write(record->kind == DECISION_FAILURE ? LOG_WARN : LOG_INFO, "%s",
                      record->message);
        if (record->kind != KIND_STREAM_ONLY)
            decision_log_add(log->host, record->event.line);

        /* The ring is bounded both in events and in bytes. */
        while (log->ids.next - log->ids.first == EVENTS_KEPT_MAX ||
               (log->kept_bytes && log->kept_bytes + record->size > KEPT_BYTES_MAX))
            drop_oldest(log);
        log->kept[log->ids.next++ % EVENTS_KEPT_MAX] = record;
        log->kept_bytes += record->size;
    }
    log->pending_bytes = 0;
    decision_log_flush(log->host);
}

static void on_state_dropped(struct observer *observer)
{
    struct event_log *log = container_of(observer, struct event_log, observer);
    for (struct link *link; (link = list_shift(&log->pending));)
        g_free(container_of(link, struct event_record, link));
    log->pending_bytes = 0;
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
    log->ids.first = log->ids.next = host->stats.started_ms * 1000;
    log->observer = (struct observer){.state_loaded = on_state_loaded,
                                      .pass_stored = on_pass_stored,
                                      .state_dropped = on_state_dropped,
                                      .reloaded = on_reloaded};
    host_observe(host, &log->observer);
}

void event_log_clear(struct event_log *log)
{
    on_state_dropped(&log->observer);
    while (log->ids.first < log->ids.next)
        drop_oldest(log);
    if (log->line)
        g_string_free(log->line, true);
}
