/* Formatted text stays valid UTF-8 even when it is cut, because JSON can carry nothing else. */
#include "base/text.h"

#include <stdio.h>

void text_set(char **slot, const char *value)
{
    if (!text_equal(*slot, value)) {
        char *copy = value && *value ? g_strdup(value) : NULL;
        g_free(*slot);
        *slot = copy;
    }
}

char *text_format(char *out, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_vformat(out, size, format, arguments);
    va_end(arguments);
    return out;
}

/* `length` is that of the whole text, of which `out` has as much as fits. */
static char *cut_at_character(char *out, size_t size, size_t length)
{
    char *last = length >= size ? g_utf8_find_prev_char(out, out + size - 1) : NULL;
    if (last && !g_utf8_validate(last, -1, NULL))
        *last = '\0';
    return out;
}

char *text_vformat(char *out, size_t size, const char *format, va_list arguments)
{
    return cut_at_character(out, size, (size_t)vsnprintf(out, size, format, arguments));
}

char *text_copy(char *out, size_t size, const char *text)
{
    return cut_at_character(out, size, g_strlcpy(out, text_or_empty(text), size));
}

void text_repair_utf8(char *text)
{
    const char *invalid;
    while (text && !g_utf8_validate(text, -1, &invalid)) {
        text += invalid - text;
        *text = '?';
    }
}

bool text_is_dns_label(const char *text)
{
    text = text_or_empty(text);
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-");
    return length > 0 && length <= 63 && !text[length] && text[0] != '-' && text[length - 1] != '-';
}

enum { WORD_MAX = 64 };

/* The Damerau-Levenshtein distance: an insertion, a deletion, a replacement and a swap of
 * neighbours each count as one. */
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
            size_t best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN(best, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}

void suggestion_offer(struct suggestion *suggestion, const char *known)
{
    size_t distance = edit_distance(text_or_empty(suggestion->word), known);
    bool is_near = distance <= (strlen(known) + 2) / 3;
    if (is_near && (!suggestion->best || distance < suggestion->distance)) {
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
