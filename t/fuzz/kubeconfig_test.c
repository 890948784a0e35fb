/* Kubeconfigs. An input is one. It is only read: no client is made, so no plugin runs and no server
 * is asked. */
#include "base/os/file.h"
#include "base/text.h"
#include "fuzz.h"
#include "net/kube/access.h"
#include <jansson.h>

const int mutation_count = 8000;

/* A kubeconfig names other files, and an input must not reach those of this machine. */
STAND_IN(OLD_file_read_text);
__typeof__(OLD_file_read_text) __real_OLD_file_read_text;

bool __wrap_OLD_file_read_text(const char *path, size_t limit, struct buffer *out,
                               struct error *error)
{
    if (text_equal(path, scratch_path("kubeconfig").text))
        return __real_OLD_file_read_text(path, limit, out, error);
    if (text_equal(path, scratch_path("ca.crt").text))
        return buffer_append_text(out, "-----BEGIN CERTIFICATE-----\n");
    if (text_equal(path, scratch_path("empty").text))
        return buffer_append_text(out, "\n");
    return fail(error, ERROR_NOT_FOUND, "there is no %s", path);
}

static bool is_pem_or_missing(const char *text)
{
    return !text || strstr(text, "-----BEGIN ");
}

static void check_plugin(const struct plugin_settings *plugin)
{
    json_t *info = json_loads(pairs_get(&plugin->environment, "KUBERNETES_EXEC_INFO"), 0, NULL);
    REQUIRE(plugin->arguments.items[0][0]);
    REQUIRE(text_equal(json_string_value(json_object_get(info, "kind")), "ExecCredential"));
    json_decref(info);
}

static void check_access(const struct access *access)
{
    const struct secrets *given = &access->secrets, *files = &access->files;
    REQUIRE(text_starts_with(access->server, "https://") ||
            text_starts_with(access->server, "http://"));
    REQUIRE(!text_ends_with(access->server, "/"));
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
    struct access access = {0};
    struct error error = {0};
    if (access_from_kubeconfig(&access, path.text, NULL, &error)) {
        check_access(&access);
    } else {
        require_input_blamed(&error);
        REQUIRE(text_starts_with(error.message, path.text));
    }
    access_clear(&access);
    return 0;
}
