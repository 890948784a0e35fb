#include "net/kube/access.h"

#include <ctype.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "net/kube/kube.h"
#include "net/kube/yaml.h"
#include <jansson.h>

#define ACCOUNT_FOLDER "/var/run/secrets/kubernetes.io/serviceaccount"

/* A kubeconfig that is being read. */
struct reading {
    struct access *access;
    const char *path;
    json_t *cluster;
    struct error *error;
};

static bool keep(char **slot, const char *text, struct error *error)
{
    return text_set(slot, text) || fail_memory(error);
}

bool token_is_valid(const char *token)
{
    for (const char *c = text_or_empty(token); *c; c++)
        if (!isgraph((unsigned char)*c))
            return false;
    return true;
}

/* ---- A kubeconfig ---- */

/* Paths in a kubeconfig are relative to it. */
static const char *resolve(const struct reading *reading, const char *path, char out[PATH_MAX])
{
    const char *slash = strrchr(reading->path, '/');
    if (!path || !*path)
        return NULL;
    if (path[0] == '/' || !slash)
        return path;
    return text_format(out, PATH_MAX, "%.*s/%s", (int)(slash - reading->path), reading->path, path);
}

static bool keep_path(const struct reading *reading, char **slot, const char *path)
{
    char resolved[PATH_MAX];
    return keep(slot, resolve(reading, path, resolved), reading->error);
}

static bool keep_pem(const struct reading *reading, char **slot, const json_t *entry,
                     const char *key)
{
    const char *encoded = kube_text(entry, key);
    if (!encoded || !*encoded)
        return true;
    unsigned char *pem = calloc(strlen(encoded) + 1, 1);
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    int size = 0, rest = 0;
    bool ok = (pem && decoder) || fail_memory(reading->error);
    if (ok) {
        EVP_DecodeInit(decoder);
        if (EVP_DecodeUpdate(decoder, pem, &size, (const unsigned char *)encoded,
                             (int)strlen(encoded)) < 0 ||
            EVP_DecodeFinal(decoder, pem + size, &rest) < 0 || !strstr((char *)pem, "-----BEGIN "))
            ok = fail(reading->error, ERROR_INVALID, "%s is not PEM text in base64", key);
    }
    ok = ok && keep(slot, (char *)pem, reading->error);
    EVP_ENCODE_CTX_free(decoder);
    g_free(pem);
    return ok;
}

/* From a list such as `users: [{name: NAME, user: ENTRY}]`. */
static bool find_entry(const json_t *config, const char *kind, const char *name, json_t **entry,
                       struct error *error)
{
    char plural[16];
    struct suggestion suggestion = {.word = text_or_empty(name)};
    json_t *items = json_object_get(config, text_format(plural, sizeof plural, "%ss", kind)), *item;
    size_t i;
    json_array_foreach (items, i, item) {
        const char *known = text_or_empty(kube_text(item, "name"));
        if (text_equal(known, name)) {
            *entry = json_object_get(item, kind);
            return true;
        }
        suggestion_offer(&suggestion, known);
    }
    return fail(error, ERROR_INVALID, "there is no %s named \"%s\"%s", kind, suggestion.word,
                suggestion_hint(&suggestion));
}

static bool read_cluster(const struct reading *reading)
{
    struct access *access = reading->access;
    struct error *error = reading->error;
    const json_t *cluster = reading->cluster;
    const char *server = kube_text(cluster, "server");
    if (!text_starts_with(server, "https://") && !text_starts_with(server, "http://"))
        return fail(error, ERROR_INVALID, "the cluster's server must start with https://");
    if (strcspn(strstr(server, "://") + strlen("://"), "/") == 0)
        return fail(error, ERROR_INVALID, "the cluster's server needs a host after https://");
    if (!keep(&access->server, server, error))
        return false;
    for (size_t length = strlen(server); access->server[length - 1] == '/'; length--)
        access->server[length - 1] = '\0';
    access->unverified = json_is_true(json_object_get(cluster, "insecure-skip-tls-verify"));
    return keep(&access->server_name, kube_text(cluster, "tls-server-name"), error) &&
           keep(&access->proxy, kube_text(cluster, "proxy-url"), error) &&
           keep_pem(reading, &access->authority, cluster, "certificate-authority-data") &&
           (access->authority || keep_path(reading, &access->authority_file,
                                           kube_text(cluster, "certificate-authority")));
}

