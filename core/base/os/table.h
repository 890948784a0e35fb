/* Aligned columns for people. Start with a zeroed table, name its columns, add its cells row by
 * row, and print it. */
#pragma once

#include "base/os/terminal.h"

enum { TABLE_COLUMNS_MAX = 24 };

struct table {
    GArray *cells; /* the headings first */
    size_t columns;
    bool right[TABLE_COLUMNS_MAX];
    bool cuts; /* on a terminal, long cells are cut, and the last to fit */
};

/* Headings are separated by '|'. One that starts with '>' is aligned to the right, as for numbers.
 */
void table_columns(struct table *table, const char *headings);

void table_cell(struct table *table, enum style style, const char *format, ...) PRINTF_LIKE(3);
void table_text(struct table *table, const char *text);

/* Prints and frees it. Headings that are all empty are left out. */
void table_print(struct table *table);
