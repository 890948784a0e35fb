/* Every answer passes through here, so integers and times are written without printf. */
#include "base/json/writer.h"

#include <math.h>

#include "base/text.h"

static void append_string(GString *out, const char *text)
{
    size_t start = out->len;
    bool is_ascii = true;
    g_string_append_c(out, '"');
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        is_ascii &= *byte < 0x80;
        if (*byte == '"' || *byte == '\\')
            g_string_append_c(out, '\\');
        if (*byte < 0x20)
            g_string_append_printf(out, "\\u%04x", *byte);
        else
            g_string_append_c(out, (char)*byte);
    }
    g_string_append_c(out, '"');
    if (!is_ascii)
        text_repair_utf8(out->str + start);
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

static void put_bytes(GString *out, const char *key, const char *bytes, gssize size)
{
    put_key(out, key);
    g_string_append_len(out, bytes, size);
}

void put_json(GString *out, const char *key, const char *json)
{
    put_bytes(out, key, text_or_empty(json), -1);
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
    put_bytes(out, key, at, end - at);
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

void put_names(GString *out, const char *key, const struct names *names)
{
    put_array(out, key);
    for (size_t i = 0; i < names->count; i++)
        put_text(out, NULL, names->items[i]);
    end_array(out);
}
