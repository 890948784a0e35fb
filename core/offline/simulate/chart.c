/* Draws the timelines and the bar charts. Lengths are in the units of each chart's viewBox. */
#include "offline/simulate/chart.h"

#include <math.h>
#include <string.h>

#include "base/text.h"

enum { WIDTH = 560, HEIGHT = 190, LEFT = 48, RIGHT = 552, TOP = 10, BOTTOM = 166 };
enum { BAR_HEIGHT = 14, BAR_GAP = 10, BAR_LEFT = 150, BAR_LENGTH = 340 };

struct axes {
    int64_t start_ms;
    double span_ms, top;
};

void html_put_text(struct buffer *out, const char *text)
{
    size_t start = out->size;
    for (const char *at = text_or_empty(text); *at; at++) {
        if (strchr("<>&\"'", *at))
            buffer_printf(out, "&#%d;", *at);
        else
            buffer_append(out, at, 1);
    }
    if (!out->failed && out->size > start)
        text_repair_utf8(out->data + start);
}

static double x_of(const struct axes *axes, double offset_ms)
{
    return LEFT + (RIGHT - LEFT) * offset_ms / axes->span_ms;
}

static double y_of(const struct axes *axes, double value)
{
    return BOTTOM - (BOTTOM - TOP) * fmax(0, fmin(value / axes->top, 1));
}

/* The next number up that halves neatly. */
static double round_up(double value)
{
    static const double steps[] = {1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10};
    double power = pow(10, floor(log10(value)));
    size_t i = 0;
    while (i + 1 < G_N_ELEMENTS(steps) && steps[i] * power < value)
        i++;
    return steps[i] * power;
}

/* Demand can dwarf the cluster, so it may run off the top. */
static struct axes fit_axes(const struct summary *summary, const char *queue, int resource)
{
    struct axes axes = {.start_ms = summary->outcomes[0].start_ms, .span_ms = 1};
    double used = 1, wanted = 0;
    for (size_t i = 0; i < summary->count; i++) {
        const struct outcome *outcome = &summary->outcomes[i];
        const struct row *row = outcome_row(outcome, queue);
        axes.span_ms = fmax(axes.span_ms, (double)(outcome->end_ms - outcome->start_ms));
        for (size_t s = 0; row && s < outcome_sample_count(outcome); s++) {
            used = fmax(used, fmax(row->samples[s].used[resource], row->guaranteed[resource]));
            wanted = fmax(wanted, row->samples[s].wanted[resource]);
        }
    }
    axes.top = round_up(fmax(used * 1.02, fmin(wanted, used * 1.5)));
    return axes;
}

static void draw_grid(struct buffer *out, const struct axes *axes)
{
    static const char *const anchors[] = {"start", "middle", "end"};
    for (int i = 0; i <= 2; i++) {
        double value = axes->top * i / 2, y = y_of(axes, value), offset_ms = axes->span_ms * i / 2;
        buffer_printf(out,
                      "<path class='grid' d='M%d %.1fH%d'/>"
                      "<text x='%d' y='%.1f' text-anchor='end'>%g</text>"
                      "<text x='%.1f' y='%d' text-anchor='%s'>%s</text>",
                      LEFT, y, RIGHT, LEFT - 6, y + 4, value, x_of(axes, offset_ms), HEIGHT - 6,
                      anchors[i], moment_format(axes->start_ms + llround(offset_ms)).text);
    }
}

static void draw_steps(struct buffer *out, const struct axes *axes, const struct outcome *outcome,
                       const struct row *row, int resource, bool wanted)
{
    buffer_printf(out, "<path class='%s' d='M%d %d", wanted ? "wanted" : "used", LEFT, BOTTOM);
    double span_ms = (double)(outcome->end_ms - outcome->start_ms);
    for (size_t s = 0; s < outcome_sample_count(outcome); s++) {
        const struct level *level = &row->samples[s];
        buffer_printf(out, "V%.1fH%.1f",
                      y_of(axes, (wanted ? level->wanted : level->used)[resource]),
                      x_of(axes, fmin((double)(s + 1) * (double)outcome->sample_ms, span_ms)));
    }
    buffer_printf(out, "V%d'/>", BOTTOM);
}

