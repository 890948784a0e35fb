#include "os/file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/text.h"

enum { TOKEN_MAX = 16384 };

static bool fail_errno(struct error *error, const char *verb, const char *path)
{
    return fail(error, errno == ENOENT ? ERROR_NOT_FOUND : ERROR_UNAVAILABLE, "cannot %s %s: %s",
                verb, path, strerror(errno));
}

static bool read_all(int fd, const char *path, size_t limit, struct buffer *out,
                     struct error *error)
{
    char chunk[16384];
    ssize_t size;
    do {
        size = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk));
        if (size < 0)
            return fail_errno(error, "read", path);
        if (out->size + (size_t)size > limit)
            return fail(error, ERROR_TOO_LARGE, "%s is over the limit of %zu bytes", path, limit);
        if (!buffer_append(out, chunk, (size_t)size))
            return fail_memory(error);
    } while (size > 0);
    return true;
}

bool file_read(const char *path, size_t limit, struct buffer *out, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "read", path);
    bool ok = read_all(fd, path, limit, out, error);
    close(fd);
    if (!ok)
        buffer_clear(out);
    return ok;
}

bool file_read_text(const char *path, size_t limit, struct buffer *out, struct error *error)
{
    if (!file_read(path, limit, out, error))
        return false;
    if (text_starts_with(out->data, "\xff\xfe") || text_starts_with(out->data, "\xfe\xff")) {
        buffer_clear(out);
        return fail(error, ERROR_INVALID, "%s is saved as UTF-16: save it as UTF-8", path);
    }
    size_t size = 0;
    for (size_t i = text_starts_with(out->data, "\xef\xbb\xbf") ? 3 : 0; i < out->size; i++)
        if (out->data[i] != '\r' || out->data[i + 1] != '\n')
            out->data[size++] = out->data[i];
    out->data[out->size = size] = '\0';
    return true;
}

bool file_read_token(const char *path, struct buffer *out, struct error *error)
{
    if (!file_read_text(path, TOKEN_MAX, out, error))
        return false;
    while (out->size && isspace((unsigned char)out->data[out->size - 1]))
        out->data[--out->size] = '\0';
    buffer_consume(out, strspn(out->data, " \t\n"));
    size_t visible = 0;
    while (isgraph((unsigned char)out->data[visible]))
        visible++;
    if (visible > 0 && visible == out->size)
        return true;
    buffer_clear(out);
    return fail(error, ERROR_INVALID, "%s must hold one token: a word of printable ASCII", path);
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
    char draft[PATH_MAX];
    int fd = mkostemp(text_format(draft, sizeof draft, "%s.XXXXXX", path), O_CLOEXEC);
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
    char part[PATH_MAX];
    for (size_t length = 1; length <= strlen(path); length++) {
        if (path[length] != '/' && path[length] != '\0')
            continue;
        text_format(part, sizeof part, "%.*s", (int)length, path);
        if (mkdir(part, mode) != 0 && errno != EEXIST)
            return fail_errno(error, "make the folder", part);
    }
    return true;
}
