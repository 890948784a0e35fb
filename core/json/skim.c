#include "json/skim.h"

#include <stdbool.h>
#include <string.h>

enum { DEPTH_MAX = 64, SHORT_KEY_SIZE = 128, DIGITS_MAX = 18 };

struct reader {
    const char *at, *end;
    size_t flags;
};

/* The next byte that is not white space, or 0 at the end. */
static char peek(struct reader *reader)
{
    for (; reader->at < reader->end; reader->at++) {
        char byte = *reader->at;
        if (byte > ' ' || (byte != ' ' && byte != '\n' && byte != '\r' && byte != '\t'))
            return byte;
    }
    return 0;
}

static bool take(struct reader *reader, char byte)
{
    bool found = peek(reader) == byte;
    reader->at += found;
    return found;
}

static json_t *ask_jansson(const struct reader *reader, const char *token)
{
    return json_loadb(token, (size_t)(reader->at - token), reader->flags | JSON_DECODE_ANY, NULL);
}

/* Moves past a string. True if it is closed, and its bytes stand for themselves. */
static bool pass_string(struct reader *reader)
{
    const char *at = reader->at + 1, *end = reader->end;
    while (at < end && (signed char)*at >= ' ' && *at != '"' && *at != '\\')
        at++;
    bool is_plain = at < end && *at == '"';
    while (at < end && *at != '"')
        at += *at == '\\' && at + 1 < end ? 2 : 1;
    reader->at = at + (at < end);
    return is_plain;
}

static json_t *read_string(struct reader *reader)
{
    const char *token = reader->at;
    if (!pass_string(reader))
        return ask_jansson(reader, token);
    return json_stringn_nocheck(token + 1, (size_t)(reader->at - token) - 2);
}

static json_t *read_number(struct reader *reader)
{
    const char *token = reader->at, *at = token;
    json_int_t number = 0;
    for (; at < reader->end && at - token < DIGITS_MAX && *at >= '0' && *at <= '9'; at++)
        number = number * 10 + (*at - '0');
    reader->at = at;
    while (reader->at < reader->end && *reader->at && strchr("0123456789+-.eE", *reader->at))
        reader->at++;
    bool is_plain = at == reader->at && at > token && (*token != '0' || at == token + 1);
    return is_plain ? json_integer(number) : ask_jansson(reader, token);
}

static json_t *read_word(struct reader *reader, const char *word, json_t *value)
{
    size_t length = strlen(word);
    if ((size_t)(reader->end - reader->at) < length || memcmp(reader->at, word, length) != 0)
        return NULL;
    reader->at += length;
    return value;
}

static json_t *read_value(struct reader *reader, int depth);

static bool read_member_value(struct reader *reader, json_t *object, const char *key, int depth)
{
    size_t count = json_object_size(object);
    return take(reader, ':') &&
           json_object_set_new_nocheck(object, key, read_value(reader, depth)) == 0 &&
           (json_object_size(object) > count || !(reader->flags & JSON_REJECT_DUPLICATES));
}

static bool read_member(struct reader *reader, json_t *object, int depth)
{
    if (peek(reader) != '"')
        return false;
    const char *token = reader->at;
    if (pass_string(reader) && reader->at - token < SHORT_KEY_SIZE) {
        char key[SHORT_KEY_SIZE];
        *(char *)mempcpy(key, token + 1, (size_t)(reader->at - token) - 2) = '\0';
        return read_member_value(reader, object, key, depth);
    }
    json_t *key = ask_jansson(reader, token);
    bool ok = key && strlen(json_string_value(key)) == json_string_length(key) &&
              read_member_value(reader, object, json_string_value(key), depth);
    json_decref(key);
    return ok;
}

static bool read_item(struct reader *reader, json_t *array, int depth)
{
    return json_array_append_new(array, read_value(reader, depth)) == 0;
}

static json_t *read_container(struct reader *reader, bool is_object, int depth)
{
    char closer = is_object ? '}' : ']';
    json_t *container = is_object ? json_object() : json_array();
    bool ok = container && depth <= DEPTH_MAX;
    reader->at++;
    if (ok && !take(reader, closer)) {
        do
            ok = (is_object ? read_member : read_item)(reader, container, depth);
        while (ok && take(reader, ','));
        ok = ok && take(reader, closer);
    }
    if (ok)
        return container;
    json_decref(container);
    return NULL;
}

static json_t *read_value(struct reader *reader, int depth)
{
    switch (peek(reader)) {
    case '{':
        return read_container(reader, true, depth + 1);
    case '[':
        return read_container(reader, false, depth + 1);
    case '"':
        return read_string(reader);
    case 't':
        return read_word(reader, "true", json_true());
    case 'f':
        return read_word(reader, "false", json_false());
    case 'n':
        return read_word(reader, "null", json_null());
    default:
        return read_number(reader);
    }
}

json_t *json_skim(const char *bytes, size_t size, size_t flags)
{
    struct reader reader = {bytes, bytes + size, flags};
    char first = peek(&reader);
    if (flags & (JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL) ||
        (first != '{' && first != '['))
        return NULL;
    json_t *value = read_value(&reader, 0);
    if (!peek(&reader) && reader.at == reader.end)
        return value;
    json_decref(value);
    return NULL;
}
