#include "host/decision_log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "host/internal.h"

enum {
    WAITING_BYTES_MAX = 64 << 20,
    FILE_BYTES_DEFAULT = 64 << 20,
    KEEP_DEFAULT = 4,
    KEEP_MAX = 1000,
};

/* ---- On the worker ---- */

/* A crash or a full disk may have left half a line. Returns the size without it, or -1. */
static off_t cut_torn_line(int file)
{
    off_t size = lseek(file, 0, SEEK_END), end = size;
    for (char last = 0; end > 0; end--) {
        if (pread(file, &last, 1, end - 1) != 1)
            return -1;
        if (last == '\n')
            break;
    }
    return end == size || ftruncate(file, end) == 0 ? end : -1;
}

static bool rotate(const struct log_batch *batch)
{
    char from[PATH_MAX], to[PATH_MAX];
    if (batch->keep == 0)
        return unlink(batch->path) == 0;
    for (int64_t age = batch->keep; age > 1; age--)
        if (rename(text_format(from, sizeof from, "%s.%" PRId64, batch->path, age - 1),
                   text_format(to, sizeof to, "%s.%" PRId64, batch->path, age)) != 0 &&
            errno != ENOENT)
            return false;
    return rename(batch->path, text_format(to, sizeof to, "%s.1", batch->path)) == 0;
}

static int open_log(const char *path)
{
    return open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
}

static bool write_all(int file, const struct buffer *text)
{
    for (size_t done = 0; done < text->size;) {
        ssize_t written = write(file, text->data + done, text->size - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

/* The file is opened for each batch, so that it may be moved or deleted at any time. */
static void write_in_worker(uv_work_t *work)
{
    struct log_batch *batch = container_of(work, struct log_batch, work);
    int file = open_log(batch->path);
    off_t size = file < 0 ? -1 : cut_torn_line(file);
    if (size > 0 && size + (off_t)batch->text.size > batch->max_bytes) {
        close(file);
        file = rotate(batch) ? open_log(batch->path) : -1;
    }
    if (size < 0 || file < 0 || !write_all(file, &batch->text))
        error_set(&batch->error, ERROR_UNAVAILABLE, "%s: %s", batch->path, strerror(errno));
    if (file >= 0)
        close(file);
}

/* ---- On the loop ---- */

static const json_t *option(const struct decision_log *log, const char *key)
{
    return config_value(log->host->setup.config, "decision_log", key, NULL);
}

static void written(uv_work_t *work, int status)
{
    (void)status; /* it is never cancelled */
    struct decision_log *log = container_of(work, struct decision_log, batch.work);
    bool failing = log->batch.error.kind != ERROR_NONE;
    if (failing && !log->failing)
        log_error("decisions are not being logged: %s", log->batch.error.message);
    if (!failing && log->failing)
        log_info("decisions are being logged again");
    log->failing = failing;
    log->lost += failing ? log->batch.lines : 0;
    log->busy = false;
    buffer_clear(&log->batch.text);
    decision_log_flush(log);
}

static void prepare_batch(struct decision_log *log)
{
    struct log_batch *batch = &log->batch;
    const json_t *file = option(log, "file"), *size = option(log, "max_size"),
                 *keep = option(log, "keep");
    *batch = (struct log_batch){
        .text = log->waiting,
        .lines = log->waiting_lines,
        .max_bytes = size ? json_integer_value(size) : FILE_BYTES_DEFAULT,
        .keep = keep ? json_integer_value(keep) : KEEP_DEFAULT,
    };
    batch->keep = batch->keep < KEEP_MAX ? batch->keep : KEEP_MAX;
    if (file)
        text_format(batch->path, sizeof batch->path, "%s", json_string_value(file));
    else
        text_format(batch->path, sizeof batch->path, "%s/decisions.jsonl",
                    log->host->state_dir.path);
}

void decision_log_flush(struct decision_log *log)
{
    if (log->busy || (!log->waiting.size && !log->waiting.failed))
        return;
    prepare_batch(log);
    log->waiting = (struct buffer){0};
    log->waiting_lines = 0;
    log->busy = true;
    uv_queue_work(log->host->loop, &log->batch.work, write_in_worker, written);
}

void decision_log_add(struct decision_log *log, const char *line)
{
    if (json_is_false(option(log, "enabled")))
        return;
    size_t whole = log->waiting.size;
    log->waiting.limit = WAITING_BYTES_MAX;
    if (buffer_append_text(&log->waiting, line) && buffer_append(&log->waiting, "\n", 1)) {
        log->waiting_lines++;
    } else {
        log->waiting.size = whole;
        log->lost++;
    }
}
