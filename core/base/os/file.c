/* GLib's functions for whole files are not used: its reader has no limit, and its writer lets the
 * umask change the mode. */
#include "base/os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TOKEN_MAX = 16384 };

static bool fail_errno(struct error *error, const char *verb, const char *path)
{
    return fail(error, errno == ENOENT ? ERROR_NOT_FOUND : ERROR_UNAVAILABLE, "cannot %s %s: %s",
                verb, path, strerror(errno));
}

/* It counts as it reads, because a pipe or a device has no size to check first. */
GString *file_read(const char *path, size_t limit, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        fail_errno(error, "read", path);
        return NULL;
    }
    g_autoptr(GString) bytes = g_string_new("");
    char chunk[16384];
    ssize_t size;
    while ((size = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk))) > 0 &&
           bytes->len + (size_t)size <= limit)
        g_string_append_len(bytes, chunk, size);
    if (size < 0)
        fail_errno(error, "read", path);
    else if (size > 0)
        error_set(error, ERROR_TOO_LARGE, "%s is over the limit of %zu bytes", path, limit);
    close(fd);
    return size == 0 ? g_steal_pointer(&bytes) : NULL;
}

GString *file_read_text(const char *path, size_t limit, struct error *error)
{
    g_autoptr(GString) text = file_read(path, limit, error);
    if (!text)
        return NULL;
    if (g_str_has_prefix(text->str, "\xff\xfe") || g_str_has_prefix(text->str, "\xfe\xff")) {
        error_set(error, ERROR_INVALID, "%s is saved as UTF-16: save it as UTF-8", path);
        return NULL;
    }
    /* g_string_replace() would move the rest of the text once for each line. */
    size_t kept = 0;
    for (size_t i = g_str_has_prefix(text->str, "\xef\xbb\xbf") ? 3 : 0; i < text->len; i++)
        if (text->str[i] != '\r' || text->str[i + 1] != '\n')
            text->str[kept++] = text->str[i];
    g_string_truncate(text, kept);
    return g_steal_pointer(&text);
}

char *file_read_token(const char *path, struct error *error)
{
    g_autoptr(GString) text = file_read_text(path, TOKEN_MAX, error);
    if (!text)
        return NULL;
    bool is_word = strlen(text->str) == text->len && *g_strstrip(text->str);
    for (const char *c = text->str; *c; c++)
        is_word &= g_ascii_isgraph(*c);
    if (is_word)
        return g_strdup(text->str);
    error_set(error, ERROR_INVALID, "%s must hold one token: a word of printable ASCII", path);
    return NULL;
}

uint64_t files_stamp(const struct names *files)
{
    uint64_t stamp = 0;
    for (size_t i = 0; i < files->count; i++) {
        struct stat file;
        if (stat(files->items[i], &file) != 0)
            file = (struct stat){0};
        const uint64_t parts[] = {file.st_dev, file.st_ino, (uint64_t)file.st_size,
                                  (uint64_t)file.st_ctim.tv_sec, (uint64_t)file.st_ctim.tv_nsec};
        for (size_t part = 0; part < G_N_ELEMENTS(parts); part++)
            stamp = stamp * UINT64_C(0x100000001b3) + parts[part] + 1;
    }
    return stamp;
}

static bool write_all(int fd, const char *bytes, size_t size)
{
    while (size > 0) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, bytes, size));
        if (written < 0)
            return false;
        bytes += written;
        size -= (size_t)written;
    }
    return true;
}

bool file_write(const char *path, const void *bytes, size_t size, mode_t mode, struct error *error)
{
    g_autofree char *draft = g_strconcat(path, ".XXXXXX", NULL);
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "write", path);
    bool ok = write_all(fd, bytes, size) && fchmod(fd, mode) == 0 && fsync(fd) == 0 &&
              rename(draft, path) == 0;
    if (!ok) {
        fail_errno(error, "write", path);
        unlink(draft);
    }
    close(fd);
    return ok;
}

bool file_make_folders(const char *path, mode_t mode, struct error *error)
{
    return g_mkdir_with_parents(path, (int)mode) == 0 || fail_errno(error, "make the folder", path);
}
