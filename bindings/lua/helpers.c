/* What bindings/lua/types/damper.lua describes as `damper` and `Zone`. */
#include "bindings/lua/helpers.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "bindings/lua/views/view.h"
#include "bindings/lua/zone.h"

#define ZONE_TYPE "zone"

/* Far beyond any use, and far from any overflow. */
#define SECONDS_MAX 1e12

enum { SUGGESTION_STEPS = 100 };

static const char zones_key, loading_key;

/* damper.suggest(word, known) */
static int damper_suggest(lua_State *lua)
{
    struct suggestion suggestion = {.word = luaL_checkstring(lua, 1)};
    luaL_checktype(lua, 2, LUA_TTABLE);
    for (lua_Integer i = 1; lua_rawgeti(lua, 2, i) == LUA_TSTRING; i++, lua_pop(lua, 1)) {
        sandbox_charge(lua, SUGGESTION_STEPS);
        suggestion_offer(&suggestion, lua_tostring(lua, -1));
    }
    lua_pushstring(lua, suggestion.best);
    return 1;
}

/* ---- Units ---- */

static const char *resource_argument(lua_State *lua)
{
    return luaL_optstring(lua, 2, "memory");
}

static int64_t amount_argument(lua_State *lua)
{
    int64_t amount = 0;
    struct error error;
    const char *resource = resource_argument(lua);
    if (lua_type(lua, 1) == LUA_TNUMBER
            ? !quantity_from_number(resource, lua_tonumber(lua, 1), &amount, &error)
            : !quantity_parse(resource, luaL_checkstring(lua, 1), &amount, &error))
        luaL_error(lua, "%s", error.message);
    return amount;
}

static int damper_quantity(lua_State *lua)
{
    push_amount(lua, resource_argument(lua), amount_argument(lua));
    return 1;
}

static int damper_format_quantity(lua_State *lua)
{
    lua_pushstring(lua, quantity_format(resource_argument(lua), amount_argument(lua)).text);
    return 1;
}

static int damper_duration(lua_State *lua)
{
    int64_t ms;
    struct error error;
    if (!duration_parse(luaL_checkstring(lua, 1), &ms, &error))
        return luaL_error(lua, "%s", error.message);
    if (ms % SECOND_MS == 0)
        lua_pushinteger(lua, ms / SECOND_MS);
    else
        lua_pushnumber(lua, (double)ms / SECOND_MS);
    return 1;
}

static double seconds_argument(lua_State *lua, int index)
{
    double seconds = luaL_checknumber(lua, index);
    luaL_argcheck(lua, fabs(seconds) < SECONDS_MAX, index, "it must be in seconds");
    return seconds;
}

static int damper_format_duration(lua_State *lua)
{
    double seconds = seconds_argument(lua, 1);
    lua_pushfstring(lua, "%s%s", seconds < 0 ? "-" : "",
                    duration_format(llround(fabs(seconds) * SECOND_MS)).text);
    return 1;
}

/* ---- Zones ---- */

static int64_t local_argument(lua_State *lua, const struct zone *zone, int index)
{
    int64_t time = (int64_t)floor(seconds_argument(lua, index));
    return time + zone_offset(zone, time);
}

/* zone:date(time) */
static int zone_date(lua_State *lua)
{
    int64_t local = local_argument(lua, luaL_checkudata(lua, 1, ZONE_TYPE), 2);
    struct date date = date_of_day(day_of_time(local));
    int64_t seconds = local - day_of_time(local) * DAY_SECONDS;
    const struct {
        const char *name;
        int64_t value;
    } fields[] = {
        {"year", date.year},       {"month", date.month},         {"day", date.day},
        {"hour", seconds / 3600},  {"minute", seconds / 60 % 60}, {"second", seconds % 60},
        {"weekday", date.weekday},
    };
    lua_createtable(lua, 0, G_N_ELEMENTS(fields));
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        lua_pushinteger(lua, fields[i].value);
        lua_setfield(lua, -2, fields[i].name);
    }
    return 1;
}

/* zone:start_of(period, time) */
static int zone_start_of(lua_State *lua)
{
    static const char *const periods[] = {"day", "week", "month", NULL};
    const struct zone *zone = luaL_checkudata(lua, 1, ZONE_TYPE);
    int period = luaL_checkoption(lua, 2, NULL, periods);
    int64_t day = day_of_time(local_argument(lua, zone, 3));
    struct date date = date_of_day(day);
    const int days_gone[] = {0, date.weekday - 1, date.day - 1};
    lua_pushinteger(lua, zone_time_of(zone, (day - days_gone[period]) * DAY_SECONDS));
    return 1;
}

