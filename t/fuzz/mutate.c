/* All choices come from rand_r(), so that a seed repeats a run. */
#include "mutate.h"

#include <stdlib.h>

enum change { FLIP_BIT, SET_BYTE, CUT, INSERT_PART, INSERT_WORD, OVERWRITE_WITH_WORD, CHANGES };

enum { CHANGES_MAX = 4, PART_SIZE_MAX = 32 };

static size_t below(unsigned *random, size_t limit)
{
    return limit ? (size_t)rand_r(random) % limit : 0;
}

static struct bytes any_of(const struct samples *samples, unsigned *random)
{
    const struct sample *sample = &samples->items[below(random, samples->count)];
    return (struct bytes){sample->data, sample->size};
}

static struct bytes part_of(struct bytes whole, unsigned *random)
{
    size_t from = below(random, whole.size), size = 1 + below(random, PART_SIZE_MAX);
    return (struct bytes){whole.data + from, size < whole.size - from ? size : whole.size - from};
}

static void replace(struct sample *sample, size_t at, size_t size, struct bytes with)
{
    size_t kept = size < sample->size - at ? sample->size - at - size : 0;
    if (at + with.size + kept > SAMPLE_SIZE_MAX)
        return;
    memmove(sample->data + at + with.size, sample->data + sample->size - kept, kept);
    memcpy(sample->data + at, with.data, with.size);
    sample->size = at + with.size + kept;
}

static void change_once(const struct samples *inputs, const struct samples *words, unsigned *random,
                        struct sample *out)
{
    size_t at = below(random, out->size + 1);
    struct bytes word = any_of(words, random);
    char byte = (char)below(random, 256);
    switch (below(random, CHANGES)) {
    case FLIP_BIT:
        if (at < out->size)
            out->data[at] = (char)(out->data[at] ^ 1 << below(random, 8));
        break;
    case SET_BYTE:
        replace(out, at, 1, (struct bytes){&byte, 1});
        break;
    case CUT:
        replace(out, at, 1 + below(random, PART_SIZE_MAX), (struct bytes){"", 0});
        break;
    case INSERT_PART:
        replace(out, at, 0, part_of(any_of(inputs, random), random));
        break;
    case INSERT_WORD:
        replace(out, at, 0, word);
        break;
    default:
        replace(out, at, word.size, word);
    }
}

void mutate(const struct samples *inputs, const struct samples *words, unsigned *random,
            struct sample *out)
{
    out->size = 0;
    replace(out, 0, 0, any_of(inputs, random));
    for (size_t left = 1 + below(random, CHANGES_MAX); left > 0; left--)
        change_once(inputs, words, random, out);
}
