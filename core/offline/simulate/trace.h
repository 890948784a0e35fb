/* Reads traces of any format into one workload. */
#pragma once

#include "offline/simulate/progress.h"
#include "offline/simulate/swf.h"

/* Each path is a file, a folder, or "-". A file's format is told from its first line. */
bool trace_read(const struct names *paths, struct swf_options swf, struct progress *progress,
                struct workload *workload, struct error *error);
