/* Follows one app through a decision log, and writes its job's phases and cues. */
#pragma once

#include "base/json/fields.h"
#include "offline/simulate/workload.h"

struct track {
    char *id; /* as in the log */
    struct job *job;
    bool admitted;
    int64_t counted_ms; /* the time up to which the open phase is added up */
    double idle_ms;
    struct track_profile {
        const struct profile *profile;
        int counts[SOURCES], granted;
        double work_ms;
    } profiles[PROFILES_MAX];
    size_t profile_count;
    struct node by_id;
};

/* Takes a line of any kind but the app's end. */
bool track_follow(struct track *track, const char *kind, int64_t at_ms, const struct fields *line);

bool track_end(struct track *track, int64_t at_ms, struct error *error);
