/* What must hold for all that the server sends on a connection, whatever it was asked. */
#pragma once

#include "fuzz.h"

/* Each answer is well framed and has a status that docs/api.md names, other than 503. JSON parses,
 * and a failure has a code and a message. */
void check_answers(const GString *received);
