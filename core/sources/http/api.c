/* Takes a request through routing, the checks on its caller and its input, and on to its answer. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "sources/http/call.h"

enum { ANSWER_SIZE_USUAL = 1000, ANSWER_SIZE_MAX = 256 << 20 };

/* ---- Answering ---- */

void call_destroy(struct call *call)
{
    tree_remove(&call->poll.by_app);
    tree_remove(&call->poll.by_time);
    json_decref(call->body);
    json_decref(call->refusals);
    g_free(call);
}

void call_fail(struct call *call, const struct error *error)
{
    struct error shown = *error;
    text_repair_utf8(shown.message); /* it may quote the path or the query */
    call->api->answers[error->kind == ERROR_UNAVAILABLE ? 5 : 4]++;
    http_respond_error(call->request, &shown);
    call_destroy(call);
}

void call_respond(struct call *call)
{
    static const struct http_field headers[] = {
        {"Cache-Control", "no-store"}, {"X-Content-Type-Options", "nosniff"}, {0}};
    const char *type = call->route->content_type;
    struct buffer out = {.limit = ANSWER_SIZE_MAX};
    struct error error;
    buffer_reserve(&out, ANSWER_SIZE_USUAL);
    if (call->route->answer(call, &out, &error) &&
        ((type ? !out.failed : buffer_append(&out, "\n", 1)) || fail_memory(&error))) {
        call->api->answers[2]++;
        http_respond(call->request, &(struct http_response){200, type ? type : "application/json",
                                                            headers, out.data, out.size});
        call_destroy(call);
    } else {
        call_fail(call, &error);
    }
    buffer_clear(&out);
}

void call_finish(struct job *job, const struct error *error)
{
    struct call *call = container_of(job, struct call, job);
    if (error)
        call_fail(call, error);
    else
        call_respond(call);
}

bool start_at_once(struct call *call, struct error *error)
{
    (void)error;
    call_respond(call);
    return true;
}

bool start_quick_read(struct call *call, struct error *error)
{
    return host_read_now(call->host) ? start_at_once(call, error)
                                     : host_submit(call->host, &call->job, error);
}

/* ---- Reading the request ---- */

const char *bearer_token(const struct http_request *request)
{
    static const char scheme[] = "Bearer ";
    const char *value = http_request_header(request, "authorization");
    if (!value || strncasecmp(value, scheme, strlen(scheme)) != 0)
        return NULL;
    value += strlen(scheme);
    return value + strspn(value, " ");
}

bool call_token_holds(const struct call *call)
{
    struct caller now;
    return caller_from_token(call->host, bearer_token(call->request), &now) &&
           now.role == call->caller.role && text_equal(now.user, call->caller.user);
}

struct app *call_app(const struct call *call, struct error *error)
{
    return caller_find_app(&call->caller, host_engine(call->host), call->id, error);
}

bool parse_integer(const char *name, const char *text, int64_t least, int64_t most, int64_t *out,
                   struct error *error)
{
    char *end;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    if (!*text || *end || errno || number < least || number > most)
        return fail(error, ERROR_INVALID,
                    "%s: expected an integer from %" PRId64 " to %" PRId64 ", not \"%s\"", name,
                    least, most, text);
    *out = number;
    return true;
}

static bool add_choices(const char *list, const char *const *names, size_t count, unsigned *chosen,
                        struct error *error)
{
    while (*list) {
        size_t length = strcspn(list, ","), i = 0;
        while (i < count && (strncmp(names[i], list, length) != 0 || names[i][length]))
            i++;
        if (i == count) {
            char all[256] = "";
            for (i = 0; i < count; i++)
                text_format(all + strlen(all), sizeof all - strlen(all), "%s%s", i ? ", " : "",
                            names[i]);
            return fail(error, ERROR_INVALID, "\"%.*s\" is not one of %s", (int)length, list, all);
        }
        *chosen |= 1U << i;
        list += length + (list[length] == ',');
    }
    return true;
}

bool query_choices(const struct call *call, const char *name, const char *const *names,
                   size_t count, unsigned *chosen, struct error *error)
{
    const struct http_request *request = call->request;
    for (size_t i = 0; i < request->query_count; i++)
        if (text_equal(request->query[i].name, name) &&
            !add_choices(request->query[i].value, names, count, chosen, error))
            return fail_within(error, "%s", name);
    return true;
}

bool query_integer(const struct call *call, const char *name, int64_t least, int64_t most,
                   int64_t *out, struct error *error)
{
    const char *text = http_request_query(call->request, name);
    return !text || parse_integer(name, text, least, most, out, error);
}

