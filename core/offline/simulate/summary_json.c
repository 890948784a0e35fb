/* The summary as JSON, with every figure and every app. */
#include <math.h>

#include "base/json/writer.h"
#include "offline/simulate/summary.h"

static void put_notes(struct buffer *out, const struct notes *notes)
{
    put_array(out, "notes");
    for (size_t i = 0; i < notes->count; i++) {
        put_object(out, NULL);
        put_text(out, "text", notes->items[i].text);
        put_integer(out, "count", notes->items[i].count);
        end_object(out);
    }
    end_array(out);
}

static void put_row(struct buffer *out, const char *key, const struct row *row)
{
    put_object(out, key);
    for (int f = 0; f < FIGURES; f++)
        put_number(out, figure_styles[f].key, round(row->figures[f] * 1e6) / 1e6);
    end_object(out);
}

static void put_result(struct buffer *out, const struct result *result)
{
    static const char *const endings[] = {"finished", "rejected", "unfinished"};
    const struct app *app = result->job->registration;
    put_object(out, NULL);
    put_text(out, "id", app->id);
    put_text_or_null(out, "name", app->name);
    put_text_or_null(out, "user", app->user);
    put_text_or_null(out, "queue", result->row->name);
    put_text(out, "state", endings[result->ending]);
    put_text(out, "reason", result->reason);
    put_time(out, "arrived", result->job->arrival_ms);
    put_number(out, "wait", (double)result->wait_ms / SECOND_MS);
    put_number(out, "run", (double)result->run_ms / SECOND_MS);
    put_number(out, "ideal_run", round(job_ideal_ms(result->job)) / SECOND_MS);
    put_integer(out, "reclaimed", result->reclaimed);
    put_integer(out, "killed", result->killed);
    put_integer(out, "holds", result->holds);
    end_object(out);
}

static void put_outcome(struct buffer *out, const struct outcome *outcome)
{
    put_object(out, NULL);
    put_text(out, "config", outcome->name);
    put_time(out, "start", outcome->start_ms);
    put_time(out, "end", outcome->end_ms);
    put_number(out, "tick", (double)outcome->tick_ms / SECOND_MS);
    put_row(out, "total", &outcome->rows[0]);
    put_object(out, "queues");
    for (size_t i = 1; i < outcome->row_count; i++)
        put_row(out, outcome->rows[i].name, &outcome->rows[i]);
    end_object(out);
    put_notes(out, &outcome->notes);
    put_array(out, "apps");
    for (size_t i = 0; i < outcome->result_count; i++)
        put_result(out, &outcome->results[i]);
    end_array(out);
    end_object(out);
}

void summary_write_json(const struct summary *summary, struct buffer *out)
{
    put_object(out, NULL);
    put_notes(out, &summary->workload->notes);
    put_array(out, "runs");
    for (size_t i = 0; i < summary->count; i++)
        put_outcome(out, &summary->outcomes[i]);
    end_array(out);
    end_object(out);
    buffer_append_text(out, "\n");
}
