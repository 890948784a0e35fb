#include "base/os/table.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { GAP_COLUMNS = 2, CELL_COLUMNS_MAX = 32, LAST_COLUMNS_MIN = 24 };

struct cell {
    char *text;
    enum style style;
};

void table_cell(struct table *table, enum style style, const char *format, ...)
{
    if (table->count == table->capacity) {
        size_t capacity = table->capacity ? 2 * table->capacity : 64;
        struct cell *cells = realloc(table->cells, capacity * sizeof *cells);
        table->failed |= !cells;
        if (!cells)
            return;
        table->cells = cells;
        table->capacity = capacity;
    }
    struct cell cell = {.style = style};
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&cell.text, format, arguments) < 0)
        table->failed = true;
    else
        table->cells[table->count++] = cell;
    va_end(arguments);
}

void table_text(struct table *table, const char *text)
{
    table_cell(table, STYLE_PLAIN, "%s", text_or_empty(text));
}

static void add_column(struct table *table, const char *heading)
{
    assert(table->columns < TABLE_COLUMNS_MAX);
    table->right[table->columns++] = heading[0] == '>';
    table_cell(table, STYLE_BOLD, "%s", heading + (heading[0] == '>'));
}

void table_columns(struct table *table, const char *headings)
{
    do {
        char heading[32];
        int length = (int)strcspn(headings, "|");
        add_column(table, text_format(heading, sizeof heading, "%.*s", length, headings));
        headings += length;
    } while (*headings++);
}

/* How much of a cell is shown. The first column is whole, since it is there to be copied. */
static int cell_width(const struct table *table, size_t index, int screen)
{
    int width = terminal_text_width(table->cells[index].text);
    size_t column = index % table->columns;
    bool is_inner = column > 0 && column + 1 < table->columns;
    return screen && is_inner && width > CELL_COLUMNS_MAX ? CELL_COLUMNS_MAX : width;
}

/* Spaces are written only once text follows, so that no line ends in them. Where the screen leaves
 * too little for the last column, that goes on a line of its own. */
static void print_row(const struct table *table, size_t first, const int *widths, int screen)
{
    int column = 0, written = 0;
    for (size_t i = 0; i < table->columns; column += widths[i++] + GAP_COLUMNS) {
        const struct cell *cell = &table->cells[first + i];
        int width = cell_width(table, first + i, screen);
        int start = column + (table->right[i] ? widths[i] - width : 0);
        bool overflows = screen && i + 1 == table->columns && start + widths[i] > screen;
        bool folds = overflows && screen - start < LAST_COLUMNS_MIN;
        if (width == 0 || (folds && first == 0))
            continue;
        if (folds) {
            putchar('\n');
            start = GAP_COLUMNS;
            written = 0;
        }
        printf("%*s", start - written, "");
        terminal_write_cut(stdout, folds ? STYLE_DIM : cell->style, cell->text,
                           overflows ? screen - start : width);
        written = start + width;
    }
    putchar('\n');
}

static void print_rows(const struct table *table)
{
    int widths[TABLE_COLUMNS_MAX] = {0}, screen = table->cuts ? terminal_columns(stdout) : 0;
    bool has_headings = false;
    for (size_t i = 0; i < table->count; i++) {
        int width = cell_width(table, i, screen), *most = &widths[i % table->columns];
        *most = width > *most ? width : *most;
        has_headings |= i < table->columns && width > 0;
    }
    for (size_t i = has_headings ? 0 : table->columns; i + table->columns <= table->count;
         i += table->columns)
        print_row(table, i, widths, screen);
}

bool table_print(struct table *table)
{
    bool ok = !table->failed;
    if (ok && table->columns)
        print_rows(table);
    for (size_t i = 0; i < table->count; i++)
        g_free(table->cells[i].text);
    g_free(table->cells);
    *table = (struct table){0};
    return ok;
}
