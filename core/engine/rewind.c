/* Keeps executor ids unique when the store has gone back in time. */
#include "engine/rewind.h"

#include "base/text.h"
#include "engine/internal.h"

/* Spark reads an executor's id as a 32-bit number, so nobody's word moves the count beyond this. */
enum { BELIEVED_ID_MAX = 1000000000 };

void app_rewind(struct app *app, int64_t launches)
{
    if (app_has_ended(app))
        return;
    /* One that was launching may have run and gone since, so it must not be launched again. */
    app_each_executor (executor, app) {
        if (executor->state != EXECUTOR_LAUNCHING || !app->last_executor || executor->departure)
            continue;
        executor->state = EXECUTOR_DRAINING;
        executor_edit(executor)->deadline_ms = 0;
        text_set(&executor_edit(executor)->reason,
                 "it was launching when the store's backup was taken");
    }
    app->last_executor += launches + REWIND_ID_GAP;
}

void app_note_unknown_executor(struct engine *engine, struct app *app, const char *id)
{
    gint64 number;
    if (app_has_ended(app) || !id ||
        !g_ascii_string_to_signed(id, 10, 1, BELIEVED_ID_MAX, &number, NULL) ||
        number <= app->last_executor)
        return;
    app->last_executor = number + REWIND_ID_GAP;
    app_mark_changed(engine, app);
}
