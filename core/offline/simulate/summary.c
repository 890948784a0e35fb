/* The names and formats of the figures, and the order of the queues. */
#include "offline/simulate/summary.h"

#include <math.h>
#include <time.h>

#include "base/text.h"

const struct figure_style figure_styles[FIGURES] = {
    [FIGURE_APPS] = {"apps", "Apps", UNIT_COUNT, false},
    [FIGURE_FINISHED] = {"finished", NULL, UNIT_COUNT, false},
    [FIGURE_REJECTED] = {"rejected", "Rejected", UNIT_COUNT, true},
    [FIGURE_UNFINISHED] = {"unfinished", "Unfinished", UNIT_COUNT, true},
    [FIGURE_WAIT] = {"wait_mean", "Wait", UNIT_SECONDS, false},
    {"wait_p50", NULL, UNIT_SECONDS, false},
    {"wait_p95", "Wait p95", UNIT_SECONDS, false},
    {"wait_max", NULL, UNIT_SECONDS, false},
    [FIGURE_RUN] = {"run_mean", "Run", UNIT_SECONDS, false},
    {"run_p50", NULL, UNIT_SECONDS, false},
    {"run_p95", "Run p95", UNIT_SECONDS, false},
    {"run_max", NULL, UNIT_SECONDS, false},
    [FIGURE_HOURS] = {"cpu_hours", "Core-hours", UNIT_HOURS, false},
    {"memory_gib_hours", NULL, UNIT_HOURS, false},
    {"gpu_hours", NULL, UNIT_HOURS, false},
    [FIGURE_UTILISATION] = {"cpu_utilisation", "CPU", UNIT_SHARE, false},
    {"memory_utilisation", "Memory", UNIT_SHARE, true},
    {"gpu_utilisation", "GPU", UNIT_SHARE, true},
    [FIGURE_FAIRNESS] = {"fairness", "Fairness", UNIT_INDEX, false},
    [FIGURE_RECLAIMED] = {"reclaimed", "Reclaimed", UNIT_COUNT, false},
    [FIGURE_KILLED] = {"killed", "Killed", UNIT_COUNT, true},
    [FIGURE_HOLDS] = {"holds", "Holds", UNIT_COUNT, true},
};

struct unit_text span_format(double seconds)
{
    struct unit_text out;
    long long whole = llround(seconds);
    if (whole < 60)
        text_format(out.text, sizeof out.text, "%llds", whole);
    else if (whole < 3600)
        text_format(out.text, sizeof out.text, "%lldm%02llds", whole / 60, whole % 60);
    else if (whole < 86400)
        text_format(out.text, sizeof out.text, "%lldh%02lldm", whole / 3600, whole / 60 % 60);
    else
        text_format(out.text, sizeof out.text, "%lldd%02lldh", whole / 86400, whole / 3600 % 24);
    return out;
}

struct unit_text figure_format(enum figure figure, double value)
{
    struct unit_text out = {"-"};
    if (isnan(value))
        return out;
    switch (figure_styles[figure].unit) {
    case UNIT_SECONDS:
        return span_format(value);
    case UNIT_SHARE:
        text_format(out.text, sizeof out.text, "%.0f%%", value * 100);
        break;
    case UNIT_INDEX:
        text_format(out.text, sizeof out.text, "%.2f", value);
        break;
    case UNIT_HOURS:
        text_format(out.text, sizeof out.text, "%.*f", value < 100 ? 1 : 0, value);
        break;
    case UNIT_COUNT:
        text_format(out.text, sizeof out.text, "%.0f", value);
    }
    return out;
}

struct unit_text moment_format(int64_t at_ms)
{
    struct unit_text out = {""};
    struct tm parts;
    if (gmtime_r(&(time_t){at_ms / SECOND_MS}, &parts))
        (void)strftime(out.text, sizeof out.text, "%Y-%m-%d %H:%M", &parts);
    return out;
}

bool summary_is_above_zero(const struct summary *summary, const char *queue, enum figure figure)
{
    for (size_t i = 0; i < summary->count; i++) {
        const struct row *row = outcome_row(&summary->outcomes[i], queue);
        if (row && row->figures[figure] > 0)
            return true;
    }
    return false;
}

bool summary_has_column(const struct summary *summary, enum figure figure)
{
    const struct figure_style *style = &figure_styles[figure];
    return style->title && (!style->optional || summary_is_above_zero(summary, "", figure));
}

const char *summary_next_queue(const struct summary *summary, size_t *cursor)
{
    const struct outcome *first = &summary->outcomes[0], *second = &summary->outcomes[1];
    size_t total = first->row_count + second->row_count;
    while (*cursor < total) {
        size_t at = (*cursor)++;
        bool in_first = at < first->row_count;
        const char *name = (in_first ? first->rows[at] : second->rows[at - first->row_count]).name;
        if (name && (in_first || !outcome_row(first, name)) &&
            summary_is_above_zero(summary, name, FIGURE_APPS))
            return name;
    }
    return (*cursor)++ == total ? "" : NULL;
}

const char *queue_title(const char *queue)
{
    return queue && *queue ? queue : "(all)";
}
