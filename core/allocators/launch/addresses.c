#include "allocators/launch/addresses.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

bool addresses_next(const char **list, char address[ADDRESS_SIZE_MAX])
{
    const char *text = text_or_empty(*list);
    size_t size = strcspn(text, ",");
    text_format(address, ADDRESS_SIZE_MAX, "%.*s", (int)size, text);
    *list = text + size + (text[size] == ',');
    return *text != '\0';
}

bool addresses_contain(const char *list, const char *address)
{
    for (char next[ADDRESS_SIZE_MAX]; addresses_next(&list, next);)
        if (text_equal(next, address))
            return true;
    return false;
}

static int64_t count_distinct(const char *list)
{
    int64_t count = 0;
    for (char next[ADDRESS_SIZE_MAX]; addresses_next(&list, next);)
        count += !addresses_contain(list, next);
    return count;
}

bool addresses_check_count(struct allocator *allocator, const struct executor *executor)
{
    const struct engine *engine = host_engine(allocator->host);
    for (size_t i = 0; engine && i < executor->addresses.count; i++) {
        const struct pair *found = &executor->addresses.items[i];
        int64_t has = count_distinct(found->value);
        int64_t needs = engine_profile_amount(engine, executor->profile, found->key);
        if (has >= needs)
            continue;
        char message[256];
        text_format(message, sizeof message,
                    "too few %s addresses: it found %" PRId64 " and needs %" PRId64, found->key,
                    has, needs);
        struct executor_name name = executor_name(executor->app->id, executor->id);
        executor_observe(allocator, &name,
                         (struct observation){.kind = OBSERVED_FAULTY, .message = message});
        return false;
    }
    return true;
}
