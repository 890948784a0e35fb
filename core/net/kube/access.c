/* Reads a kubeconfig the way kubectl does, but refuses what a server cannot use unattended. */
#include "net/kube/access.h"

#include "base/os/file.h"
#include "base/text.h"
#include "net/kube/kube.h"

#define ACCOUNT_FOLDER "/var/run/secrets/kubernetes.io/serviceaccount"

bool token_is_valid(const char *token)
{
    for (const char *c = text_or_empty(token); *c; c++)
        if (!g_ascii_isgraph(*c))
            return false;
    return true;
}

/* Paths in a kubeconfig are relative to it. NULL for none; else the caller frees it. */
static char *resolve(const struct kube_access *access, const char *path)
{
    if (!path || !*path)
        return NULL;
    if (g_path_is_absolute(path) || !strchr(access->kubeconfig, '/'))
        return g_strdup(path);
    g_autofree char *folder = g_path_get_dirname(access->kubeconfig);
    return g_build_filename(folder, path, NULL);
}

static bool decode_pem(char **slot, const json_t *entry, const char *key, struct error *error)
{
    const char *encoded = kube_text(entry, key);
    if (!encoded || !*encoded)
        return true;
    gsize size;
    g_autofree char *pem = (char *)g_base64_decode(encoded, &size);
    *slot = g_strndup(pem, size);
    if (!strstr(*slot, "-----BEGIN "))
        return fail(error, ERROR_INVALID, "%s is not PEM text in base64", key);
    return true;
}

