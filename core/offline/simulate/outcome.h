/* What one replay came to: a result for each app, and figures and a timeline for each queue. */
#pragma once

#include "offline/simulate/workload.h"

enum figure {
    FIGURE_APPS,
    FIGURE_FINISHED,
    FIGURE_REJECTED,
    FIGURE_UNFINISHED,
    FIGURE_WAIT, /* four: the mean, the median, the 95th percentile and the longest */
    FIGURE_RUN = FIGURE_WAIT + 4,
    FIGURE_HOURS = FIGURE_RUN + 4, /* one for each metered resource, as is the next */
    FIGURE_UTILISATION = FIGURE_HOURS + METERED,
    FIGURE_FAIRNESS = FIGURE_UTILISATION + METERED,
    FIGURE_RECLAIMED,
    FIGURE_KILLED,
    FIGURE_HOLDS,
    FIGURES
};

/* Cores, GiB and GPUs. */
struct level {
    double used[METERED], wanted[METERED];
};

enum { SAMPLES_MAX = 256 };

/* A queue, with the queues below it. The first row is the whole cluster. */
struct row {
    char *name;
    struct row *parent;
    double figures[FIGURES];                   /* times in seconds; NAN where there is none */
    double guaranteed[METERED], most[METERED]; /* 0 for none */
    struct level samples[SAMPLES_MAX];         /* integrals in ms, and averages once it is closed */
    struct level level;                        /* now, and since counted_ms */
    int64_t counted_ms;
};

enum ending { ENDING_FINISHED, ENDING_REJECTED, ENDING_UNFINISHED };

struct result {
    const struct job *job;
    struct row *row;
    enum ending ending;
    char *reason; /* why it was rejected or is unfinished */
    int64_t wait_ms, run_ms;
    int reclaimed, killed, holds;
};

struct outcome {
    const char *name; /* of its config */
    int64_t start_ms, end_ms, tick_ms;
    int64_t sample_ms; /* it doubles whenever the samples run out */
    struct row *rows;
    size_t row_count;
    struct result *results; /* in order of arrival */
    size_t result_count;
    struct notes notes;
    bool out_of_memory; /* something is missing from it, so it must not be shown */
};

/* Makes a row for each of the engine's queues, and room for that many results. */
bool outcome_open(struct outcome *outcome, const struct engine *engine, size_t jobs);

/* Works out the figures, and notes why apps did not finish. False for want of memory. */
bool outcome_close(struct outcome *outcome);

void outcome_clear(struct outcome *outcome);

/* NULL if there is no such queue. */
struct row *outcome_row(const struct outcome *outcome, const char *queue);

/* From now on the level counts in the row and those above it; with a sign of -1, no longer. */
void outcome_add_level(struct outcome *outcome, struct row *row, const struct level *level,
                       int sign, int64_t now_ms);

/* The samples that cover it, the last one perhaps in part. */
size_t outcome_sample_count(const struct outcome *outcome);

/* An amount of the ledger's, in the units of a level. */
double level_amount(int resource, int64_t amount);
