/* Reads the server's decision log as a recording of what its drivers asked for and did. */
#pragma once

#include "offline/simulate/input.h"
#include "offline/simulate/workload.h"

enum { RECORDING_FILES_MAX = 256 };

struct recording;

struct recording *recording_create(struct workload *workload);
void recording_destroy(struct recording *recording);

/* Takes the file, whether it succeeds or not. Rotated files may come in any order. */
bool recording_add_file(struct recording *recording, struct input *input, struct error *error);

/* Reads the files, oldest first, into the workload. */
bool recording_read(struct recording *recording, struct error *error);
