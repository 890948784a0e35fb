/* One or two outcomes of the same workload, side by side: as a table, as JSON and as a page. */
#pragma once

#include "base/buffer.h"
#include "base/units.h"
#include "offline/simulate/outcome.h"

enum { OUTCOMES_MAX = 2 };

struct summary {
    const struct workload *workload;
    struct outcome outcomes[OUTCOMES_MAX];
    size_t count;
};

/* On standard output. False for want of memory. */
bool summary_print_table(const struct summary *summary);

/* These two leave a failure in the buffer's `failed`. */
void summary_write_json(const struct summary *summary, struct buffer *out);
void summary_write_html(const struct summary *summary, struct buffer *out);

/* ---- What the three share ---- */

struct figure_style {
    const char *key;   /* in JSON */
    const char *title; /* of its column; NULL for none */
    enum { UNIT_COUNT, UNIT_SECONDS, UNIT_HOURS, UNIT_SHARE, UNIT_INDEX } unit;
    bool optional; /* it has a column only if it is ever above 0 */
};

extern const struct figure_style figure_styles[FIGURES];

/* "-" for NAN. */
struct unit_text figure_format(enum figure figure, double value);

/* Its two largest units: "3h05m". */
struct unit_text span_format(double seconds);

/* "2026-03-01 09:30", in UTC. */
struct unit_text moment_format(int64_t at_ms);

/* In any outcome. */
bool summary_is_above_zero(const struct summary *summary, const char *queue, enum figure figure);

bool summary_has_column(const struct summary *summary, enum figure figure);

/* Goes through the queues that had apps in any outcome, and last the whole cluster, whose name is
 * "". Start with *cursor at 0; NULL is the end. */
const char *summary_next_queue(const struct summary *summary, size_t *cursor);

/* The queue's name, or "(all)". */
const char *queue_title(const char *queue);
