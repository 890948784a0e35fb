/* The database's place in state_dir: whether it is there, what shows that it once was, and making a
 * new one. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/text.h"
#include "stores/sqlite/database.h"

/* Holds the store's instance, to outlive the database. */
#define INSTANCE_FILE "instance"

struct file_path {
    char text[PATH_MAX];
};

static struct file_path path_in(const char *state_dir, const char *name)
{
    struct file_path path;
    text_format(path.text, sizeof path.text, "%s/%s", state_dir, name);
    return path;
}

/* SQLite would take an empty file for a new database, and delete the log beside it. */
bool database_is_missing(const char *state_dir)
{
    struct stat file;
    if (stat(path_in(state_dir, DATABASE_FILE).text, &file) != 0)
        return errno == ENOENT;
    return file.st_size == 0;
}

const char *database_find_sign(const char *state_dir)
{
    static const char *const signs[] = {INSTANCE_FILE, DATABASE_FILE "-wal", "decisions.jsonl",
                                        DATABASE_FILE};
    struct stat file;
    for (size_t i = 0; i < G_N_ELEMENTS(signs); i++)
        if (lstat(path_in(state_dir, signs[i]).text, &file) == 0)
            return signs[i];
    return NULL;
}

void database_recall_instance(const char *state_dir, char instance[INSTANCE_SIZE])
{
    struct buffer text = {0};
    struct error ignored;
    if (OLD_file_read_token(path_in(state_dir, INSTANCE_FILE).text, &text, &ignored) &&
        text_is_dns_label(text.data))
        text_format(instance, INSTANCE_SIZE, "%s", text.data);
    buffer_clear(&text);
}

bool database_note_instance(const char *state_dir, const char *instance, struct error *error)
{
    char noted[INSTANCE_SIZE] = "", line[INSTANCE_SIZE + 1];
    database_recall_instance(state_dir, noted);
    if (text_equal(noted, instance))
        return true;
    text_format(line, sizeof line, "%s\n", instance);
    return file_write(path_in(state_dir, INSTANCE_FILE).text, line, strlen(line), 0600, error);
}

static bool move(const char *from, const char *to, struct error *error)
{
    return rename(from, to) == 0 || errno == ENOENT ||
           fail(error, ERROR_UNAVAILABLE, "cannot rename %s: %s", from, strerror(errno));
}

/* The file gets its name only once it is whole, so a first start that is killed leaves nothing that
 * looks like a lost store. The log of a lost one would be replayed into the new one. */
bool database_create(const char *state_dir, const char *instance, struct error *error)
{
    struct file_path draft = path_in(state_dir, DATABASE_FILE ".new");
    unlink(draft.text);
    return database_write_empty(draft.text, instance, error) &&
           move(path_in(state_dir, DATABASE_FILE "-wal").text,
                path_in(state_dir, DATABASE_FILE "-wal.old").text, error) &&
           move(draft.text, path_in(state_dir, DATABASE_FILE).text, error);
}
