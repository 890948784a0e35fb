/* Walks folders, tells each file's format, and hands it to its reader. */
#include "offline/simulate/trace.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "offline/simulate/recording.h"
#include "offline/simulate/spark_log.h"

enum { FOLDER_DEPTH_MAX = 8, PATHS_MAX = 2 * JOBS_MAX };

struct trace {
    struct swf_options swf;
    struct workload *workload;
    struct recording *recording;
};

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool is_folder(const char *path)
{
    struct stat status;
    return !text_equal(path, "-") && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* Hadoop keeps checksums in hidden files, and marks such as _SUCCESS. */
static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && entry->d_name[0] != '_';
}

/* Gives whole paths, with numbers in their names in order. */
static bool list_folder(const char *folder, struct names *paths, struct error *error)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, versionsort);
    if (count < 0)
        return fail(error, ERROR_UNAVAILABLE, "%s: %s", folder, strerror(errno));
    const char *slash = text_ends_with(folder, "/") ? "" : "/";
    bool ok = true;
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        text_format(path, sizeof path, "%s%s%s", folder, slash, entries[i]->d_name);
        ok = ok && names_add(paths, path);
        g_free(entries[i]);
    }
    g_free(entries);
    return ok || fail_memory(error);
}

/* The N of a rolling log's events_N_APP; 0 for any other file. */
static long part_number(const char *path)
{
    static const char prefix[] = "events_";
    const char *name = base_name(path);
    char *end = NULL;
    long number = text_starts_with(name, prefix) ? strtol(name + strlen(prefix), &end, 10) : 0;
    return number > 0 && number < INT_MAX && *end == '_' ? number : 0;
}

static bool is_rolling_log(const struct names *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        if (part_number(paths->items[i]) ||
            text_starts_with(base_name(paths->items[i]), "appstatus_"))
            return true;
    return false;
}

/* Finds the traces under a path. A rolling log's folder is one trace. */
static bool find_traces(const char *path, int depth, struct names *found, struct error *error)
{
    if (depth > FOLDER_DEPTH_MAX)
        return fail(error, ERROR_TOO_LARGE, "%s: folders nest over %d deep", path,
                    FOLDER_DEPTH_MAX);
    if (found->count == PATHS_MAX)
        return fail(error, ERROR_TOO_LARGE, "%s: over %d files", path, PATHS_MAX);
    if (!is_folder(path))
        return names_add(found, path) || fail_memory(error);
    struct names inside = {0};
    bool ok = list_folder(path, &inside, error);
    if (ok && is_rolling_log(&inside))
        ok = names_add(found, path) || fail_memory(error);
    else
        for (size_t i = 0; ok && i < inside.count; i++)
            ok = find_traces(inside.items[i], depth + 1, found, error);
    names_clear(&inside);
    return ok;
}

struct rolling_log {
    long last;
    bool in_progress, compacted;
};

static struct rolling_log survey_parts(const struct names *paths)
{
    struct rolling_log log = {0};
    for (size_t i = 0; i < paths->count; i++) {
        long number = part_number(paths->items[i]);
        log.in_progress |= text_ends_with(paths->items[i], ".inprogress");
        log.compacted |= text_ends_with(paths->items[i], ".compact");
        if (number > log.last)
            log.last = number;
    }
    return log;
}

static bool read_part(struct trace *trace, const char *path, const struct rolling_log *log,
                      struct spark_run *run, struct error *error)
{
    struct input *input = input_open(path, error);
    if (!input)
        return false;
    bool is_last = part_number(path) == log->last;
    if (is_last && log->in_progress)
        input_allow_torn_end(input);
    bool ok = spark_log_read(input, run, error) &&
              (!is_last || spark_log_finish(run, log->in_progress, trace->workload, error) ||
               input_blame(input, error));
    input_close(input);
    return ok;
}

static bool read_parts(struct trace *trace, const char *folder, const struct names *paths,
                       struct error *error)
{
    struct rolling_log log = survey_parts(paths);
    if (log.compacted) {
        notes_add(&trace->workload->notes,
                  "left out: a compacted event log, which has lost its finished stages");
        return true;
    }
    struct spark_run run = {0};
    long next = 1;
    bool ok = true;
    for (size_t i = 0; ok && i < paths->count; i++) {
        if (part_number(paths->items[i]) != next)
            continue;
        ok = read_part(trace, paths->items[i], &log, &run, error);
        next++;
    }
    spark_run_clear(&run);
    if (ok && (next <= log.last || (next == 1 && !log.in_progress)))
        return fail(error, ERROR_INVALID, "%s: the rolling log lacks its file events_%ld_*", folder,
                    next);
    return ok;
}

static bool read_rolling_log(struct trace *trace, const char *folder, struct error *error)
{
    struct names paths = {0};
    bool ok = list_folder(folder, &paths, error) && read_parts(trace, folder, &paths, error);
    names_clear(&paths);
    return ok;
}

static bool read_spark_file(struct trace *trace, struct input *input, bool in_progress,
                            struct error *error)
{
    struct spark_run run = {0};
    bool ok =
        spark_log_read(input, &run, error) &&
        (spark_log_finish(&run, in_progress, trace->workload, error) || input_blame(input, error));
    spark_run_clear(&run);
    return ok;
}

/* Gives the first line that is not a "#" comment, and leaves it to be read again. */
static bool peek(struct input *input, const char **line, struct error *error)
{
    do {
        if (!input_next_line(input, line, error))
            return false;
    } while (*line && **line == '#');
    input_unread(input);
    return true;
}

static bool read_file(struct trace *trace, const char *path, struct error *error)
{
    struct input *input = input_open(path, error);
    if (!input)
        return false;
    bool in_progress = text_ends_with(path, ".inprogress");
    if (in_progress)
        input_allow_torn_end(input);
    const char *line;
    bool ok = peek(input, &line, error);
    if (!ok || !line) {
        notes_add(&trace->workload->notes, "left out: an empty file");
    } else if (*line == '{' && strstr(line, "\"Event\"") && !strstr(line, "\"kind\"")) {
        ok = read_spark_file(trace, input, in_progress, error);
    } else if (*line == '{') {
        return recording_add_file(trace->recording, input, error);
    } else if (strchr(";-0123456789", *line)) {
        ok = swf_read(input, trace->swf, trace->workload, error);
    } else {
        error_set(error, ERROR_INVALID,
                  "this is not a Spark event log, an SWF trace or a decision log");
        ok = input_blame(input, error);
    }
    input_close(input);
    return ok;
}

bool trace_read(const struct names *paths, struct swf_options swf, struct progress *progress,
                struct workload *workload, struct error *error)
{
    struct trace trace = {swf, workload, recording_create(workload)};
    struct names found = {0};
    bool ok = trace.recording || fail_memory(error);
    for (size_t i = 0; ok && i < paths->count; i++)
        ok = find_traces(paths->items[i], 0, &found, error);
    for (size_t i = 0; ok && i < found.count; i++) {
        const char *path = found.items[i];
        progress_show(progress, "reading", i, found.count);
        ok = is_folder(path) ? read_rolling_log(&trace, path, error)
                             : read_file(&trace, path, error);
    }
    ok = ok && recording_read(trace.recording, error);
    recording_destroy(trace.recording);
    names_clear(&found);
    if (ok && workload->jobs.count == 0)
        return fail(error, ERROR_INVALID, "the traces hold no app to replay%s%s",
                    workload->notes.count ? "; " : "", workload->notes.items[0].text);
    return ok;
}
