/* A failed check is reported and counted, and its case goes on. */
#include "tap.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int cases, failed_cases, failed_checks;

void tap_run(void (*test)(void), const char *name)
{
    const char *word = getenv("TEST");
    if (word && !strstr(name, word))
        return;
    failed_checks = 0;
    test();
    failed_cases += failed_checks > 0;
    printf("%s %d - %s\n", failed_checks ? "not ok" : "ok", ++cases, name);
    fflush(stdout);
}

bool tap_check(bool passed, const char *what, const char *file, int line)
{
    if (!passed) {
        failed_checks++;
        fprintf(stderr, "# %s:%d: failed: %s\n", file, line, what);
    }
    return passed;
}

bool tap_check_int(int64_t actual, int64_t expected, const char *what, const char *file, int line)
{
    if (tap_check(actual == expected, what, file, line))
        return true;
    fprintf(stderr, "#   expected %" PRId64 ", got %" PRId64 "\n", expected, actual);
    return false;
}

bool tap_check_text(const char *actual, const char *expected, bool whole, const char *file,
                    int line)
{
    bool passed = actual && (whole ? strcmp(actual, expected) == 0 : !!strstr(actual, expected));
    if (tap_check(passed, whole ? "equal text" : "text contains", file, line))
        return true;
    fprintf(stderr, "#   expected \"%s\", got \"%s\"\n", expected, actual ? actual : "(null)");
    return false;
}

int tap_done(void)
{
    if (cases > 0) {
        printf("1..%d\n", cases);
        return failed_cases > 0;
    }
    /* Under prove another file may have a match, and tools/test fails if none does. */
    const char *word = getenv("TEST");
    if (word && *word && getenv("HARNESS_ACTIVE")) {
        puts("1..0 # SKIP no match");
        return 0;
    }
    fprintf(stderr, "error: no case has \"%s\" in its name\n", word ? word : "");
    return 1;
}

uint64_t tap_env_number(const char *variable, uint64_t otherwise)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : otherwise;
}
