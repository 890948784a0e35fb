/* Copies a Lua table to JSON, within bounds on its depth and size. It calls no Lua function that
 * can raise an error, so no longjmp passes these frames and their clean-up is safe. */
#include <lua.h>
#include <math.h>

#include "config/internal.h"

enum { DEPTH_MAX = 32, VALUES_MAX = 1000000 };

struct copier {
    const struct loader *loader;
    lua_State *lua;
    size_t values;
};

static json_t *copy_top(struct copier *copier, const struct place *place, int depth);

static bool check_text(const struct copier *copier, const struct place *place, int index)
{
    size_t size;
    const char *text = lua_tolstring(copier->lua, index, &size);
    if (strlen(text) != size)
        return fail_at(copier->loader, place, "text may not hold a zero byte");
    if (!g_utf8_validate(text, -1, NULL))
        return fail_at(copier->loader, place, "the text is not UTF-8: save the file as UTF-8");
    return true;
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
        highest = MAX(key, highest);
        ++*count;
    }
    return numbered && *count > 0 && (size_t)highest == *count;
}

static json_t *copy_sequence(struct copier *copier, const struct place *place, int depth,
                             size_t count)
{
    json_auto_t *array = json_array();
    for (size_t i = 0; i < count; i++) {
        lua_rawgeti(copier->lua, -1, (lua_Integer)i + 1);
        json_t *item = copy_top(copier, ITEM_AT(place, i), depth + 1);
        if (!item)
            return NULL;
        json_array_append_new(array, item);
        lua_pop(copier->lua, 1);
    }
    return json_incref(array);
}

/* The key and the value are on top of the stack. */
static bool copy_member(struct copier *copier, const struct place *parent, int depth,
                        json_t *object)
{
    lua_State *lua = copier->lua;
    struct place place = {.parent = parent};
    char number[24];
    if (lua_isinteger(lua, -2)) {
        place.index = (size_t)lua_tointeger(lua, -2);
        text_format(number, sizeof number, "%lld", lua_tointeger(lua, -2));
    } else if (lua_type(lua, -2) != LUA_TSTRING) {
        return fail_at(copier->loader, parent, "a key must be a name, not a %s",
                       lua_typename(lua, lua_type(lua, -2)));
    } else if (check_text(copier, parent, -2)) {
        place.key = lua_tostring(lua, -2);
    } else {
        return false;
    }
    json_t *value = copy_top(copier, &place, depth + 1);
    if (value)
        json_object_set_new(object, place.key ? place.key : number, value);
    return value;
}

/* The members are sorted by key, because Lua's own order differs from run to run. */
static json_t *copy_members(struct copier *copier, const struct place *place, int depth)
{
    json_auto_t *unsorted = json_object();
    for (lua_pushnil(copier->lua); lua_next(copier->lua, -2); lua_pop(copier->lua, 1))
        if (!copy_member(copier, place, depth, unsorted))
            return NULL;
    g_autoptr(GSList) keys = NULL;
    const char *name;
    json_t *value, *sorted = json_object();
    json_object_foreach (unsorted, name, value)
        keys = g_slist_prepend(keys, (char *)name);
    keys = g_slist_sort(keys, (GCompareFunc)strcmp);
    for (const GSList *key = keys; key; key = key->next)
        json_object_set(sorted, key->data, json_object_get(unsorted, key->data));
    return sorted;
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
    if (type != LUA_TTABLE && type != LUA_TNUMBER && type != LUA_TBOOLEAN)
        return fail_at(loader, place, "a %s cannot be a setting", lua_typename(lua, type));
    if (!lua_checkstack(lua, 3))
        return fail_at(loader, place, "Lua's memory limit leaves no room to read the table");
    return true;
}

/* Copies the value on top of the stack. After a failure it may leave more on the stack. */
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
        return lua_isinteger(lua, -1) ? json_integer(lua_tointeger(lua, -1))
                                      : json_real(lua_tonumber(lua, -1));
    case LUA_TSTRING:
        return json_string_nocheck(lua_tostring(lua, -1));
    default:
        return is_sequence(lua, &count) ? copy_sequence(copier, place, depth, count)
                                        : copy_members(copier, place, depth);
    }
}

json_t *table_to_json(const struct loader *loader, lua_State *lua)
{
    return copy_top(&(struct copier){.loader = loader, .lua = lua}, NULL, 0);
}

json_t *config_table_to_json(lua_State *lua, int index, struct error *error)
{
    struct loader loader = {.source = &(struct config_source){0}, .error = error};
    int top = lua_gettop(lua);
    lua_pushvalue(lua, index);
    json_t *value = table_to_json(&loader, lua);
    lua_settop(lua, top);
    return value;
}
