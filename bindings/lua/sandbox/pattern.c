/* A pattern is compiled to a flat list of items, then matched by backtracking. The depth of the
 * recursion is at most the number of repeated items. */
#include "bindings/lua/sandbox/pattern.h"

#include <ctype.h>
#include <string.h>

enum item_kind {
    ITEM_CHARACTER,
    ITEM_ANY,
    ITEM_CLASS,         /* %a, or an escaped character */
    ITEM_SET,           /* [...] */
    ITEM_BALANCED,      /* %b() */
    ITEM_FRONTIER,      /* %f[...] */
    ITEM_OPEN,          /* ( */
    ITEM_CLOSE,         /* ) */
    ITEM_BACKREFERENCE, /* %1 */
    ITEM_END,           /* $ */
};

/* ---- Compiling: each function returns what is wrong with the pattern, or NULL ---- */

struct compiler {
    struct pattern *pattern;
    const char *text;
    size_t at, size;
    int open[CAPTURES_MAX], open_count; /* the captures that are not closed yet */
};

static void add_item(struct compiler *compiler, enum item_kind kind, size_t from, size_t to)
{
    struct pattern *pattern = compiler->pattern;
    pattern->items[pattern->item_count++] =
        (struct pattern_item){.kind = (uint8_t)kind, .from = (uint16_t)from, .to = (uint16_t)to};
}

static bool take(struct compiler *compiler, char expected)
{
    bool found = compiler->at < compiler->size && compiler->text[compiler->at] == expected;
    compiler->at += found;
    return found;
}

static void take_repeat(struct compiler *compiler)
{
    struct pattern *pattern = compiler->pattern;
    if (take(compiler, '*') || take(compiler, '+') || take(compiler, '-') || take(compiler, '?'))
        pattern->items[pattern->item_count - 1].repeat = compiler->text[compiler->at - 1];
}

/* After the "[". A "]" that comes first is a member. */
static const char *compile_set(struct compiler *compiler, enum item_kind kind)
{
    size_t from = compiler->at;
    take(compiler, '^');
    do {
        take(compiler, '%');
        if (++compiler->at >= compiler->size)
            return "malformed pattern (missing ']')";
    } while (!take(compiler, ']'));
    add_item(compiler, kind, from, compiler->at - 1);
    if (kind == ITEM_SET)
        take_repeat(compiler);
    return NULL;
}

static const char *compile_open(struct compiler *compiler)
{
    struct pattern *pattern = compiler->pattern;
    if (pattern->capture_count == CAPTURES_MAX)
        return "too many captures";
    int number = pattern->capture_count++;
    add_item(compiler, ITEM_OPEN, (size_t)number, 0);
    pattern->is_position[number] = take(compiler, ')');
    if (!pattern->is_position[number])
        compiler->open[compiler->open_count++] = number;
    return NULL;
}

static const char *compile_close(struct compiler *compiler)
{
    if (compiler->open_count == 0)
        return "invalid pattern capture";
    add_item(compiler, ITEM_CLOSE, (size_t)compiler->open[--compiler->open_count], 0);
    return NULL;
}

static const char *compile_backreference(struct compiler *compiler, int number)
{
    bool is_closed = number >= 0 && number < compiler->pattern->capture_count;
    for (int i = 0; i < compiler->open_count; i++)
        is_closed &= compiler->open[i] != number;
    if (!is_closed)
        return "invalid capture index in pattern";
    add_item(compiler, ITEM_BACKREFERENCE, (size_t)number, 0);
    return NULL;
}

