/* What was decided, as lines of JSON. A line is written as its decision is made, and published once
 * that is stored: to the decision log, and to a ring of the latest for /v1/events. */
#pragma once

#include "host/decision_log.h"
#include "host/host.h"

enum { JOURNAL_KEPT_MAX = 16384 };

struct entry {
    struct link link;
    int kind;            /* a decision_kind, or DECISION_KINDS for another */
    bool logged;         /* it belongs in the decision log */
    const char *app;     /* "" if it concerns none */
    const char *tenant;  /* NULL unless it concerns a tenant's app */
    const char *line;    /* with no newline */
    const char *message; /* for the server's log; or "" */
    size_t size;
};

struct journal {
    struct observer observer;
    struct host *host;
    struct decision_log log;
    struct list pending;
    size_t pending_bytes, kept_bytes;
    struct entry *kept[JOURNAL_KEPT_MAX];
    int64_t first_id, next_id; /* ids rise across restarts too, since they start from the clock */
    uint64_t decisions[DECISION_KINDS], lost;
};

/* On zeroed memory. Observers that are added later find each pass's entries published. */
void journal_start(struct journal *journal, struct host *host);

/* Once the loop has ended. */
void journal_clear(struct journal *journal);

/* For an id from first_id up to, but not including, next_id. */
const struct entry *journal_entry(const struct journal *journal, int64_t id);

/* What the engine does not record itself. A NULL fact was deleted. */
void journal_fact(struct journal *journal, const char *name, const struct fact *fact,
                  const char *by);
void journal_running(struct journal *journal, const struct app *app, int from, int to);
