/* The summary as one page, with no script and nothing to fetch. */
#include "base/embedded.h"
#include "offline/simulate/chart.h"

static void put_head(struct buffer *out)
{
    buffer_printf(out,
                  "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'>"
                  "<meta name='viewport' content='width=device-width, initial-scale=1'>"
                  "<meta http-equiv='Content-Security-Policy' "
                  "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
                  "<title>Damper simulation</title>\n<style>\n%s</style></head>\n",
                  embedded_find("core/offline/simulate/page.css")->data);
}

static void put_config(struct buffer *out, const struct summary *summary, size_t index)
{
    buffer_printf(out, "<span class='config run%zu'>", index);
    html_put_text(out, summary->outcomes[index].name);
    buffer_append_text(out, "</span>");
}

static void put_notes(struct buffer *out, const struct notes *notes)
{
    for (const struct remark *note = notes->items; note < notes->items + notes->count; note++) {
        buffer_printf(out, "<p class='note'>%lld &times; ", (long long)note->count);
        html_put_text(out, note->text);
        buffer_append_text(out, "</p>\n");
    }
}

static void put_introduction(struct buffer *out, const struct summary *summary)
{
    buffer_printf(out, "<h1>Damper simulation</h1><p>%zu apps, from %s UTC.</p>\n",
                  summary->workload->jobs.count, moment_format(summary->outcomes[0].start_ms).text);
    put_notes(out, &summary->workload->notes);
    for (size_t i = 0; i < summary->count; i++) {
        const struct outcome *outcome = &summary->outcomes[i];
        buffer_append_text(out, "<p>");
        put_config(out, summary, i);
        buffer_printf(out, " takes %s, with a tick of %s.</p>\n",
                      span_format((double)(outcome->end_ms - outcome->start_ms) / SECOND_MS).text,
                      duration_format(outcome->tick_ms).text);
        put_notes(out, &outcome->notes);
    }
}

static void put_queue(struct buffer *out, const struct summary *summary, const char *queue)
{
    const char *title = queue_title(queue);
    buffer_append_text(out, "<tbody>");
    for (size_t i = 0; i < summary->count; i++) {
        const struct row *row = outcome_row(&summary->outcomes[i], queue);
        if (!row)
            continue;
        buffer_append_text(out, "<tr><th scope='row'>");
        html_put_text(out, title);
        buffer_append_text(out, "</th><th scope='row'>");
        put_config(out, summary, i);
        buffer_append_text(out, "</th>");
        for (int f = 0; f < FIGURES; f++)
            if (summary_has_column(summary, f))
                buffer_printf(out, "<td>%s</td>", figure_format(f, row->figures[f]).text);
        buffer_append_text(out, "</tr>");
        title = "";
    }
    buffer_append_text(out, "</tbody>\n");
}

static void put_table(struct buffer *out, const struct summary *summary)
{
    buffer_append_text(out, "<div class='table'><table><thead><tr><th>Queue</th><th>Config</th>");
    for (int f = 0; f < FIGURES; f++)
        if (summary_has_column(summary, f))
            buffer_printf(out, "<th class='figure'>%s</th>", figure_styles[f].title);
    buffer_append_text(out, "</tr></thead>\n");
    size_t cursor = 0;
    for (const char *queue; (queue = summary_next_queue(summary, &cursor));)
        put_queue(out, summary, queue);
    buffer_append_text(
        out,
        "</table></div>\n<p class='help'>Wait and Run are means over the apps that finished. "
        "CPU, Memory and GPU are shares of the capacity. Fairness is 1 when all apps are "
        "slowed alike. Reclaimed counts the executors taken for another app or a limit.</p>\n");
}

static void put_charts(struct buffer *out, const struct summary *summary)
{
    static const enum figure compared[] = {FIGURE_WAIT + 2, FIGURE_RUN, FIGURE_FAIRNESS,
                                           FIGURE_RECLAIMED};
    buffer_append_text(out, "<h2>By queue</h2><div class='charts'>\n");
    for (size_t i = 0; i < sizeof compared / sizeof *compared; i++)
        chart_bars(out, summary, compared[i]);
    buffer_append_text(out, "</div><h2>Over time</h2><p class='help'>Filled: in use. Faint: "
                            "requested. Dotted: guaranteed. Dashed: the limit.</p>"
                            "<div class='charts'>\n");
    size_t cursor = 0;
    for (const char *queue; (queue = summary_next_queue(summary, &cursor));) {
        chart_timeline(out, summary, queue, RESOURCE_CPU);
        if (summary_is_above_zero(summary, queue, FIGURE_HOURS + RESOURCE_GPU))
            chart_timeline(out, summary, queue, RESOURCE_GPU);
    }
    buffer_append_text(out, "</div>\n");
}

void summary_write_html(const struct summary *summary, struct buffer *out)
{
    put_head(out);
    buffer_append_text(out, "<body>");
    put_introduction(out, summary);
    put_table(out, summary);
    put_charts(out, summary);
    buffer_append_text(out, "</body></html>\n");
}
