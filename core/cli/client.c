#include "cli/client.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/text.h"
#include "server/server.h"

enum { ANSWER_BYTES_MAX = 256 << 20, CONNECT_TIMEOUT_MS = 10000, CALL_TIMEOUT_MS = 60000 };

void client_report(struct client *client, enum exit_status status, const char *format, ...)
{
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(message, sizeof message, format, arguments);
    va_end(arguments);
    client->status = status;
    bool prefixed = client->subject && !strstr(message, client->subject);
    if (!client->quiet && (!client->patient || status == EXIT_DENIED))
        command_fail(status, "%s%s%s", prefixed ? client->subject : "", prefixed ? ": " : "",
                     message);
}

/* ---- Finding the server and the token ---- */

static const char *environment(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value ? value : NULL;
}

static const char *setting(const struct client *client, const char *flag, const char *variable)
{
    const char *value = invocation_flag(client->invocation, flag);
    return value ? value : environment(variable);
}

static bool host_is_loopback(const char *host)
{
    return text_equal(host, "localhost") || text_equal(host, "[::1]") ||
           (text_starts_with(host, "127.") && inet_pton(AF_INET, host, &(struct in_addr){0}) == 1);
}

static bool parse_url(const char *url, bool *is_loopback)
{
    CURLU *parts = curl_url();
    char *host = NULL;
    bool valid = (text_starts_with(url, "http://") || text_starts_with(url, "https://")) &&
                 !strpbrk(url, "?#@") && !curl_url_set(parts, CURLUPART_URL, url, 0) &&
                 !curl_url_get(parts, CURLUPART_HOST, &host, 0);
    *is_loopback = host_is_loopback(host);
    curl_free(host);
    curl_url_cleanup(parts);
    return valid;
}

static bool set_url(struct client *client, const char *scheme, const char *rest)
{
    struct buffer url = {0};
    if (!buffer_printf(&url, "%s%s", scheme, rest))
        return client_fail_memory(client);
    while (text_ends_with(url.data, "/"))
        url.data[--url.size] = '\0';
    g_free(client->url);
    client->url = url.data;
    return true;
}

/* A bare HOST:PORT means plain HTTP only where the token stays on this machine. */
static bool find_server(struct client *client, bool *is_loopback)
{
    const char *given = setting(client, "url", "DAMPER_URL");
    given = given ? given : DEFAULT_LISTEN;
    bool has_scheme = strstr(given, "://");
    if (!set_url(client, has_scheme ? "" : "https://", given))
        return false;
    if (!parse_url(client->url, is_loopback))
        return client_fail(client, EXIT_USAGE,
                           "the server's URL (--url or DAMPER_URL) must have the form HOST:PORT, "
                           "https://HOST:PORT or http://HOST:PORT");
    if (!has_scheme && *is_loopback)
        return set_url(client, "http://", given);
    return true;
}

static bool read_token(struct client *client, const char *path)
{
    struct buffer token = {0};
    struct error error;
    if (!OLD_file_read_token(path, &token, &error))
        return client_fail(client, EXIT_DENIED, "%s", error.message);
    client->token = token.data;
    return text_set(&client->token_file, path) || client_fail_memory(client);
}

/* A command may run for longer than its token lasts. A half-written file changes nothing. */
static void read_token_again(struct client *client)
{
    struct buffer token = {0};
    struct error ignored;
    struct stat file;
    bool is_regular =
        client->token_file && stat(client->token_file, &file) == 0 && S_ISREG(file.st_mode);
    if (!is_regular || !OLD_file_read_token(client->token_file, &token, &ignored))
        return; /* a pipe, say, can be read only once */
    g_free(client->token);
    client->token = token.data;
}

static bool find_local_token(struct client *client)
{
    char own[PATH_MAX], *state_dir = config_default_state_dir();
    if (!state_dir)
        return client_fail_memory(client);
    const char *const paths[] = {text_format(own, sizeof own, "%s/admin.token", state_dir),
                                 SYSTEM_STATE_DIR "/admin.token"};
    g_free(state_dir);
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++)
        if (access(paths[i], R_OK) == 0)
            return read_token(client, paths[i]);
    return true;
}