/* YAML's true and false are words like any other in an argument. */
static const char *scalar_text(const json_t *value)
{
    if (json_is_boolean(value))
        return json_is_true(value) ? "true" : "false";
    return text_or_empty(json_string_value(value));
}

static json_t *describe_cluster(const struct reading *reading)
{
    struct access *access = reading->access;
    struct error ignored; /* access_read_files() tells of it */
    access_read_file(&access->authority, access->authority_file, false, &ignored);
    size_t size = strlen(text_or_empty(access->authority));
    unsigned char *authority = malloc(size / 3 * 4 + 5);
    if (!authority)
        return NULL;
    EVP_EncodeBlock(authority, (const unsigned char *)access->authority, (int)size);
    json_t *extensions = json_object_get(reading->cluster, "extensions"), *item, *config = NULL;
    size_t i;
    json_array_foreach (extensions, i, item)
        if (text_equal(kube_text(item, "name"), "client.authentication.k8s.io/exec"))
            config = json_object_get(item, "extension");
    json_t *cluster = json_pack("{ss ss* ss* ss* sb sO*}", "server", access->server,
                                "certificate-authority-data", size ? (char *)authority : NULL,
                                "tls-server-name", access->server_name, "proxy-url", access->proxy,
                                "insecure-skip-tls-verify", access->unverified, "config", config);
    g_free(authority);
    return cluster;
}

static bool set_exec_info(const struct reading *reading, const json_t *exec)
{
    json_t *info = json_pack("{ss ss s{sb}}", "apiVersion", kube_text(exec, "apiVersion"), "kind",
                             "ExecCredential", "spec", "interactive", false);
    bool ok = !json_is_true(json_object_get(exec, "provideClusterInfo")) ||
              json_object_set_new(json_object_get(info, "spec"), "cluster",
                                  describe_cluster(reading)) == 0;
    char *text = ok ? json_dumps(info, JSON_COMPACT) : NULL;
    ok = text && pairs_set(&reading->access->plugin.environment, "KUBERNETES_EXEC_INFO", text);
    g_free(text);
    json_decref(info);
    return ok;
}

static bool read_plugin(const struct reading *reading, const json_t *exec)
{
    struct plugin_settings *plugin = &reading->access->plugin;
    const char *command = kube_text(exec, "command");
    char path[PATH_MAX];
    if (!command || !*command || !kube_text(exec, "apiVersion"))
        return fail(reading->error, ERROR_INVALID, "the user's exec needs command and apiVersion");
    if (text_equal(kube_text(exec, "interactiveMode"), "Always"))
        return fail(reading->error, ERROR_UNSUPPORTED,
                    "the user's exec plugin needs a terminal; use one that can run unattended");

    bool ok = names_add(&plugin->arguments,
                        strchr(command, '/') ? resolve(reading, command, path) : command);
    json_t *arguments = json_object_get(exec, "args"), *variables = json_object_get(exec, "env");
    json_t *item;
    size_t i;
    json_array_foreach (arguments, i, item)
        ok = ok && names_add(&plugin->arguments, scalar_text(item));
    json_array_foreach (variables, i, item)
        ok = ok && pairs_set(&plugin->environment, scalar_text(json_object_get(item, "name")),
                             scalar_text(json_object_get(item, "value")));
    ok = ok && set_exec_info(reading, exec) &&
         text_set(&plugin->install_hint, kube_text(exec, "installHint"));
    return ok || fail_memory(reading->error);
}

