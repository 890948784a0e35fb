/* `string`: the pattern functions on our own matcher, a charged `rep`, and a `format` that shows no
 * address. The rest is Lua's, and linear in its input. */
#include <lualib.h>
#include <string.h>

#include "bindings/lua/sandbox/library.h"
#include "bindings/lua/sandbox/pattern.h"
#include "bindings/lua/sandbox/state.h"
#include "bindings/lua/sandbox/values.h"

#define NO_END SIZE_MAX

struct string_search {
    lua_State *lua;
    struct pattern pattern;
    struct pattern_match match;
};

/* `subject` and `pattern` are stack indexes. */
static void search_begin(struct string_search *search, lua_State *lua, int subject, int pattern,
                         bool may_anchor)
{
    size_t size;
    search->lua = lua;
    search->match.subject = luaL_checklstring(lua, subject, &search->match.size);
    const char *text = luaL_checklstring(lua, pattern, &size);
    const char *problem = pattern_compile(&search->pattern, text, size, may_anchor);
    if (problem)
        luaL_error(lua, "%s", problem);
    sandbox_charge(lua, (int64_t)size);
}

/* Finds the first match from an offset on that does not end at `last_end`. */
static bool search_from(struct string_search *search, size_t at, size_t last_end)
{
    struct pattern_match *match = &search->match;
    int64_t budget = match->steps_left = sandbox_steps_left(search->lua);
    size_t last = search->pattern.is_anchored && at <= match->size ? at : match->size;
    bool found = false;
    for (; !found && at <= last && match->steps_left >= 0; at++)
        found = pattern_match_at(&search->pattern, match, at) && match->whole.to != last_end;
    sandbox_charge(search->lua, budget - match->steps_left);
    return found;
}

static void push_span(const struct string_search *search, struct pattern_span span)
{
    sandbox_charge_bytes(search->lua, span.to - span.from);
    lua_pushlstring(search->lua, search->match.subject + span.from, span.to - span.from);
}

/* In a pattern with no captures, the first is the whole match. */
static void push_capture(const struct string_search *search, int number)
{
    if (search->pattern.capture_count == 0)
        push_span(search, search->match.whole);
    else if (search->pattern.is_position[number])
        lua_pushinteger(search->lua, (lua_Integer)search->match.captures[number].from + 1);
    else
        push_span(search, search->match.captures[number]);
}

static int push_captures(const struct string_search *search, int at_least)
{
    int count = search->pattern.capture_count ? search->pattern.capture_count : at_least;
    luaL_checkstack(search->lua, count + LUA_MINSTACK, "too many captures");
    for (int number = 0; number < count; number++)
        push_capture(search, number);
    return count;
}

/* The optional third argument, which counts from 1 or back from the end, as an offset. */
static size_t start_offset(lua_State *lua, size_t size)
{
    lua_Integer start = luaL_optinteger(lua, 3, 1);
    if (start > 0)
        return (size_t)start - 1;
    return start == 0 || start < -(lua_Integer)size ? 0 : size - (size_t)-start;
}

static int push_bounds(lua_State *lua, struct pattern_span span)
{
    lua_pushinteger(lua, (lua_Integer)span.from + 1);
    lua_pushinteger(lua, (lua_Integer)span.to);
    return 2;
}

static int push_nil(lua_State *lua)
{
    lua_pushnil(lua);
    return 1;
}

/* Not memmem(), which cannot be interrupted. */
static int find_plain(lua_State *lua)
{
    size_t size, needle_size;
    const char *subject = luaL_checklstring(lua, 1, &size);
    const char *needle = luaL_checklstring(lua, 2, &needle_size);
    for (size_t at = start_offset(lua, size); at <= size && needle_size <= size - at; at++) {
        bool may_match = needle_size == 0 || subject[at] == needle[0];
        if (may_match || at % BYTES_PER_STEP == 0)
            sandbox_charge(lua, 1 + (int64_t)(may_match ? needle_size / BYTES_PER_STEP : 0));
        if (may_match && memcmp(subject + at, needle, needle_size) == 0)
            return push_bounds(lua, (struct pattern_span){at, at + needle_size});
    }
    return push_nil(lua);
}

