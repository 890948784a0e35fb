/* Finds the line where each key stands in the config's text, and writes the errors that name it.
 *
 * A Lua table does not remember its lines, so the text is scanned for table constructors and
 * assignments. For a table that code built, the answer is the key whose parents match best. */
#include "base/text_table.h"
#include "config/internal.h"

enum { NESTING_MAX = 256 }; /* more than Lua's parser allows */

enum token_kind { TOKEN_END, TOKEN_WORD, TOKEN_STRING, TOKEN_SIGN, TOKEN_OPERATOR };

struct lua_token {
    enum token_kind kind;
    const char *text; /* a string's is without its quotes */
    size_t size;
    int line;
};

struct scanner {
    const char *at;
    int line;
};

/* A key, or an item of a list. Entries refer to each other by their index in loader->lines, where
 * the first is unused so that 0 can mean none. */
struct key_site {
    struct lua_token key;
    size_t index;  /* of an item, from 1; else 0 */
    size_t parent; /* or 0 */
    bool returned; /* its constructor follows `return` */
};

#define entry_at(lines, at) (&g_array_index(lines, struct key_site, at))

/* An open bracket, or the file itself. */
struct bracket {
    bool is_table, returned, at_item;
    size_t owner;        /* the entry that this table is the value of */
    size_t current;      /* the entry whose value is being read */
    size_t first, items; /* its first entry, or 0; and how many have no key */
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
        if (!g_str_has_prefix(scanner->at, "--"))
            return;
        scanner->at += 2;
        if (!skip_long_brackets(scanner))
            scanner->at += strcspn(scanner->at, "\n");
    }
}

