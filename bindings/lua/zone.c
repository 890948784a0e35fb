/* The TZif format of RFC 8536, version 2 and later, and the calendar. */
#include "bindings/lua/zone.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/file.h"
#include "base/text.h"

enum { ZONE_FILE_MAX = 1 << 20, HOUR_SECONDS = 3600 };

/* ---- The calendar ---- */

static int64_t divide_down(int64_t number, int64_t by)
{
    return number / by - (number % by < 0);
}

int64_t day_of_time(int64_t time)
{
    return divide_down(time, DAY_SECONDS);
}

static int64_t leap_years_through(int64_t year)
{
    return divide_down(year, 4) - divide_down(year, 100) + divide_down(year, 400);
}

/* Month 13 is January of the next year. */
int64_t day_of_date(int year, int month, int day)
{
    static const int days_before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    assert(month >= 1 && month <= 13);
    int64_t leap_days = leap_years_through(year - (month <= 2)) - leap_years_through(1969);
    return (year - INT64_C(1970)) * 365 + leap_days + days_before[month - 1] + day - 1;
}

static int weekday_of(int64_t day)
{
    int64_t since_monday = day + 3;
    return (int)(since_monday - 7 * divide_down(since_monday, 7)) + 1;
}

struct date date_of_day(int64_t day)
{
    enum { DAYS_IN_400_YEARS = 146097 };
    int year = (int)(1971 + divide_down(day * 400, DAYS_IN_400_YEARS));
    while (day_of_date(year, 1, 1) > day)
        year--;
    int month = 1;
    while (month < 12 && day_of_date(year, month + 1, 1) <= day)
        month++;
    return (struct date){year, month, (int)(day - day_of_date(year, month, 1)) + 1,
                         weekday_of(day)};
}

/* ---- Offsets ---- */

static int64_t local_time_of(struct zone_date date, int year)
{
    int64_t first = day_of_date(year, date.month, 1);
    int64_t day = first + (date.weekday + 7 - weekday_of(first)) % 7 + 7 * (date.week - 1);
    if (day >= day_of_date(year, date.month + 1, 1))
        day -= 7;
    return day * DAY_SECONDS + date.seconds;
}

static int offset_by_rule(const struct zone *zone, int64_t time)
{
    int year = date_of_day(day_of_time(time + zone->standard_offset)).year;
    int64_t starts = local_time_of(zone->summer_starts, year) - zone->standard_offset;
    int64_t ends = local_time_of(zone->summer_ends, year) - zone->summer_offset;
    bool is_summer = starts < ends ? time >= starts && time < ends : time >= starts || time < ends;
    return is_summer ? zone->summer_offset : zone->standard_offset;
}

int zone_offset(const struct zone *zone, int64_t time)
{
    int passed = 0;
    for (int end = zone->change_count; passed < end;) {
        int middle = (passed + end) / 2;
        if (zone->changes[middle].at <= time)
            passed = middle + 1;
        else
            end = middle;
    }
    if (passed == zone->change_count && zone->has_summer)
        return offset_by_rule(zone, time);
    return passed ? zone->changes[passed - 1].offset : zone->first_offset;
}

int64_t zone_time_of(const struct zone *zone, int64_t local)
{
    int before = zone_offset(zone, local - DAY_SECONDS);
    int after = zone_offset(zone, local + DAY_SECONDS);
    bool is_after =
        zone_offset(zone, local - before) != before && zone_offset(zone, local - after) == after;
    return local - (is_after ? after : before);
}

/* ---- The rule that ends the file: "CET-1CEST,M3.5.0,M10.5.0/3" ---- */

static bool take(const char **text, char expected)
{
    bool found = **text == expected;
    *text += found;
    return found;
}

static int take_number(const char **text)
{
    int number = 0;
    for (int digits = 0; digits < 3 && **text >= '0' && **text <= '9'; digits++)
        number = number * 10 + *(*text)++ - '0';
    return number;
}

static int take_clock(const char **text)
{
    int sign = !take(text, '+') && take(text, '-') ? -1 : 1;
    int seconds = take_number(text) * HOUR_SECONDS;
    if (take(text, ':'))
        seconds += take_number(text) * 60;
    if (take(text, ':'))
        seconds += take_number(text);
    return sign * seconds;
}

static bool take_abbreviation(const char **text)
{
    size_t length = **text == '<' ? strcspn(*text, ">") : strcspn(*text, "+-0123456789,\n");
    *text += length;
    take(text, '>');
    return length > 0;
}