static bool check_parameter(const struct route *route, const char *name, struct error *error)
{
    struct suggestion suggestion = {.word = name};
    for (const char *const *known = route->query; known && *known; known++)
        if (text_equal(*known, name))
            return true;
    for (const char *const *known = route->query; known && *known; known++)
        suggestion_offer(&suggestion, *known);
    return fail(error, ERROR_INVALID, "unknown query parameter \"%s\"%s", name,
                suggestion_hint(&suggestion));
}

static bool read_input(struct call *call, struct error *error)
{
    struct http_request *request = call->request;
    for (size_t i = 0; call->route->access != FOR_ANYONE && i < request->query_count; i++)
        if (!check_parameter(call->route, request->query[i].name, error))
            return false;
    return request->body_size == 0 ||
           (call->body = json_parse(request->body, request->body_size, error));
}

static bool check_role(const struct call *call, struct error *error)
{
    const struct route *route = call->route;
    if (route->access == FOR_ANYONE || route->access & 1U << call->caller.role)
        return true;
    return fail(error, ERROR_FORBIDDEN, "a %s's token may not %s /%s: use an admin's",
                role_names[call->caller.role], route->method, route->path);
}

static bool apply_route(struct job *job, struct engine *engine, struct error *error)
{
    struct call *call = container_of(job, struct call, job);
    return call->route->apply(call, engine, error);
}

void call_proceed(struct call *call)
{
    const struct route *route = call->route;
    struct error error;
    call->job.apply = route->apply ? apply_route : NULL;
    call->job.finish = call_finish;
    if (!check_role(call, &error) || !read_input(call, &error) ||
        !(route->start ? route->start(call, &error) : host_submit(call->host, &call->job, &error)))
        call_fail(call, &error);
}

static void call_authenticate(struct call *call)
{
    const char *token = bearer_token(call->request);
    struct error error;
    if (call->route->access == FOR_ANYONE ||
        (token && caller_from_token(call->host, token, &call->caller))) {
        call_proceed(call);
        return;
    }
    if (token && accounts_may_know(call->host, token)) {
        accounts_authenticate(call);
        return;
    }
    error_set(&error, ERROR_UNAUTHORIZED, "%s",
              token ? "the token is not one that this server knows"
                    : "send a token as \"Authorization: Bearer TOKEN\"; the admin's is in "
                      "the server's admin_token_file, by default admin.token in its state_dir");
    call_fail(call, &error);
}

/* ---- Routing ---- */

static bool path_matches(const char *path, const struct http_request *request,
                         const char *variables[2])
{
    for (size_t i = 0; i < request->segment_count; i++) {
        const char *segment = request->segments[i];
        size_t length = strcspn(path, "/");
        if (length == 0)
            return false;
        if (*path == '*')
            *variables++ = segment;
        else if (strncmp(path, segment, length) != 0 || segment[length])
            return false;
        path += length + (path[length] == '/');
    }
    return !*path;
}

static void refuse_path(struct api *api, struct http_request *request)
{
    char allowed[64] = "", message[256];
    for (const struct route *route = routes; route->method; route++) {
        size_t used = strlen(allowed);
        if (path_matches(route->path, request, (const char *[2]){0}))
            text_format(allowed + used, sizeof allowed - used, "%s%s", used ? ", " : "",
                        route->method);
    }
    api->answers[4]++;
    if (!*allowed) {
        http_respond_failure(request, 404, "not_found",
                             "there is no such route: /v1/openapi.json lists them", NULL);
        return;
    }
    text_format(message, sizeof message, "this route takes %s, not %s", allowed, request->method);
    http_respond_failure(request, 405, "method_not_allowed", message,
                         (const struct http_field[]){{"Allow", allowed}, {0}});
}

static const struct route *find_route(const struct http_request *request, const char *variables[2])
{
    for (const struct route *route = routes; route->method; route++)
        if (text_equal(route->method, request->method) &&
            path_matches(route->path, request, variables))
            return route;
    return NULL;
}

void api_handle(struct api *api, struct http_request *request)
{
    const char *variables[2] = {0};
    const struct route *route = find_route(request, variables);
    if (!route) {
        if (!serve_file(request))
            refuse_path(api, request);
        return;
    }
    if (route->access != FOR_ANYONE &&
        forwarder_take(api->forwarder, request, route->start == start_events))
        return;
    struct call *call = calloc(1, sizeof *call);
    if (!call) {
        struct error error;
        (void)fail_memory(&error);
        http_respond_error(request, &error);
        return;
    }
    call->api = api;
    call->host = api->host;
    call->request = request;
    call->route = route;
    call->id = variables[0];
    call->executor = variables[1];
    call_authenticate(call);
}