/* From a list such as `users: [{name: NAME, user: ENTRY}]`. */
static bool find_entry(const json_t *config, const char *kind, const char *name, json_t **entry,
                       struct error *error)
{
    g_autofree char *plural = g_strconcat(kind, "s", NULL);
    struct suggestion suggestion = {.word = text_or_empty(name)};
    json_t *item;
    size_t i;
    json_array_foreach (json_object_get(config, plural), i, item) {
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

static bool read_cluster(struct kube_access *access, const json_t *cluster, struct error *error)
{
    const char *server = text_or_empty(kube_text(cluster, "server"));
    if (!g_str_has_prefix(server, "https://") && !g_str_has_prefix(server, "http://"))
        return fail(error, ERROR_INVALID, "the cluster's server must start with https://");
    if (strcspn(strstr(server, "://") + strlen("://"), "/") == 0)
        return fail(error, ERROR_INVALID, "the cluster's server needs a host after https://");
    size_t length = strlen(server);
    while (length && server[length - 1] == '/')
        length--;
    access->server = g_strndup(server, length);
    access->unverified = json_is_true(json_object_get(cluster, "insecure-skip-tls-verify"));
    text_set(&access->server_name, kube_text(cluster, "tls-server-name"));
    text_set(&access->proxy, kube_text(cluster, "proxy-url"));
    if (!decode_pem(&access->authority, cluster, "certificate-authority-data", error))
        return false;
    if (!access->authority)
        access->authority_file = resolve(access, kube_text(cluster, "certificate-authority"));
    return true;
}

/* YAML's true and false are words like any other in an argument. */
static const char *scalar_text(const json_t *value)
{
    if (json_is_boolean(value))
        return json_is_true(value) ? "true" : "false";
    return text_or_empty(json_string_value(value));
}

/* What a plugin with provideClusterInfo is told. */
static json_t *describe_cluster(struct kube_access *access, const json_t *cluster)
{
    struct error ignored; /* access_read_files() reports it */
    access_read_pem(&access->authority, access->authority_file, &ignored);
    g_autofree char *authority = NULL;
    if (access->authority)
        authority = g_base64_encode((const guchar *)access->authority, strlen(access->authority));
    json_t *item, *config = NULL;
    size_t i;
    json_array_foreach (json_object_get(cluster, "extensions"), i, item)
        if (text_equal(kube_text(item, "name"), "client.authentication.k8s.io/exec"))
            config = json_object_get(item, "extension");
    return json_pack("{ss ss* ss* ss* sb sO*}", "server", access->server,
                     "certificate-authority-data", authority, "tls-server-name",
                     access->server_name, "proxy-url", access->proxy, "insecure-skip-tls-verify",
                     access->unverified, "config", config);
}

static bool read_plugin(struct kube_access *access, const json_t *exec, const json_t *cluster,
                        struct error *error)
{
    struct exec_plugin *plugin = &access->plugin;
    const char *command = kube_text(exec, "command"), *version = kube_text(exec, "apiVersion");
    if (!command || !*command || !version)
        return fail(error, ERROR_INVALID, "the user's exec needs command and apiVersion");
    if (text_equal(kube_text(exec, "interactiveMode"), "Always"))
        return fail(error, ERROR_UNSUPPORTED,
                    "the user's exec plugin needs a terminal; use one that can run unattended");

    /* A command with no slash is looked for on PATH. */
    g_autofree char *path = resolve(access, command);
    names_add(&plugin->arguments, strchr(command, '/') ? path : command);
    json_t *item;
    size_t i;
    json_array_foreach (json_object_get(exec, "args"), i, item)
        names_add(&plugin->arguments, scalar_text(item));
    json_array_foreach (json_object_get(exec, "env"), i, item)
        pairs_set(&plugin->environment, scalar_text(json_object_get(item, "name")),
                  scalar_text(json_object_get(item, "value")));
    text_set(&plugin->install_hint, kube_text(exec, "installHint"));

    bool wants_cluster = json_is_true(json_object_get(exec, "provideClusterInfo"));
    json_auto_t *info = json_pack("{ss ss s{sb so*}}", "apiVersion", version, "kind",
                                  "ExecCredential", "spec", "interactive", false, "cluster",
                                  wants_cluster ? describe_cluster(access, cluster) : NULL);
    g_autofree char *text = json_dumps(info, JSON_COMPACT);
    pairs_set(&plugin->environment, "KUBERNETES_EXEC_INFO", text);
    return true;
}

static bool read_user(struct kube_access *access, const json_t *user, const json_t *cluster,
                      struct error *error)
{
    static const char *const unsupported[] = {"auth-provider", "username", "as", "as-groups"};
    struct kube_secrets *given = &access->secrets, *files = &access->files;
    for (size_t i = 0; i < G_N_ELEMENTS(unsupported); i++) {
        const json_t *value = json_object_get(user, unsupported[i]);
        if (value && !json_is_null(value))
            return fail(error, ERROR_UNSUPPORTED,
                        "the user's \"%s\" is not supported; use token, tokenFile, "
                        "client-certificate or exec",
                        unsupported[i]);
    }
    text_set(&given->token, kube_text(user, "token"));
    if (!token_is_valid(given->token))
        return fail(error, ERROR_INVALID, "the user's token must be a word of printable ASCII");
    if (!decode_pem(&given->certificate, user, "client-certificate-data", error) ||
        !decode_pem(&given->key, user, "client-key-data", error))
        return false;
    files->token = resolve(access, kube_text(user, "tokenFile"));
    files->certificate = resolve(access, kube_text(user, "client-certificate"));
    files->key = resolve(access, kube_text(user, "client-key"));
    if ((given->certificate || files->certificate) != (given->key || files->key))
        return fail(error, ERROR_INVALID, "the user needs both client-certificate and client-key");
    const json_t *exec = json_object_get(user, "exec");
    return !json_is_object(exec) || read_plugin(access, exec, cluster, error);
}

static bool read_context(struct kube_access *access, const json_t *config, struct error *error)
{
    json_t *context, *cluster, *user = NULL;
    if (!json_is_object(config))
        return fail(error, ERROR_INVALID, "this is no kubeconfig; `kubectl config view` shows one");
    if (!access->context)
        return fail(error, ERROR_INVALID, "it has no current-context; set kubernetes.context");
    if (!find_entry(config, "context", access->context, &context, error) ||
        !find_entry(config, "cluster", kube_text(context, "cluster"), &cluster, error))
        return false;
    const char *user_name = text_or_empty(kube_text(context, "user"));
    if (*user_name && !find_entry(config, "user", user_name, &user, error))
        return false;
    text_set(&access->namespace, kube_text(context, "namespace"));
    return read_cluster(access, cluster, error) && read_user(access, user, cluster, error);
}

bool access_from_kubeconfig(struct kube_access *access, const char *path, const char *context,
                            struct error *error)
{
    json_auto_t *config = yaml_read_file(path, error);
    if (!config)
        return false;
    access->kubeconfig = g_strdup(path);
    text_set(&access->context, context ? context : kube_text(config, "current-context"));
    if (!read_context(access, config, error))
        return fail_within(error, "%s", path);
    return true;
}

bool access_from_pod(struct kube_access *access, struct error *error)
{
    const char *host = getenv("KUBERNETES_SERVICE_HOST"), *port = getenv("KUBERNETES_SERVICE_PORT");
    if (!host || !port)
        return fail(error, ERROR_INVALID,
                    "Damper is not in a pod (KUBERNETES_SERVICE_HOST is not set); name a file with "
                    "kubernetes = { kubeconfig = \"...\" }");
    access->server =
        g_strdup_printf(strchr(host, ':') ? "https://[%s]:%s" : "https://%s:%s", host, port);
    access->files.token = g_strdup(ACCOUNT_FOLDER "/token");
    access->authority_file = g_strdup(ACCOUNT_FOLDER "/ca.crt");
    access->namespace = file_read_token(ACCOUNT_FOLDER "/namespace", error);
    if (!access->namespace)
        return fail_within(error, "the pod needs automountServiceAccountToken");
    return true;
}

void secrets_clear(struct kube_secrets *secrets)
{
    g_free(secrets->token);
    g_free(secrets->certificate);
    g_free(secrets->key);
    *secrets = (struct kube_secrets){0};
}

void access_clear(struct kube_access *access)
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
    *access = (struct kube_access){0};
}
