/* Rows of a SQLite store that Damper did not write, with checksums that fit. Each line of an input
 * is a table's name and its columns, with bars between them. It is loaded as a store that has
 * served, and then as a restored backup, which the load rewrites. That must load too. */
#include "base/os/log.h"
#include "base/text.h"
#include "host/internal.h"
#include "stored.h"
#include "stores/sqlite/database.h"

const int mutation_count = 500;

static struct database database;

static void execute(const GString *sql)
{
    struct error error;
    require_success(database_execute(&database, sql->str, &error), &error);
}

/* A column's affinity makes a number of a text that looks like one. */
static void append_insert(GString *sql, const struct database_table *table, struct bytes line)
{
    g_string_append_printf(sql, "REPLACE INTO %s (%s) VALUES (", table->name, table->columns);
    for (const char *column = table->columns; column; column = strchr(column + 1, ',')) {
        g_autofree char *text = bytes_to_text(bytes_take(&line, '|'));
        char *quoted = sqlite3_mprintf("%s%Q", column == table->columns ? "" : ", ", text);
        g_string_append(sql, quoted);
        sqlite3_free(quoted);
    }
    g_string_append(sql, ");");
}

static void fill(struct bytes input)
{
    g_autoptr(GString) sql = g_string_new("BEGIN;");
    for (const struct database_table *table = database_tables; table->name; table++) {
        if (text_equal(table->name, "instance")) /* no input need repeat it */
            continue;
        g_string_append_printf(sql, "DELETE FROM %s;", table->name);
        for (struct bytes rest = input; rest.size;) {
            struct bytes line = bytes_take(&rest, '\n');
            g_autofree char *name = bytes_to_text(bytes_take(&line, '|'));
            if (text_equal(name, table->name))
                append_insert(sql, table, line);
        }
        g_string_append_printf(sql, "UPDATE %s SET checksum = checksum(%s);", table->name,
                               table->columns);
    }
    g_string_append(sql, "COMMIT");
    execute(sql);
}

/* The host has only what the apps' history needs. */
static bool load(bool has_served, struct error *error)
{
    const struct settings settings = settings_defaults();
    char instance[INSTANCE_SIZE];
    g_autofree struct host *host = g_new0(struct host, 1);
    host->engine = engine_create(FUZZ_EPOCH_MS);
    REQUIRE(engine_configure(host->engine, &settings, error));
    event_log_start(&host->events, host);
    history_start(host);
    database.has_served = has_served;
    database.history = host_history_rows(host);
    database.launches = 0;
    bool ok = database_load(&database, host->engine, instance, error);
    if (ok) {
        history_restore(host);
        g_string_free(stored_describe(host->engine), true);
    }
    history_clear(&host->history);
    event_log_clear(&host->events);
    engine_destroy(host->engine);
    return ok;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error = {0};
    if (!database.handle) {
        log_configure(LOG_ERROR, LOG_TEXT);
        const struct scratch_path path = scratch_path(DATABASE_FILE);
        require_success(database_write_empty(path.text, "fuzz", &error) &&
                            database_open(&database, path.text, &error) &&
                            database_execute(&database,
                                             "PRAGMA locking_mode = EXCLUSIVE;"
                                             "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF",
                                             &error),
                        &error);
    }
    fill((struct bytes){(const char *)data, size});
    if (load(true, &error))
        require_success(load(false, &error) && load(true, &error), &error);
    else
        require_input_blamed(&error);
    return 0;
}
