#include "config/lines.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { NESTING_MAX = 256 }; /* more than Lua's parser allows */

enum token_kind { TOKEN_END, TOKEN_WORD, TOKEN_STRING, TOKEN_SIGN, TOKEN_OPERATOR };

struct token {
    enum token_kind kind;
    const char *text; /* a string's is without its quotes */
    size_t size;
    int line;
};

struct scanner {
    const char *at;
    int line;
};

/* A key, or an item of a list. Entries name each other by number, from 1. */
struct entry {
    struct token key;
    size_t index;    /* of an item, from 1; else 0 */
    size_t parent;   /* or 0 */
    size_t previous; /* the key before it in the same constructor, or 0 */
    bool returned;   /* its constructor follows `return` */
};

struct lines {
    struct entry *entries;
    size_t count, capacity;
    bool failed;
    struct repeated_key repeated;
};

/* An open bracket, or the file itself. */
struct frame {
    bool is_table, returned, at_item;
    size_t owner;   /* the entry that this table is the value of */
    size_t current; /* the entry whose value is being read */
    size_t last_key, items;
};

/* ---- Tokens ---- */

static void skip_to(struct scanner *scanner, const char *end)
{
    for (; scanner->at < end; scanner->at++)
        scanner->line += *scanner->at == '\n';
}

/* Passes over [[...]] or [==[...]==], if one starts here. */
static bool skip_long_brackets(struct scanner *scanner)
{
    const char *at = scanner->at;
    size_t level = at[0] == '[' ? strspn(at + 1, "=") : 0;
    if (at[0] != '[' || at[level + 1] != '[')
        return false;
    while (*at && !(at[0] == ']' && strspn(at + 1, "=") == level && at[level + 1] == ']'))
        at++;
    skip_to(scanner, *at ? at + level + 2 : at);
    return true;
}

static void skip_space(struct scanner *scanner)
{
    for (;;) {
        skip_to(scanner, scanner->at + strspn(scanner->at, " \t\r\n\f\v"));
        if (!text_starts_with(scanner->at, "--"))
            return;
        scanner->at += 2;
        if (!skip_long_brackets(scanner))
            scanner->at += strcspn(scanner->at, "\n");
    }
}

static struct token next_token(struct scanner *scanner)
{
    skip_space(scanner);
    const char *start = scanner->at, *end = start;
    struct token token = {.text = start, .line = scanner->line};
    if (skip_long_brackets(scanner)) {
        token.kind = TOKEN_STRING;
    } else if (*start == '"' || *start == '\'') {
        for (end++; *end && *end != *start; end++)
            end += end[0] == '\\' && end[1];
        token = (struct token){TOKEN_STRING, start + 1, (size_t)(end - start - 1), token.line};
        skip_to(scanner, end + (*end != '\0'));
    } else if (isalnum((unsigned char)*start) || *start == '_') {
        while (isalnum((unsigned char)start[token.size]) || start[token.size] == '_')
            token.size++;
        token.kind = TOKEN_WORD;
        scanner->at += token.size;
    } else if (*start) {
        bool compares = strchr("=~<>", start[0]) && start[1] == '=';
        token.kind = compares ? TOKEN_OPERATOR : TOKEN_SIGN;
        scanner->at += compares ? 2 : 1;
    }
    return token;
}

static bool is_sign(struct token token, const char *signs)
{
    return token.kind == TOKEN_SIGN && strchr(signs, token.text[0]);
}

static bool token_is(struct token token, const char *text, size_t size)
{
    return token.size == size && memcmp(token.text, text, size) == 0;
}

/* ---- Scanning ---- */

static size_t add_entry(struct lines *lines, struct entry entry)
{
    if (lines->count + 1 >= lines->capacity) {
        size_t capacity = lines->capacity ? 2 * lines->capacity : 64;
        struct entry *entries = realloc(lines->entries, capacity * sizeof *entries);
        if (!entries) {
            lines->failed = true;
            return 0;
        }
        lines->entries = entries;
        lines->capacity = capacity;
    }
    lines->entries[++lines->count] = entry;
    return lines->count;
}

static void note_repeat(struct lines *lines, const struct frame *frame, struct token key)
{
    for (size_t i = frame->last_key; i && !lines->repeated.line; i = lines->entries[i].previous) {
        if (!token_is(lines->entries[i].key, key.text, key.size))
            continue;
        struct repeated_key *repeated = &lines->repeated;
        text_format(repeated->key, sizeof repeated->key, "%.*s", (int)key.size, key.text);
        repeated->line = key.line;
        repeated->first_line = lines->entries[i].key.line;
    }
}

