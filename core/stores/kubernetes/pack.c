/* A record's stored form. etcd refuses objects over 1.5 MiB, so a large record is compressed. */
#include <zstd.h>

#include "codec/record.h"
#include "stores/kubernetes/internal.h"

enum { READABLE_MAX = 64 << 10, UNPACKED_MAX = 128 << 20 };

/* No JSON text starts like this. Base64 follows. */
#define PREFIX "zstd:"

/* A record begins {"checksum":"DIGEST", and the digest is of all the text after that comma. */
#define CHECKSUM_HEAD "{\"checksum\":\"%s\","

json_t *pack_record(GString *text)
{
    const char *members = text->str + strlen("{");
    g_autofree char *whole = g_strdup_printf(CHECKSUM_HEAD "%s", digest_of(members).text, members);
    g_string_free(text, true);
    size_t size = strlen(whole), bound = ZSTD_compressBound(size);
    if (size <= READABLE_MAX)
        return json_stringn(whole, size);
    g_autofree guchar *small = g_malloc(bound);
    size_t small_size = ZSTD_compress(small, bound, whole, size, 1);
    if (ZSTD_isError(small_size))
        g_error("zstd: %s", ZSTD_getErrorName(small_size)); /* only for want of memory */
    g_autofree char *encoded = g_base64_encode(small, small_size);
    return json_sprintf(PREFIX "%s", encoded);
}

/* NULL if it is damaged; else the caller frees it. */
static char *unpack_text(const char *packed)
{
    if (!g_str_has_prefix(packed, PREFIX))
        return g_strdup(packed);
    gsize small_size;
    g_autofree guchar *small = g_base64_decode(packed + strlen(PREFIX), &small_size);
    unsigned long long size = ZSTD_getFrameContentSize(small, small_size);
    if (size > UNPACKED_MAX) /* as are its codes for an error */
        return NULL;
    g_autofree char *text = g_malloc0(size + 1);
    return ZSTD_decompress(text, size, small, small_size) == size ? g_steal_pointer(&text) : NULL;
}

static bool checksum_fits(const char *text)
{
    char head[64];
    const char *comma = strchr(text, ',');
    return comma && g_str_has_prefix(text, text_format(head, sizeof head, CHECKSUM_HEAD,
                                                       digest_of(comma + 1).text));
}

static bool check_record(const json_t *record, const char *text, struct error *error)
{
    json_int_t format = kube_integer(record, "format");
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
    g_autofree char *text = unpack_text(text_or_empty(packed));
    if (!text) {
        error_set(error, ERROR_INVALID, "its compressed data is damaged");
        return NULL;
    }
    json_error_t problem;
    json_auto_t *record = json_loads(text, 0, &problem);
    if (!record) {
        error_set(error, ERROR_INVALID, "its data cannot be read: %s", problem.text);
        return NULL;
    }
    return check_record(record, text, error) ? json_incref(record) : NULL;
}

struct digest digest_of(const char *text)
{
    g_autofree char *hex = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
    struct digest digest;
    g_strlcpy(digest.text, hex, sizeof digest.text);
    return digest;
}
