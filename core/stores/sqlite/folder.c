/* The database's place in state_dir: whether it is there, what shows that it once was, and making a
 * new one. */
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/text.h"
#include "stores/sqlite/database.h"

/* Holds the store's instance, to outlive the database. */
#define INSTANCE_FILE "instance"

/* SQLite would take an empty file for a new database, and delete the log beside it. */
bool database_is_missing(const char *state_dir)
{
    g_autofree char *path = g_build_filename(state_dir, DATABASE_FILE, NULL);
    struct stat file;
    if (stat(path, &file) != 0)
        return errno == ENOENT;
    return file.st_size == 0;
}

const char *database_find_sign(const char *state_dir)
{
    static const char *const signs[] = {INSTANCE_FILE, DATABASE_FILE "-wal", "decisions.jsonl",
                                        DATABASE_FILE};
    struct stat file;
    for (size_t i = 0; i < G_N_ELEMENTS(signs); i++) {
        g_autofree char *path = g_build_filename(state_dir, signs[i], NULL);
        if (lstat(path, &file) == 0)
            return signs[i];
    }
    return NULL;
}

void database_recall_instance(const char *state_dir, char instance[INSTANCE_SIZE])
{
    struct error ignored;
    g_autofree char *path = g_build_filename(state_dir, INSTANCE_FILE, NULL);
    g_autofree char *noted = file_read_token(path, &ignored);
    if (text_is_dns_label(noted))
        g_strlcpy(instance, noted, INSTANCE_SIZE);
}

bool database_note_instance(const char *state_dir, const char *instance, struct error *error)
{
    char noted[INSTANCE_SIZE] = "";
    database_recall_instance(state_dir, noted);
    if (text_equal(noted, instance))
        return true;
    g_autofree char *path = g_build_filename(state_dir, INSTANCE_FILE, NULL);
    g_autofree char *line = g_strconcat(instance, "\n", NULL);
    return file_write(path, line, strlen(line), 0600, error);
}

/* The file gets its name only once it is whole, so a first start that is killed leaves nothing that
 * looks like a lost store. A lost store's log is moved aside, or SQLite would replay it. */
bool database_create(const char *state_dir, const char *instance, struct error *error)
{
    g_autofree char *path = g_build_filename(state_dir, DATABASE_FILE, NULL);
    g_autofree char *draft = g_strconcat(path, ".new", NULL);
    g_autofree char *log = g_strconcat(path, "-wal", NULL);
    g_autofree char *old_log = g_strconcat(log, ".old", NULL);
    unlink(draft);
    if (!database_write_empty(draft, instance, error))
        return false;
    if (rename(log, old_log) != 0 && errno != ENOENT)
        return fail(error, ERROR_UNAVAILABLE, "cannot rename %s: %s", log, strerror(errno));
    if (rename(draft, path) != 0)
        return fail(error, ERROR_UNAVAILABLE, "cannot rename %s: %s", draft, strerror(errno));
    return true;
}
