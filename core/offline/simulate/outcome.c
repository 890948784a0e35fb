/* Adds up what the queues use over time, and works out the figures at the end. */
#include "offline/simulate/outcome.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"

double level_amount(int resource, int64_t amount)
{
    static const double units[METERED] = {1000, 1 << 30, 1};
    return (double)amount / units[resource];
}

static void level_add(struct level *level, const struct level *part, double times)
{
    for (int r = 0; r < METERED; r++) {
        level->used[r] += part->used[r] * times;
        level->wanted[r] += part->wanted[r] * times;
    }
}

static bool add_row(struct outcome *outcome, const struct queue *queue)
{
    struct row *row = &outcome->rows[outcome->row_count];
    row->parent = queue->parent ? outcome_row(outcome, queue->parent->name) : NULL;
    row->counted_ms = outcome->start_ms;
    for (int r = 0; r < METERED; r++) {
        int64_t limit = queue->account.limit.of[r];
        row->most[r] = limit < UNLIMITED ? level_amount(r, limit) : 0;
        row->guaranteed[r] = queue->parent ? level_amount(r, queue->guaranteed.of[r]) : 0;
    }
    outcome->row_count++;
    return text_set(&row->name, queue->name);
}

bool outcome_open(struct outcome *outcome, const struct engine *engine, size_t jobs)
{
    const struct queue *root = engine_queue(engine, "");
    size_t queues = 1;
    for (const struct queue *queue = root; (queue = queue_next(queue, root));)
        queues++;
    outcome->start_ms = outcome->end_ms = engine_now(engine);
    outcome->sample_ms = 1;
    outcome->rows = calloc(queues, sizeof *outcome->rows);
    outcome->results = calloc(jobs, sizeof *outcome->results);
    bool ok = outcome->rows && outcome->results;
    for (const struct queue *queue = root; ok && queue; queue = queue_next(queue, root))
        ok = add_row(outcome, queue);
    return ok;
}

void outcome_clear(struct outcome *outcome)
{
    for (size_t i = 0; i < outcome->row_count; i++)
        g_free(outcome->rows[i].name);
    for (size_t i = 0; i < outcome->result_count; i++)
        g_free(outcome->results[i].reason);
    g_free(outcome->rows);
    g_free(outcome->results);
    *outcome = (struct outcome){0};
}

struct row *outcome_row(const struct outcome *outcome, const char *queue)
{
    for (size_t i = 0; i < outcome->row_count; i++)
        if (text_equal(outcome->rows[i].name, queue))
            return &outcome->rows[i];
    return NULL;
}

size_t outcome_sample_count(const struct outcome *outcome)
{
    return (size_t)((outcome->end_ms - outcome->start_ms + outcome->sample_ms - 1) /
                    outcome->sample_ms);
}

static void merge_samples(struct row *row)
{
    for (size_t i = 0; i < SAMPLES_MAX / 2; i++) {
        struct level pair = row->samples[2 * i];
        level_add(&pair, &row->samples[2 * i + 1], 1);
        row->samples[i] = pair;
    }
    memset(&row->samples[SAMPLES_MAX / 2], 0, sizeof row->samples / 2);
}

static void extend(struct outcome *outcome, int64_t now_ms)
{
    outcome->end_ms = now_ms;
    for (; outcome_sample_count(outcome) > SAMPLES_MAX; outcome->sample_ms *= 2)
        for (size_t i = 0; i < outcome->row_count; i++)
            merge_samples(&outcome->rows[i]);
}

static void count_to_end(const struct outcome *outcome, struct row *row)
{
    while (row->counted_ms < outcome->end_ms) {
        int64_t index = (row->counted_ms - outcome->start_ms) / outcome->sample_ms;
        int64_t until_ms = outcome->start_ms + (index + 1) * outcome->sample_ms;
        if (until_ms > outcome->end_ms)
            until_ms = outcome->end_ms;
        level_add(&row->samples[index], &row->level, (double)(until_ms - row->counted_ms));
        row->counted_ms = until_ms;
    }
}

void outcome_add_level(struct outcome *outcome, struct row *row, const struct level *level,
                       int sign, int64_t now_ms)
{
    extend(outcome, now_ms);
    for (; row; row = row->parent) {
        count_to_end(outcome, row);
        level_add(&row->level, level, sign);
    }
}

