/* Kubeconfigs. An input is one. It is only read: no client is made, so no plugin runs and no server
 * is asked. */
#include "base/os/file.h"
#include "base/text.h"
#include "fuzz.h"
#include "net/kube/access.h"

const int mutation_count = 8000;

/* A kubeconfig names other files, and an input must not reach those of this machine. */
STAND_IN(file_read_text);
__typeof__(file_read_text) __real_file_read_text;

GString *__wrap_file_read_text(const char *path, size_t limit, struct error *error)
{
    if (text_equal(path, scratch_path("kubeconfig").text))
        return __real_file_read_text(path, limit, error);
    if (text_equal(path, scratch_path("ca.crt").text))
        return g_string_new("-----BEGIN CERTIFICATE-----\n");
    if (text_equal(path, scratch_path("empty").text))
        return g_string_new("\n");
    error_set(error, ERROR_NOT_FOUND, "there is no %s", path);
    return NULL;
}

static bool is_pem_or_missing(const char *text)
{
    return !text || strstr(text, "-----BEGIN ");
}

static void check_plugin(const struct exec_plugin *plugin)
{
    json_t *info = json_loads(pairs_get(&plugin->environment, "KUBERNETES_EXEC_INFO"), 0, NULL);
    REQUIRE(plugin->arguments.items[0][0]);
    REQUIRE(text_equal(json_string_value(json_object_get(info, "kind")), "ExecCredential"));
    json_decref(info);
}

static void check_access(const struct kube_access *access)
{
    const struct kube_secrets *given = &access->secrets, *files = &access->files;
    REQUIRE(g_str_has_prefix(access->server, "https://") ||
            g_str_has_prefix(access->server, "http://"));
    REQUIRE(!g_str_has_suffix(access->server, "/"));
    REQUIRE(!strpbrk(text_or_empty(given->token), " \r\n"));
    REQUIRE(is_pem_or_missing(access->authority));
    REQUIRE(is_pem_or_missing(given->certificate) && is_pem_or_missing(given->key));
    REQUIRE((given->certificate || files->certificate) == (given->key || files->key));
    if (access->plugin.arguments.count)
        check_plugin(&access->plugin);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct scratch_path path =
        scratch_write("kubeconfig", (struct bytes){(const char *)data, size});
    struct kube_access access = {0};
    struct error error = {0};
    if (access_from_kubeconfig(&access, path.text, NULL, &error)) {
        check_access(&access);
    } else {
        require_input_blamed(&error);
        REQUIRE(g_str_has_prefix(error.message, path.text));
    }
    access_clear(&access);
    return 0;
}