/* Only as much of Lua's syntax as it takes to tell keys from strings, comments and comparisons. */
static struct lua_token next_token(struct scanner *scanner)
{
    skip_space(scanner);
    const char *start = scanner->at, *end = start;
    struct lua_token token = {.text = start, .line = scanner->line};
    if (skip_long_brackets(scanner)) {
        token.kind = TOKEN_STRING;
    } else if (*start == '"' || *start == '\'') {
        for (end++; *end && *end != *start; end++)
            end += end[0] == '\\' && end[1];
        token = (struct lua_token){TOKEN_STRING, start + 1, (size_t)(end - start - 1), token.line};
        skip_to(scanner, end + (*end != '\0'));
    } else if (g_ascii_isalnum(*start) || *start == '_') {
        while (g_ascii_isalnum(start[token.size]) || start[token.size] == '_')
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

static bool is_sign(struct lua_token token, const char *signs)
{
    return token.kind == TOKEN_SIGN && strchr(signs, token.text[0]);
}

static bool token_is(struct lua_token token, const char *text, size_t size)
{
    return token.size == size && memcmp(token.text, text, size) == 0;
}

/* ---- Scanning ---- */

static size_t add_entry(GArray *lines, struct key_site entry)
{
    g_array_append_val(lines, entry);
    return lines->len - 1;
}

/* Reads the rest of `name =` or `["name"] =`, if the token starts one. */
static bool read_key(struct scanner *scanner, struct lua_token *token)
{
    struct scanner ahead = *scanner;
    struct lua_token key = *token;
    if (is_sign(*token, "[")) {
        key = next_token(&ahead);
        if (key.kind != TOKEN_STRING || !key.size || !is_sign(next_token(&ahead), "]"))
            return false;
    } else if (key.kind != TOKEN_WORD) {
        return false;
    }
    if (!is_sign(next_token(&ahead), "="))
        return false;
    *scanner = ahead;
    *token = key;
    return true;
}

/* At the start of an item in a table constructor. It fails if the item's key is a repeated one.
 * `keys` has the line of each key so far, under its constructor's first entry and its text. */
static bool start_item(const struct loader *loader, GHashTable *keys, struct bracket *bracket,
                       struct scanner *scanner, struct lua_token *token)
{
    bool has_key = read_key(scanner, token);
    size_t index = has_key ? 0 : ++bracket->items;
    bracket->current = add_entry(
        loader->lines, (struct key_site){*token, index, bracket->owner, bracket->returned});
    if (!bracket->first)
        bracket->first = bracket->current;
    if (!has_key)
        return true;
    g_autofree char *key =
        g_strdup_printf("%zu %.*s", bracket->first, (int)token->size, token->text);
    int line = GPOINTER_TO_INT(g_hash_table_lookup(keys, key));
    if (line)
        return fail(loader->error, ERROR_INVALID,
                    "%s:%d: the key \"%.*s\" is already set on line %d", loader->source->file,
                    token->line, (int)MIN(token->size, 63), token->text, line);
    g_hash_table_insert(keys, g_steal_pointer(&key), GINT_TO_POINTER(token->line));
    return true;
}

/* In a statement such as `config.queues.etl = {`, each name is the parent of the next. */
static void read_assignment(GArray *lines, struct bracket *bracket, struct scanner *scanner,
                            struct lua_token token, struct lua_token before)
{
    struct scanner ahead = *scanner;
    size_t parent = is_sign(before, ".") ? bracket->current : 0;
    bool is_target = token.kind == TOKEN_WORD && is_sign(next_token(&ahead), "=.");
    if (is_target)
        bracket->current = add_entry(lines, (struct key_site){.key = token, .parent = parent});
    else if (!is_sign(token, "=.{"))
        bracket->current = 0;
}

bool lines_scan(struct loader *loader, const char *text)
{
    loader->lines = g_array_set_size(g_array_new(false, true, sizeof(struct key_site)), 1);
    struct scanner scanner = {text, 1};
    g_autoptr(GHashTable) keys = text_table_create(g_free, NULL);
    struct bracket brackets[NESTING_MAX] = {0}, *bracket = brackets;
    for (struct lua_token token, before = {0}; (token = next_token(&scanner)).kind;
         before = token) {
        bool starts_item = bracket->at_item && !is_sign(token, "}");
        if (!bracket->is_table)
            read_assignment(loader->lines, bracket, &scanner, token, before);
        else if (starts_item && !start_item(loader, keys, bracket, &scanner, &token))
            return false;
        bracket->at_item = is_sign(token, ",;");

        if (is_sign(token, "{([") && bracket + 1 < brackets + NESTING_MAX) {
            bracket[1] = (struct bracket){.is_table = is_sign(token, "{"),
                                          .returned = token_is(before, "return", 6),
                                          .at_item = true,
                                          .owner = bracket->current};
            bracket++;
        } else if (is_sign(token, "})]") && bracket > brackets) {
            bracket--;
        }
    }
    return true;
}

/* ---- Finding ---- */

static bool entry_names(const struct key_site *entry, const struct place *place)
{
    if (!place->key)
        return entry->index == place->index;
    return !entry->index && token_is(entry->key, place->key, strlen(place->key));
}

/* How well the entry and its parents fit the place and its parents; 0 for not at all. */
static int fit(const GArray *lines, size_t at, const struct place *place)
{
    int names = 0, depth = 0;
    for (; at && place && entry_names(entry_at(lines, at), place); place = place->parent) {
        names += place->key != NULL;
        depth++;
        at = entry_at(lines, at)->parent;
    }
    if (names == 0)
        return 0;
    if (at == 0) /* all its parents match; it is best if the place has no more either */
        return 2 * depth + !place;
    /* The parents differ from here up. Below a variable that says nothing, as the variable can be
     * used anywhere. Inside the returned table it shows that this is some other value. */
    while (entry_at(lines, at)->parent)
        at = entry_at(lines, at)->parent;
    return entry_at(lines, at)->returned ? 0 : 2 * depth;
}

int lines_find(const struct loader *loader, const struct place *place)
{
    const GArray *lines = loader->lines;
    for (; lines && place; place = place->parent) {
        int best = 0, line = 0;
        for (size_t at = 1; at < lines->len; at++) {
            int score = fit(lines, at, place);
            if (score > best) {
                best = score;
                line = entry_at(lines, at)->key.line;
            }
        }
        if (line)
            return line;
    }
    return 0;
}

/* ---- Errors ---- */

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

void loader_locate(const struct loader *loader, const struct place *place)
{
    const char *file = loader->source->file;
    int line = lines_find(loader, place);
    if (file && line)
        error_prefix(loader->error, "%s:%d", file, line);
    else if (file && !loader->source->table)
        error_prefix(loader->error, "%s", file);
}

void loader_error(const struct loader *loader, const struct place *place, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    error_set(loader->error, ERROR_INVALID, "%s%s%s", place_format(place).text, place ? ": " : "",
              message);
    loader_locate(loader, place);
}
