/* Watches jansson's allocations, since jansson does not report every one that fails. */
#include "json/codec.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "json/skim.h"

static _Thread_local struct {
    bool watched, failed;
    /* Stands in for the first small block that fails: jansson aborts if it cannot keep the digits
     * of a number. What was built on it is thrown away. */
    _Alignas(max_align_t) char spare[64];
} memory;

static void *allocate(size_t size)
{
    if (!memory.watched)
        return malloc(size);
    if (memory.failed)
        return NULL; /* so that jansson stops before it reads a token that lacks bytes */
    void *block = malloc(size);
    memory.failed = !block;
    return memory.failed && size <= sizeof memory.spare ? memory.spare : block;
}

static void release(void *block)
{
    if (block != memory.spare)
        free(block);
}

__attribute__((constructor)) static void install(void)
{
    json_set_alloc_funcs(allocate, release);
}

static void watch_begin(void)
{
    memory.watched = true;
    memory.failed = false;
}

/* True if every allocation succeeded. */
static bool watch_end(void)
{
    memory.watched = false;
    return !memory.failed;
}

json_t *json_decode(const char *bytes, size_t size, size_t flags, json_error_t *why)
{
    watch_begin();
    bytes = bytes ? bytes : "";
    json_t *value = json_skim(bytes, size, flags);
    value = value ? value : json_loadb(bytes, size, flags, why);
    if (watch_end())
        return value;
    json_decref(value);
    if (why)
        why->text[0] = '\0';
    return NULL;
}

json_t *json_decode_text(const char *text, size_t flags)
{
    return text ? json_decode(text, strlen(text), flags, NULL) : NULL;
}

char *json_encode(const json_t *value, size_t flags)
{
    watch_begin();
    char *text = json_dumps(value, flags);
    if (watch_end())
        return text;
    release(text);
    return NULL;
}