static bool has_magic(const char *text, size_t size)
{
    static const char magic[] = "^$*+?.([%-";
    for (size_t i = 0; i < sizeof magic - 1; i++)
        if (memchr(text, magic[i], size))
            return true;
    return false;
}

static int string_find(lua_State *lua)
{
    size_t size;
    const char *text = luaL_checklstring(lua, 2, &size);
    if (lua_toboolean(lua, 4) || !has_magic(text, size))
        return find_plain(lua);
    struct string_search search;
    search_begin(&search, lua, 1, 2, true);
    if (!search_from(&search, start_offset(lua, search.match.size), NO_END))
        return push_nil(lua);
    push_bounds(lua, search.match.whole);
    return 2 + push_captures(&search, 0);
}

static int string_match(lua_State *lua)
{
    struct string_search search;
    search_begin(&search, lua, 1, 2, true);
    if (!search_from(&search, start_offset(lua, search.match.size), NO_END))
        return push_nil(lua);
    return push_captures(&search, 1);
}

struct gmatch_progress {
    size_t at, last_end;
};

/* Its upvalues are the subject, the pattern and a struct gmatch_progress. */
static int give_next_match(lua_State *lua)
{
    struct gmatch_progress *progress = lua_touserdata(lua, lua_upvalueindex(3));
    struct string_search search;
    search_begin(&search, lua, lua_upvalueindex(1), lua_upvalueindex(2), false);
    if (!search_from(&search, progress->at, progress->last_end))
        return 0;
    progress->at = progress->last_end = search.match.whole.to;
    return push_captures(&search, 1);
}

static int string_gmatch(lua_State *lua)
{
    size_t size;
    luaL_checklstring(lua, 1, &size);
    luaL_checkstring(lua, 2);
    struct gmatch_progress progress = {start_offset(lua, size), NO_END};
    lua_settop(lua, 2);
    *(struct gmatch_progress *)lua_newuserdatauv(lua, sizeof progress, 0) = progress;
    lua_pushcclosure(lua, give_next_match, 3);
    return 1;
}

/* ---- gsub, whose third argument is the replacement ---- */

/* %0 to %9 in a replacement string. */
static void add_reference(const struct string_search *search, char digit, luaL_Buffer *out)
{
    if (digit < '0' || digit > '9')
        luaL_error(search->lua, "invalid use of '%%' in replacement string");
    if (digit > '1' && digit - '0' > search->pattern.capture_count)
        luaL_error(search->lua, "invalid capture index %%%c in replacement string", digit);
    if (digit == '0')
        push_span(search, search->match.whole);
    else
        push_capture(search, digit - '1');
    luaL_addvalue(out);
}

static void add_template(const struct string_search *search, luaL_Buffer *out)
{
    size_t size;
    const char *text = lua_tolstring(search->lua, 3, &size);
    sandbox_charge(search->lua, (int64_t)size);
    for (size_t i = 0; i < size; i++) {
        if (text[i] != '%' || text[++i] == '%')
            luaL_addchar(out, text[i]);
        else
            add_reference(search, text[i], out);
    }
}

/* For a replacement that is a function or a table. */
static void add_looked_up(const struct string_search *search, luaL_Buffer *out)
{
    lua_State *lua = search->lua;
    if (lua_isfunction(lua, 3)) {
        lua_pushvalue(lua, 3);
        lua_call(lua, push_captures(search, 1), 1);
    } else {
        push_capture(search, 0);
        lua_gettable(lua, 3);
    }
    if (!lua_toboolean(lua, -1)) {
        lua_pop(lua, 1);
        push_span(search, search->match.whole);
    }
    if (!lua_isstring(lua, -1))
        luaL_error(lua, "invalid replacement value (a %s)", luaL_typename(lua, -1));
    sandbox_charge_bytes(lua, lua_rawlen(lua, -1));
    luaL_addvalue(out);
}

