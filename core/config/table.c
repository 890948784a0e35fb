/* Copies a Lua table to JSON. It uses no Lua function that allocates, so nothing here can raise. */
#include <lua.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/loader.h"

enum { DEPTH_MAX = 32, VALUES_MAX = 1000000 };

struct copier {
    const struct loader *loader;
    lua_State *lua;
    size_t values;
};

static json_t *copy_top(struct copier *copier, const struct place *place, int depth);

static json_t *allocated(const struct copier *copier, json_t *value)
{
    if (!value)
        (void)fail_memory(copier->loader->error);
    return value;
}

static bool check_text(const struct copier *copier, const struct place *place, int index)
{
    size_t size;
    const char *text = lua_tolstring(copier->lua, index, &size);
    char *repaired = g_strdup(text);
    if (!repaired)
        return fail_memory(copier->loader->error);
    text_repair_utf8(repaired);
    bool valid = text_equal(text, repaired);
    g_free(repaired);
    if (strlen(text) != size)
        return fail_at(copier->loader, place, "text may not hold a zero byte");
    return valid || fail_at(copier->loader, place, "the text is not UTF-8: save the file as UTF-8");
}

/* Whether its keys are 1 to `count`, and there is at least one. */
static bool is_sequence(lua_State *lua, size_t *count)
{
    lua_Integer highest = 0;
    bool numbered = true;
    *count = 0;
    for (lua_pushnil(lua); lua_next(lua, -2); lua_pop(lua, 1)) {
        lua_Integer key = lua_isinteger(lua, -2) ? lua_tointeger(lua, -2) : 0;
        numbered &= key > 0;
        highest = key > highest ? key : highest;
        ++*count;
    }
    return numbered && *count > 0 && (size_t)highest == *count;
}

static json_t *copy_sequence(struct copier *copier, const struct place *place, int depth,
                             size_t count)
{
    json_t *array = allocated(copier, json_array());
    for (size_t i = 0; array && i < count; i++) {
        lua_rawgeti(copier->lua, -1, (lua_Integer)i + 1);
        json_t *item = copy_top(copier, ITEM_AT(place, i), depth + 1);
        lua_pop(copier->lua, 1);
        if (!item || !allocated(copier, json_array_append_new(array, item) ? NULL : array)) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

struct member {
    const char *name; /* Lua's own string, or NULL for a numbered key */
    char number[24];
    json_t *value;
};

static const char *member_key(const struct member *member)
{
    return member->name ? member->name : member->number;
}

static int compare_members(const void *a, const void *b)
{
    return strcmp(member_key(a), member_key(b));
}

/* The key and the value are on top of the stack. */
static bool copy_member(struct copier *copier, const struct place *parent, int depth,
                        struct member *member)
{
    lua_State *lua = copier->lua;
    struct place place = {.parent = parent};
    if (lua_isinteger(lua, -2)) {
        place.index = (size_t)lua_tointeger(lua, -2);
        text_format(member->number, sizeof member->number, "%lld", lua_tointeger(lua, -2));
    } else if (lua_type(lua, -2) != LUA_TSTRING) {
        return fail_at(copier->loader, parent, "a key must be a name, not a %s",
                       lua_typename(lua, lua_type(lua, -2)));
    } else if (check_text(copier, parent, -2)) {
        place.key = member->name = lua_tostring(lua, -2);
    } else {
        return false;
    }
    member->value = copy_top(copier, &place, depth + 1);
    return member->value;
}

/* Sorted by key, because Lua's own order differs from run to run. */
static json_t *copy_members(struct copier *copier, const struct place *place, int depth,
                            size_t count)
{
    struct member *members = calloc(count + 1, sizeof *members);
    json_t *object = allocated(copier, members ? json_object() : NULL);
    bool ok = members && object;
    int top = lua_gettop(copier->lua);
    lua_pushnil(copier->lua);
    for (size_t i = 0; ok && lua_next(copier->lua, top); lua_settop(copier->lua, top + 1))
        ok = copy_member(copier, place, depth, &members[i++]);
    lua_settop(copier->lua, top);

    if (ok)
        qsort(members, count, sizeof *members, compare_members);
    for (size_t i = 0; members && i < count; i++) {
        if (ok && json_object_set(object, member_key(&members[i]), members[i].value))
            ok = fail_memory(copier->loader->error);
        json_decref(members[i].value);
    }
    g_free(members);
    if (ok)
        return object;
    json_decref(object);
    return NULL;
}

static bool check_top(struct copier *copier, const struct place *place, int depth)
{
    const struct loader *loader = copier->loader;
    lua_State *lua = copier->lua;
    int type = lua_type(lua, -1);
    if (depth > DEPTH_MAX)
        return fail_at(loader, place, "tables nest over %d deep; does one hold itself?", DEPTH_MAX);
    if (++copier->values > VALUES_MAX)
        return fail_at(loader, NULL, "the table has over %d values", VALUES_MAX);
    if (type == LUA_TNUMBER && !isfinite(lua_tonumber(lua, -1)))
        return fail_at(loader, place, "the number must be finite; for no limit, leave the key out");
    if (type == LUA_TSTRING)
        return check_text(copier, place, -1);
    if (type == LUA_TTABLE)
        return lua_checkstack(lua, 3) || fail_memory(loader->error);
    return type == LUA_TNUMBER || type == LUA_TBOOLEAN ||
           fail_at(loader, place, "a %s cannot be a setting", lua_typename(lua, type));
}

static json_t *copy_top(struct copier *copier, const struct place *place, int depth)
{
    lua_State *lua = copier->lua;
    size_t count;
    if (!check_top(copier, place, depth))
        return NULL;
    switch (lua_type(lua, -1)) {
    case LUA_TBOOLEAN:
        return json_boolean(lua_toboolean(lua, -1));
    case LUA_TNUMBER:
        return allocated(copier, lua_isinteger(lua, -1) ? json_integer(lua_tointeger(lua, -1))
                                                        : json_real(lua_tonumber(lua, -1)));
    case LUA_TSTRING:
        return allocated(copier, json_string_nocheck(lua_tostring(lua, -1)));
    default:
        return is_sequence(lua, &count) ? copy_sequence(copier, place, depth, count)
                                        : copy_members(copier, place, depth, count);
    }
}

json_t *table_to_json(const struct loader *loader, lua_State *lua, int index)
{
    struct copier copier = {.loader = loader, .lua = lua};
    if (!lua_checkstack(lua, 1))
        return allocated(&copier, NULL);
    lua_pushvalue(lua, index);
    json_t *value = copy_top(&copier, NULL, 0);
    lua_pop(lua, 1);
    return value;
}

json_t *config_table_to_json(lua_State *lua, int index, struct error *error)
{
    struct loader loader = {.source = &(struct config_source){0}, .error = error};
    return table_to_json(&loader, lua, index);
}