static int digits_at(const char *text, size_t at, size_t count)
{
    int number = 0;
    for (size_t i = at; i < at + count && i < strlen(text); i++)
        number = number * 10 + text[i] - '0';
    return number;
}

static bool read_local_time(const char *text, int64_t *local)
{
    static const char form[] = "0000-00-00 00:00:00";
    size_t length = strlen(text);
    if (length != strlen("0000-00-00") && length != strlen(form) - 3 && length != strlen(form))
        return false;
    for (size_t i = 0; i < length; i++)
        if (form[i] == '0' ? text[i] < '0' || text[i] > '9' : text[i] != form[i])
            return false;
    int month = digits_at(text, 5, 2), hour = digits_at(text, 11, 2);
    int minute = digits_at(text, 14, 2), second = digits_at(text, 17, 2);
    if (month < 1 || month > 12 || hour > 23 || minute > 59 || second > 59)
        return false;
    int64_t day = day_of_date(digits_at(text, 0, 4), month, digits_at(text, 8, 2));
    *local = day * DAY_SECONDS + hour * 3600 + minute * 60 + second;
    return date_of_day(day).month == month;
}

/* zone:time("2027-03-28 09:00") */
static int zone_time(lua_State *lua)
{
    const struct zone *zone = luaL_checkudata(lua, 1, ZONE_TYPE);
    const char *text = luaL_checkstring(lua, 2);
    int64_t local;
    if (!read_local_time(text, &local))
        return luaL_error(lua, "\"%s\" is not a time such as \"2027-03-28 09:00\"", text);
    lua_pushinteger(lua, zone_time_of(zone, local));
    return 1;
}

static int damper_zone(lua_State *lua)
{
    const char *name = luaL_checkstring(lua, 1);
    lua_rawgetp(lua, LUA_REGISTRYINDEX, &zones_key);
    if (lua_getfield(lua, -1, name) != LUA_TNIL)
        return 1;
    if (lua_rawgetp(lua, LUA_REGISTRYINDEX, &loading_key) == LUA_TNIL && !text_equal(name, "UTC"))
        return luaL_error(
            lua, "a hook cannot read files: call damper.zone(\"%s\") at the top of the policy",
            name);
    lua_pop(lua, 2);
    struct error error;
    if (!zone_load(name, lua_newuserdatauv(lua, sizeof(struct zone), 0), &error))
        return luaL_error(lua, "%s", error.message);
    luaL_setmetatable(lua, ZONE_TYPE);
    lua_pushvalue(lua, -1);
    lua_setfield(lua, -3, name);
    return 1;
}

static void open_zones(lua_State *lua)
{
    static const luaL_Reg methods[] = {
        {"date", zone_date},
        {"start_of", zone_start_of},
        {"time", zone_time},
        {NULL, NULL},
    };
    luaL_newmetatable(lua, ZONE_TYPE);
    luaL_newlib(lua, methods);
    lua_setfield(lua, -2, "__index");
    lua_pushboolean(lua, false);
    lua_setfield(lua, -2, "__metatable");
    lua_pop(lua, 1);
    lua_newtable(lua);
    lua_rawsetp(lua, LUA_REGISTRYINDEX, &zones_key);
    lua_pushboolean(lua, true);
    lua_rawsetp(lua, LUA_REGISTRYINDEX, &loading_key);
}

void helpers_open(lua_State *lua)
{
    static const luaL_Reg functions[] = {
        {"quantity", damper_quantity},
        {"format_quantity", damper_format_quantity},
        {"duration", damper_duration},
        {"format_duration", damper_format_duration},
        {"zone", damper_zone},
        {"suggest", damper_suggest},
        {NULL, NULL},
    };
    open_zones(lua);
    luaL_newlib(lua, functions);
    lua_pushvalue(lua, -1);
    lua_setglobal(lua, "damper");
}

void helpers_end_loading(lua_State *lua)
{
    lua_pushnil(lua);
    lua_rawsetp(lua, LUA_REGISTRYINDEX, &loading_key);
}
