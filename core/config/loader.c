#include "config/loader.h"

#include <string.h>

#include "base/buffer.h"
#include "base/text.h"

void loader_locate(const struct loader *loader, const struct place *place)
{
    const char *file = loader->source->file;
    int line = lines_find(loader->lines, place);
    if (file && line)
        error_prefix(loader->error, "%s:%d", file, line);
    else if (file && !loader->source->table)
        error_prefix(loader->error, "%s", file);
}

void loader_error(const struct loader *loader, const struct place *place, const char *format, ...)
{
    char message[sizeof loader->error->message];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(message, sizeof message, format, arguments);
    va_end(arguments);
    error_set(loader->error, ERROR_INVALID, "%s%s%s", place_format(place).text, place ? ": " : "",
              message);
    loader_locate(loader, place);
}

static bool add_once(struct names *names, const char *name)
{
    return !names || names_contain(names, name) || names_add(names, name);
}

bool loader_watch(const struct loader *loader, const char *path)
{
    return (add_once(&loader->config->files, path) && add_once(loader->source->files, path)) ||
           fail_memory(loader->error);
}

static void append_parts(struct buffer *out, const char *path)
{
    for (path += strspn(path, "/"); *path; path += strspn(path, "/")) {
        int length = (int)strcspn(path, "/");
        if (length != 1 || path[0] != '.')
            buffer_printf(out, "/%.*s", length, path);
        path += length;
    }
}

char *path_from(const char *folder, const char *path)
{
    struct buffer out = {0};
    if (path[0] != '/')
        append_parts(&out, folder);
    append_parts(&out, path);
    if (out.size == 0)
        buffer_append_text(&out, "/");
    if (out.failed)
        buffer_clear(&out);
    return out.data;
}

bool load_names(const struct loader *loader, json_t *list, struct names *out)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!names_add(out, json_string_value(json_array_get(list, i))))
            return fail_memory(loader->error);
    return true;
}
