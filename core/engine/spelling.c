#include "engine/spelling.h"

#include "base/text.h"

const char *resource_meant(const char *name)
{
    static const struct {
        const char *wrong, *right;
    } slips[] = {
        {"cpus", "cpu"},   {"CPU", "cpu"},    {"core", "cpu"},   {"cores", "cpu"},
        {"vcores", "cpu"}, {"ncpus", "cpu"},  {"gpus", "gpu"},   {"GPU", "gpu"},
        {"ngpus", "gpu"},  {"mem", "memory"}, {"ram", "memory"},
    };
    if (text_equal(name, "cpu") || text_equal(name, "memory") || text_equal(name, "gpu"))
        return NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(slips); i++)
        if (text_equal(name, slips[i].wrong))
            return slips[i].right;
    struct suggestion suggestion = {.word = name};
    suggestion_offer(&suggestion, "memory");
    return suggestion.best;
}
