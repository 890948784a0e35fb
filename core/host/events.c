#include "host/events.h"

#include <stdlib.h>
#include <string.h>

#include "base/json/writer.h"
#include "base/text.h"
#include "codec/answer.h"
#include "host/internal.h"

enum { PENDING_BYTES_MAX = 64 << 20, KEPT_BYTES_MAX = 16 << 20, MESSAGE_SIZE = 1024 };

/* ---- Entries ---- */

static const char *pack(char **at, const char *text)
{
    const char *start = *at;
    *at = stpcpy(*at, text_or_empty(text)) + 1;
    return start;
}

/* Takes the line. `app` may be NULL. */
static struct entry *end_line(struct journal *journal, const struct app *app, struct buffer *line,
                              const char *message)
{
    end_object(line);
    size_t size = sizeof(struct entry) + line->size + strlen(message) + 4;
    size += app ? strlen(app->id) + strlen(text_or_empty(app->tenant)) : 0;
    bool fits = !line->failed && journal->pending_bytes + size <= PENDING_BYTES_MAX;
    struct entry *entry = fits ? malloc(size) : NULL;
    if (entry) {
        char *at = (char *)(entry + 1);
        *entry = (struct entry){.kind = DECISION_KINDS, .logged = true, .size = size};
        entry->app = pack(&at, app ? app->id : "");
        entry->tenant = app && app->tenant ? pack(&at, app->tenant) : NULL;
        entry->line = pack(&at, line->data);
        entry->message = pack(&at, message);
        list_append(&journal->pending, &entry->link);
        journal->pending_bytes += size;
    }
    journal->lost += !entry;
    buffer_clear(line);
    return entry;
}

static struct buffer begin_line(int64_t at_ms, const char *kind, const struct app *app)
{
    struct buffer out = {0};
    put_object(&out, NULL);
    put_time(&out, "time", at_ms);
    put_text(&out, "kind", kind);
    if (app)
        put_text(&out, "app", app->id);
    return out;
}

static void put_subject(struct buffer *out, const struct profile *profile,
                        const struct executor *executor)
{
    if (profile)
        put_text(out, "profile", profile->id);
    if (executor)
        put_text(out, "executor", executor->id);
}

/* ---- What is recorded ---- */

/* All that `damper simulate` needs to register the app again. */
static void put_registration(struct buffer *out, const struct app *app)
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

/* The server's log tells of an app's life and its troubles, and leaves the counts to the journal.
 */
static const char *describe(const struct decision *decision, char out[MESSAGE_SIZE])
{
    static const bool quiet[DECISION_KINDS] = {
        [DECISION_ADMITTED] = true, [DECISION_DEMAND] = true, [DECISION_TARGET] = true,
        [DECISION_GRANT] = true,    [DECISION_DRAIN] = true,  [DECISION_RECLAIM] = true,
    };
    if (quiet[decision->kind])
        return "";
    bool by_damper = text_equal(decision->by, "damper");
    return text_format(out, MESSAGE_SIZE, "app %s: %s%s%s%s%s", decision->app->id,
                       decision_names[decision->kind], by_damper ? "" : " by ",
                       by_damper ? "" : decision->by, *decision->reason ? ": " : "",
                       decision->reason);
}

static void on_decision(void *journal, const struct decision *decision)
{
    const struct app *app = decision->app;
    char message[MESSAGE_SIZE];
    struct buffer out = begin_line(decision->at_ms, decision_names[decision->kind], app);
    put_subject(&out, decision->profile, decision->executor);
    if (decision->from != NO_COUNT || decision->to != NO_COUNT) {
        put_count(&out, "from", decision->from);
        put_count(&out, "to", decision->to);
    }
    put_text(&out, "by", decision->by);
    put_text(&out, "reason", decision->reason);
    if (decision->kind == DECISION_REGISTERED)
        put_registration(&out, app);
    if (decision->kind == DECISION_ADMITTED)
        put_text(&out, "queue", app->queue);
    if (decision->kind == DECISION_HOLD || decision->kind == DECISION_RESUME) {
        put_text(&out, "owner", hold_owner_names[decision->owner]);
        put_boolean(&out, "force", app->holds[decision->owner].force);
    }
    struct entry *entry = end_line(journal, app, &out, describe(decision, message));
    if (entry)
        entry->kind = (int)decision->kind;
}