static void close_samples(const struct outcome *outcome, struct row *row)
{
    count_to_end(outcome, row);
    double span_ms = (double)(outcome->end_ms - outcome->start_ms);
    double sample_ms = (double)outcome->sample_ms;
    struct level total = {0};
    for (size_t i = 0; i < outcome_sample_count(outcome); i++) {
        struct level average = {0};
        level_add(&total, &row->samples[i], 1);
        level_add(&average, &row->samples[i], 1 / fmin(sample_ms, span_ms - (double)i * sample_ms));
        row->samples[i] = average;
    }
    for (int r = 0; r < METERED; r++) {
        double used = fmax(total.used[r], 0), room = outcome->rows[0].most[r] * span_ms;
        row->figures[FIGURE_HOURS + r] = used / HOUR_MS;
        row->figures[FIGURE_UTILISATION + r] = room > 0 ? used / room : NAN;
    }
}

static int compare_numbers(const void *a, const void *b)
{
    return COMPARE(*(const double *)a, *(const double *)b);
}

/* Percentiles are by nearest rank. */
static void summarise(double *values, size_t count, double figures[4])
{
    if (count == 0) {
        figures[0] = figures[1] = figures[2] = figures[3] = NAN;
        return;
    }
    qsort(values, count, sizeof *values, compare_numbers);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    figures[0] = sum / (double)count;
    figures[1] = values[(count - 1) / 2];
    figures[2] = values[(count * 95 - 1) / 100];
    figures[3] = values[count - 1];
}

static bool row_has(const struct row *row, const struct result *result)
{
    const struct row *above = result->row;
    while (above && above != row)
        above = above->parent;
    return above != NULL;
}

/* Jain's index of the apps' speeds. One that never finished has a speed of 0. */
static double fairness(const struct outcome *outcome, const struct row *row)
{
    double count = 0, sum = 0, squares = 0;
    for (size_t i = 0; i < outcome->result_count; i++) {
        const struct result *result = &outcome->results[i];
        double taken_ms = (double)(result->wait_ms + result->run_ms);
        if (!row_has(row, result) || result->ending == ENDING_REJECTED || taken_ms == 0)
            continue;
        double speed = result->ending == ENDING_FINISHED ? job_ideal_ms(result->job) / taken_ms : 0;
        count++;
        sum += speed;
        squares += speed * speed;
    }
    return squares > 0 ? sum * sum / (count * squares) : NAN;
}

static void close_results(const struct outcome *outcome, struct row *row, double *waits,
                          double *runs)
{
    size_t finished = 0;
    for (size_t i = 0; i < outcome->result_count; i++) {
        const struct result *result = &outcome->results[i];
        if (!row_has(row, result))
            continue;
        row->figures[FIGURE_APPS]++;
        row->figures[FIGURE_FINISHED + result->ending]++;
        row->figures[FIGURE_RECLAIMED] += result->reclaimed;
        row->figures[FIGURE_KILLED] += result->killed;
        row->figures[FIGURE_HOLDS] += result->holds;
        if (result->ending == ENDING_FINISHED) {
            waits[finished] = (double)result->wait_ms / SECOND_MS;
            runs[finished++] = (double)result->run_ms / SECOND_MS;
        }
    }
    summarise(waits, finished, &row->figures[FIGURE_WAIT]);
    summarise(runs, finished, &row->figures[FIGURE_RUN]);
    row->figures[FIGURE_FAIRNESS] = fairness(outcome, row);
}

static void note_endings(struct outcome *outcome, enum ending ending, const char *title)
{
    for (size_t i = 0; i < outcome->result_count; i++)
        if (outcome->results[i].ending == ending)
            notes_add(&outcome->notes, "%s: %s", title, text_or_empty(outcome->results[i].reason));
}

bool outcome_close(struct outcome *outcome)
{
    if (outcome->out_of_memory)
        return false;
    double *scratch = calloc(2 * outcome->result_count + 1, sizeof *scratch);
    if (!scratch)
        return false;
    for (size_t i = 0; i < outcome->row_count; i++) {
        close_samples(outcome, &outcome->rows[i]);
        close_results(outcome, &outcome->rows[i], scratch, scratch + outcome->result_count);
    }
    g_free(scratch);
    /* Last, because many reasons could crowd out the other notes. */
    note_endings(outcome, ENDING_UNFINISHED, "never finished");
    note_endings(outcome, ENDING_REJECTED, "rejected");
    return true;
}
