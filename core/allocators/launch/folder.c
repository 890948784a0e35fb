#include "allocators/launch/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/text.h"
#include <jansson.h>

enum { LOG_END_SIZE = 16384, KEPT_LOGS_DEFAULT = 200 };

struct path folder_path(const char *root, const struct executor_name *name, const char *file)
{
    struct path path;
    text_format(path.text, sizeof path.text, "%s/%s%s%s", root, name->text, *file ? "/" : "", file);
    return path;
}

bool folder_record(const char *root, const struct executor_name *name, json_t **record,
                   struct error *error)
{
    struct path path = folder_path(root, name, "record.json");
    *record = json_load_file(path.text, 0, NULL);
    return *record || (access(path.text, F_OK) != 0 && errno == ENOENT) ||
           fail(error, ERROR_UNAVAILABLE, "cannot read %s", path.text);
}

bool folder_is_claimed(const char *root, const struct launch *launch)
{
    json_t *record;
    struct error error;
    bool is_claimed = !folder_record(root, &launch->name, &record, &error) || /* in doubt, it is */
                      option_integer(record, "created_ms", -1) == launch->created_ms;
    json_decref(record);
    return is_claimed;
}

void folder_remove_at(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
    rmdir(path);
}

void folder_remove(const char *root, const struct executor_name *name)
{
    folder_remove_at(folder_path(root, name, "").text);
}

/* Whatever the umask is. */
static bool make_folder(const char *path, mode_t mode, struct error *error)
{
    if (access(path, F_OK) == 0)
        return true;
    return file_make_folders(path, mode, error) &&
           (chmod(path, mode) == 0 ||
            fail(error, ERROR_UNAVAILABLE, "cannot set the mode of %s: %s", path, strerror(errno)));
}

bool folder_claim(const char *root, const struct launch *launch, json_t *record, mode_t mode,
                  struct error *error)
{
    bool is_whole =
        json_object_set_new(record, "created_ms", json_integer(launch->created_ms)) == 0;
    char *text = is_whole ? json_dumps(record, JSON_COMPACT) : NULL;
    json_decref(record);
    if (!text)
        return fail_memory(error);
    folder_remove(root, &launch->name);
    bool ok = make_folder(root, mode, error) &&
              make_folder(folder_path(root, &launch->name, "").text, mode, error) &&
              file_write(folder_path(root, &launch->name, "record.json").text, text, strlen(text),
                         0600, error);
    g_free(text);
    return ok;
}

/* ---- The end ---- */

/* Reads up to `size` bytes from the end of a file. Returns whether that left some out. */
static bool read_end(const char *path, off_t size, struct buffer *out)
{
    char bytes[LOG_END_SIZE];
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return false;
    off_t start = lseek(fd, 0, SEEK_END) - size;
    ssize_t got = pread(fd, bytes, (size_t)size, start > 0 ? start : 0);
    close(fd);
    for (ssize_t i = 0; i < got; i++)
        if (bytes[i] == '\0')
            bytes[i] = ' ';
    if (got > 0)
        buffer_append(out, bytes, (size_t)got);
    return start > 0;
}

int folder_read_status(const char *path)
{
    struct buffer text = {0};
    read_end(path, 8, &text);
    int status = text.size > 0 ? (int)strtol(text.data, NULL, 10) & 255 : STATUS_UNKNOWN;
    buffer_clear(&text);
    return status;
}

void folder_read_outcome(const char *root, const struct executor_name *name,
                         struct outcome *outcome)
{
    struct buffer *log = &outcome->log_end;
    outcome->status = folder_read_status(folder_path(root, name, "exit").text);
    /* The first line may start within a secret, which could then not be recognised. */
    if (read_end(folder_path(root, name, "log").text, LOG_END_SIZE, log) && log->data)
        buffer_consume(log, strcspn(log->data, "\n"));
}

void folder_close(const char *root, const struct executor_name *name)
{
    int fd = open(folder_path(root, name, "ended").text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0)
        close(fd);
}

/* ---- All the folders ---- */

struct entry {
    struct executor_name name;
    int64_t ended_ns; /* 0 while it is open */
};

/* Appends a struct entry for each folder. */
static bool scan(const char *root, struct buffer *entries, struct error *error)
{
    DIR *folder = opendir(root);
    if (!folder)
        return errno == ENOENT ||
               fail(error, ERROR_UNAVAILABLE, "cannot read %s: %s", root, strerror(errno));
    for (const struct dirent *found; (found = readdir(folder));) {
        struct entry entry = {0};
        struct stat mark;
        if (!executor_name_parse(found->d_name, &entry.name))
            continue;
        if (stat(folder_path(root, &entry.name, "ended").text, &mark) == 0)
            entry.ended_ns = mark.st_mtim.tv_sec * INT64_C(1000000000) + mark.st_mtim.tv_nsec;
        buffer_append(entries, &entry, sizeof entry);
    }
    closedir(folder);
    return !entries->failed || fail_memory(error);
}

bool folder_list_open(const char *root, struct names *names, struct error *error)
{
    struct buffer found = {0};
    bool ok = scan(root, &found, error);
    const struct entry *entries = (void *)found.data;
    for (size_t i = 0; ok && i < found.size / sizeof *entries; i++)
        ok = entries[i].ended_ns || names_add(names, entries[i].name.text) || fail_memory(error);
    buffer_clear(&found);
    return ok;
}

static int compare_newest_first(const void *a, const void *b)
{
    return COMPARE(((const struct entry *)b)->ended_ns, ((const struct entry *)a)->ended_ns);
}

void folder_prune(const char *root, const json_t *options)
{
    struct buffer found = {0};
    struct error ignored; /* the next end prunes again */
    size_t kept = (size_t)option_integer(options, "kept_logs", KEPT_LOGS_DEFAULT);
    if (scan(root, &found, &ignored) && found.data) {
        struct entry *entries = (void *)found.data;
        size_t count = found.size / sizeof *entries;
        qsort(entries, count, sizeof *entries, compare_newest_first);
        for (size_t i = kept; i < count && entries[i].ended_ns; i++)
            folder_remove(root, &entries[i].name);
    }
    buffer_clear(&found);
}
