/* damper manual: the man page, made from the table of commands when the program is built. */
#include <string.h>

#include "base/text.h"
#include "cli/help.h"

static const char closing_sections[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.B DAMPER_URL\nThe server. The default is http://127.0.0.1:7411.\n"
    "A bare HOST:PORT means HTTPS, unless the host is a loopback address.\n"
    ".TP\n.BR DAMPER_TOKEN \", \" DAMPER_TOKEN_FILE\n"
    "The token, or a file that holds it. With neither, a server on a loopback address is sent the\n"
    "local admin.token.\n"
    ".TP\n.B DAMPER_CA_FILE\nThe authority behind the server's certificate.\n"
    ".TP\n.B NO_COLOR\nTurns colour off.\n"
    ".SH FILES\n"
    ".TP\n.I /etc/damper/damper.lua\nThe config of the systemd service.\n"
    ".TP\n.IR ~/.local/state/damper \", \" /var/lib/damper\n"
    "A user's state and the service's: the database, admin.token and executors' logs.\n"
    ".SH EXIT STATUS\n"
    ".TP\n.B 0\nSuccess.\n"
    ".TP\n.B 1\nThe work failed, or the server refused it.\n"
    ".TP\n.B 2\nThe command line is wrong.\n"
    ".TP\n.B 3\nNo server answered.\n"
    ".TP\n.B 4\nThe app, or whatever else was named, does not exist.\n"
    ".TP\n.B 5\nThe token is missing or wrong, or does not allow it.\n"
    ".SH SEE ALSO\n"
    "The manual in\n.IR /usr/share/doc/damper .\n";

/* As one line of roff, in which nothing is a request or an escape. */
static void print_line(const char *text, size_t length)
{
    fputs("\\&", stdout);
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '\\' || text[i] == '-' || text[i] == '\'')
            fputs(text[i] == '\\' ? "\\e" : text[i] == '-' ? "\\-" : "\\(aq", stdout);
        else
            putchar(text[i]);
    }
    putchar('\n');
}

static void print_details(const char *text)
{
    for (bool was_example = false; *text;) {
        size_t length = strcspn(text, "\n");
        bool is_example = text[0] == ' ';
        if (length > 0) {
            fputs(is_example && was_example ? ".nf\n"
                  : is_example              ? ".PP\n.nf\n"
                                            : ".PP\n",
                  stdout);
            print_line(text, length);
            fputs(is_example ? ".fi\n" : "", stdout);
        }
        was_example = is_example;
        text += length + (text[length] == '\n');
    }
}

static void print_flag(const struct flag *flag)
{
    fputs(".TP\n", stdout);
    if (flag->letter)
        printf("\\fB\\-%c\\fR, ", flag->letter);
    fputs("\\fB\\-\\-", stdout);
    char rest[128];
    text_format(rest, sizeof rest, "%s %s", flag->name, text_or_empty(flag->value));
    print_line(rest, strlen(rest) - !flag->value);
    fputs("\\fR", stdout);
    print_line(flag->help, strlen(flag->help));
}

static void print_command(const struct command *command)
{
    printf(".SS \"damper %s %s\"\n", command->name, text_or_empty(command->operands));
    printf("%s.\n", command->summary);
    print_details(text_or_empty(command->details));
    for (const struct flag *flag = command->flags; flag && flag->name; flag++)
        print_flag(flag);
}

static void print_commands(bool clients)
{
    for (const struct command *const *command = commands; *command; command++)
        if ((*command)->is_client == clients && !(*command)->hidden)
            print_command(*command);
}

static int run_manual(const struct invocation *invocation)
{
    (void)invocation;
    fputs(".TH DAMPER 1 \"\" \"damper " DAMPER_VERSION "\"\n.nh\n.ad l\n"
          ".SH NAME\ndamper \\- " DAMPER_TAGLINE "\n"
          ".SH SYNOPSIS\n.B damper\n.I COMMAND\n.RI [ OPTIONS ]\n"
          ".SH DESCRIPTION\n"
          "Damper is a server that stands between Spark drivers and the cluster. Policies written\n"
          "in Lua decide whether an application is admitted, how many executors it may have, and\n"
          "whether it is held.\n"
          ".SH COMMANDS WITH A RUNNING SERVER\nEach of these also takes:\n",
          stdout);
    const struct flag *flag;
    for (size_t i = 0; (flag = command_flag(&(struct command){.is_client = true}, i)); i++)
        print_flag(flag);
    print_commands(true);
    fputs(".SH OTHER COMMANDS\n", stdout);
    print_commands(false);
    fputs(closing_sections, stdout);
    return EXIT_OK;
}

const struct command manual_command = {
    .name = "manual",
    .operands = "",
    .summary = "Print the man page",
    .hidden = true,
    .run = run_manual,
};