static int string_gsub(lua_State *lua)
{
    struct string_search search;
    search_begin(&search, lua, 1, 2, true);
    luaL_argexpected(lua,
                     lua_isstring(lua, 3) || lua_isfunction(lua, 3) || sandbox_to_table(lua, 3), 3,
                     "string/function/table");
    lua_Integer most = luaL_optinteger(lua, 4, LUA_MAXINTEGER), count = 0;
    if (search.pattern.is_anchored && most > 1)
        most = 1;
    const struct pattern_match *match = &search.match;
    luaL_Buffer out;
    luaL_buffinit(lua, &out);
    size_t copied = 0;
    for (; count < most && search_from(&search, copied, count ? copied : NO_END); count++) {
        luaL_addlstring(&out, match->subject + copied, match->whole.from - copied);
        if (lua_isstring(lua, 3))
            add_template(&search, &out);
        else
            add_looked_up(&search, &out);
        copied = match->whole.to;
    }
    luaL_addlstring(&out, match->subject + copied, match->size - copied);
    luaL_pushresult(&out);
    lua_pushinteger(lua, count);
    return 2;
}

/* ---- Wrappers, whose upvalue is Lua's own function ---- */

/* In this frame, so that its errors name the function and the caller's line. */
static int call_original(lua_State *lua)
{
    return lua_tocfunction(lua, lua_upvalueindex(1))(lua);
}

static int string_rep(lua_State *lua)
{
    size_t size, separator_size;
    luaL_checklstring(lua, 1, &size);
    luaL_optlstring(lua, 3, "", &separator_size);
    double times = (double)luaL_checkinteger(lua, 2);
    double steps = times * (double)(1 + size + separator_size) / BYTES_PER_STEP;
    sandbox_charge(lua, (int64_t)CLAMP(steps, 0, 1e18));
    return call_original(lua);
}

static int string_format(lua_State *lua)
{
    size_t size;
    const char *format = luaL_checklstring(lua, 1, &size);
    for (size_t i = 0; i < size; i++) {
        if (format[i] != '%')
            continue;
        i += 1 + strspn(format + i + 1, "-+ #.0123456789");
        if (format[i] == 'p')
            return luaL_error(lua, "the sandbox has no %%p: addresses differ between runs");
    }
    for (int i = 2; i <= lua_gettop(lua); i++) {
        if (lua_istable(lua, i) || lua_isfunction(lua, i) || lua_isuserdata(lua, i)) {
            sandbox_to_text(lua, i);
            lua_replace(lua, i);
        }
    }
    return call_original(lua);
}

static void wrap(lua_State *lua, const char *name, lua_CFunction wrapper)
{
    lua_getfield(lua, -1, name);
    lua_pushcclosure(lua, wrapper, 1);
    lua_setfield(lua, -2, name);
}

void library_open_strings(lua_State *lua)
{
    static const luaL_Reg functions[] = {
        {"find", string_find}, {"gmatch", string_gmatch},
        {"gsub", string_gsub}, {"match", string_match},
        {NULL, NULL},
    };
    /* The real table is changed, because every string reaches it through its metatable. */
    luaL_requiref(lua, LUA_STRLIBNAME, luaopen_string, true);
    luaL_setfuncs(lua, functions, 0);
    wrap(lua, "format", string_format);
    wrap(lua, "rep", string_rep);
    lua_pushnil(lua);
    lua_setfield(lua, -2, "dump");

    /* Hide that metatable from scripts. */
    lua_pushliteral(lua, "");
    lua_getmetatable(lua, -1);
    lua_pushboolean(lua, false);
    lua_setfield(lua, -2, "__metatable");
    lua_pop(lua, 3);
}
