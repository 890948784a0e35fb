/* The summary as a table for a terminal: a line for each queue and config. */
#include <ctype.h>
#include <string.h>

#include "base/os/table.h"
#include "base/text.h"
#include "offline/simulate/summary.h"

static void add_headings(struct table *table, const struct summary *summary)
{
    char headings[256];
    text_format(headings, sizeof headings, "Queue%s", summary->count > 1 ? "|Config" : "");
    for (int f = 0; f < FIGURES; f++) {
        size_t length = strlen(headings);
        if (summary_has_column(summary, f))
            text_format(headings + length, sizeof headings - length, "|>%s",
                        figure_styles[f].title);
    }
    for (char *at = headings; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    table_columns(table, headings);
}

static void add_queue(struct table *table, const struct summary *summary, const char *queue)
{
    const char *title = queue_title(queue);
    for (size_t i = 0; i < summary->count; i++) {
        const struct row *row = outcome_row(&summary->outcomes[i], queue);
        if (!row)
            continue;
        table_text(table, title);
        if (summary->count > 1)
            table_cell(table, STYLE_DIM, "%s", summary->outcomes[i].name);
        for (int f = 0; f < FIGURES; f++)
            if (summary_has_column(summary, f))
                table_text(table, figure_format(f, row->figures[f]).text);
        title = "";
    }
}

static void print_notes(const struct notes *notes)
{
    for (const struct remark *note = notes->items; note < notes->items + notes->count; note++)
        terminal_line(stdout, STYLE_WARN, "  %lld x %s", (long long)note->count, note->text);
}

bool summary_print_table(const struct summary *summary)
{
    struct table table = {0};
    add_headings(&table, summary);
    size_t cursor = 0;
    for (const char *queue; (queue = summary_next_queue(summary, &cursor));)
        add_queue(&table, summary, queue);
    if (!table_print(&table))
        return false;

    terminal_line(stdout, STYLE_PLAIN, "%s", "");
    terminal_line(stdout, STYLE_DIM, "The traces start at %s UTC.",
                  moment_format(summary->outcomes[0].start_ms).text);
    print_notes(&summary->workload->notes);
    for (size_t i = 0; i < summary->count; i++) {
        const struct outcome *outcome = &summary->outcomes[i];
        terminal_line(stdout, STYLE_DIM, "Under %s they take %s, with a tick of %s.", outcome->name,
                      span_format((double)(outcome->end_ms - outcome->start_ms) / SECOND_MS).text,
                      duration_format(outcome->tick_ms).text);
        print_notes(&outcome->notes);
    }
    return true;
}