/* After the "%". */
static const char *compile_escape(struct compiler *compiler)
{
    if (compiler->at == compiler->size)
        return "malformed pattern (ends with '%')";
    if (take(compiler, 'f')) {
        if (!take(compiler, '['))
            return "missing '[' after '%f' in pattern";
        return compile_set(compiler, ITEM_FRONTIER);
    }
    if (take(compiler, 'b')) {
        add_item(compiler, ITEM_BALANCED, compiler->at, compiler->at + 1);
        compiler->at += 2;
        return compiler->at > compiler->size ? "malformed pattern (missing arguments to '%b')"
                                             : NULL;
    }
    char letter = compiler->text[compiler->at++];
    if (isdigit((unsigned char)letter))
        return compile_backreference(compiler, letter - '1');
    add_item(compiler, ITEM_CLASS, compiler->at - 1, 0);
    take_repeat(compiler);
    return NULL;
}

static const char *compile_item(struct compiler *compiler)
{
    if (take(compiler, '('))
        return compile_open(compiler);
    if (take(compiler, ')'))
        return compile_close(compiler);
    if (take(compiler, '['))
        return compile_set(compiler, ITEM_SET);
    if (take(compiler, '%'))
        return compile_escape(compiler);
    char character = compiler->text[compiler->at++];
    enum item_kind kind = character == '.' ? ITEM_ANY : ITEM_CHARACTER;
    if (character == '$' && compiler->at == compiler->size)
        kind = ITEM_END;
    add_item(compiler, kind, compiler->at - 1, 0);
    take_repeat(compiler);
    return NULL;
}

const char *pattern_compile(struct pattern *pattern, const char *text, size_t size, bool may_anchor)
{
    if (size > PATTERN_SIZE_MAX)
        return "the pattern is longer than 1024 bytes";
    struct compiler compiler = {.pattern = pattern, .text = text, .size = size};
    pattern->text = text;
    pattern->item_count = pattern->capture_count = 0;
    pattern->is_anchored = may_anchor && take(&compiler, '^');
    while (compiler.at < size) {
        const char *problem = compile_item(&compiler);
        if (problem)
            return problem;
    }
    return compiler.open_count ? "unfinished capture" : NULL;
}

/* ---- Matching ---- */

static int is_zero(int character)
{
    return character == 0;
}

/* A capital letter stands for the complement, and any other character for itself. */
static bool class_has(unsigned char letter, unsigned char character)
{
    static int (*const tests['z' + 1])(int) = {
        ['a'] = isalpha, ['c'] = iscntrl,  ['d'] = isdigit, ['g'] = isgraph,
        ['l'] = islower, ['p'] = ispunct,  ['s'] = isspace, ['u'] = isupper,
        ['w'] = isalnum, ['x'] = isxdigit, ['z'] = is_zero,
    };
    bool is_capital = letter >= 'A' && letter <= 'Z';
    int small = is_capital ? letter - 'A' + 'a' : letter;
    if (small > 'z' || !tests[small])
        return letter == character;
    return (tests[small](character) != 0) != is_capital;
}

static bool set_has(const struct pattern *pattern, const struct pattern_item *set,
                    unsigned char character, struct pattern_match *match)
{
    const unsigned char *text = (const unsigned char *)pattern->text;
    bool is_negated = text[set->from] == '^', found = false;
    match->steps_left -= (set->to - set->from) / 4;
    for (size_t at = set->from + is_negated; at < set->to && !found; at++) {
        if (text[at] == '%') {
            found = class_has(text[++at], character);
        } else if (at + 2 < set->to && text[at + 1] == '-') {
            found = text[at] <= character && character <= text[at + 2];
            at += 2;
        } else {
            found = text[at] == character;
        }
    }
    return found != is_negated;
}

/* For the items that stand for one character. */
static bool accepts(const struct pattern *pattern, const struct pattern_item *item,
                    struct pattern_match *match, size_t at)
{
    if (--match->steps_left < 0 || at >= match->size)
        return false;
    unsigned char character = (unsigned char)match->subject[at];
    unsigned char own = (unsigned char)pattern->text[item->from];
    if (item->kind == ITEM_SET)
        return set_has(pattern, item, character, match);
    if (item->kind == ITEM_CLASS)
        return class_has(own, character);
    return item->kind == ITEM_ANY || own == character;
}