static bool take_token(struct client *client, const char *token)
{
    token += strspn(token, " \t");
    size_t length = 0;
    while (isgraph((unsigned char)token[length]))
        length++;
    if (token[length + strspn(token + length, " \t\r\n")])
        return client_fail(client, EXIT_DENIED, "DAMPER_TOKEN must be one word of printable ASCII");
    client->token = g_strndup(token, length);
    return client->token || client_fail_memory(client);
}

/* The local admin's token is for the local server, and is sent to no other. */
static bool find_token(struct client *client, bool is_loopback)
{
    const char *token = environment("DAMPER_TOKEN");
    const char *file = setting(client, "token-file", "DAMPER_TOKEN_FILE");
    if (token && !invocation_flag(client->invocation, "token-file"))
        return take_token(client, token);
    if (file)
        return read_token(client, file);
    return !is_loopback || find_local_token(client);
}

bool client_open(struct client *client, const struct invocation *invocation)
{
    *client = (struct client){
        .invocation = invocation, .quiet = client->quiet, .timeout_ms = CALL_TIMEOUT_MS};
    client->ca_file = setting(client, "ca-file", "DAMPER_CA_FILE");
    bool is_loopback = false;
    if (!find_server(client, &is_loopback) || !find_token(client, is_loopback))
        return false;
    CURL *curl = client->curl = curl_easy_init();
    if (!curl)
        return client_fail_memory(client);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "damper/" DAMPER_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
#if LIBCURL_VERSION_NUM >= 0x075700
    /* Otherwise curl reads the authorities' file once a day, and not for each connection. */
    curl_easy_setopt(curl, CURLOPT_CA_CACHE_TIMEOUT, 0L);
#endif
    if (is_loopback)
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (client->ca_file) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, client->ca_file);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    return true;
}

void client_close(struct client *client)
{
    curl_easy_cleanup(client->curl);
    g_free(client->url);
    g_free(client->token);
    g_free(client->token_file);
}

int client_run(const struct invocation *invocation, void (*body)(struct client *client))
{
    struct client client = {0};
    if (client_open(&client, invocation))
        body(&client);
    client_close(&client);
    return (int)client.status;
}

/* ---- Routes ---- */

static void append_escaped(struct buffer *out, const char *text)
{
    for (; *text; text++) {
        if (isalnum((unsigned char)*text) || strchr("-._~", *text))
            buffer_append(out, text, 1);
        else
            buffer_printf(out, "%%%02X", (unsigned char)*text);
    }
}

struct route route_of(const char *pattern, ...)
{
    struct route route = {0};
    va_list parts;
    va_start(parts, pattern);
    for (; *pattern; pattern++) {
        if (*pattern == '*')
            append_escaped(&route.text, va_arg(parts, const char *));
        else
            buffer_append(&route.text, pattern, 1);
    }
    va_end(parts);
    return route;
}

void route_query(struct route *route, const char *name, const char *value)
{
    if (!value)
        return;
    buffer_printf(&route->text, "%c%s=", strchr(text_or_empty(route->text.data), '?') ? '&' : '?',
                  name);
    append_escaped(&route->text, value);
}

/* ---- Calls ---- */

struct call {
    struct client *client;
    const char *method;
    struct route route;
    const struct buffer *body;
    client_reader *take; /* gets a good answer in place of `answer` */
    void *context;

    long status;
    bool stopped;
    struct buffer answer;
};

static size_t on_bytes(char *bytes, size_t size, size_t count, void *context)
{
    struct call *call = context;
    size *= count;
    curl_easy_getinfo(call->client->curl, CURLINFO_RESPONSE_CODE, &call->status);
    if (!call->take || call->status != 200)
        return buffer_append(&call->answer, bytes, size) ? size : 0;
    call->stopped = !call->take(call->context, bytes, size);
    return call->stopped ? 0 : size;
}

static bool add_header(struct curl_slist **headers, const char *start, const char *rest)
{
    struct buffer line = {0};
    struct curl_slist *longer =
        buffer_printf(&line, "%s%s", start, rest) ? curl_slist_append(*headers, line.data) : NULL;
    buffer_clear(&line);
    *headers = longer ? longer : *headers;
    return longer;
}

