/* A batch job's user owns `log` and `exit`, so only a bounded part of them is ever read. */
#include "allocators/launch/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/text.h"
#include "base/text_table.h"

enum { LOG_END_SIZE = 16384, KEPT_LOGS_DEFAULT = 200 };

struct path folder_path(const char *root, const struct executor_name *name, const char *file)
{
    struct path path;
    text_format(path.text, sizeof path.text, "%s/%s%s%s", root, name->text, *file ? "/" : "", file);
    return path;
}

/* In a folder with the sticky bit, such as /tmp, only an entry's owner may rename it. */
static bool check_guarded(const char *path, const char *shared, struct error *error)
{
    struct stat about;
    if (lstat(path, &about) != 0)
        return fail(error, ERROR_INVALID, "%s: %s", path, strerror(errno));
    bool is_open = S_ISDIR(about.st_mode) && !(about.st_mode & S_ISVTX) &&
                   (about.st_mode & S_IWOTH || (about.st_mode & S_IWGRP && about.st_gid != 0));
    if (about.st_uid != 0 || is_open)
        return fail(error, ERROR_INVALID,
                    "shared_dir %s: a user other than root %s %s, and could change what others' "
                    "jobs run; use chown root and chmod go-w on that, or choose another folder",
                    shared, is_open ? "may write in" : "owns", path);
    g_autofree char *parent = g_path_get_dirname(path);
    return text_equal(parent, path) || check_guarded(parent, shared, error);
}

bool folder_check_guarded(const char *path, struct error *error)
{
    if (geteuid() != 0)
        return true;
    char real[PATH_MAX];
    if (!realpath(path, real))
        return fail(error, ERROR_INVALID, "%s: %s", path, strerror(errno));
    return check_guarded(path, path, error) && check_guarded(real, path, error);
}

bool folder_record(const char *root, const struct executor_name *name, json_t **record,
                   struct error *error)
{
    struct path path = folder_path(root, name, "record.json");
    *record = json_load_file(path.text, 0, NULL);
    if (!*record && (access(path.text, F_OK) == 0 || errno != ENOENT))
        return fail(error, ERROR_UNAVAILABLE, "cannot read %s", path.text);
    return true;
}

bool folder_is_claimed(const char *root, const struct launch *launch)
{
    json_auto_t *record = NULL;
    struct error ignored;
    if (!folder_record(root, &launch->name, &record, &ignored))
        return true; /* in doubt, do not risk a second launch */
    return option_integer(record, "created_ms", -1) == launch->created_ms;
}

void folder_remove_at(const char *path)
{
    g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
    for (const char *name; folder && (name = g_dir_read_name(folder));) {
        g_autofree char *file = g_build_filename(path, name, NULL);
        unlink(file);
    }
    rmdir(path);
}

/* With this mode, whatever the umask is. */
static bool make_folder(const char *path, mode_t mode, struct error *error)
{
    if (access(path, F_OK) == 0)
        return true;
    if (!file_make_folders(path, mode, error))
        return false;
    if (chmod(path, mode) != 0)
        return fail(error, ERROR_UNAVAILABLE, "cannot set the mode of %s: %s", path,
                    strerror(errno));
    return true;
}

bool folder_claim(const char *root, const struct launch *launch, json_t *addresses, mode_t mode,
                  struct error *error)
{
    json_auto_t *record =
        json_pack("{s:O*, s:s?, s:I, s:I}", "addresses", addresses, "run_as", launch->run_as, "uid",
                  (json_int_t)launch->user.uid, "created_ms", (json_int_t)launch->created_ms);
    g_autofree char *text = json_dumps(record, JSON_COMPACT);
    struct path folder = folder_path(root, &launch->name, "");
    struct path file = folder_path(root, &launch->name, "record.json");
    folder_remove_at(folder.text);
    return make_folder(root, mode, error) && make_folder(folder.text, mode, error) &&
           file_write(file.text, text, strlen(text), 0600, error);
}

/* ---- The end ---- */

/* Fills `text` from the end of a file, with spaces for NULs. True if that left out the start. */
static bool read_end(const char *path, char *text, size_t size)
{
    text[0] = '\0';
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return false;
    off_t start = lseek(fd, 0, SEEK_END) - (off_t)(size - 1);
    ssize_t got = pread(fd, text, size - 1, MAX(start, 0));
    close(fd);
    for (ssize_t i = 0; i < got; i++)
        if (text[i] == '\0')
            text[i] = ' ';
    text[MAX(got, 0)] = '\0';
    return start > 0;
}

