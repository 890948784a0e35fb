/* The summary as a table for a terminal: a line for each queue and config. */
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "cli/terminal.h"
#include "simulate/summary.h"
#include "util/text.h"

/* 0 for a column that is not shown. */
struct widths {
    int queue, config, figures[FIGURES];
};

static void widen(int *width, const char *text)
{
    if (terminal_text_width(text) > *width)
        *width = terminal_text_width(text);
}

static struct widths measure(const struct summary *summary)
{
    struct widths widths = {.queue = (int)strlen("QUEUE")};
    for (size_t i = 0; i < summary->count; i++) {
        const struct outcome *outcome = &summary->outcomes[i];
        if (summary->count > 1) {
            widen(&widths.config, "CONFIG");
            widen(&widths.config, outcome->name);
        }
        for (const struct row *row = outcome->rows; row < outcome->rows + outcome->row_count;
             row++) {
            widen(&widths.queue, queue_title(row->name));
            for (int f = 0; f < FIGURES; f++) {
                if (!summary_has_column(summary, f))
                    continue;
                widen(&widths.figures[f], figure_styles[f].title);
                widen(&widths.figures[f], figure_format(f, row->figures[f]).text);
            }
        }
    }
    return widths;
}

static void print_left(FILE *stream, enum style style, const char *text, int width)
{
    if (width == 0)
        return;
    terminal_write(stream, style, text);
    (void)fprintf(stream, "%*s", width - terminal_text_width(text) + 2, "");
}

/* Without a row it prints the titles. */
static void print_figures(FILE *stream, const struct widths *widths, const struct row *row)
{
    for (int f = 0; f < FIGURES; f++) {
        if (widths->figures[f] == 0)
            continue;
        char cell[64];
        text_format(cell, sizeof cell, "%*s", widths->figures[f] + (f > 0 ? 2 : 0),
                    row ? figure_format(f, row->figures[f]).text : figure_styles[f].title);
        for (char *at = cell; !row && *at; at++)
            *at = (char)toupper((unsigned char)*at);
        terminal_write(stream, row ? STYLE_PLAIN : STYLE_BOLD, cell);
    }
    (void)fputc('\n', stream);
}

static void print_queue(const struct summary *summary, const char *queue,
                        const struct widths *widths, FILE *stream)
{
    const char *title = queue_title(queue);
    for (size_t i = 0; i < summary->count; i++) {
        const struct row *row = outcome_row(&summary->outcomes[i], queue);
        if (!row)
            continue;
        print_left(stream, STYLE_PLAIN, title, widths->queue);
        print_left(stream, STYLE_DIM, summary->outcomes[i].name, widths->config);
        print_figures(stream, widths, row);
        title = "";
    }
}

static void print_notes(FILE *stream, const struct notes *notes)
{
    for (const struct note *note = notes->items; note < notes->items + notes->count; note++)
        terminal_line(stream, STYLE_WARN, "  %lld x %s", (long long)note->count, note->text);
}

void summary_print_table(const struct summary *summary, FILE *stream)
{
    struct widths widths = measure(summary);
    print_left(stream, STYLE_BOLD, "QUEUE", widths.queue);
    print_left(stream, STYLE_BOLD, "CONFIG", widths.config);
    print_figures(stream, &widths, NULL);
    size_t cursor = 0;
    for (const char *queue; (queue = summary_next_queue(summary, &cursor));)
        print_queue(summary, queue, &widths, stream);

    terminal_line(stream, STYLE_PLAIN, "%s", "");
    terminal_line(stream, STYLE_DIM, "The traces start at %s UTC.",
                  moment_format(summary->outcomes[0].start_ms).text);
    print_notes(stream, &summary->workload->notes);
    for (size_t i = 0; i < summary->count; i++) {
        const struct outcome *outcome = &summary->outcomes[i];
        terminal_line(stream, STYLE_DIM, "Under %s they take %s, with a tick of %s.", outcome->name,
                      span_format((double)(outcome->end_ms - outcome->start_ms) / SECOND_MS).text,
                      duration_format(outcome->tick_ms).text);
        print_notes(stream, &outcome->notes);
    }
}
