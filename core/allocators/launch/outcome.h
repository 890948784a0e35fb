/* Puts the end of an executor into words, for last_error. */
#pragma once

#include "allocators/launch/folder.h"

/* Reports that `by` ended the executor, through no fault of its app. */
void outcome_report_taken(struct allocator *allocator, const struct executor_name *name,
                          const char *by, const char *message);

/* Reports that the executor is gone: with the cause, unless it was told to go or left in good
 * order. `remark` is what the allocator knows beyond the status, and is "" only if there is one.
 * It overwrites the log's end. */
void outcome_report(struct allocator *allocator, const json_t *options,
                    const struct executor_name *name, struct outcome *outcome, bool was_removed,
                    const char *remark);
