/* damper help */
#include "cli/help.h"

#include <string.h>

#include "base/os/terminal.h"
#include "base/text.h"

enum { PAGE_COLUMNS = 80, FLAG_COLUMNS = 28 };

/* Goes on from the column `indent`, where later lines start too. */
static void print_wrapped(FILE *stream, const char *text, size_t length, int indent)
{
    int column = indent;
    for (const char *end = text + length; text < end; text += strspn(text, " ")) {
        int word = (int)strcspn(text, " \n");
        if (column > indent && column + 1 + word > PAGE_COLUMNS)
            column = fprintf(stream, "\n%*s", indent, "") - 1;
        column += fprintf(stream, "%s%.*s", column > indent ? " " : "", word, text);
        text += word;
    }
    fputc('\n', stream);
}

/* An indented line is an example, and stays as it is. */
static void print_details(const char *text)
{
    while (*text) {
        size_t length = strcspn(text, "\n");
        if (text[0] == ' ')
            printf("%.*s\n", (int)length, text);
        else
            print_wrapped(stdout, text, length, 0);
        text += length + (text[length] == '\n');
    }
}

static void print_commands(FILE *stream, const char *title, bool clients)
{
    fputc('\n', stream);
    terminal_line(stream, STYLE_BOLD, "%s", title);
    for (const struct command *const *command = commands; *command; command++) {
        if ((*command)->is_client != clients || (*command)->hidden)
            continue;
        int indent = fprintf(stream, "  %-12s", (*command)->name);
        print_wrapped(stream, (*command)->summary, strlen((*command)->summary), indent);
    }
}

void help_print_overview(FILE *stream)
{
    fputs("usage: damper COMMAND [OPTIONS]\n\nDamper " DAMPER_TAGLINE ".\n", stream);
    print_commands(stream, "With a running server:", true);
    print_commands(stream, "On their own:", false);
    fputs("\n\"damper COMMAND --help\" says more about each.\n", stream);
}

static void print_flag(const struct flag *flag)
{
    int column = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");
    column += printf("--%s%s%s", flag->name, flag->value ? " " : "", text_or_empty(flag->value));
    if (column + 2 > FLAG_COLUMNS)
        column = printf("\n") - 1;
    printf("%*s", FLAG_COLUMNS - column, "");
    print_wrapped(stdout, flag->help, strlen(flag->help), FLAG_COLUMNS);
}

void help_print_command(const struct command *command)
{
    const char *operands = text_or_empty(command->operands);
    printf("usage: damper %s [OPTIONS]%s%s\n\n", command->name, *operands ? " " : "", operands);
    print_details(command->summary);
    if (command->details) {
        putchar('\n');
        print_details(command->details);
    }
    putchar('\n');
    terminal_line(stdout, STYLE_BOLD, "Options:");
    const struct flag *flag;
    for (size_t i = 0; (flag = command_flag(command, i)); i++)
        print_flag(flag);
}

static int run_help(const struct invocation *invocation)
{
    if (invocation->operands.count == 0) {
        help_print_overview(stdout);
        return EXIT_OK;
    }
    struct error error;
    const struct command *command = command_find(invocation->operands.items[0], &error);
    if (!command)
        return command_fail(EXIT_USAGE, "%s", error.message);
    help_print_command(command);
    return EXIT_OK;
}

const struct command help_command = {
    .name = "help",
    .operands = "[COMMAND]",
    .summary = "Show how to use a command",
    .max_operands = 1,
    .run = run_help,
};
