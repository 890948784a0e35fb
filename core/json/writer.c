#include "json/writer.h"

#include <math.h>
#include <string.h>

#include "util/text.h"

enum { WORD_SIZE = sizeof(uint64_t) };

/* What comes before tells whether a comma is due, so the writer needs no state of its own. White
 * space lets one buffer hold lines of JSON, or JSON after a prefix such as "data: ". */
static bool needs_comma(const struct buffer *out)
{
    int last = out->size ? out->data[out->size - 1] : ' ';
    return last != '{' && last != '[' && last != ' ' && last != '\n';
}

static void append_escaped(struct buffer *out, const char *text)
{
    size_t start = out->size;
    buffer_append(out, "\"", 1);
    while (*text) {
        const unsigned char *end = (const unsigned char *)text;
        while (*end >= 0x20 && *end != '"' && *end != '\\')
            end++;
        buffer_append(out, text, (size_t)((const char *)end - text));
        if (*end >= 0x20)
            buffer_printf(out, "\\%c", *end);
        else if (*end)
            buffer_printf(out, "\\u%04x", *end);
        text = (const char *)end + (*end != 0);
    }
    if (buffer_append(out, "\"", 1))
        text_repair_utf8(out->data + start);
}

/* Whether eight bytes hold none that needs an escape or a check: a byte that does sets its top bit
 * in one of the four terms. */
static bool is_plain(const char *word)
{
    uint64_t bytes;
    memcpy(&bytes, word, sizeof bytes);
    const uint64_t each = UINT64_MAX / 0xff;
    uint64_t controls = bytes - each * 0x20;
    uint64_t quotes = (bytes ^ each * '"') - each, backslashes = (bytes ^ each * '\\') - each;
    return !((bytes | controls | quotes | backslashes) & each * 0x80);
}

/* Nearly every text is plain ASCII. It is copied with some padding, and checked in place. */
static void append_string(struct buffer *out, const char *text)
{
    size_t length = strlen(text), checked = 0;
    if (!out->failed && length + WORD_SIZE + 2 < out->capacity - out->size) {
        char *copy = out->data + out->size + 1;
        memset(mempcpy(copy, text, length), ' ', WORD_SIZE);
        while (checked < length && is_plain(copy + checked))
            checked += WORD_SIZE;
        if (checked >= length) {
            copy[-1] = '"';
            memcpy(copy + length, "\"", 2);
            out->size += length + 2;
            return;
        }
    }
    append_escaped(out, text);
}

static void put_key(struct buffer *out, const char *key)
{
    if (needs_comma(out))
        buffer_append(out, ",", 1);
    if (key) {
        append_string(out, key);
        buffer_append(out, ":", 1);
    }
}

/* Inline, so that the length of a literal is known. */
static inline void put_bytes(struct buffer *out, const char *key, const char *bytes, size_t size)
{
    put_key(out, key);
    buffer_append(out, bytes, size);
}

void put_json(struct buffer *out, const char *key, const char *json)
{
    put_bytes(out, key, json, json ? strlen(json) : 0);
}

void put_object(struct buffer *out, const char *key)
{
    put_bytes(out, key, "{", 1);
}

void end_object(struct buffer *out)
{
    buffer_append(out, "}", 1);
}

void put_array(struct buffer *out, const char *key)
{
    put_bytes(out, key, "[", 1);
}

void end_array(struct buffer *out)
{
    buffer_append(out, "]", 1);
}

void put_null(struct buffer *out, const char *key)
{
    put_bytes(out, key, "null", 4);
}

void put_boolean(struct buffer *out, const char *key, bool value)
{
    put_json(out, key, value ? "true" : "false");
}

void put_integer(struct buffer *out, const char *key, int64_t value)
{
    char digits[24], *end = digits + sizeof digits, *at = end;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        *--at = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
        *--at = '-';
    put_bytes(out, key, at, (size_t)(end - at));
}

void put_number(struct buffer *out, const char *key, double value)
{
    char text[32];
    if (!isfinite(value))
        put_null(out, key);
    else if (value == floor(value) && fabs(value) <= 0x1p62)
        put_integer(out, key, (int64_t)value);
    else
        put_json(out, key, text_format(text, sizeof text, "%.15g", value));
}

void put_text(struct buffer *out, const char *key, const char *text)
{
    put_key(out, key);
    append_string(out, text_or_empty(text));
}

void put_text_or_null(struct buffer *out, const char *key, const char *text)
{
    if (text && *text)
        put_text(out, key, text);
    else
        put_null(out, key);
}

void put_count(struct buffer *out, const char *key, int64_t count)
{
    if (count >= 0)
        put_integer(out, key, count);
    else
        put_null(out, key);
}

void put_time(struct buffer *out, const char *key, int64_t ms)
{
    if (ms <= 0) {
        put_null(out, key);
        return;
    }
    put_integer(out, key, ms / 1000);
    char fraction[] = {'.', (char)('0' + ms / 100 % 10), (char)('0' + ms / 10 % 10),
                       (char)('0' + ms % 10)};
    if (ms % 1000)
        buffer_append(out, fraction, sizeof fraction);
}

void put_pairs(struct buffer *out, const char *key, const struct pairs *pairs)
{
    put_object(out, key);
    for (size_t i = 0; i < pairs->count; i++)
        put_text(out, pairs->items[i].key, pairs->items[i].value);
    end_object(out);
}

void put_names(struct buffer *out, const char *key, const struct names *names)
{
    put_array(out, key);
    for (size_t i = 0; i < names->count; i++)
        put_text(out, NULL, names->items[i]);
    end_array(out);
}