static bool read_user(const struct reading *reading, const json_t *user)
{
    static const char *const unsupported[] = {"auth-provider", "username", "as", "as-groups"};
    struct secrets *given = &reading->access->secrets, *files = &reading->access->files;
    struct error *error = reading->error;
    for (size_t i = 0; i < G_N_ELEMENTS(unsupported); i++) {
        const json_t *value = json_object_get(user, unsupported[i]);
        if (value && !json_is_null(value))
            return fail(error, ERROR_UNSUPPORTED,
                        "the user's \"%s\" is not supported; use token, tokenFile, "
                        "client-certificate or exec",
                        unsupported[i]);
    }
    if (!token_is_valid(kube_text(user, "token")))
        return fail(error, ERROR_INVALID, "the user's token must be a word of printable ASCII");
    if (!keep(&given->token, kube_text(user, "token"), error) ||
        !keep_pem(reading, &given->certificate, user, "client-certificate-data") ||
        !keep_pem(reading, &given->key, user, "client-key-data") ||
        !keep_path(reading, &files->token, kube_text(user, "tokenFile")) ||
        !keep_path(reading, &files->certificate, kube_text(user, "client-certificate")) ||
        !keep_path(reading, &files->key, kube_text(user, "client-key")))
        return false;
    if ((given->certificate || files->certificate) != (given->key || files->key))
        return fail(error, ERROR_INVALID, "the user needs both client-certificate and client-key");
    const json_t *exec = json_object_get(user, "exec");
    return !json_is_object(exec) || read_plugin(reading, exec);
}

static bool read_context(struct reading *reading, const json_t *config, const char *name)
{
    struct error *error = reading->error;
    json_t *context, *user = NULL;
    if (!json_is_object(config))
        return fail(error, ERROR_INVALID, "this is no kubeconfig; `kubectl config view` shows one");
    if (!name || !*name)
        return fail(error, ERROR_INVALID, "it has no current-context; set kubernetes.context");
    if (!find_entry(config, "context", name, &context, error) ||
        !find_entry(config, "cluster", kube_text(context, "cluster"), &reading->cluster, error))
        return false;
    const char *user_name = text_or_empty(kube_text(context, "user"));
    return (!*user_name || find_entry(config, "user", user_name, &user, error)) &&
           keep(&reading->access->kubeconfig, reading->path, error) &&
           keep(&reading->access->context, name, error) &&
           keep(&reading->access->namespace, kube_text(context, "namespace"), error) &&
           read_cluster(reading) && read_user(reading, user);
}

bool access_from_kubeconfig(struct access *access, const char *path, const char *context,
                            struct error *error)
{
    json_t *config = yaml_read_file(path, error);
    if (!config)
        return false;
    struct reading reading = {.access = access, .path = path, .error = error};
    bool ok =
        read_context(&reading, config, context ? context : kube_text(config, "current-context"));
    json_decref(config);
    return ok || fail_within(error, "%s", path);
}

/* ---- A pod ---- */

bool access_from_pod(struct access *access, struct error *error)
{
    const char *host = getenv("KUBERNETES_SERVICE_HOST"), *port = getenv("KUBERNETES_SERVICE_PORT");
    char server[300];
    if (!host || !port)
        return fail(error, ERROR_INVALID,
                    "Damper is not in a pod (KUBERNETES_SERVICE_HOST is not set); name a file with "
                    "kubernetes = { kubeconfig = \"...\" }");
    text_format(server, sizeof server, strchr(host, ':') ? "https://[%s]:%s" : "https://%s:%s",
                host, port);
    bool ok = keep(&access->server, server, error) &&
              keep(&access->files.token, ACCOUNT_FOLDER "/token", error) &&
              keep(&access->authority_file, ACCOUNT_FOLDER "/ca.crt", error) &&
              access_read_file(&access->namespace, ACCOUNT_FOLDER "/namespace", true, error);
    return ok || fail_within(error, "the pod needs automountServiceAccountToken");
}

void secrets_clear(struct secrets *secrets)
{
    g_free(secrets->token);
    g_free(secrets->certificate);
    g_free(secrets->key);
    *secrets = (struct secrets){0};
}

void access_clear(struct access *access)
{
    g_free(access->kubeconfig);
    g_free(access->context);
    g_free(access->server);
    g_free(access->authority);
    g_free(access->authority_file);
    g_free(access->server_name);
    g_free(access->proxy);
    g_free(access->namespace);
    secrets_clear(&access->secrets);
    secrets_clear(&access->files);
    names_clear(&access->plugin.arguments);
    pairs_clear(&access->plugin.environment);
    g_free(access->plugin.install_hint);
    *access = (struct access){0};
}
