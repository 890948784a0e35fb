/* `ctx`: the time, the queues, the facts, metered usage and the memo. */
#include <math.h>

#include "base/text.h"
#include "base/units.h"
#include "bindings/lua/policy.h"
#include "bindings/lua/views/view.h"

enum { USAGE_STEPS = 50 };

static const char memo_key;

/* ---- A queue ---- */

/* A resource without a limit is left out. */
static void push_room(lua_State *lua, const struct room *room)
{
    lua_createtable(lua, 0, RESOURCE_GPU + 1);
    for (int slot = 0; slot < RESOURCES_MAX; slot++) {
        const char *name = engine_resource_name(view_engine(lua), slot);
        if (name && room->of[slot] < UNLIMITED) {
            push_amount(lua, name, room->of[slot]);
            lua_setfield(lua, -2, name);
        }
    }
}

static void push_guaranteed(lua_State *lua, const void *queue)
{
    push_room(lua, &((const struct queue *)queue)->guaranteed);
}

static void push_max(lua_State *lua, const void *queue)
{
    push_room(lua, &((const struct queue *)queue)->account.limit);
}

static void push_used(lua_State *lua, const void *queue)
{
    push_room(lua, &((const struct queue *)queue)->account.charged);
}

static void push_wanted(lua_State *lua, const void *queue)
{
    push_room(lua, &((const struct queue *)queue)->wanted);
}

static const struct view_field queue_fields[] = {
    {"name", FIELD_TEXT, .offset = offsetof(struct queue, name)},
    {"weight", FIELD_NUMBER, .offset = offsetof(struct queue, weight)},
    {"apps", FIELD_INTEGER, .offset = offsetof(struct queue, account.apps)},
    {"guaranteed", .push = push_guaranteed},
    {"max", .push = push_max},
    {"used", .push = push_used},
    {"wanted", .push = push_wanted},
    {0},
};

static const struct view_type queue_view = {"a queue", .fields = queue_fields};

static void push_named_queue(lua_State *lua, const void *engine, int key)
{
    const char *name = view_key(lua, key);
    const struct queue *queue = name && *name ? engine_queue(engine, name) : NULL;
    if (queue)
        view_push(lua, &queue_view, queue);
    else
        lua_pushnil(lua);
}

static void add_queues(lua_State *lua, const void *engine)
{
    const struct queue *root = engine_queue(engine, "");
    for (const struct queue *queue = root; (queue = queue_next(queue, root));) {
        sandbox_charge(lua, 1);
        view_push(lua, &queue_view, queue);
        lua_setfield(lua, -2, queue->name);
    }
}

static const struct view_type queues_view = {"ctx.queues", NULL, push_named_queue, add_queues};

/* ---- ctx.usage{...} ---- */

struct usage_query {
    struct usage_key key;
    int64_t since_ms;
};

/* Reads the entry on top of the stack. Its string stays alive in the table. */
static void read_query_entry(lua_State *lua, struct usage_query *query)
{
    static const char *const names[] = {"queue", "user", "app", "since"};
    const char **texts[] = {&query->key.queue, &query->key.user, &query->key.app};
    const char *name = names[key_index(lua, "ctx.usage was given", names, G_N_ELEMENTS(names))];
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        if (name == names[i] && !(*texts[i] = view_key(lua, -1)))
            luaL_error(lua, "ctx.usage: %s must be a string", name);
    if (!text_equal(name, "since"))
        return;
    double since = lua_tonumber(lua, -1);
    if (lua_type(lua, -1) != LUA_TNUMBER || !(fabs(since) < 1e12))
        luaL_error(lua, "ctx.usage: since must be a time in seconds, such as ctx.now - 3600");
    query->since_ms = llround(since * SECOND_MS);
}

static void check_queue(lua_State *lua, const char *name)
{
    const struct engine *engine = view_engine(lua);
    if (engine_queue(engine, name))
        return;
    struct suggestion suggestion = {.word = name};
    const struct queue *root = engine_queue(engine, "");
    for (const struct queue *queue = root; (queue = queue_next(queue, root));)
        suggestion_offer(&suggestion, queue->name);
    luaL_error(lua, "ctx.usage: there is no queue \"%s\"%s", name, suggestion_hint(&suggestion));
}

static int context_usage(lua_State *lua)
{
    static const char *const names[METERED] = {"cpu_hours", "memory_gib_hours", "gpu_hours"};
    if (!lua_istable(lua, 1))
        return luaL_error(lua, "ctx.usage takes a table: ctx.usage { user = app.user, since = 0 }");
    struct usage_query query = {0};
    for (lua_pushnil(lua); lua_next(lua, 1); lua_pop(lua, 1))
        read_query_entry(lua, &query);
    if (query.key.app && (query.key.queue || query.key.user))
        return luaL_error(lua, "ctx.usage: give app alone, or queue, user or both");
    if (query.key.queue)
        check_queue(lua, query.key.queue);
    sandbox_charge(lua, USAGE_STEPS);
    struct hours hours = engine_usage(view_engine(lua), query.key, query.since_ms);
    lua_createtable(lua, 0, METERED);
    for (int i = 0; i < METERED; i++) {
        lua_pushnumber(lua, hours.of[i]);
        lua_setfield(lua, -2, names[i]);
    }
    return 1;
}

/* ---- ctx ---- */

static void push_now(lua_State *lua, const void *engine)
{
    push_time(lua, engine_now(engine));
}

static void push_facts(lua_State *lua, const void *engine)
{
    view_push(lua, &facts_view, engine);
}

static void push_queues(lua_State *lua, const void *engine)
{
    view_push(lua, &queues_view, engine);
}

static void push_cluster(lua_State *lua, const void *engine)
{
    view_push(lua, &queue_view, engine_queue(engine, ""));
}

static void push_usage(lua_State *lua, const void *engine)
{
    (void)engine;
    lua_pushcfunction(lua, context_usage);
}

static void push_added_profile(lua_State *lua, const void *engine)
{
    (void)engine;
    const struct profile *added = view_question(lua)->added;
    if (added)
        view_push(lua, &profile_view, added);
    else
        lua_pushnil(lua);
}

void context_push_memo(lua_State *lua)
{
    lua_rawgetp(lua, LUA_REGISTRYINDEX, &memo_key);
}

static void open_memo(lua_State *lua, const void *engine)
{
    (void)engine;
    struct call *call = sandbox_context(lua);
    if (!call->opened_memo) {
        memo_unpack(lua, text_or_empty(pairs_get(&call->question->app->memos, call->policy->name)));
        lua_rawsetp(lua, LUA_REGISTRYINDEX, &memo_key);
        call->opened_memo = true;
    }
    context_push_memo(lua);
}

static const struct view_field context_fields[] = {
    {"now", .push = push_now},
    {"facts", .push = push_facts},
    {"memo", .push = open_memo},
    {"usage", .push = push_usage},
    {"queues", .push = push_queues},
    {"cluster", .push = push_cluster},
    {"added_profile", .push = push_added_profile},
    {0},
};

const struct view_type context_view = {"ctx", .fields = context_fields};
