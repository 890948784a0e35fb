/* The routes of facts. A fact's body is its value: any JSON. */
#include <stdlib.h>

#include "base/text.h"
#include "base/units.h"
#include "codec/request.h"
#include "sources/http/call.h"
#include <jansson.h>

static void put_fact(struct buffer *out, const struct fact *fact)
{
    put_object(out, NULL);
    put_text(out, "name", fact->name);
    put_json(out, "value", fact->value ? fact->value : "null");
    put_time(out, "updated", fact->updated_ms);
    put_time(out, "expires", fact->expires_ms);
    end_object(out);
}

static const struct fact *find_fact(const struct call *call, struct error *error)
{
    const struct fact *fact = engine_fact(host_engine(call->host), call->id);
    if (!fact)
        error_set(error, ERROR_NOT_FOUND, "there is no fact %s", call->id);
    return fact;
}

bool answer_fact(struct call *call, struct buffer *out, struct error *error)
{
    const struct fact *fact = find_fact(call, error);
    if (fact)
        put_fact(out, fact);
    return fact;
}

bool answer_fact_written(struct call *call, struct buffer *out, struct error *error)
{
    (void)error;
    const struct fact *fact = engine_fact(host_engine(call->host), call->id);
    put_fact(out, fact ? fact : &(struct fact){.name = (char *)call->id});
    return true;
}

bool answer_facts(struct call *call, struct buffer *out, struct error *error)
{
    (void)error;
    put_object(out, NULL);
    put_array(out, "facts");
    tree_each (fact, engine_facts(host_engine(call->host)), struct fact, by_name)
        put_fact(out, fact);
    end_array(out);
    end_object(out);
    return true;
}

static bool read_expiry(const struct call *call, int64_t *expires_ms, struct error *error)
{
    const char *ttl = http_request_query(call->request, "ttl");
    int64_t ttl_ms = 0;
    if (ttl && !duration_parse(ttl, &ttl_ms, error))
        return fail_within(error, "ttl");
    if (ttl && ttl_ms == 0)
        return fail(error, ERROR_INVALID, "ttl: must be above zero; leave it out for no expiry");
    *expires_ms = ttl ? engine_now(host_engine(call->host)) + ttl_ms : 0;
    return true;
}

bool apply_put_fact(struct call *call, struct engine *engine, struct error *error)
{
    int64_t expires_ms;
    if (!name_check("the fact name", call->id, error) || !read_expiry(call, &expires_ms, error))
        return false;
    if (!call->body || json_is_null(call->body))
        return fail(error, ERROR_INVALID,
                    "the body must be the fact's value, as JSON; DELETE takes a fact away");
    char *value = json_dumps(call->body, JSON_COMPACT | JSON_ENCODE_ANY | JSON_SORT_KEYS |
                                             JSON_REAL_PRECISION(15));
    bool ok =
        value ? engine_put_fact(engine, call->id, value, expires_ms, error) : fail_memory(error);
    g_free(value);
    if (ok)
        journal_fact(host_journal(call->api->host), call->id, engine_fact(engine, call->id),
                     call->caller.user);
    return ok;
}

bool apply_delete_fact(struct call *call, struct engine *engine, struct error *error)
{
    if (!find_fact(call, error) || !engine_put_fact(engine, call->id, NULL, 0, error))
        return false;
    journal_fact(host_journal(call->api->host), call->id, NULL, call->caller.user);
    return true;
}
