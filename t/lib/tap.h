/* TAP for the C tests. A case is a function; it fails if any check inside it does.
 * With TEST=WORD only those run that have the word in their name. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define RUN(test) tap_run(test, #test)
#define CHECK(condition) tap_check(condition, #condition, __FILE__, __LINE__)
#define CHECK_INT(actual, expected) tap_check_int(actual, expected, #actual, __FILE__, __LINE__)
#define CHECK_TEXT(actual, expected) tap_check_text(actual, expected, true, __FILE__, __LINE__)
#define CHECK_CONTAINS(actual, part) tap_check_text(actual, part, false, __FILE__, __LINE__)

void tap_run(void (*test)(void), const char *name);
bool tap_check(bool passed, const char *what, const char *file, int line);
bool tap_check_int(int64_t actual, int64_t expected, const char *what, const char *file, int line);
bool tap_check_text(const char *actual, const char *expected, bool whole, const char *file,
                    int line);

/* Prints the plan and returns the exit status for main. */
int tap_done(void);

/* The number in an environment variable, or `otherwise` if it is not set. */
uint64_t tap_env_number(const char *variable, uint64_t otherwise);
