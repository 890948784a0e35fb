/* Seeded changes to an input, for the runs that have no libFuzzer. */
#pragma once

#include "fuzz.h"

enum { SAMPLE_SIZE_MAX = 8192, SAMPLES_MAX = 256 };

struct sample {
    size_t size;
    char data[SAMPLE_SIZE_MAX];
};

struct samples {
    struct sample items[SAMPLES_MAX];
    size_t count;
};

/* Makes `out` from one of the inputs, with a few bytes changed, cut, or taken from another input or
 * from the words. `random` is the generator's state. */
void mutate(const struct samples *inputs, const struct samples *words, unsigned *random,
            struct sample *out);
