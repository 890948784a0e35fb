/* The files that are compiled in and need no token: the dashboard and the OpenAPI document. */
#include "base/embedded.h"
#include "base/text.h"
#include "sources/http/call.h"

static const struct http_field headers[] = {
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Referrer-Policy", "no-referrer"},
    {"Cache-Control", "no-cache"},
    {0},
};

static const char *content_type(const char *path)
{
    static const struct http_field types[] = {
        {".html", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".svg", "image/svg+xml"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if (text_ends_with(path, types[i].name))
            return types[i].value;
    return "application/json";
}

static const struct embedded_file *find_file(const struct http_request *request)
{
    const char *const *segments = request->segments;
    char path[256];
    if (request->segment_count == 2 && text_equal(segments[0], "v1") &&
        text_equal(segments[1], "openapi.json"))
        return embedded_find("core/sources/http/openapi.json");
    if (request->segment_count > 1)
        return NULL;
    return embedded_find(text_format(path, sizeof path, "core/sources/http/dashboard/%s",
                                     request->segment_count ? segments[0] : "index.html"));
}

bool serve_file(struct http_request *request)
{
    const struct embedded_file *file =
        text_equal(request->method, "GET") ? find_file(request) : NULL;
    if (file)
        http_respond(request, &(struct http_response){200, content_type(file->path), headers,
                                                      file->data, file->size});
    return file;
}
