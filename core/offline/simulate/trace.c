/* Finds the traces under the paths that the user gave, tells the format of each, and hands it to
 * that format's reader. */
#include <dirent.h>
#include <errno.h>

#include "base/text.h"
#include "offline/simulate/internal.h"

enum { FOLDER_DEPTH_MAX = 8, PATHS_MAX = 2 * JOBS_MAX, DECISION_LOGS_MAX = 256 };

static bool is_folder(const char *path)
{
    return !text_equal(path, "-") && g_file_test(path, G_FILE_TEST_IS_DIR);
}

/* Hadoop leaves checksums in hidden files, and markers such as _SUCCESS. */
static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && entry->d_name[0] != '_';
}

/* Gives whole paths, sorted so that 9 comes before 10. */
static GPtrArray *list_folder(const char *folder, struct error *error)
{
    g_autofree struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_visible, versionsort);
    if (count < 0) {
        error_set(error, ERROR_UNAVAILABLE, "%s: %s", folder, strerror(errno));
        return NULL;
    }
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    for (int i = 0; i < count; i++) {
        g_ptr_array_add(paths, g_build_filename(folder, entries[i]->d_name, NULL));
        g_free(entries[i]);
    }
    return paths;
}

/* A trace is a file, or the folder of a rolling event log. */
static bool find_traces(const char *path, int depth, GPtrArray *found, struct error *error)
{
    if (depth > FOLDER_DEPTH_MAX)
        return fail(error, ERROR_TOO_LARGE, "%s: folders nest over %d deep", path,
                    FOLDER_DEPTH_MAX);
    if (found->len == PATHS_MAX)
        return fail(error, ERROR_TOO_LARGE, "%s: over %d files", path, PATHS_MAX);
    g_autoptr(GPtrArray) inside = NULL;
    if (is_folder(path) && !(inside = list_folder(path, error)))
        return false;
    if (!inside || spark_is_rolling_log(inside)) {
        g_ptr_array_add(found, g_strdup(path));
        return true;
    }
    for (guint i = 0; i < inside->len; i++)
        if (!find_traces(inside->pdata[i], depth + 1, found, error))
            return false;
    return true;
}

/* An app may span several decision logs, so those are only opened here, and added to `logs`. */
static bool read_trace(const char *path, struct swf_options swf, struct sim_workload *workload,
                       GPtrArray *logs, struct error *error)
{
    if (is_folder(path)) {
        g_autoptr(GPtrArray) parts = list_folder(path, error);
        return parts && spark_read_rolling_log(path, parts, workload, error);
    }
    bool in_progress = g_str_has_suffix(path, ".inprogress");
    g_autoptr(trace_input) input = input_open(path, in_progress, error);
    const char *line;
    if (!input || !input_peek(input, &line, error))
        return false;
    if (!line) {
        notes_add(&workload->notes, "left out: an empty file");
        return true;
    }
    if (strchr(";-0123456789", *line))
        return swf_read(input, swf, workload, error);
    if (*line != '{') {
        error_set(error, ERROR_INVALID,
                  "this is not a Spark event log, an SWF trace or a decision log");
        return input_fail_at_line(input, error);
    }
    if (strstr(line, "\"Event\"") && !strstr(line, "\"kind\""))
        return spark_read(input, in_progress, workload, error);
    if (logs->len == DECISION_LOGS_MAX)
        return fail(error, ERROR_TOO_LARGE, "over %d decision logs; join some with cat",
                    DECISION_LOGS_MAX);
    g_ptr_array_add(logs, g_steal_pointer(&input));
    return true;
}

struct sim_workload *trace_read(const struct names *paths, struct swf_options swf,
                                progress_callback *progress, struct error *error)
{
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < paths->count; i++)
        if (!find_traces(paths->items[i], 0, found, error))
            return NULL;
    g_autoptr(sim_workload) workload = sim_workload_create();
    g_autoptr(GPtrArray) logs = g_ptr_array_new_with_free_func((GDestroyNotify)input_close);
    for (guint i = 0; i < found->len; i++) {
        progress("reading", i, found->len);
        if (!read_trace(found->pdata[i], swf, workload, logs, error))
            return NULL;
    }
    if (!decision_logs_read(logs, workload, error))
        return NULL;
    if (workload->jobs->len == 0) {
        error_set(error, ERROR_INVALID, "the traces hold no app to replay%s%s",
                  workload->notes.count ? "; " : "", workload->notes.items[0].text);
        return NULL;
    }
    workload_close(workload);
    return g_steal_pointer(&workload);
}
