#include "base/text_table.h"

#include <sodium.h>
#include <string.h>

static unsigned char key[crypto_shorthash_KEYBYTES];
G_STATIC_ASSERT(sizeof key == TEXT_HASH_KEY_SIZE);

void text_hash_set_key(const unsigned char secret[TEXT_HASH_KEY_SIZE])
{
    memcpy(key, secret, sizeof key);
}

guint text_hash(const void *text)
{
    guint64 hash;
    crypto_shorthash((unsigned char *)&hash, text, strlen(text), key);
    return (guint)hash;
}

GHashTable *text_table_create(GDestroyNotify free_key, GDestroyNotify free_value)
{
    return g_hash_table_new_full(text_hash, g_str_equal, free_key, free_value);
}
