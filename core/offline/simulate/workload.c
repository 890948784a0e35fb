/* Builds and frees a workload. */
#include "offline/simulate/workload.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* A DNS label's 63 characters, less room for a suffix. */
enum { STEM_LENGTH_MAX = 54, ID_SIZE = 64 };

void workload_clear(struct workload *workload)
{
    tree_each (job, &workload->jobs, struct job, by_arrival) {
        tree_remove(&job->by_arrival);
        list_each (phase, &job->phases, struct phase, link)
            g_free(phase);
        list_each (cue, &job->cues, struct cue, link)
            g_free(cue);
        app_destroy(job->registration);
        g_free(job);
    }
    tree_each (fact, &workload->facts, struct fact_change, by_time) {
        tree_remove(&fact->by_time);
        g_free(fact->name);
        g_free(fact->value);
        g_free(fact);
    }
    *workload = (struct workload){0};
}

static int compare_id(const void *id, const struct node *node)
{
    return strcmp(id, container_of(node, struct job, by_id)->registration->id);
}

static int compare_arrival(const void *arrival_ms, const struct node *node)
{
    return COMPARE(*(const int64_t *)arrival_ms,
                   container_of(node, struct job, by_arrival)->arrival_ms);
}

static void choose_id(const struct workload *workload, const char *wish, char id[ID_SIZE])
{
    if (text_is_dns_label(wish) && !tree_find(&workload->ids, wish, compare_id)) {
        text_format(id, ID_SIZE, "%s", wish);
        return;
    }
    char stem[STEM_LENGTH_MAX + 1] = {0};
    for (size_t i = 0; wish[i] && i < STEM_LENGTH_MAX; i++)
        stem[i] = (char)(isalnum((unsigned char)wish[i]) ? tolower((unsigned char)wish[i]) : '-');
    text_format(id, ID_SIZE, "%s", text_is_dns_label(stem) ? stem : "app");
    size_t length = strlen(id);
    for (size_t n = workload->ids.count + 1; tree_find(&workload->ids, id, compare_id); n++)
        text_format(id + length, ID_SIZE - length, "-%zu", n);
}

struct job *workload_add_job(struct workload *workload, const char *id, int64_t arrival_ms,
                             struct error *error)
{
    if (workload->jobs.count == JOBS_MAX) {
        error_set(error, ERROR_TOO_LARGE, "over %d apps; replay a shorter period", JOBS_MAX);
        return NULL;
    }
    char free_id[ID_SIZE];
    choose_id(workload, id, free_id);
    struct job *job = calloc(1, sizeof *job);
    if (job)
        job->registration = app_create(free_id);
    if (!job || !job->registration) {
        g_free(job);
        (void)fail_memory(error);
        return NULL;
    }
    job->arrival_ms = arrival_ms;
    tree_insert(&workload->ids, &job->by_id, free_id, compare_id);
    tree_insert(&workload->jobs, &job->by_arrival, &arrival_ms, compare_arrival);
    return job;
}

bool job_add_phase(struct job *job, double least_ms, const struct load *loads, size_t load_count,
                   struct error *error)
{
    if (job->phases.count == PHASES_MAX)
        return fail(error, ERROR_TOO_LARGE, "the demand of app %s changes over %d times",
                    job->registration->id, PHASES_MAX);
    struct phase *phase = calloc(1, sizeof *phase + load_count * sizeof *loads);
    if (!phase)
        return fail_memory(error);
    phase->least_ms = least_ms;
    phase->load_count = load_count;
    for (size_t i = 0; i < load_count; i++)
        phase->loads[i] = loads[i];
    if (least_ms > 0 || phase_has_work(phase))
        list_append(&job->phases, &phase->link);
    else
        g_free(phase);
    return true;
}

bool job_add_cue(struct job *job, struct cue cue, struct error *error)
{
    if (job->cues.count == CUES_MAX)
        return fail(error, ERROR_TOO_LARGE, "app %s has over %d holds and overrides",
                    job->registration->id, CUES_MAX);
    struct cue *kept = malloc(sizeof *kept);
    if (!kept)
        return fail_memory(error);
    *kept = cue;
    list_append(&job->cues, &kept->link);
    return true;
}

static bool copy_profile(struct app *app, const struct profile *from)
{
    struct profile *profile = app_add_profile(app, from->id);
    if (!profile)
        return false;
    profile->min = from->min;
    profile->max = from->max;
    for (size_t i = 0; i < from->resources.count; i++) {
        const struct amount *amount = &from->resources.items[i];
        if (!amounts_set(&profile->resources, amount->name, amount->value))
            return false;
    }
    return true;
}

struct app *job_copy_registration(const struct job *job)
{
    const struct app *from = job->registration;
    struct app *app = app_create(from->id);
    if (!app)
        return NULL;
    app->priority = from->priority;
    app->decommission = from->decommission;
    app->shuffle = from->shuffle;
    bool ok = text_set(&app->name, from->name) && text_set(&app->user, from->user) &&
              text_set(&app->tenant, from->tenant) && text_set(&app->allocator, from->allocator) &&
              text_set(&app->namespace, from->namespace) &&
              text_set(&app->asked_queue, from->asked_queue) &&
              pairs_copy(&app->labels, &from->labels);
    app_each_profile (profile, from)
        ok = ok && copy_profile(app, profile);
    if (ok)
        return app;
    app_destroy(app);
    return NULL;
}

double job_ideal_ms(const struct job *job)
{
    double total_ms = 0;
    list_each (phase, &job->phases, struct phase, link) {
        double length_ms = phase->least_ms;
        for (size_t i = 0; i < phase->load_count; i++) {
            const struct load *load = &phase->loads[i];
            int max = load->profile->max;
            if (load->work_ms > 0)
                length_ms = fmax(length_ms,
                                 load->work_ms / fmin(load->wanted, max > 0 ? max : EXECUTORS_MAX));
        }
        total_ms += length_ms;
    }
    return total_ms;
}

bool phase_has_work(const struct phase *phase)
{
    for (size_t i = 0; i < phase->load_count; i++)
        if (phase->loads[i].work_ms > 0)
            return true;
    return false;
}

const struct load *phase_load(const struct phase *phase, const char *profile)
{
    for (size_t i = 0; phase && i < phase->load_count; i++)
        if (strcmp(phase->loads[i].profile->id, profile) == 0)
            return &phase->loads[i];
    return NULL;
}
