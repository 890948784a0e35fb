/* Reads a trace file a line at a time: plain or zstd, with or without a byte-order mark and CRLF.
 * It never seeks, so a pipe will do, and it holds one line at a time, so a file may be any size. */
#include <errno.h>
#include <stdio.h>
#include <zstd.h>

#include "base/text.h"
#include "offline/simulate/internal.h"

enum { CHUNK_SIZE = 128 << 10, LINE_SIZE_MAX = 256 << 20 };

struct trace_input {
    char *path;
    FILE *file;
    bool in_progress;
    int64_t number; /* of the line */
    GString *line;
    const char *last; /* the trimmed part of `line`, or NULL at the end */
    bool unread;      /* `last` is to be given again */

    ZSTD_DStream *zstd; /* NULL for a plain file */
    bool inside_frame;
    ZSTD_inBuffer packed; /* over `raw` */
    const char *text;     /* not handed out yet: in `raw` or `unpacked` */
    size_t text_size;
    char raw[CHUNK_SIZE], unpacked[CHUNK_SIZE];
};

static bool starts_with(const struct trace_input *input, const char *magic)
{
    return input->packed.size >= strlen(magic) && memcmp(input->raw, magic, strlen(magic)) == 0;
}

static bool read_raw(struct trace_input *input, struct error *error)
{
    input->packed = (ZSTD_inBuffer){input->raw, fread(input->raw, 1, CHUNK_SIZE, input->file), 0};
    if (ferror(input->file))
        return fail(error, ERROR_UNAVAILABLE, "%s", strerror(errno));
    return true;
}

