/* A config's revision: a hash of the names and contents of its files. It leaves out their folders,
 * so that every replica gets the same, and the keyring's files, which are secret and change on
 * their own. */
#include <stdlib.h>

#include "base/text_table.h"
#include "host/internal.h"

enum { FILE_BYTES_MAX = 16 << 20 }; /* above what any of them may have */

/* A set that borrows the paths. */
static GHashTable *keyring_files(const struct config *config)
{
    GHashTable *files = text_table_create(NULL, NULL);
    for (size_t i = 0; i < config->credential_count; i++)
        g_hash_table_add(files, config->credentials[i].file);
    if (config->cert_file) {
        g_hash_table_add(files, (char *)config->cert_file);
        g_hash_table_add(files, (char *)config->key_file);
    }
    return files;
}

/* A pipe cannot be read twice, and counts as empty. */
static char *digest_file(const char *path)
{
    struct error ignored;
    g_autoptr(GString) bytes = NULL;
    if (g_file_test(path, G_FILE_TEST_IS_REGULAR))
        bytes = file_read(path, FILE_BYTES_MAX, &ignored);
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, bytes ? bytes->str : "",
                                         bytes ? (gssize)bytes->len : 0);
}

/* One name for a file, however the config and its modules were named. */
static char *short_name(const struct config *config, const char *given)
{
    g_autofree char *folder = g_canonicalize_filename(config->folder, NULL);
    g_autofree char *path = g_canonicalize_filename(given, NULL);
    size_t length = strlen(folder);
    bool is_inside = strncmp(path, folder, length) == 0 && path[length] == '/';
    return g_strdup(is_inside ? path + length + 1 : path);
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void revision_work_out(struct config *config, const struct names *files)
{
    g_autoptr(GPtrArray) lines = g_ptr_array_new_null_terminated(1, g_free, true);
    g_autoptr(GHashTable) secret = keyring_files(config);
    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->items[i];
        if (g_hash_table_contains(secret, path))
            continue;
        g_autofree char *key = short_name(config, path);
        if (pairs_get(&config->digests, key))
            continue;
        g_autofree char *digest = digest_file(path), *name = g_path_get_basename(path);
        pairs_set(&config->digests, key, digest);
        g_ptr_array_add(lines, g_strconcat(digest, " ", name, NULL));
    }
    g_ptr_array_sort(lines, compare_texts);
    g_autofree char *all = g_strjoinv("\n", (char **)lines->pdata);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, all, -1);
    text_copy(config->revision, sizeof config->revision, digest);
}

void revision_list_changes(const struct config *from, const struct config *to, struct names *files)
{
    for (size_t i = 0; i < to->digests.count; i++) {
        const struct pair *file = &to->digests.items[i];
        if (!text_equal(pairs_get(&from->digests, file->key), file->value))
            names_add(files, file->key);
    }
    for (size_t i = 0; i < from->digests.count; i++)
        if (!pairs_get(&to->digests, from->digests.items[i].key))
            names_add(files, from->digests.items[i].key);
}
