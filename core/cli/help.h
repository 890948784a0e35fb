/* Help, made from the table of commands. */
#pragma once

#include <stdio.h>

#include "cli/command.h"

#define DAMPER_TAGLINE "decides how many executors each Spark application gets"

void help_print_overview(FILE *stream);
void help_print_command(const struct command *command);
