#include "stores/kubernetes/pack.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "base/text.h"
#include "codec/record.h"
#include <jansson.h>

enum { READABLE_MAX = 64 << 10, UNPACKED_MAX = 128 << 20 };

/* No JSON text starts like this. */
static const char PREFIX[] = "zstd:";

/* A record begins {"checksum":"DIGEST", and the digest is of all the text after that comma. */
#define CHECKSUM_HEAD "{\"checksum\":\"%s\","

static json_t *pack_bytes(const char *text, size_t size)
{
    if (size <= READABLE_MAX)
        return json_stringn(text, size);
    size_t bound = ZSTD_compressBound(size), prefix_size = strlen(PREFIX);
    unsigned char *small = malloc(bound);
    size_t small_size = small ? ZSTD_compress(small, bound, text, size, 1) : 0;
    char *encoded = small && !ZSTD_isError(small_size)
                        ? malloc(sizeof PREFIX + (small_size + 2) / 3 * 4)
                        : NULL;
    json_t *packed = NULL;
    if (encoded) {
        memcpy(encoded, PREFIX, sizeof PREFIX);
        EVP_EncodeBlock((unsigned char *)encoded + prefix_size, small, (int)small_size);
        packed = json_string(encoded);
    }
    g_free(small);
    g_free(encoded);
    return packed;
}

json_t *pack_record(const struct buffer *text)
{
    if (text->failed)
        return NULL;
    const char *members = text->data + strlen("{");
    struct buffer whole = {0};
    buffer_printf(&whole, CHECKSUM_HEAD, digest_of(members).text);
    buffer_append_text(&whole, members);
    json_t *packed = whole.failed ? NULL : pack_bytes(whole.data, whole.size);
    buffer_clear(&whole);
    return packed;
}

bool base64_decode(const char *text, struct buffer *out)
{
    size_t size = strlen(text);
    unsigned char *bytes = malloc(size + 1);
    out->failed |= !bytes;
    int count = bytes ? EVP_DecodeBlock(bytes, (const unsigned char *)text, (int)size) : -1;
    count -= text_ends_with(text, "=") + text_ends_with(text, "==");
    bool ok = bytes && count >= 0 && buffer_append(out, bytes, (size_t)count);
    g_free(bytes);
    return ok;
}

static bool decompress(const struct buffer *small, struct buffer *out)
{
    unsigned long long size = ZSTD_getFrameContentSize(small->data, small->size);
    if (size > UNPACKED_MAX)
        return false;
    char *text = malloc(size + 1);
    out->failed |= !text;
    bool ok = text && ZSTD_decompress(text, size, small->data, small->size) == size &&
              buffer_append(out, text, size);
    g_free(text);
    return ok;
}

static bool unpack_text(const char *packed, struct buffer *out, struct error *error)
{
    if (!text_starts_with(packed, PREFIX))
        return buffer_append_text(out, text_or_empty(packed)) || fail_memory(error);
    struct buffer small = {0};
    bool ok = base64_decode(packed + strlen(PREFIX), &small) && decompress(&small, out);
    bool starved = small.failed || out->failed;
    buffer_clear(&small);
    if (starved)
        return fail_memory(error);
    return ok || fail(error, ERROR_INVALID, "its compressed data is damaged");
}

static bool checksum_fits(const char *text)
{
    char head[64];
    const char *comma = strchr(text, ',');
    return comma && text_starts_with(text, text_format(head, sizeof head, CHECKSUM_HEAD,
                                                       digest_of(comma + 1).text));
}

static bool check_record(const json_t *record, const char *text, struct error *error)
{
    json_int_t format = json_integer_value(json_object_get(record, "format"));
    if (format != RECORD_FORMAT)
        return fail(error, ERROR_UNSUPPORTED,
                    "it is in format %lld and this Damper reads format %d: run the release that "
                    "wrote it, or a later one",
                    format, RECORD_FORMAT);
    if (json_object_get(record, "checksum") && !checksum_fits(text))
        return fail(error, ERROR_INVALID,
                    "it is damaged, and fails its checksum: restore a backup");
    return true;
}

json_t *unpack_record(const char *packed, struct error *error)
{
    struct buffer text = {0};
    json_t *value = NULL;
    json_error_t problem;
    if (unpack_text(packed, &text, error) &&
        !(value = json_loadb(text.data, text.size, 0, &problem))) {
        bool starved = !*problem.text;
        error_set(error, starved ? ERROR_UNAVAILABLE : ERROR_INVALID, "its data cannot be read: %s",
                  starved ? "out of memory" : problem.text);
    }
    if (value && !check_record(value, text.data, error)) {
        json_decref(value);
        value = NULL;
    }
    buffer_clear(&text);
    return value;
}

struct digest digest_of(const char *text)
{
    unsigned char hash[SHA256_DIGEST_LENGTH];
    struct digest digest;
    SHA256((const unsigned char *)text, strlen(text), hash);
    for (size_t i = 0; i < sizeof digest.text / 2; i++)
        text_format(digest.text + 2 * i, 3, "%02x", hash[i]);
    return digest;
}
