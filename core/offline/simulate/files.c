/* Finds the files under the paths that the user gave, and puts the parts of each rolling event log
 * together. Parts are known by their names, so a folder and the shell's `folder/event*` read alike.
 *
 *     Spark         events_1_APP.zstd, events_2_APP.zstd, ..., and an empty appstatus_APP
 *     Databricks    eventlog-2026-03-01--09-00.gz, ..., and last of all eventlog */
#include <dirent.h>
#include <errno.h>
#include <unistd.h>

#include "base/text.h"
#include "base/text_table.h"
#include "offline/simulate/internal.h"

enum { FOLDER_DEPTH_MAX = 8, FILES_MAX = 2 * JOBS_MAX };

struct found_file {
    char *path;
    char *log;     /* the same for all parts of one rolling log; NULL for any other file */
    int64_t place; /* among those parts */
    bool is_spark; /* its place is a number that counts from 1 */
};

struct search {
    struct sim_workload *workload;
    GRegex *spark_part, *databricks_part;
    GPtrArray *groups; /* each a GArray of the found_files of one trace, in the order found */
    GHashTable *logs;  /* the groups of rolling logs, by `log` */
    size_t file_count;
};

static void clear_found_file(void *pointer)
{
    struct found_file *file = pointer;
    g_free(file->path);
    g_free(file->log);
}

/* ---- Walking ---- */

static void recognize_part(const struct search *search, const char *name, struct found_file *file)
{
    g_autoptr(GMatchInfo) spark = NULL, databricks = NULL;
    g_autofree char *app = NULL;
    if (g_regex_match(search->spark_part, name, 0, &spark)) {
        app = g_match_info_fetch(spark, 2);
        file->is_spark = true;
        file->place = g_ascii_strtoll(name + strlen("events_"), NULL, 10);
    } else if (g_regex_match(search->databricks_part, name, 0, &databricks)) {
        app = g_strdup("");
        g_autofree char *date = g_match_info_fetch(databricks, 1);
        for (const char *at = text_or_empty(date); *at; at++)
            if (*at != '-')
                file->place = 10 * file->place + (*at - '0');
        if (!*text_or_empty(date))
            file->place = INT64_MAX;
    } else {
        return;
    }
    g_autofree char *whole = g_canonicalize_filename(file->path, NULL);
    g_autofree char *folder = g_path_get_dirname(whole);
    file->log = g_strconcat(folder, "/", app, NULL);
}

static void add_file(struct search *search, const char *path)
{
    g_autofree char *name = g_path_get_basename(path);
    if (g_str_has_prefix(name, "appstatus_"))
        return;
    struct found_file file = {.path = g_strdup(path)};
    recognize_part(search, name, &file);
    GArray *group = file.log ? g_hash_table_lookup(search->logs, file.log) : NULL;
    if (!group) {
        group = g_array_new(false, false, sizeof file);
        g_array_set_clear_func(group, clear_found_file);
        g_ptr_array_add(search->groups, group);
        if (file.log)
            g_hash_table_insert(search->logs, file.log, group);
    }
    g_array_append_val(group, file);
}

/* Hadoop leaves checksums in hidden files, and markers such as _SUCCESS. */
static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && entry->d_name[0] != '_';
}

static bool walk(struct search *search, const char *path, int depth, struct error *error)
{
    if (depth > FOLDER_DEPTH_MAX)
        return fail(error, ERROR_TOO_LARGE, "%s: folders nest over %d deep", path,
                    FOLDER_DEPTH_MAX);
    if (search->file_count++ == FILES_MAX)
        return fail(error, ERROR_TOO_LARGE, "%s: over %d files", path, FILES_MAX);
    if (text_equal(path, "-") || !g_file_test(path, G_FILE_TEST_IS_DIR)) {
        add_file(search, path);
        return true;
    }
    g_autofree struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_visible, versionsort);
    if (count < 0)
        workload_skip(search->workload, "%s: %s", path, strerror(errno));
    bool ok = true;
    for (int i = 0; i < count; i++) {
        g_autofree char *inside = g_build_filename(path, entries[i]->d_name, NULL);
        ok = ok && walk(search, inside, depth + 1, error);
        g_free(entries[i]);
    }
    return ok;
}

/* ---- From groups to traces ---- */

static int compare_places(const void *a, const void *b)
{
    const struct found_file *left = a, *right = b;
    return COMPARE(left->place, right->place);
}

static void free_trace_files(void *pointer)
{
    struct trace_files *files = pointer;
    g_free(files->first);
    names_clear(&files->later_parts);
    g_free(files);
}

/* Databricks numbers its parts inside the files, so a missing one shows only in reading. */
static bool check_parts(const GArray *group, struct sim_workload *workload)
{
    const struct found_file *parts = &g_array_index(group, struct found_file, 0);
    for (guint i = 0; i < group->len; i++) {
        if (g_str_has_suffix(parts[i].path, ".compact")) {
            workload_skip(workload, "%s: a compacted event log has lost its finished stages",
                          parts[i].path);
            return false;
        }
    }
    for (guint i = 0; i < group->len && parts[i].is_spark; i++) {
        int64_t next = i == 0 ? 1 : parts[i - 1].place + 1;
        if (parts[i].place > next) {
            workload_skip(workload, "%s: the rolling log lacks its file events_%lld_*",
                          parts[i].path, (long long)next);
            return false;
        }
    }
    return true;
}

static struct trace_files *join_parts(const GArray *group, struct sim_workload *workload)
{
    const struct found_file *parts = &g_array_index(group, struct found_file, 0);
    struct trace_files *files = g_new0(struct trace_files, 1);
    files->first = g_strdup(parts[0].path);
    for (guint i = 1; i < group->len; i++) {
        if (parts[i].place == parts[i - 1].place)
            workload_note_copy(workload, parts[i].path, parts[i - 1].path);
        else
            names_add(&files->later_parts, parts[i].path);
    }
    return files;
}

GPtrArray *trace_files_find(const struct names *paths, struct sim_workload *workload,
                            struct error *error)
{
    g_autoptr(GRegex) spark_part = g_regex_new(
        "^events_([1-9][0-9]{0,8})_(.+?)(\\.(zstd?|gz|compact))*$", G_REGEX_RAW, 0, NULL);
    g_autoptr(GRegex) databricks_part =
        g_regex_new("^eventlog(-[0-9]{4}-[0-9]{2}-[0-9]{2}--[0-9]{2}-[0-9]{2})?(\\.(zstd?|gz))?$",
                    G_REGEX_RAW, 0, NULL);
    g_autoptr(GPtrArray) groups = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    g_autoptr(GHashTable) logs = text_table_create(NULL, NULL);
    struct search search = {workload, spark_part, databricks_part, groups, .logs = logs};
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        if (!text_equal(path, "-") && access(path, F_OK) != 0) {
            error_set(error, ERROR_NOT_FOUND, "%s: %s", path, strerror(errno));
            return NULL;
        }
        if (!walk(&search, path, 0, error))
            return NULL;
    }
    GPtrArray *traces = g_ptr_array_new_with_free_func(free_trace_files);
    for (guint i = 0; i < groups->len; i++) {
        g_array_sort(groups->pdata[i], compare_places);
        if (check_parts(groups->pdata[i], workload))
            g_ptr_array_add(traces, join_parts(groups->pdata[i], workload));
    }
    return traces;
}
