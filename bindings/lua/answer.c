/* Answers are read strictly: Lua would take "3" for 3, and a misspelt key for no opinion. */
#include "bindings/lua/answer.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "bindings/lua/views/view.h"

const char *const hook_names[HOOKS] = {"admit", "rank", "scale", "hold", "resize"};

static const struct shape {
    const char *subject, *example;
    const char *keys[4];
    size_t key_count;
} shapes[HOOKS] = {
    {"admit returned", "{ reject = \"why\" }", {"reject", "wait", "queue"}, 3},
    {"rank returned", "{ priority = 10 }", {"priority", "weight", "protect"}, 3},
    {"scale returned", "{ cap = 10 }", {"cap", "reason", "floor", "drain"}, 4},
    {"hold returned", "{ reason = \"why\" }", {"reason", "force"}, 2},
    {"resize returned", "{ memory = \"6Gi\" }", {"memory", "reason"}, 2},
};

/* The entry of the answer that is on top of the stack. */
struct entry {
    lua_State *lua;
    const struct shape *shape;
    const char *key;
};

void answer_clear(struct answer *answer)
{
    memset(answer, 0, offsetof(struct answer, queue));
    answer->cap = answer->floor = NO_COUNT;
    answer->drains = true;
    answer->queue[0] = answer->reason[0] = '\0';
}

static const char *show_value(lua_State *lua)
{
    if (lua_type(lua, -1) == LUA_TSTRING)
        return lua_pushfstring(lua, "\"%s\"", lua_tostring(lua, -1));
    if (lua_type(lua, -1) == LUA_TNUMBER && isnan(lua_tonumber(lua, -1)))
        return "NaN";
    if (lua_isnumber(lua, -1) || lua_isboolean(lua, -1))
        return sandbox_to_text(lua, -1, NULL);
    return lua_isfunction(lua, -1) ? "a function" : "a table";
}

static void expect(const struct entry *entry, bool is_right, const char *expected)
{
    if (!is_right)
        luaL_error(entry->lua, "%s %s = %s: it must be %s", entry->shape->subject, entry->key,
                   show_value(entry->lua), expected);
}

static double number_or_nan(const struct entry *entry)
{
    return lua_type(entry->lua, -1) == LUA_TNUMBER ? lua_tonumber(entry->lua, -1) : NAN;
}

static bool is_whole(double number)
{
    return isfinite(number) && number == floor(number);
}

static int read_count(const struct entry *entry)
{
    double count = number_or_nan(entry);
    expect(entry, is_whole(count) && count >= 0, "a whole number from 0");
    return (int)fmin(count, EXECUTORS_MAX);
}

static bool read_boolean(const struct entry *entry)
{
    expect(entry, lua_isboolean(entry->lua, -1), "true or false");
    return lua_toboolean(entry->lua, -1);
}

static void read_text(const struct entry *entry, char *out, size_t size)
{
    expect(entry, lua_type(entry->lua, -1) == LUA_TSTRING, "a string");
    text_format(out, size, "%.*s", (int)size, lua_tostring(entry->lua, -1));
    text_repair_utf8(out);
}

static int64_t read_memory(const struct entry *entry)
{
    double bytes = ceil(number_or_nan(entry));
    int64_t parsed;
    struct error error;
    if (lua_type(entry->lua, -1) == LUA_TSTRING) {
        if (!quantity_parse("memory", lua_tostring(entry->lua, -1), &parsed, &error))
            luaL_error(entry->lua, "%s memory: %s", entry->shape->subject, error.message);
        bytes = (double)parsed;
    }
    expect(entry, isfinite(bytes) && bytes > 0, "a number of bytes above 0, or such as \"6Gi\"");
    return (int64_t)fmin(bytes, (double)EXECUTOR_AMOUNT_MAX);
}

static void read_admit_entry(const struct entry *entry, struct answer *answer)
{
    bool is_reject = text_equal(entry->key, "reject");
    if (text_equal(entry->key, "queue")) {
        read_text(entry, answer->queue, sizeof answer->queue);
        expect(entry, answer->queue[0], "the name of a queue");
        return;
    }
    read_text(entry, answer->reason, sizeof answer->reason);
    expect(entry, answer->reason[0], "a string that says why");
    *(is_reject ? &answer->rejects : &answer->waits) = true;
    if (answer->rejects && answer->waits)
        luaL_error(entry->lua, "admit returned both reject and wait: choose one");
}

