/* What a lost store leaves on a batch system: its jobs, and their folders in shared_dir. */
#pragma once

#include "allocators/batch/scheduler.h"

/* As an allocator's find_leftover(). */
void batch_find_leftover(const struct scheduler *scheduler, const struct leftover_search *search,
                         struct leftover *found);
