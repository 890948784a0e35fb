#include "child.h"

#include "base/os/child.h"

struct bytes child_output;

STAND_IN(child_run);

bool __wrap_child_run(G_GNUC_UNUSED const struct child *child, struct child_result *result,
                      G_GNUC_UNUSED struct error *error)
{
    *result = (struct child_result){
        true, 0, g_string_new_len(child_output.data, (gssize)child_output.size), g_string_new("")};
    return true;
}