static void read_rank_entry(const struct entry *entry, struct rank_answer *ranking)
{
    double number = number_or_nan(entry);
    if (text_equal(entry->key, "priority")) {
        expect(entry, is_whole(number) && fabs(number) <= INT_MAX, "a whole number of 32 bits");
        ranking->rank.priority = (int)number;
        ranking->has_priority = true;
    } else if (text_equal(entry->key, "weight")) {
        expect(entry, isfinite(number) && number > 0, "a number above 0");
        ranking->rank.weight = number;
        ranking->has_weight = true;
    } else {
        ranking->rank.protect = read_boolean(entry);
        ranking->has_protect = true;
    }
}

static void read_entry(const struct entry *entry, enum hook hook, struct answer *answer)
{
    if (hook == HOOK_ADMIT)
        read_admit_entry(entry, answer);
    else if (hook == HOOK_RANK)
        read_rank_entry(entry, &answer->ranking);
    else if (text_equal(entry->key, "reason"))
        read_text(entry, answer->reason, sizeof answer->reason);
    else if (hook == HOOK_HOLD)
        answer->force = read_boolean(entry);
    else if (hook == HOOK_RESIZE)
        answer->memory = read_memory(entry);
    else if (text_equal(entry->key, "drain"))
        answer->drains = read_boolean(entry);
    else
        *(text_equal(entry->key, "cap") ? &answer->cap : &answer->floor) = read_count(entry);
}

void answer_read(lua_State *lua, enum hook hook, struct answer *answer)
{
    const struct shape *shape = &shapes[hook];
    /* `return expensive and { cap = 5 }` gives false. But from admit it could be meant as "no". */
    if (lua_isnil(lua, -1) || (!lua_toboolean(lua, -1) && hook != HOOK_ADMIT))
        return;
    if (!sandbox_to_table(lua, -1))
        luaL_error(lua, "%s %s: return nil, or a table such as %s", shape->subject, show_value(lua),
                   shape->example);
    for (lua_pushnil(lua); lua_next(lua, -2); lua_pop(lua, 1)) {
        size_t key = key_index(lua, shape->subject, shape->keys, shape->key_count);
        read_entry(&(struct entry){lua, shape, shape->keys[key]}, hook, answer);
        answer->holds = hook == HOOK_HOLD;
    }
    if (answer->holds && !answer->reason[0])
        luaL_error(lua, "hold returned no reason: say why, as in %s", shape->example);
}

PRINTF_LIKE(3) static void add_part(char *out, bool is_present, const char *format, ...)
{
    if (!is_present)
        return;
    size_t length = strlen(out);
    if (length)
        length += strlen(text_format(out + length, ANSWER_TEXT_SIZE - length, ", "));
    va_list arguments;
    va_start(arguments, format);
    text_vformat(out + length, ANSWER_TEXT_SIZE - length, format, arguments);
    va_end(arguments);
}

const char *answer_describe(const struct answer *answer, bool with_reason,
                            char out[ANSWER_TEXT_SIZE])
{
    const struct rank_answer *ranking = &answer->ranking;
    out[0] = '\0';
    add_part(out, answer->queue[0], "queue %s", answer->queue);
    add_part(out, answer->rejects, "reject");
    add_part(out, answer->waits, "wait");
    add_part(out, ranking->has_priority, "priority %d", ranking->rank.priority);
    add_part(out, ranking->has_weight, "weight %g", ranking->rank.weight);
    add_part(out, ranking->has_protect, "%sprotect", ranking->rank.protect ? "" : "do not ");
    add_part(out, answer->cap != NO_COUNT, "cap %d%s", answer->cap,
             answer->drains ? "" : " on growth");
    add_part(out, answer->floor != NO_COUNT, "floor %d", answer->floor);
    add_part(out, answer->holds, "hold%s", answer->force ? " by force" : "");
    if (answer->memory)
        add_part(out, true, "memory %s", quantity_format("memory", answer->memory).text);
    size_t length = strlen(out);
    if (with_reason && length && answer->reason[0])
        text_format(out + length, ANSWER_TEXT_SIZE - length, ": %s", answer->reason);
    return out;
}
