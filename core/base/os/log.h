/* The server's log: a line for each message on standard error, as text or JSON. Callable from any
 * thread. Control characters are escaped, so users' text cannot forge a line. */
#pragma once

#include "base/error.h"

enum log_level { LOG_DEBUG, LOG_INFO, LOG_WARN, LOG_ERROR };
enum log_format { LOG_TEXT, LOG_JSON };

void log_configure(enum log_level least, enum log_format format);
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define log_debug(...) log_write(LOG_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_INFO, __VA_ARGS__)
#define log_warn(...) log_write(LOG_WARN, __VA_ARGS__)
#define log_error(...) log_write(LOG_ERROR, __VA_ARGS__)
