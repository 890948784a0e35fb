/* The subcommands, and the reader of their command lines. Each is a `struct command`, from which
 * its help, completion and man page are made too. command.c lists them and says where each is. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "base/names.h"

enum exit_status {
    EXIT_OK,
    EXIT_FAILED,      /* the work failed, or the server refused it */
    EXIT_USAGE,       /* the command line is wrong */
    EXIT_UNREACHABLE, /* no server answered */
    EXIT_NOT_FOUND,
    EXIT_DENIED,
};

struct flag {
    const char *name;  /* "config", for --config */
    char letter;       /* or 0 */
    const char *value; /* "FILE", or the choices as "table|json"; NULL for a switch */
    const char *help;
};

/* The words of "table|json", for the caller to free. NULL for "FILE", "COUNT|auto" or NULL. */
char **placeholder_choices(const char *placeholder);

struct client;
struct invocation;

struct command {
    const char *name;
    const char *operands; /* "APP [COUNT]"; may be NULL */
    const char *summary;
    const char *details; /* for its own --help; may be NULL */
    int min_operands;
    int max_operands;         /* -1 for any number */
    const struct flag *flags; /* ends with a NULL name; may be NULL */
    bool passes_on;           /* from the first word that it does not know, all are operands */
    bool hidden;              /* the program runs it itself, and no help lists it */

    /* Set one of the two. A command with `ask` also takes the flags that find a server, and is
     * handed an open client, which keeps the exit status. */
    int (*run)(const struct invocation *invocation);
    void (*ask)(struct client *client);
};

struct invocation {
    const struct command *command;
    struct names operands;
    struct names flags, values; /* side by side, in the order given; a switch's value is "" */
};

/* In the order of `damper --help`; ends with NULL. */
extern const struct command *const commands[];

/* NULL, with a suggestion in the error, if there is none of that name. */
const struct command *command_find(const char *name, struct error *error);

/* The flags that find a server, and --help. Each list ends with a NULL name. */
extern const struct flag client_flags[], help_flags[];

/* The command's own flags, then a client's, then --help; NULL past the last. */
const struct flag *command_flag(const struct command *command, size_t index);

/* The flag that a word such as "--config", "--config=FILE" or "-c" names, or NULL. */
const struct flag *command_flag_in(const struct command *command, const char *word);

/* Reads the words after the command's name, which end with NULL. With --help it asks for no
 * operands. Clear the invocation afterwards, also after a failure. */
bool invocation_parse(struct invocation *invocation, char **words, struct error *error);
void invocation_clear(struct invocation *invocation);

/* The flag's last value, or NULL if it was not given. */
const char *invocation_flag(const struct invocation *invocation, const char *name);

#define DEFAULT_CONFIG "damper.lua"

/* Sets `file` to --config, else to DEFAULT_CONFIG if the working folder has one, else to NULL. It
 * refuses a default that another user put there. */
bool invocation_config(const struct invocation *invocation, const char **file, struct error *error);

/* Prints "damper: MESSAGE" on standard error, and returns the status. */
int command_fail(enum exit_status status, const char *format, ...) PRINTF_LIKE(2);

/* ---- help.c ---- */

void help_print_overview(FILE *stream);
void help_print_command(const struct command *command);

/* ---- setup.c ---- */

/* The absolute path of the Spark connector's jar that belongs to this program, for the caller to
 * free. `scala` is "2.13" for Spark 4, and "2.12" for Spark 3. */
char *connector_find(const char *scala, struct error *error);
