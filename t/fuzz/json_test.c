/* The JSON writer, beside jansson's reader. An input is written as a text and read back. It is also
 * read as a request's body would be. */
#include <stdlib.h>

#include "base/json/fields.h"
#include "base/json/writer.h"
#include "base/text.h"
#include "fuzz.h"

const int mutation_count = 30000;

/* Twice, so that a comma has to come between them. */
static void write_as_text(char *text)
{
    g_autoptr(GString) out = g_string_new("");
    put_array(out, NULL);
    put_text(out, NULL, text);
    put_text(out, NULL, text);
    end_array(out);
    REQUIRE(strlen(out->str) == out->len);

    json_t *read = json_loadb(out->str, out->len, 0, NULL);
    text_repair_utf8(text);
    REQUIRE(json_array_size(read) == 2);
    for (size_t i = 0; i < 2; i++)
        REQUIRE(text_equal(json_string_value(json_array_get(read, i)), text));
    json_decref(read);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes input = {(const char *)data, size};
    struct error error;
    json_t *value = json_parse(input.data, input.size, &error);
    REQUIRE(value || *error.message);
    json_decref(value);

    char *text = bytes_to_text(input);
    write_as_text(text);
    free(text);
    return 0;
}