/* Only the form Mm.w.d, which is the one that tzdata uses. */
static bool take_date(const char **text, struct zone_date *date)
{
    if (!take(text, ',') || !take(text, 'M'))
        return false;
    date->month = take_number(text);
    date->week = take(text, '.') ? take_number(text) : 0;
    date->weekday = take(text, '.') ? take_number(text) : 7;
    date->seconds = take(text, '/') ? take_clock(text) : 2 * HOUR_SECONDS;
    return date->month >= 1 && date->month <= 12 && date->week >= 1 && date->week <= 5 &&
           date->weekday <= 6;
}

static bool read_rule(const char *text, struct zone *zone)
{
    take_abbreviation(&text);
    zone->standard_offset = -take_clock(&text);
    zone->has_summer = take_abbreviation(&text);
    if (!zone->has_summer)
        return true;
    zone->summer_offset = *text == ',' ? zone->standard_offset + HOUR_SECONDS : -take_clock(&text);
    return take_date(&text, &zone->summer_starts) && take_date(&text, &zone->summer_ends);
}

/* ---- The file: a block with 32-bit times, the same with 64-bit times, and the rule ---- */

enum { HEADER_SIZE = 44, COUNTS_AT = 20, TYPE_SIZE = 6 };

struct block {
    size_t change_count, type_count, size;
    const unsigned char *times, *type_numbers, *types;
};

static uint64_t big_endian(const unsigned char *bytes, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | bytes[i];
    return number;
}

static bool open_block(const char *data, size_t size, size_t time_size, struct block *block)
{
    enum { UNIVERSALS, STANDARDS, LEAPS, CHANGES, TYPES, LETTERS, COUNTS };
    const unsigned char *bytes = (const unsigned char *)data;
    if (size < HEADER_SIZE || memcmp(data, "TZif", 4) != 0 || data[4] < '2')
        return false;
    uint64_t count[COUNTS];
    for (size_t i = 0; i < COUNTS; i++)
        count[i] = big_endian(bytes + COUNTS_AT + 4 * i, 4);
    uint64_t total = HEADER_SIZE + count[CHANGES] * (time_size + 1) + count[TYPES] * TYPE_SIZE +
                     count[LETTERS] + count[LEAPS] * (time_size + 4) + count[STANDARDS] +
                     count[UNIVERSALS];
    if (total >= size || count[TYPES] == 0)
        return false;
    *block = (struct block){count[CHANGES], count[TYPES], total, .times = bytes + HEADER_SIZE};
    block->type_numbers = block->times + block->change_count * time_size;
    block->types = block->type_numbers + block->change_count;
    return true;
}

static int offset_of_type(const struct block *block, size_t number)
{
    return (int32_t)big_endian(block->types + number * TYPE_SIZE, 4);
}

static bool read_zone(const struct buffer *file, struct zone *zone)
{
    struct block old, block;
    if (!open_block(file->data, file->size, 4, &old) ||
        !open_block(file->data + old.size, file->size - old.size, 8, &block) ||
        block.change_count > ZONE_CHANGES_MAX)
        return false;
    zone->first_offset = offset_of_type(&block, 0);
    zone->change_count = (int)block.change_count;
    for (size_t i = 0; i < block.change_count; i++) {
        if (block.type_numbers[i] >= block.type_count)
            return false;
        zone->changes[i] = (struct zone_change){(int64_t)big_endian(block.times + 8 * i, 8),
                                                offset_of_type(&block, block.type_numbers[i])};
    }
    const char *footer = file->data + old.size + block.size;
    return *footer == '\n' && read_rule(footer + 1, zone);
}

bool zone_load(const char *name, struct zone *zone, struct error *error)
{
    *zone = (struct zone){0};
    if (text_equal(name, "UTC"))
        return true;
    const char *folder = getenv("TZDIR");
    char path[1024];
    text_format(path, sizeof path, "%s/%s", folder && *folder ? folder : "/usr/share/zoneinfo",
                name);
    struct buffer file = {0};
    bool ok = !strchr(name, '.') && OLD_file_read(path, ZONE_FILE_MAX, &file, error) &&
              read_zone(&file, zone);
    bool lacks_memory = file.failed;
    buffer_clear(&file);
    if (!ok && lacks_memory)
        return fail_memory(error);
    return ok ||
           fail(error, ERROR_INVALID,
                "\"%s\" is not a time zone such as \"Europe/Berlin\", or tzdata is not installed",
                name);
}