static void draw_bound(struct buffer *out, const struct axes *axes, const char *kind, double value)
{
    if (value > 0 && value <= axes->top)
        buffer_printf(out, "<path class='%s' d='M%d %.1fH%d'><title>%s %g</title></path>", kind,
                      LEFT, y_of(axes, value), RIGHT, kind, value);
}

static void open_figure(struct buffer *out, const char *subject, const char *detail, int height)
{
    buffer_append_text(out, "<figure><figcaption>");
    html_put_text(out, subject);
    buffer_printf(out, " <span>%s</span></figcaption><svg viewBox='0 0 %d %d'>", detail, WIDTH,
                  height);
}

void chart_timeline(struct buffer *out, const struct summary *summary, const char *queue,
                    int resource)
{
    static const char *const units[METERED] = {"cores", "GiB", "GPUs"};
    struct axes axes = fit_axes(summary, queue, resource);
    open_figure(out, queue_title(queue), units[resource], HEIGHT);
    draw_grid(out, &axes);
    for (size_t i = 0; i < summary->count; i++) {
        const struct outcome *outcome = &summary->outcomes[i];
        const struct row *row = outcome_row(outcome, queue);
        if (!row)
            continue;
        buffer_printf(out, "<g class='run%zu'>", i);
        draw_steps(out, &axes, outcome, row, resource, true);
        draw_steps(out, &axes, outcome, row, resource, false);
        draw_bound(out, &axes, "guaranteed", row->guaranteed[resource]);
        draw_bound(out, &axes, "limit", row->most[resource]);
        buffer_append_text(out, "</g>");
    }
    buffer_append_text(out, "</svg></figure>\n");
}

static double figure_of(const struct outcome *outcome, const char *queue, enum figure figure)
{
    const struct row *row = outcome_row(outcome, queue);
    return row ? row->figures[figure] : NAN;
}

static void draw_bars(struct buffer *out, const struct summary *summary, const char *queue,
                      enum figure figure, double largest, int y)
{
    buffer_printf(out, "<text x='%d' y='%d' text-anchor='end'>", BAR_LEFT - 8,
                  y + (int)summary->count * BAR_HEIGHT / 2 + 3);
    html_put_text(out, queue_title(queue));
    buffer_append_text(out, "</text>");
    for (size_t i = 0; i < summary->count; i++, y += BAR_HEIGHT) {
        double value = figure_of(&summary->outcomes[i], queue, figure);
        double length = value > 0 ? BAR_LENGTH * value / largest : 0;
        buffer_printf(out,
                      "<rect class='run%zu' x='%d' y='%d' width='%.1f' height='%d' rx='2'/>"
                      "<text x='%.1f' y='%d'>%s</text>",
                      i, BAR_LEFT, y, length, BAR_HEIGHT - 2, BAR_LEFT + length + 6, y + 10,
                      figure_format(figure, value).text);
    }
}

void chart_bars(struct buffer *out, const struct summary *summary, enum figure figure)
{
    int pitch = (int)summary->count * BAR_HEIGHT + BAR_GAP, height = 0;
    double largest = 0;
    size_t cursor = 0;
    for (const char *queue; (queue = summary_next_queue(summary, &cursor)); height += pitch)
        for (size_t i = 0; i < summary->count; i++)
            largest = fmax(largest, figure_of(&summary->outcomes[i], queue, figure));
    open_figure(out, figure_styles[figure].title, "", height);
    int y = BAR_GAP / 2;
    cursor = 0;
    for (const char *queue; (queue = summary_next_queue(summary, &cursor)); y += pitch)
        draw_bars(out, summary, queue, figure, largest, y);
    buffer_append_text(out, "</svg></figure>\n");
}
