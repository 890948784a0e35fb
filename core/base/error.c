/* A message that is too long for its array is cut, at the end of a character. */
#include "base/error.h"

#include "base/text.h"

void error_set(struct error *error, enum error_kind kind, const char *format, ...)
{
    struct error next = {.kind = kind}; /* an argument may be the old message */
    va_list arguments;
    va_start(arguments, format);
    text_vformat(next.message, sizeof next.message, format, arguments);
    va_end(arguments);
    *error = next;
}

void error_prefix(struct error *error, const char *format, ...)
{
    char prefix[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    error_set(error, error->kind, "%s: %s", prefix, error->message);
}
