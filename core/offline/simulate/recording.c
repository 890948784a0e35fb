/* Puts a decision log's files in order, and hands each line to its app's track. */
#include "offline/simulate/recording.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "offline/simulate/track.h"

enum { NAME_SIZE_MAX = 1024 };

struct recording {
    struct workload *workload;
    struct log_file {
        struct input *input;
        int64_t first_ms;
    } files[RECORDING_FILES_MAX];
    size_t file_count;
    struct tree tracks; /* of the apps that have not ended */
    int64_t now_ms;
};

struct recording *recording_create(struct workload *workload)
{
    struct recording *recording = calloc(1, sizeof *recording);
    if (recording)
        recording->workload = workload;
    return recording;
}

static void track_destroy(struct track *track)
{
    tree_remove(&track->by_id);
    g_free(track->id);
    g_free(track);
}

void recording_destroy(struct recording *recording)
{
    if (!recording)
        return;
    for (size_t i = 0; i < recording->file_count; i++)
        input_close(recording->files[i].input);
    tree_each (track, &recording->tracks, struct track, by_id)
        track_destroy(track);
    g_free(recording);
}

static bool read_seconds(const struct fields *line, const char *key, int64_t *ms)
{
    const json_t *value = field_value(line, key);
    double number = json_number_value(value) * SECOND_MS;
    if (value && !(number >= 1 && number < (double)TRACE_TIME_MAX_MS))
        return field_fail(line, key, ERROR_INVALID, "expected seconds since 1970");
    *ms = llround(number);
    return true;
}

static bool open_line(const json_t *value, struct fields *line, int64_t *at_ms, struct error *error)
{
    if (!value || !fields_open(line, value, "", NULL, error))
        return false;
    if (!field_value(line, "time") || !field_value(line, "kind"))
        return fail(error, ERROR_INVALID,
                    "expected \"time\" and \"kind\", as in a decision log, "
                    "or \"Event\", as in a Spark event log");
    return read_seconds(line, "time", at_ms);
}

static bool peek_time(struct input *input, int64_t *at_ms, struct error *error)
{
    const char *text;
    if (!input_next_line(input, &text, error))
        return false;
    input_unread(input);
    json_t *value = line_parse_json(text, error);
    struct fields line;
    bool ok = open_line(value, &line, at_ms, error) || input_blame(input, error);
    json_decref(value);
    return ok;
}

bool recording_add_file(struct recording *recording, struct input *input, struct error *error)
{
    struct log_file file = {.input = input};
    bool ok = recording->file_count < RECORDING_FILES_MAX
                  ? peek_time(input, &file.first_ms, error)
                  : fail(error, ERROR_TOO_LARGE, "over %d decision logs; join some with cat",
                         RECORDING_FILES_MAX);
    if (!ok) {
        input_close(input);
        return false;
    }
    size_t at = recording->file_count++;
    for (; at > 0 && recording->files[at - 1].first_ms > file.first_ms; at--)
        recording->files[at] = recording->files[at - 1];
    recording->files[at] = file;
    return true;
}

/* Files may overlap, as one of facts does with the log that it is meant for. */
static int compare_time(const void *at_ms, const struct node *node)
{
    return COMPARE(*(const int64_t *)at_ms, container_of(node, struct fact_change, by_time)->at_ms);
}

static bool on_fact(struct recording *recording, int64_t at_ms, const struct fields *line)
{
    struct tree *facts = &recording->workload->facts;
    if (facts->count == CUES_MAX)
        return fail(line->error, ERROR_TOO_LARGE, "facts change over %d times", CUES_MAX);
    struct fact_change *fact = calloc(1, sizeof *fact);
    if (!fact)
        return fail_memory(line->error);
    fact->at_ms = at_ms;
    tree_insert(facts, &fact->by_time, &at_ms, compare_time);
    const json_t *value = field_value(line, "value");
    if (value && !(fact->value = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT)))
        return fail_memory(line->error);
    return field_required(line, "name") && field_copy(line, "name", NAME_SIZE_MAX, &fact->name) &&
           read_seconds(line, "expires", &fact->expires_ms);
}

static int compare_id(const void *id, const struct node *node)
{
    return strcmp(id, container_of(node, struct track, by_id)->id);
}

static struct track *start_track(struct recording *recording, const char *id, struct error *error)
{
    struct job *job = workload_add_job(recording->workload, id, recording->now_ms, error);
    if (!job)
        return NULL;
    job->linger_ms = DEFAULT_LINGER_MS;
    job->launch_included = true;
    struct track *track = calloc(1, sizeof *track);
    if (!track || !text_set(&track->id, id)) {
        g_free(track);
        (void)fail_memory(error);
        return NULL;
    }
    track->job = job;
    track->counted_ms = recording->now_ms;
    tree_insert(&recording->tracks, &track->by_id, id, compare_id);
    return track;
}

static bool end_track(struct recording *recording, struct track *track, struct error *error)
{
    bool ok = track_end(track, recording->now_ms, error);
    if (track->job->phases.count == 0)
        notes_add(&recording->workload->notes,
                  "ends as soon as it is admitted: an app that never ran in the recording");
    track_destroy(track);
    return ok;
}

static bool on_decision(struct recording *recording, const char *kind, const char *id,
                        const struct fields *line)
{
    struct track *track =
        owner_of(tree_find(&recording->tracks, id, compare_id), struct track, by_id);
    bool ends = text_equal(kind, decision_names[DECISION_FINISHED]) ||
                text_equal(kind, decision_names[DECISION_REJECTED]);
    if (!track && text_equal(kind, decision_names[DECISION_REGISTERED])) {
        track = start_track(recording, id, line->error);
        return track && track_follow(track, kind, recording->now_ms, line);
    }
    if (track)
        return ends ? end_track(recording, track, line->error)
                    : track_follow(track, kind, recording->now_ms, line);
    if (ends)
        notes_add(&recording->workload->notes,
                  "left out: an app that registered before the recording starts");
    return true;
}

static bool read_line(struct recording *recording, const json_t *value, struct error *error)
{
    struct fields line;
    int64_t at_ms;
    const char *kind = "", *id = "";
    if (!open_line(value, &line, &at_ms, error) || !field_text(&line, "kind", NAME_SIZE_MAX, &kind))
        return false;
    if (text_equal(kind, "fact"))
        return on_fact(recording, at_ms, &line);
    if (!field_text(&line, "app", NAME_SIZE_MAX, &id))
        return false;
    if (at_ms > recording->now_ms)
        recording->now_ms = at_ms;
    return !*id || on_decision(recording, kind, id, &line);
}

static bool read_file(struct recording *recording, struct input *input, struct error *error)
{
    const char *text;
    while (input_next_line(input, &text, error)) {
        if (!text)
            return true;
        if (*text == '#')
            continue;
        json_t *value = line_parse_json(text, error);
        bool ok = read_line(recording, value, error);
        json_decref(value);
        if (!ok)
            return input_blame(input, error);
    }
    return false;
}

bool recording_read(struct recording *recording, struct error *error)
{
    for (size_t i = 0; i < recording->file_count; i++)
        if (!read_file(recording, recording->files[i].input, error))
            return false;
    tree_each (track, &recording->tracks, struct track, by_id) {
        notes_add(&recording->workload->notes,
                  "replayed as far as it goes: an app that outlasts the recording");
        if (!end_track(recording, track, error))
            return false;
    }
    return true;
}
