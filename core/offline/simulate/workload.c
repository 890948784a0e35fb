/* Builds a workload, within its bounds. A job's phases are a list rather than an array: most jobs
 * have just one, and there may be a million jobs. */
#include "offline/simulate/workload.h"

#include <math.h>

#include "base/text.h"
#include "base/text_table.h"
#include "engine/copy.h"

/* The stem of an id has a DNS label's 63 characters, less room for a suffix. */
enum { STEM_LENGTH_MAX = 54, ID_SIZE = 64 };

/* Notes name this many skipped traces and this many copies, which leaves room for other notes. */
enum { SKIPPED_NAMED_MAX = 10, COPIES_NAMED_MAX = 3 };

/* The controls from U+0080 to U+009F take two bytes in UTF-8. */
static void blank_controls(char *text)
{
    for (unsigned char *at = (unsigned char *)text; *at; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
            at[0] = at[1] = ' ';
        else if (g_ascii_iscntrl(*at))
            *at = ' ';
    }
}

void notes_add(struct sim_notes *notes, const char *format, ...)
{
    char text[NOTE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    text_repair_utf8(text);
    blank_controls(text);

    size_t at = 0;
    while (at < notes->count && at < NOTES_MAX - 1 && strcmp(notes->items[at].text, text) != 0)
        at++;
    if (at == notes->count) {
        notes->count++;
        text_copy(notes->items[at].text, NOTE_SIZE,
                  at < NOTES_MAX - 1 ? text : "other notes, not shown");
    }
    notes->items[at].count++;
}

static void free_job(void *pointer)
{
    struct sim_job *job = pointer;
    list_each (phase, &job->phases, struct job_phase, link)
        g_free(phase);
    list_each (intervention, &job->interventions, struct intervention, link)
        g_free(intervention);
    app_destroy(job->registration);
    g_free(job);
}

static void clear_fact(void *pointer)
{
    struct fact_change *fact = pointer;
    g_free(fact->name);
    g_free(fact->value);
}

static void free_original(void *pointer)
{
    struct trace_original *original = pointer;
    g_free(original->path);
    g_free(original);
}

struct sim_workload *sim_workload_create(void)
{
    struct sim_workload *workload = g_new0(struct sim_workload, 1);
    workload->jobs = g_ptr_array_new_with_free_func(free_job);
    workload->facts = g_array_new(false, false, sizeof(struct fact_change));
    g_array_set_clear_func(workload->facts, clear_fact);
    workload->ids = text_table_create(NULL, NULL);
    workload->originals = text_table_create(g_free, free_original);
    return workload;
}

void sim_workload_destroy(struct sim_workload *workload)
{
    if (!workload)
        return;
    g_clear_pointer(&workload->ids, g_hash_table_unref);
    g_clear_pointer(&workload->originals, g_hash_table_unref);
    names_clear(&workload->skipped);
    g_ptr_array_unref(workload->jobs);
    g_array_unref(workload->facts);
    g_free(workload);
}

static int compare_jobs(const void *a, const void *b)
{
    const struct sim_job *const *left = a, *const *right = b;
    return COMPARE((*left)->arrival_ms, (*right)->arrival_ms);
}

static int compare_facts(const void *a, const void *b)
{
    const struct fact_change *left = a, *right = b;
    return COMPARE(left->at_ms, right->at_ms);
}

void workload_close(struct sim_workload *workload)
{
    g_clear_pointer(&workload->ids, g_hash_table_unref);
    g_clear_pointer(&workload->originals, g_hash_table_unref);
    g_ptr_array_sort(workload->jobs, compare_jobs);
    g_array_sort(workload->facts, compare_facts);
}

/* ---- Traces that are skipped, or given twice ---- */

struct workload_mark workload_mark(const struct sim_workload *workload)
{
    return (struct workload_mark){workload->jobs->len, workload->facts->len, workload->notes};
}

void workload_rewind(struct sim_workload *workload, const struct workload_mark *mark)
{
    while (workload->jobs->len > mark->jobs) {
        guint last = workload->jobs->len - 1;
        const struct sim_job *job = workload->jobs->pdata[last];
        g_hash_table_remove(workload->ids, job->registration->id);
        g_ptr_array_remove_index(workload->jobs, last);
    }
    g_array_set_size(workload->facts, mark->facts);
    workload->notes = mark->notes;
}

void workload_skip(struct sim_workload *workload, const char *format, ...)
{
    struct error why;
    va_list arguments;
    va_start(arguments, format);
    text_vformat(why.message, sizeof why.message, format, arguments);
    va_end(arguments);
    text_repair_utf8(why.message);
    blank_controls(why.message);
    names_add(&workload->skipped, why.message);
    if (workload->skipped.count <= SKIPPED_NAMED_MAX)
        notes_add(&workload->notes, "skipped %s", why.message);
    else
        notes_add(&workload->notes, "skipped another trace; -o json names them all");
}

void workload_note_copy(struct sim_workload *workload, const char *copy, const char *original)
{
    if (++workload->copy_count > COPIES_NAMED_MAX)
        notes_add(&workload->notes, "counted once: another trace that is given twice");
    else if (text_equal(copy, original))
        notes_add(&workload->notes, "counted once: %s is given twice", copy);
    else
        notes_add(&workload->notes, "counted once: %s repeats %s", copy, original);
}

struct trace_original *workload_original(struct sim_workload *workload, const char *fingerprint)
{
    struct trace_original *original = g_hash_table_lookup(workload->originals, fingerprint);
    if (!original) {
        original = g_new0(struct trace_original, 1);
        g_hash_table_insert(workload->originals, g_strdup(fingerprint), original);
    }
    return original;
}

void workload_remove_job(struct sim_workload *workload, struct sim_job *job)
{
    g_hash_table_remove(workload->ids, job->registration->id);
    g_ptr_array_remove(workload->jobs, job);
}

/* ---- Jobs ---- */

static void choose_id(GHashTable *taken, const char *given, char id[ID_SIZE])
{
    if (text_is_dns_label(given) && !g_hash_table_contains(taken, given)) {
        g_strlcpy(id, given, ID_SIZE);
        return;
    }
    g_autofree char *stem = g_ascii_strdown(given, (gssize)strnlen(given, STEM_LENGTH_MAX));
    g_strcanon(stem, G_CSET_a_2_z G_CSET_DIGITS, '-');
    size_t length = g_strlcpy(id, text_is_dns_label(stem) ? stem : "app", ID_SIZE);
    for (guint n = g_hash_table_size(taken) + 1; g_hash_table_contains(taken, id); n++)
        text_format(id + length, ID_SIZE - length, "-%u", n);
}

struct sim_job *workload_add_job(struct sim_workload *workload, const char *id, int64_t arrival_ms,
                                 struct error *error)
{
    if (workload->jobs->len == JOBS_MAX) {
        error_set(error, ERROR_TOO_LARGE, "over %d apps; replay a shorter period", JOBS_MAX);
        return NULL;
    }
    char free_id[ID_SIZE];
    choose_id(workload->ids, id, free_id);
    struct sim_job *job = g_new0(struct sim_job, 1);
    job->registration = app_create(free_id);
    job->arrival_ms = arrival_ms;
    g_hash_table_add(workload->ids, job->registration->id);
    g_ptr_array_add(workload->jobs, job);
    return job;
}

bool job_add_phase(struct sim_job *job, double least_ms, const struct phase_load *loads,
                   size_t load_count, struct error *error)
{
    if (job->phases.count == PHASES_MAX)
        return fail(error, ERROR_TOO_LARGE, "the demand of app %s changes over %d times",
                    job->registration->id, PHASES_MAX);
    struct job_phase *phase = g_malloc0(sizeof *phase + load_count * sizeof *loads);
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

bool job_add_intervention(struct sim_job *job, struct intervention intervention,
                          struct error *error)
{
    if (job->interventions.count == INTERVENTIONS_MAX)
        return fail(error, ERROR_TOO_LARGE, "app %s has over %d holds and overrides",
                    job->registration->id, INTERVENTIONS_MAX);
    struct intervention *copy = g_memdup2(&intervention, sizeof intervention);
    list_append(&job->interventions, &copy->link);
    return true;
}

struct app *job_copy_registration(const struct sim_job *job)
{
    struct app *app = app_create(job->registration->id);
    app_copy_fields(app, job->registration, PARTS_REGISTRATION);
    return app;
}

double job_ideal_ms(const struct sim_job *job)
{
    double total_ms = 0;
    list_each (phase, &job->phases, struct job_phase, link) {
        double length_ms = phase->least_ms;
        for (size_t i = 0; i < phase->load_count; i++) {
            const struct phase_load *load = &phase->loads[i];
            int max = load->profile->max > 0 ? load->profile->max : EXECUTORS_MAX;
            if (load->work_ms > 0)
                length_ms = fmax(length_ms, load->work_ms / fmin(load->wanted, max));
        }
        total_ms += length_ms;
    }
    return total_ms;
}

bool phase_has_work(const struct job_phase *phase)
{
    for (size_t i = 0; i < phase->load_count; i++)
        if (phase->loads[i].work_ms > 0)
            return true;
    return false;
}
