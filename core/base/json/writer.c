/* Every answer passes through here, so integers and times are written without printf. */
#include "base/json/writer.h"

#include <math.h>

#include "base/text.h"

/* Returns the string's end, with room for `size` more bytes. An answer has hundreds of short
 * pieces, and a call into GLib for each would cost more than the copying. */
static inline char *make_room(GString *out, size_t size)
{
    size_t length = out->len;
    if (length + size >= out->allocated_len)
        g_string_truncate(g_string_set_size(out, length + size), length);
    return out->str + length;
}

static void append_string(GString *out, const char *text)
{
    char *start = make_room(out, strlen(text) + 2), *end = start;
    *end++ = '"';
    while (*text >= ' ' && *text < 0x7f && *text != '"' && *text != '\\')
        *end++ = *text++;
    out->len += (size_t)(end - start);
    size_t rest = out->len;
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        if (*byte == '"' || *byte == '\\')
            g_string_append_c(out, '\\');
        if (*byte < ' ')
            g_string_append_printf(out, "\\u%04x", *byte);
        else
            g_string_append_c(out, (char)*byte);
    }
    g_string_append_c(out, '"');
    if (*text)
        text_repair_utf8(out->str + rest);
}

/* The last byte tells whether a comma is needed, so the writer keeps no state. None follows white
 * space, so a string can hold lines of JSON, or JSON after a prefix such as "data: ". */
static void put_key(GString *out, const char *key)
{
    int last = out->len ? out->str[out->len - 1] : ' ';
    if (last != '{' && last != '[' && last != ' ' && last != '\n')
        g_string_append_c(out, ',');
    if (key) {
        append_string(out, key);
        g_string_append_c(out, ':');
    }
}

static void put_bytes(GString *out, const char *key, const char *bytes, size_t size)
{
    put_key(out, key);
    *(char *)mempcpy(make_room(out, size), bytes, size) = '\0';
    out->len += size;
}

void put_json(GString *out, const char *key, const char *json)
{
    put_bytes(out, key, text_or_empty(json), json ? strlen(json) : 0);
}

void put_object(GString *out, const char *key)
{
    put_bytes(out, key, "{", 1);
}

void end_object(GString *out)
{
    g_string_append_c(out, '}');
}

void put_array(GString *out, const char *key)
{
    put_bytes(out, key, "[", 1);
}

void end_array(GString *out)
{
    g_string_append_c(out, ']');
}

void put_null(GString *out, const char *key)
{
    put_bytes(out, key, "null", 4);
}

void put_boolean(GString *out, const char *key, bool value)
{
    put_json(out, key, value ? "true" : "false");
}

void put_integer(GString *out, const char *key, int64_t value)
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

void put_number(GString *out, const char *key, double value)
{
    char text[32];
    if (!isfinite(value))
        put_null(out, key);
    else if (value == floor(value) && fabs(value) <= 0x1p62)
        put_integer(out, key, (int64_t)value);
    else
        put_json(out, key, text_format(text, sizeof text, "%.15g", value));
}

void put_text(GString *out, const char *key, const char *text)
{
    put_key(out, key);
    append_string(out, text_or_empty(text));
}

void put_text_or_null(GString *out, const char *key, const char *text)
{
    if (text && *text)
        put_text(out, key, text);
    else
        put_null(out, key);
}

void put_count(GString *out, const char *key, int64_t count)
{
    if (count >= 0)
        put_integer(out, key, count);
    else
        put_null(out, key);
}

void put_time(GString *out, const char *key, int64_t ms)
{
    if (ms <= 0) {
        put_null(out, key);
        return;
    }
    put_integer(out, key, ms / 1000);
    char fraction[] = {'.', (char)('0' + ms / 100 % 10), (char)('0' + ms / 10 % 10),
                       (char)('0' + ms % 10)};
    if (ms % 1000)
        g_string_append_len(out, fraction, sizeof fraction);
}

void put_pairs(GString *out, const char *key, const struct pairs *pairs)
{
    put_object(out, key);
    for (size_t i = 0; i < pairs->count; i++)
        put_text(out, pairs->items[i].key, pairs->items[i].value);
    end_object(out);
}

void put_texts(GString *out, const char *key, char *const *texts)
{
    put_array(out, key);
    for (; texts && *texts; texts++)
        put_text(out, NULL, *texts);
    end_array(out);
}
