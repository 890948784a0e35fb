/* Each executor of a `process` allocator is the child of a small supervisor, `damper supervise`,
 * which outlives the server. It keeps the log and the exit status, and leaves no process behind.
 *
 * The supervisor holds the reading end of the named pipe `control` in the executor's folder. So any
 * server can open the pipe to learn that the executor lives, see it break at the end, and write a
 * byte to stop it. No pid is ever stored, so a reused one cannot be mistaken for an executor. */
#pragma once

#include "base/error.h"

/* Runs in the executor's folder, with its plan as JSON on standard input, `control` as standard
 * output and the log as standard error. */
bool supervisor_run(struct error *error);
