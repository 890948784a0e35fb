/* What a discovery script prints. An input is that. Executors are given a GPU each until none is
 * left: they get as many as were counted, and no two get the same. */
#include "allocators/process/internal.h"
#include "base/text.h"
#include "child.h"

const int mutation_count = 10000;

enum { PICKS_MAX = 8 };

static void give_out(json_t *options, int64_t count)
{
    struct process_allocator process = {.common.base.name = "local"};
    struct launch launch = {.options = options};
    struct process_run run = {.process = &process, .launch = &launch};
    struct error error = {0};
    struct names given = {0};
    amounts_set(&launch.resources, "gpu", 1);
    while (given.count < PICKS_MAX && inventory_pick(&run, &error)) {
        const char *address = pairs_get(&run.picked, "gpu");
        REQUIRE(*address && !strchr(address, ',') && !names_contain(&given, address));
        names_add(&given, address);
        g_autofree char *held = g_strjoinv(",", given.items);
        pairs_set(&run.held, "gpu", held);
    }
    REQUIRE((int64_t)given.count == MIN(count, PICKS_MAX));
    names_clear(&given);
    pairs_clear(&run.held);
    pairs_clear(&run.picked);
    amounts_clear(&launch.resources);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *options = json_pack("{s{s{ss}}}", "resources", "gpu", "discovery_script", "find");
    struct amounts counts = {0};
    struct error error = {0};
    child_output = (struct bytes){(const char *)data, size};
    if (!inventory_count(options, &counts, &error))
        require_input_blamed(&error);
    give_out(options, amounts_get(&counts, "gpu", 0));
    amounts_clear(&counts);
    return 0;
}
