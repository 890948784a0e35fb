/* Hash tables whose keys are text. Tenants choose many of those keys, and texts that collide under
 * GLib's own hash are easy to make. So these use SipHash, whose key the server keeps secret. */
#pragma once

#include <glib.h>

/* Either function may be NULL. The order of iteration differs from one server to the next. */
GHashTable *text_table_create(GDestroyNotify free_key, GDestroyNotify free_value);

enum { TEXT_HASH_KEY_SIZE = 16 };

guint text_hash(const void *text);

/* Call it before any table is made. Until then the key is zero, so that replays and tests repeat.
 */
void text_hash_set_key(const unsigned char secret[TEXT_HASH_KEY_SIZE]);