/* Reads the rest of `name =` or `["name"] =`, if the token starts one. */
static bool read_key(struct scanner *scanner, struct token *token)
{
    struct scanner ahead = *scanner;
    struct token key = is_sign(*token, "[") ? next_token(&ahead) : *token;
    bool is_name = is_sign(*token, "[")
                       ? key.kind == TOKEN_STRING && key.size && is_sign(next_token(&ahead), "]")
                       : key.kind == TOKEN_WORD;
    if (!is_name || !is_sign(next_token(&ahead), "="))
        return false;
    *scanner = ahead;
    *token = key;
    return true;
}

static void start_item(struct lines *lines, struct frame *frame, struct scanner *scanner,
                       struct token *token)
{
    struct entry entry = {.parent = frame->owner, .returned = frame->returned};
    bool has_key = read_key(scanner, token);
    if (has_key)
        note_repeat(lines, frame, *token);
    entry.key = *token;
    entry.index = has_key ? 0 : ++frame->items;
    entry.previous = frame->last_key;
    frame->current = add_entry(lines, entry);
    frame->last_key = has_key ? frame->current : frame->last_key;
}

/* In a statement such as `config.queues.etl = {`, each name is the parent of the next. */
static void read_assignment(struct lines *lines, struct frame *frame, struct scanner *scanner,
                            struct token token, struct token before)
{
    struct scanner ahead = *scanner;
    size_t parent = is_sign(before, ".") ? frame->current : 0;
    bool is_target = token.kind == TOKEN_WORD && is_sign(next_token(&ahead), "=.");
    if (is_target)
        frame->current = add_entry(lines, (struct entry){.key = token, .parent = parent});
    else if (!is_sign(token, "=.{"))
        frame->current = 0;
}

struct lines *lines_scan(const char *text)
{
    struct lines *lines = calloc(1, sizeof *lines);
    struct scanner scanner = {text, 1};
    struct frame frames[NESTING_MAX] = {0}, *frame = frames;
    struct token token, before = {0};
    for (; lines && !lines->failed && (token = next_token(&scanner)).kind; before = token) {
        if (!frame->is_table)
            read_assignment(lines, frame, &scanner, token, before);
        else if (frame->at_item && !is_sign(token, "}"))
            start_item(lines, frame, &scanner, &token);
        frame->at_item = is_sign(token, ",;");

        if (is_sign(token, "{([") && frame + 1 < frames + NESTING_MAX) {
            frame[1] = (struct frame){.is_table = is_sign(token, "{"),
                                      .returned = token_is(before, "return", 6),
                                      .at_item = true,
                                      .owner = frame->current};
            frame++;
        } else if (is_sign(token, "})]") && frame > frames) {
            frame--;
        }
    }
    if (lines && !lines->failed)
        return lines;
    lines_destroy(lines);
    return NULL;
}

void lines_destroy(struct lines *lines)
{
    if (lines)
        g_free(lines->entries);
    g_free(lines);
}

struct repeated_key lines_repeated_key(const struct lines *lines)
{
    return lines->repeated;
}

/* ---- Finding ---- */

static bool entry_names(const struct entry *entry, const struct place *place)
{
    if (!place->key)
        return entry->index == place->index;
    return !entry->index && token_is(entry->key, place->key, strlen(place->key));
}

/* How well the entry and its parents fit the place and its parents; 0 for not at all. */
static int fit(const struct lines *lines, size_t at, const struct place *place)
{
    int names = 0, depth = 0;
    for (; at && place && entry_names(&lines->entries[at], place); place = place->parent) {
        names += place->key != NULL;
        depth++;
        at = lines->entries[at].parent;
    }
    if (names == 0 || at == 0)
        return names ? 2 * depth + !place : 0;
    /* They part ways. That is no matter below a variable, but inside the returned table it shows
     * that this is some other value. */
    while (lines->entries[at].parent)
        at = lines->entries[at].parent;
    return lines->entries[at].returned ? 0 : 2 * depth;
}

int lines_find(const struct lines *lines, const struct place *place)
{
    for (; lines && place; place = place->parent) {
        int best = 0, line = 0;
        for (size_t at = 1; at <= lines->count; at++) {
            int score = fit(lines, at, place);
            if (score > best) {
                best = score;
                line = lines->entries[at].key.line;
            }
        }
        if (line)
            return line;
    }
    return 0;
}

struct place_text place_format(const struct place *place)
{
    struct place_text out = {""};
    if (!place)
        return out;
    struct place_text parent = place_format(place->parent);
    if (place->key)
        text_format(out.text, sizeof out.text, "%s%s%s", parent.text, place->parent ? "." : "",
                    place->key);
    else
        text_format(out.text, sizeof out.text, "%s[%zu]", parent.text, place->index);
    return out;
}