static bool fail_transport(struct client *client, CURLcode code, const char *detail)
{
    const char *hint = "";
    if (code == CURLE_COULDNT_CONNECT)
        return client_fail(client, EXIT_UNREACHABLE,
                           "no server answers at %s: start one with \"damper serve\", or name "
                           "another with --url or DAMPER_URL",
                           client->url);
    if (code == CURLE_PEER_FAILED_VERIFICATION)
        hint = "; name the certificate's authority with --ca-file or DAMPER_CA_FILE";
    if (code == CURLE_SSL_CONNECT_ERROR)
        hint = "; if the server has no TLS, write http:// before its address";
    return client_fail(client, EXIT_UNREACHABLE, "no answer from %s: %s%s", client->url,
                       *detail ? detail : curl_easy_strerror(code), hint);
}

static bool perform(struct call *call, const char *url, struct curl_slist *headers)
{
    struct client *client = call->client;
    CURL *curl = client->curl;
    char detail[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    if (!text_equal(call->method, "GET"))
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call->body ? call->body->data : "");
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, call->take ? 0L : client->timeout_ms);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, call);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &call->status);
    return code == CURLE_OK || call->stopped || fail_transport(client, code, detail);
}

/* True if an answer came, of any status. */
static bool send_call(struct call *call)
{
    struct client *client = call->client;
    struct curl_slist *headers = NULL;
    struct buffer url = {0};
    call->answer.limit = ANSWER_BYTES_MAX;
    read_token_again(client);
    bool ready = !call->route.text.failed && !(call->body && call->body->failed) &&
                 buffer_printf(&url, "%s%s", client->url, call->route.text.data) &&
                 add_header(&headers, "Content-Type: ", "application/json") &&
                 (!client->token || add_header(&headers, "Authorization: Bearer ", client->token));
    bool ok = ready ? perform(call, url.data, headers) : client_fail_memory(client);
    curl_slist_free_all(headers);
    buffer_clear(&url);
    buffer_clear(&call->route.text);
    return ok;
}

static void report_refusal(struct client *client, long status, const char *message)
{
    if (status == 401 && !client->token)
        client_report(client, EXIT_DENIED,
                      "no token: name its file with --token-file or DAMPER_TOKEN_FILE (an admin's "
                      "is admin.token in the server's state_dir)");
    else if (status == 401)
        client_report(client, EXIT_DENIED,
                      "%s does not accept the token in %s: name another with --token-file or "
                      "DAMPER_TOKEN_FILE",
                      client->url, client->token_file ? client->token_file : "DAMPER_TOKEN");
    else
        client_report(client,
                      status == 403   ? EXIT_DENIED
                      : status == 404 ? EXIT_NOT_FOUND
                                      : EXIT_FAILED,
                      "%s", message);
}

static json_t *read_answer(struct call *call)
{
    bool ok = call->status / 100 == 2;
    if (ok && call->answer.size == 0)
        return json_null();
    json_t *answer = json_loadb(text_or_empty(call->answer.data), call->answer.size, 0, NULL);
    if (ok && answer)
        return answer;
    const char *message =
        json_string_value(json_object_get(json_object_get(answer, "error"), "message"));
    if (message)
        report_refusal(call->client, call->status, message);
    else
        client_report(call->client, EXIT_UNREACHABLE,
                      "%s answered with status %ld, and not as Damper does: check the URL",
                      call->client->url, call->status);
    json_decref(answer);
    return NULL;
}

static json_t *finish_call(struct call *call, bool answered)
{
    json_t *answer = answered ? read_answer(call) : NULL;
    buffer_clear(&call->answer);
    return answer;
}

json_t *client_call(struct client *client, const char *method, struct route route,
                    const struct buffer *body)
{
    struct call call = {.client = client, .method = method, .route = route, .body = body};
    return finish_call(&call, send_call(&call));
}

json_t *client_find(struct client *client, struct route route)
{
    struct call call = {.client = client, .method = "GET", .route = route};
    bool answered = send_call(&call), missing = answered && call.status == 404;
    json_t *answer = finish_call(&call, answered && !missing);
    return missing ? json_null() : answer;
}

bool client_stream(struct client *client, struct route route, client_reader *take, void *context)
{
    struct call call = {client, "GET", route, .take = take, .context = context};
    json_t *answer = finish_call(&call, send_call(&call));
    bool ok = answer;
    json_decref(answer);
    return ok;
}
