/* The config's `listen`, `tls`, `insecure` and `http`. Plain HTTP beyond loopback would expose the
 * tokens, so the operator has to ask for it. */
#include <arpa/inet.h>

#include "config/internal.h"

/* An IPv4 address, an IPv6 address in brackets, "localhost", or nothing for all addresses. */
static bool parse_host(const char *text, size_t length, struct listen_address *out)
{
    bool bracketed = length >= 2 && text[0] == '[' && text[length - 1] == ']';
    text_format(out->host, sizeof out->host, "%.*s", (int)length - 2 * bracketed, text + bracketed);
    if (bracketed) {
        struct in6_addr address = {0};
        bool valid = inet_pton(AF_INET6, out->host, &address) == 1;
        out->is_loopback = IN6_IS_ADDR_LOOPBACK(&address);
        return valid;
    }
    if (length == 0 || text_equal(out->host, "localhost"))
        text_format(out->host, sizeof out->host, "%s", length ? "127.0.0.1" : "0.0.0.0");
    out->is_loopback = g_str_has_prefix(out->host, "127.");
    return inet_pton(AF_INET, out->host, &(struct in_addr){0}) == 1;
}

static bool parse_address(const char *text, struct listen_address *out)
{
    const char *colon = strrchr(text, ':');
    guint64 port;
    if (!colon || !g_ascii_string_to_unsigned(colon + 1, 10, 0, UINT16_MAX, &port, NULL))
        return false;
    out->port = (int)port;
    return parse_host(text, (size_t)(colon - text), out);
}

static bool check_listen(const struct loader *loader, const char *text)
{
    struct config *config = loader->config;
    if (!parse_address(text, &config->listen))
        return fail(loader->error, ERROR_INVALID,
                    "expected an IP address and a port, such as \"0.0.0.0:7411\" or "
                    "\"[::1]:7411\", found \"%s\"",
                    text);
    if (config->listen.is_loopback || config->cert_file || loader->source->offline ||
        json_is_true(config_value(config, "insecure", NULL)))
        return true;
    return fail(loader->error, ERROR_INVALID,
                "on %s tokens would cross the network in the clear: set tls = { cert_file = ..., "
                "key_file = ... } in the config, or insecure = true",
                text);
}

static bool load_limits(const struct loader *loader)
{
    struct http_limits *limits = &loader->config->http;
    *limits = http_limits_defaults();
    const struct {
        const char *key;
        size_t *size;
        int64_t *ms;
    } slots[] = {
        {"max_connections", .size = &limits->max_connections},
        {"max_header_size", .size = &limits->max_header_bytes},
        {"max_body_size", .size = &limits->max_body_bytes},
        {"max_buffered_size", .size = &limits->max_buffered_bytes},
        {"max_backlog_size", .size = &limits->max_backlog_bytes},
        {"request_timeout", .ms = &limits->request_timeout_ms},
        {"idle_timeout", .ms = &limits->idle_timeout_ms},
        {"write_timeout", .ms = &limits->write_timeout_ms},
    };
    const struct place *http = KEY_AT(NULL, "http");
    for (size_t i = 0; i < G_N_ELEMENTS(slots); i++) {
        json_t *value = config_value(loader->config, "http", slots[i].key, NULL);
        if (value && json_integer_value(value) == 0)
            return fail_at(loader, KEY_AT(http, slots[i].key), "it must be above 0");
        if (value && slots[i].size)
            *slots[i].size = (size_t)json_integer_value(value);
        else if (value)
            *slots[i].ms = json_integer_value(value);
    }
    if (limits->max_body_bytes > limits->max_buffered_bytes)
        return fail_at(loader, http, "max_buffered_size must be at least max_body_size");
    return true;
}

bool load_network(const struct loader *loader)
{
    struct config *config = loader->config;
    config->cert_file = json_string_value(config_value(config, "tls", "cert_file", NULL));
    config->key_file = json_string_value(config_value(config, "tls", "key_file", NULL));
    if (config->cert_file) {
        loader_watch(loader, config->cert_file);
        loader_watch(loader, config->key_file);
    }
    const char *flag = loader->source->listen;
    const char *key = json_string_value(config_value(config, "listen", NULL));
    if (flag && !check_listen(loader, flag))
        return fail_within(loader->error, "--listen");
    if (!flag && !check_listen(loader, key ? key : DEFAULT_LISTEN))
        return fail_here(loader, KEY_AT(NULL, "listen"));
    return load_limits(loader);
}
