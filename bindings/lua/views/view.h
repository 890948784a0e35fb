/* Views: how a hook reads the engine. A view passes for a table, but copies nothing until a field
 * is read, cannot be changed, and stops working when the call that it was made for ends.
 * Everything here raises. */
#pragma once

#include "bindings/lua/call.h"

enum field_type {
    FIELD_TEXT,        /* char *; nil if empty */
    FIELD_BOOLEAN,     /* bool */
    FIELD_INTEGER,     /* int */
    FIELD_COUNT,       /* int; nil for NO_COUNT */
    FIELD_BIG_INTEGER, /* int64_t */
    FIELD_BYTES,       /* int64_t; nil for 0 */
    FIELD_NUMBER,      /* double */
    FIELD_TIME,        /* int64_t milliseconds, as whole seconds; nil for 0 */
    FIELD_PAIRS,       /* struct pairs */
};

/* Either a member of the item, or what `push` makes of the item. */
struct view_field {
    const char *name;
    enum field_type type;
    size_t offset;
    void (*push)(lua_State *lua, const void *item);
};

/* A record has `fields`, which end with a NULL name; reading any other is an error. A map has the
 * two functions. */
struct view_type {
    const char *name;
    const struct view_field *fields;
    void (*push_value)(lua_State *lua, const void *item, int key); /* or nil */
    void (*add_entries)(lua_State *lua, const void *item);         /* to the table on top */
};

void views_open(lua_State *lua);
void view_push(lua_State *lua, const struct view_type *type, const void *item);

/* The key as a name; NULL if it is no string, or has a NUL in it. */
const char *view_key(lua_State *lua, int key);

/* During lua_next(): which of the names the key is. Any other is an error that begins with `what`.
 */
size_t key_index(lua_State *lua, const char *what, const char *const *names, size_t count);

const struct question *view_question(lua_State *lua);
const struct engine *view_engine(lua_State *lua);

/* Pops a value into the list below it. */
void append_item(lua_State *lua);

void push_text_or_nil(lua_State *lua, const char *text);
void push_time(lua_State *lua, int64_t ms);

/* In cores, bytes or units; an integer where it is whole. */
void push_amount(lua_State *lua, const char *resource, int64_t amount);

/* From app.c. */
extern const struct view_type app_view, profile_view, executor_view;

/* From context.c; its item is the engine. */
extern const struct view_type context_view;

/* Pushes the memo of a call that has opened it. */
void context_push_memo(lua_State *lua);

/* From facts.c; its item is the engine. */
extern const struct view_type facts_view;

/* A copy, in real tables. */
void push_json(lua_State *lua, const json_t *value);
