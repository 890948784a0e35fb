#include "bindings/lua/standing.h"

#include "base/text_table.h"

GHashTable *standings_create(void)
{
    return text_table_create(g_free, g_free);
}

static bool is_blank(const struct standing *standing)
{
    return !standing->fails && !standing->changes && !standing->warns;
}

void standings_settle(GHashTable *standings, const struct app *app,
                      const struct app_standing *heard, bool admit_was_asked)
{
    struct app_standing *old =
        g_hash_table_size(standings) ? g_hash_table_lookup(standings, app->id) : NULL;
    struct app_standing new = *heard;
    if (old && !admit_was_asked)
        new.admit = old->admit;
    bool is_kept = !is_blank(&new.admit) || !is_blank(&new.others);
    if (old && is_kept)
        *old = new;
    else if (old)
        g_hash_table_remove(standings, app->id);
    else if (is_kept)
        g_hash_table_insert(standings, g_strdup(app->id), g_memdup2(&new, sizeof new));
}

void standings_count(GHashTable *standings, size_t *failing_apps, struct dry_run_summary *summary)
{
    GHashTableIter apps;
    g_hash_table_iter_init(&apps, standings);
    for (void *item; g_hash_table_iter_next(&apps, NULL, &item);) {
        const struct app_standing *app = item;
        const struct standing *admit = &app->admit, *others = &app->others;
        bool warns = admit->warns || others->warns;
        *failing_apps += admit->fails || others->fails;
        summary->apps += admit->changes || others->changes || warns;
        summary->warnings += warns;
        summary->rejections += admit->effect.rejects || others->effect.rejects;
        summary->waits += admit->effect.delays || others->effect.delays;
        summary->caps += others->effect.caps;
        summary->holds += others->effect.holds;
        summary->ends += others->effect.ends;
        summary->drains += (size_t)others->effect.drains;
    }
}
