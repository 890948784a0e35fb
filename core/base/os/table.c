/* Cells are kept until the table is printed, since a column is as wide as its widest cell. */
#include "base/os/table.h"

#include "base/text.h"

enum { GAP_COLUMNS = 2, CELL_COLUMNS_MAX = 32, LAST_COLUMNS_MIN = 24 };

struct table_entry {
    char *text;
    enum style style;
};

void table_cell(struct table *table, enum style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    struct table_entry cell = {g_strdup_vprintf(format, arguments), style};
    va_end(arguments);
    g_array_append_val(table->cells, cell);
}

void table_text(struct table *table, const char *text)
{
    table_cell(table, STYLE_PLAIN, "%s", text_or_empty(text));
}

void table_columns(struct table *table, const char *headings)
{
    if (!table->cells)
        table->cells = g_array_new(false, false, sizeof(struct table_entry));
    g_auto(GStrv) list = g_strsplit(headings, "|", -1);
    for (char **heading = list; *heading; heading++) {
        g_assert(table->columns < TABLE_COLUMNS_MAX);
        bool right = **heading == '>';
        table->right[table->columns++] = right;
        table_cell(table, STYLE_BOLD, "%s", *heading + right);
    }
}

static const struct table_entry *cell_at(const struct table *table, size_t index)
{
    return &g_array_index(table->cells, struct table_entry, index);
}

/* How much of a cell is shown. The first column is whole, since it is there to be copied. */
static int cell_width(const struct table *table, size_t index, int screen)
{
    int width = terminal_text_width(cell_at(table, index)->text);
    size_t column = index % table->columns;
    bool is_inner = column > 0 && column + 1 < table->columns;
    return screen && is_inner ? MIN(width, CELL_COLUMNS_MAX) : width;
}

/* Spaces are written only once text follows, so that no line ends in them. Where the screen leaves
 * too little for the last column, that goes on a line of its own. */
static void print_row(const struct table *table, size_t first, const int *widths, int screen)
{
    int column = 0, written = 0;
    for (size_t i = 0; i < table->columns; column += widths[i++] + GAP_COLUMNS) {
        const struct table_entry *cell = cell_at(table, first + i);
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

void table_print(struct table *table)
{
    int widths[TABLE_COLUMNS_MAX] = {0}, screen = table->cuts ? terminal_columns(stdout) : 0;
    size_t count = table->cells->len, columns = table->columns;
    bool has_headings = false;
    for (size_t i = 0; i < count; i++) {
        int width = cell_width(table, i, screen);
        widths[i % columns] = MAX(widths[i % columns], width);
        has_headings |= i < columns && width > 0;
    }
    for (size_t i = has_headings ? 0 : columns; i + columns <= count; i += columns)
        print_row(table, i, widths, screen);

    for (size_t i = 0; i < count; i++)
        g_free(cell_at(table, i)->text);
    g_array_unref(table->cells);
    *table = (struct table){0};
}
