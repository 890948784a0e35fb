#include "util/text.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool text_starts_with(const char *text, const char *prefix)
{
    prefix = text_or_empty(prefix);
    return strncmp(text_or_empty(text), prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix)
{
    text = text_or_empty(text);
    size_t length = strlen(text), tail = strlen(text_or_empty(suffix));
    return length >= tail && text_equal(text + length - tail, suffix);
}

bool text_set(char **slot, const char *value)
{
    if (text_equal(*slot, value))
        return true;
    char *copy = NULL;
    if (value && *value && !(copy = strdup(value)))
        return false;
    free(*slot);
    *slot = copy;
    return true;
}

char *text_format(char *out, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_vformat(out, size, format, arguments);
    va_end(arguments);
    return out;
}

/* The length of the valid UTF-8 character at text, or 0. */
static size_t character_length(const unsigned char *text)
{
    if (text[0] < 0x80)
        return 1;
    if (text[0] < 0xc2 || text[0] > 0xf4)
        return 0;
    /* The second byte's range rules out overlong forms, surrogates and code points past Unicode. */
    unsigned low = text[0] == 0xe0 ? 0xa0 : text[0] == 0xf0 ? 0x90 : 0x80;
    unsigned high = text[0] == 0xed ? 0x9f : text[0] == 0xf4 ? 0x8f : 0xbf;
    if (text[1] < low || text[1] > high)
        return 0;
    size_t length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    for (size_t i = 2; i < length; i++)
        if ((text[i] & 0xc0) != 0x80)
            return 0;
    return length;
}

static bool takes_only_texts(const char *format)
{
    for (; *format; format++)
        if (*format == '%' && *++format != 's')
            return false;
    return true;
}

/* As vsnprintf, for the common format that only joins texts, at a fraction of its cost. */
static int join_texts(char *out, size_t size, const char *format, va_list arguments)
{
    size_t length = 0;
    for (; *format && length < size; format++) {
        if (*format != '%') {
            out[length++] = *format;
            continue;
        }
        const char *text = text_or_empty(va_arg(arguments, const char *));
        size_t count = *text ? strnlen(text, size - length) : 0;
        memmove(out + length, text, count);
        length += count;
        format++;
    }
    out[length < size ? length : size - 1] = '\0';
    return (int)length;
}

char *text_vformat(char *out, size_t size, const char *format, va_list arguments)
{
    int length = size && takes_only_texts(format) ? join_texts(out, size, format, arguments)
                                                  : vsnprintf(out, size, format, arguments);
    if (length < 0) {
        out[0] = '\0';
    } else if ((size_t)length >= size && size > 1) {
        size_t last = size - 2;
        while (last > 0 && (out[last] & 0xc0) == 0x80)
            last--;
        if (!character_length((unsigned char *)out + last))
            out[last] = '\0';
    }
    return out;
}

void text_repair_utf8(char *text)
{
    while (text && *text) {
        size_t length = character_length((unsigned char *)text);
        if (length)
            text += length;
        else
            *text++ = '?';
    }
}

/* FNV-1a. */
size_t text_bucket(const char *text)
{
    uint32_t hash = 2166136261U;
    for (text = text_or_empty(text); *text; text++)
        hash = (hash ^ (unsigned char)*text) * 16777619U;
    return hash % HASH_BUCKETS;
}

bool text_is_dns_label(const char *text)
{
    text = text_or_empty(text);
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-");
    return length > 0 && length <= 63 && !text[length] && text[0] != '-' && text[length - 1] != '-';
}

enum { WORD_MAX = 64 };

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Insertions, deletions, replacements and swaps of neighbours each count as one. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t rows = strnlen(a, WORD_MAX), columns = strnlen(b, WORD_MAX);
    size_t cost[WORD_MAX + 1][WORD_MAX + 1];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = least(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = least(best, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = least(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}

void suggestion_offer(struct suggestion *suggestion, const char *known)
{
    size_t distance = edit_distance(text_or_empty(suggestion->word), known);
    if (distance > (strlen(known) + 2) / 3)
        return;
    if (!suggestion->best || distance < suggestion->distance) {
        suggestion->best = known;
        suggestion->distance = distance;
    }
}

const char *suggestion_hint(struct suggestion *suggestion)
{
    if (!suggestion->best)
        return "";
    return text_format(suggestion->hint, sizeof suggestion->hint, " (did you mean \"%s\"?)",
                       suggestion->best);
}
