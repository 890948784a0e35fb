/* What a kubeconfig's exec plugin prints. An input is that. What is accepted is complete and can
 * stand in a header, and an error quotes none of it. */
#include "base/text.h"
#include "child.h"
#include "net/kube/access.h"

const int mutation_count = 4000;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct exec_plugin plugin = {0};
    struct kube_secrets secrets = {0};
    struct error error = {0};
    child_output = (struct bytes){(const char *)data, size};
    names_add(&plugin.arguments, "plugin");
    if (exec_plugin_ask(&plugin, 1000, &secrets, &error)) {
        REQUIRE(secrets.token || (secrets.certificate && secrets.key));
        REQUIRE(!strpbrk(text_or_empty(secrets.token), " \r\n"));
    } else {
        require_input_blamed(&error);
        REQUIRE(!strstr(error.message, "s3cret") && !secrets.token && !secrets.key);
    }
    secrets_clear(&secrets);
    names_clear(&plugin.arguments);
    return 0;
}
