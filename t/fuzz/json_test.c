/* Our quick ways with JSON, beside jansson's. An input is read as a document, and is also written
 * as a text. */
#include <stdlib.h>

#include "fuzz.h"
#include "util/text.h"
#include "json/skim.h"
#include "json/writer.h"

const int mutation_count = 30000;

enum { SKIMMED_SIZE = 128 }; /* too short to nest as deep as json_skim() refuses to go */

static void read_with(struct bytes text, size_t flags)
{
    json_t *ours = json_skim(text.data, text.size, flags);
    json_t *theirs = json_loadb(text.data, text.size, flags, NULL);
    if (ours)
        REQUIRE(json_equal(ours, theirs));
    else if (text.size <= SKIMMED_SIZE && !memchr(text.data, '\0', text.size))
        REQUIRE(!json_is_object(theirs) && !json_is_array(theirs));
    json_decref(ours);
    json_decref(theirs);
}

/* Twice, as the first write finds the buffer empty and the second may find room in it. */
static void write_as_text(char *text)
{
    struct buffer out = {0};
    put_array(&out, NULL);
    put_text(&out, NULL, text);
    put_text(&out, NULL, text);
    end_array(&out);
    REQUIRE(!out.failed && strlen(out.data) == out.size);

    json_t *read = json_loadb(out.data, out.size, 0, NULL);
    text_repair_utf8(text);
    REQUIRE(json_array_size(read) == 2);
    for (size_t i = 0; i < 2; i++)
        REQUIRE(text_equal(json_string_value(json_array_get(read, i)), text));
    json_decref(read);
    buffer_clear(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes input = {(const char *)data, size};
    read_with(input, 0);
    read_with(input, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY);
    read_with(input, JSON_ALLOW_NUL);

    char *text = bytes_to_text(input);
    write_as_text(text);
    free(text);
    return 0;
}