static bool pass_balanced(char open, char close, struct pattern_match *match, size_t *at)
{
    if (*at >= match->size || match->subject[*at] != open)
        return false;
    size_t depth = 1;
    while (depth > 0 && ++*at < match->size && --match->steps_left >= 0) {
        if (match->subject[*at] == close)
            depth--;
        else if (match->subject[*at] == open)
            depth++;
    }
    ++*at;
    return depth == 0;
}

static bool pass_backreference(struct pattern_span earlier, struct pattern_match *match, size_t *at)
{
    size_t size = earlier.to - earlier.from, from = *at;
    if (size > match->size - from)
        return false;
    match->steps_left -= (int64_t)(size / 16);
    *at += size;
    return memcmp(match->subject + earlier.from, match->subject + from, size) == 0;
}

static bool is_frontier(const struct pattern *pattern, const struct pattern_item *set,
                        struct pattern_match *match, size_t at)
{
    const unsigned char *subject = (const unsigned char *)match->subject;
    return !set_has(pattern, set, at > 0 ? subject[at - 1] : 0, match) &&
           set_has(pattern, set, at < match->size ? subject[at] : 0, match);
}

/* Moves past an item that does not repeat. Nothing is undone on failure: a capture is always set
 * again before it is next read. */
static bool pass_item(const struct pattern *pattern, const struct pattern_item *item,
                      struct pattern_match *match, size_t *at)
{
    switch (item->kind) {
    case ITEM_OPEN:
        match->captures[item->from].from = *at;
        return true;
    case ITEM_CLOSE:
        match->captures[item->from].to = *at;
        return true;
    case ITEM_END:
        return *at == match->size;
    case ITEM_BALANCED:
        return pass_balanced(pattern->text[item->from], pattern->text[item->to], match, at);
    case ITEM_FRONTIER:
        return is_frontier(pattern, item, match, *at);
    case ITEM_BACKREFERENCE:
        return !pattern->is_position[item->from] &&
               pass_backreference(match->captures[item->from], match, at);
    default:
        return accepts(pattern, item, match, (*at)++);
    }
}

static bool match_from(const struct pattern *pattern, int index, struct pattern_match *match,
                       size_t at);

/* For an item with "-". */
static bool match_fewest(const struct pattern *pattern, int index, struct pattern_match *match,
                         size_t at)
{
    while (!match_from(pattern, index + 1, match, at))
        if (!accepts(pattern, &pattern->items[index], match, at++))
            return false;
    return true;
}

/* For an item with "*", "+" or "?": takes all that it can, then gives back one at a time. */
static bool match_most(const struct pattern *pattern, int index, struct pattern_match *match,
                       size_t at)
{
    const struct pattern_item *item = &pattern->items[index];
    size_t least = item->repeat == '+', most = item->repeat == '?' ? 1 : SIZE_MAX, count = 0;
    while (count < most && accepts(pattern, item, match, at + count))
        count++;
    for (count++; count-- > least && match->steps_left >= 0;)
        if (match_from(pattern, index + 1, match, at + count))
            return true;
    return false;
}

static bool match_from(const struct pattern *pattern, int index, struct pattern_match *match,
                       size_t at)
{
    for (; --match->steps_left >= 0; index++) {
        if (index == pattern->item_count) {
            match->whole.to = at;
            return true;
        }
        const struct pattern_item *item = &pattern->items[index];
        if (item->repeat == '-')
            return match_fewest(pattern, index, match, at);
        if (item->repeat)
            return match_most(pattern, index, match, at);
        if (!pass_item(pattern, item, match, &at))
            return false;
    }
    return false;
}

bool pattern_match_at(const struct pattern *pattern, struct pattern_match *match, size_t at)
{
    match->whole.from = at;
    return match_from(pattern, 0, match, at);
}