static void on_dry_run(void *context, const struct opinion *opinion)
{
    struct journal *journal = context;
    struct buffer line = begin_line(engine_now(journal->host->engine), "dry_run", opinion->app);
    put_subject(&line, opinion->profile, opinion->executor);
    put_text(&line, "policy", opinion->policy);
    put_text(&line, "hook", opinion->hook);
    put_text(&line, "answer", opinion->answer);
    put_text_or_null(&line, "error", opinion->error);
    end_line(journal, opinion->app, &line, "");
}

void journal_fact(struct journal *journal, const char *name, const struct fact *fact,
                  const char *by)
{
    struct buffer line = begin_line(engine_now(journal->host->engine), "fact", NULL);
    put_text(&line, "name", name);
    put_json(&line, "value", fact ? fact->value : "null");
    put_time(&line, "expires", fact ? fact->expires_ms : 0);
    put_text(&line, "by", by);
    end_line(journal, NULL, &line, "");
}

void journal_running(struct journal *journal, const struct app *app, int from, int to)
{
    struct buffer line = begin_line(engine_now(journal->host->engine), "running", app);
    put_integer(&line, "from", from);
    put_integer(&line, "to", to);
    struct entry *entry = end_line(journal, app, &line, "");
    if (entry)
        entry->logged = false;
}

static void on_reloaded(struct observer *observer, const struct config *before)
{
    (void)before;
    struct journal *journal = container_of(observer, struct journal, observer);
    struct buffer line = begin_line(host_now_ms(), "reload", NULL);
    end_line(journal, NULL, &line, "");
}

/* ---- Publishing ---- */

const struct entry *journal_entry(const struct journal *journal, int64_t id)
{
    return journal->kept[id % JOURNAL_KEPT_MAX];
}

static void drop_oldest(struct journal *journal)
{
    struct entry *entry = journal->kept[journal->first_id++ % JOURNAL_KEPT_MAX];
    journal->kept_bytes -= entry->size;
    g_free(entry);
}

static void keep(struct journal *journal, struct entry *entry)
{
    while (journal->next_id - journal->first_id == JOURNAL_KEPT_MAX ||
           (journal->kept_bytes && journal->kept_bytes + entry->size > KEPT_BYTES_MAX))
        drop_oldest(journal);
    journal->kept[journal->next_id++ % JOURNAL_KEPT_MAX] = entry;
    journal->kept_bytes += entry->size;
}

static void on_pass_stored(struct observer *observer)
{
    struct journal *journal = container_of(observer, struct journal, observer);
    for (struct link *link; (link = list_shift(&journal->pending));) {
        struct entry *entry = container_of(link, struct entry, link);
        if (entry->kind < DECISION_KINDS)
            journal->decisions[entry->kind]++;
        if (*entry->message)
            log_write(entry->kind == DECISION_FAILURE ? LOG_WARN : LOG_INFO, "%s", entry->message);
        if (entry->logged)
            decision_log_add(&journal->log, entry->line);
        keep(journal, entry);
    }
    journal->pending_bytes = 0;
    decision_log_flush(&journal->log);
}

static void on_state_dropped(struct observer *observer)
{
    struct journal *journal = container_of(observer, struct journal, observer);
    for (struct link *link; (link = list_shift(&journal->pending));)
        g_free(container_of(link, struct entry, link));
    journal->pending_bytes = 0;
}

static void on_state_loaded(struct observer *observer)
{
    struct journal *journal = container_of(observer, struct journal, observer);
    engine_set_recorder(journal->host->engine, on_decision, journal);
    chain_on_dry_run(journal->host->setup.chain, on_dry_run, journal);
}

void journal_start(struct journal *journal, struct host *host)
{
    journal->host = journal->log.host = host;
    journal->first_id = journal->next_id = host->stats.started_ms * 1000;
    journal->observer = (struct observer){.state_loaded = on_state_loaded,
                                          .pass_stored = on_pass_stored,
                                          .state_dropped = on_state_dropped,
                                          .reloaded = on_reloaded};
    host_observe(host, &journal->observer);
}

void journal_clear(struct journal *journal)
{
    on_state_dropped(&journal->observer);
    while (journal->first_id < journal->next_id)
        drop_oldest(journal);
}
