/* The machine's clocks, for timing calls. No script can read them. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MS_NS INT64_C(1000000)

static inline int64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000 * MS_NS + now.tv_nsec;
}