int folder_read_status(const char *path)
{
    char text[9];
    read_end(path, text, sizeof text);
    return *text ? (int)strtol(text, NULL, 10) & 255 : STATUS_UNKNOWN;
}

/* By the time of the last change, which a file's owner cannot set back. 0 if it is empty. */
static int64_t written_ms(const char *root, const struct executor_name *name, const char *file)
{
    struct stat status;
    if (stat(folder_path(root, name, file).text, &status) != 0 || status.st_size == 0)
        return 0;
    return status.st_ctim.tv_sec * INT64_C(1000) + status.st_ctim.tv_nsec / 1000000;
}

struct executor_outcome folder_read_outcome(const char *root, const struct executor_name *name)
{
    int status = folder_read_status(folder_path(root, name, "exit").text);
    char log[LOG_END_SIZE + 1];
    bool is_cut = read_end(folder_path(root, name, "log").text, log, sizeof log);
    /* A line that is cut may start within a secret, which could then not be masked. */
    return (struct executor_outcome){status, g_strdup(is_cut ? log + strcspn(log, "\n") : log),
                                     written_ms(root, name, "started"),
                                     written_ms(root, name, "exit")};
}

void folder_close(const char *root, const struct executor_name *name)
{
    int fd = open(folder_path(root, name, "ended").text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0)
        close(fd);
}

/* ---- All the folders ---- */

GArray *folder_list(const char *root, struct error *error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(GDir) folder = g_dir_open(root, 0, &cause);
    if (!folder && cause->code != G_FILE_ERROR_NOENT) {
        error_set(error, ERROR_UNAVAILABLE, "%s", cause->message);
        return NULL;
    }
    GArray *entries = g_array_new(false, false, sizeof(struct folder_entry));
    for (const char *name; folder && (name = g_dir_read_name(folder));) {
        struct folder_entry entry = {0};
        struct stat mark;
        if (!executor_name_parse(name, &entry.name))
            continue;
        if (stat(folder_path(root, &entry.name, "ended").text, &mark) == 0)
            entry.ended_ns = mark.st_mtim.tv_sec * INT64_C(1000000000) + mark.st_mtim.tv_nsec;
        g_array_append_val(entries, entry);
    }
    return entries;
}

bool folder_find_open(const char *root, struct path *found)
{
    struct error ignored;
    g_autoptr(GArray) entries = folder_list(root, &ignored);
    for (guint i = 0; entries && i < entries->len; i++) {
        const struct folder_entry *entry = &g_array_index(entries, struct folder_entry, i);
        if (!entry->ended_ns) {
            *found = folder_path(root, &entry->name, "");
            return true;
        }
    }
    return false;
}

/* Closed folders come first: each user's newest, then each user's second newest, and so on. */
static int compare_keeping_order(const void *a, const void *b)
{
    const struct folder_entry *first = a, *second = b;
    int order = COMPARE(!first->ended_ns, !second->ended_ns);
    order = order ? order : COMPARE(first->newer, second->newer);
    return order ? order : COMPARE(second->ended_ns, first->ended_ns);
}

/* The entries are in order of age, the newest first. */
static void count_newer(const char *root, struct folder_entry *entries, size_t count)
{
    g_autoptr(GHashTable) counts = text_table_create(g_free, NULL);
    for (struct folder_entry *entry = entries; entry < entries + count; entry++) {
        json_auto_t *record = NULL;
        struct error ignored;
        folder_record(root, &entry->name, &record, &ignored);
        const char *user = option_text(record, "run_as", "");
        entry->newer = GPOINTER_TO_UINT(g_hash_table_lookup(counts, user));
        g_hash_table_insert(counts, g_strdup(user), GUINT_TO_POINTER(entry->newer + 1));
    }
}

void folder_prune(const char *root, const json_t *options)
{
    struct error ignored; /* the next end prunes again */
    g_autoptr(GArray) list = folder_list(root, &ignored);
    if (!list)
        return;
    g_array_sort(list, compare_keeping_order);
    struct folder_entry *entries = (void *)list->data;
    size_t closed = 0, kept = (size_t)option_integer(options, "kept_logs", KEPT_LOGS_DEFAULT);
    while (closed < list->len && entries[closed].ended_ns)
        closed++;
    if (closed <= kept)
        return;
    count_newer(root, entries, closed);
    g_array_sort(list, compare_keeping_order);
    for (size_t i = kept; i < closed; i++)
        folder_remove_at(folder_path(root, &entries[i].name, "").text);
}
