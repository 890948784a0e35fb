/* The charts of the HTML page, as inline SVG. Their colours are in page.css. */
#pragma once

#include "offline/simulate/summary.h"

/* Appends text with its markup characters escaped. */
void html_put_text(struct buffer *out, const char *text);

/* A queue's use of a metered resource over time, against its guarantee and limit. */
void chart_timeline(struct buffer *out, const struct summary *summary, const char *queue,
                    int resource);

/* One figure, with a bar for each queue and config. */
void chart_bars(struct buffer *out, const struct summary *summary, enum figure figure);