/* Goes by the file's first bytes. */
static bool choose_decoding(struct trace_input *input, struct error *error)
{
    static const char recompress[] = "write event logs with spark.eventLog.compression.codec=zstd";
    static const struct {
        const char *magic, *name, *way_out;
    } refused[] = {
        {"\x1f\x8b", "gzip", "unpack it, or pipe it in: zcat FILE | damper simulate -"},
        {"LZ4Block", "lz4", recompress},
        {"\x82SNAPPY", "snappy", recompress},
        {"ZV\x01", "lzf", recompress},
        {"\xff\xfe", "UTF-16", "save it as UTF-8"},
        {"\xfe\xff", "UTF-16", "save it as UTF-8"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++)
        if (starts_with(input, refused[i].magic))
            return fail(error, ERROR_UNSUPPORTED, "it is in %s, which cannot be read; %s",
                        refused[i].name, refused[i].way_out);
    if (starts_with(input, "\x28\xb5\x2f\xfd")) {
        input->zstd = ZSTD_createDStream();
        g_assert(input->zstd); /* it fails only when memory has run out */
    }
    return true;
}

struct trace_input *input_open(const char *path, bool in_progress, struct error *error)
{
    bool is_stdin = text_equal(path, "-");
    struct trace_input *input = g_new0(struct trace_input, 1);
    input->path = g_strdup(is_stdin ? "standard input" : path);
    input->in_progress = in_progress;
    input->line = g_string_new("");
    input->file = is_stdin ? stdin : fopen(path, "rbe");
    if (!input->file)
        error_set(error, ERROR_NOT_FOUND, "%s", strerror(errno));
    else if (read_raw(input, error) && choose_decoding(input, error))
        return input;
    error_prefix(error, "%s", input->path);
    input_close(input);
    return NULL;
}

void input_close(struct trace_input *input)
{
    if (input->file && input->file != stdin)
        (void)fclose(input->file);
    ZSTD_freeDStream(input->zstd);
    g_string_free(input->line, true);
    g_free(input->path);
    g_free(input);
}

static bool unpack(struct trace_input *input, struct error *error)
{
    ZSTD_outBuffer output = {input->unpacked, CHUNK_SIZE, 0};
    size_t before = input->packed.pos;
    size_t result = ZSTD_decompressStream(input->zstd, &output, &input->packed);
    if (ZSTD_isError(result))
        return fail(error, ERROR_INVALID, "the zstd data is damaged: %s",
                    ZSTD_getErrorName(result));
    if (output.pos > 0 || input->packed.pos > before)
        input->inside_frame = result != 0;
    input->text = input->unpacked;
    input->text_size = output.pos;
    return true;
}

/* Leaves text_size at 0 only at the end of the file. */
static bool refill(struct trace_input *input, struct error *error)
{
    do {
        if (input->packed.pos == input->packed.size && !read_raw(input, error))
            return false;
        if (!input->zstd) {
            input->text = input->raw;
            input->text_size = input->packed.pos = input->packed.size;
        } else if (!unpack(input, error)) {
            return false;
        }
    } while (input->text_size == 0 && input->packed.size > 0);
    if (input->text_size == 0 && input->inside_frame && !input->in_progress)
        return fail(error, ERROR_INVALID, "the file is cut off: its zstd data ends early");
    return true;
}

/* Reads up to the next newline into `line`. *found is false at the end of the file. */
static bool read_to_newline(struct trace_input *input, bool *found, struct error *error)
{
    g_string_truncate(input->line, 0);
    for (;;) {
        if (input->text_size == 0 && !refill(input, error))
            return false;
        if (input->text_size == 0) {
            *found = input->line->len > 0 && !input->in_progress;
            return true;
        }
        const char *newline = memchr(input->text, '\n', input->text_size);
        size_t size = newline ? (size_t)(newline - input->text) + 1 : input->text_size;
        if (memchr(input->text, '\0', size))
            return fail(error, ERROR_INVALID, "this is not text: it has a NUL byte");
        if (input->line->len + size > LINE_SIZE_MAX)
            return fail(error, ERROR_TOO_LARGE, "the line is over %dMi", LINE_SIZE_MAX >> 20);
        g_string_append_len(input->line, input->text, (gssize)size);
        input->text += size;
        input->text_size -= size;
        *found = newline != NULL;
        if (*found)
            return true;
    }
}

static const char *trim(GString *line)
{
    size_t length = line->len;
    while (length > 0 && strchr(" \t\n\v\f\r", line->str[length - 1]))
        length--;
    g_string_truncate(line, length);
    /* Any line may start with a byte-order mark, in files that were joined with cat. */
    const char *start = line->str + (g_str_has_prefix(line->str, "\xef\xbb\xbf") ? 3 : 0);
    return start + strspn(start, " \t");
}

/* Gives the next line that is not blank, trimmed, or NULL at the end. It holds until the next. */
static bool next_line(struct trace_input *input, const char **line, struct error *error)
{
    while (!input->unread) {
        bool found = false;
        bool ok = read_to_newline(input, &found, error);
        input->number += found || !ok;
        if (!ok)
            return input_fail_at_line(input, error);
        input->last = found ? trim(input->line) : NULL;
        if (found && strchr(input->last, '\r')) {
            error_set(error, ERROR_INVALID,
                      "lines end in a lone CR; save the file with LF or CRLF");
            return input_fail_at_line(input, error);
        }
        if (!found || *input->last)
            break;
    }
    input->unread = false;
    *line = input->last;
    return true;
}

bool input_peek(struct trace_input *input, const char **line, struct error *error)
{
    do {
        if (!next_line(input, line, error))
            return false;
    } while (*line && **line == '#');
    input->unread = true;
    return true;
}

bool input_each_line(struct trace_input *input,
                     bool (*read_line)(void *context, const char *line, struct error *error),
                     void *context, struct error *error)
{
    for (const char *line; next_line(input, &line, error);) {
        if (!line)
            return true;
        if (!read_line(context, line, error))
            return input_fail_at_line(input, error);
    }
    return false;
}

bool input_fail_at_line(const struct trace_input *input, struct error *error)
{
    return fail_within(error, "%s:%lld", input->path, (long long)input->number);
}

json_t *line_parse_json(const char *line, struct error *error)
{
    json_error_t why;
    json_t *value = json_loads(line, JSON_ALLOW_NUL, &why);
    if (value)
        return value;
    if (json_error_code(&why) == json_error_premature_end_of_input)
        error_set(error, ERROR_INVALID, "the line is cut off; remove it, or copy the file again");
    else
        error_set(error, ERROR_INVALID, "malformed JSON at column %d: %s", why.column, why.text);
    return NULL;
}
