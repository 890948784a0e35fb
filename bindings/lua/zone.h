/* Time zones, read from the system's tzdata. The C library has only one zone for the whole process,
 * and may read files on any call. Times are seconds since 1970; a "local time" is the same count as
 * if the wall clock showed UTC. */
#pragma once

#include <stdint.h>

#include "base/error.h"

enum { ZONE_CHANGES_MAX = 1024 };

#define DAY_SECONDS INT64_C(86400)

/* "The last Sunday of March at 02:00" is {3, 5, 0, 7200}. */
struct zone_date {
    int month, week, weekday, seconds;
};

/* Plain data, with nothing to free. Zeroed, it is UTC. Offsets are seconds east of Greenwich. */
struct zone {
    int first_offset;
    int change_count;
    struct zone_change {
        int64_t at;
        int offset;
    } changes[ZONE_CHANGES_MAX];

    /* After the last change. */
    bool has_summer;
    int standard_offset, summer_offset;
    struct zone_date summer_starts, summer_ends;
};

/* Blocks, except for "UTC". */
bool zone_load(const char *name, struct zone *zone, struct error *error);

int zone_offset(const struct zone *zone, int64_t time);

/* The first time at which the wall clock shows the local time. One that the clock skips is read by
 * the offset from before the change. */
int64_t zone_time_of(const struct zone *zone, int64_t local);

struct date {
    int year, month, day; /* from 1 */
    int weekday;          /* 1 for Monday to 7 for Sunday */
};

/* Days are counted from 1970-01-01. */
int64_t day_of_time(int64_t time);
int64_t day_of_date(int year, int month, int day);
struct date date_of_day(int64_t day);
