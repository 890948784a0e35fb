/* Lua's patterns, matched within a number of steps. Lua's own matcher cannot be interrupted, and
 * three `.-` keep it busy for seconds on a label. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PATTERN_SIZE_MAX = 1024, CAPTURES_MAX = 32 };

struct pattern {
    const char *text; /* borrowed */
    bool is_anchored;
    int item_count, capture_count;
    bool is_position[CAPTURES_MAX]; /* "()" */
    struct pattern_item {
        uint8_t kind;
        char repeat;       /* one of "*+-?", or 0 */
        uint16_t from, to; /* its characters in the text; for a capture, `from` is its number */
    } items[PATTERN_SIZE_MAX];
};

struct pattern_span {
    size_t from, to;
};

struct pattern_match {
    const char *subject;
    size_t size;
    int64_t steps_left; /* negative once they ran out; nothing matches from then on */
    struct pattern_span whole, captures[CAPTURES_MAX];
};

/* Returns what is wrong with the pattern, or NULL. Without `may_anchor` a leading ^ is itself. */
const char *pattern_compile(struct pattern *pattern, const char *text, size_t size,
                            bool may_anchor);

/* Whether it matches at exactly this offset. */
bool pattern_match_at(const struct pattern *pattern, struct pattern_match *match, size_t at);
