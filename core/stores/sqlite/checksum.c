/* Each row carries a checksum of its other columns, since SQLite's own check sees only whether its
 * pages fit together. The checksum is 64-bit FNV-1a, which any one changed byte alters. */
#include "base/text.h"
#include "stores/sqlite/database.h"

#define FNV_BASIS UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

const struct database_table database_tables[] = {
    {"instance", "name"},
    {"launches", "count"},
    {"registrations", "app, record"},
    {"apps", "app, record"},
    {"app_log", "app, record"},
    {"executors", "app, id, record"},
    {"facts", "name, value, updated_ms, expires_ms"},
    {"series", "key, record"},
    {"history", "app, part, record"},
    {"marks", "key, at_ms, cpu, memory, gpu, cost"},
    {0},
};

static uint64_t add_byte(uint64_t sum, unsigned char byte)
{
    return (sum ^ byte) * FNV_PRIME;
}

/* Lowest byte first on every machine, so that a backup opens on another. */
static uint64_t add_number(uint64_t sum, uint64_t number)
{
    for (int shift = 0; shift < 64; shift += 8)
        sum = add_byte(sum, (unsigned char)(number >> shift));
    return sum;
}

static uint64_t add_value(uint64_t sum, sqlite3_value *value)
{
    int type = sqlite3_value_type(value);
    sum = add_byte(sum, (unsigned char)type);
    if (type == SQLITE_INTEGER)
        return add_number(sum, (uint64_t)sqlite3_value_int64(value));
    if (type == SQLITE_FLOAT) {
        double real = sqlite3_value_double(value);
        uint64_t bits = 0;
        if (real != 0) /* SQLite reads -0 back as 0 */
            memcpy(&bits, &real, sizeof bits);
        return add_number(sum, bits);
    }
    const unsigned char *bytes = sqlite3_value_blob(value);
    int size = bytes ? sqlite3_value_bytes(value) : 0;
    for (int i = 0; i < size; i++)
        sum = add_byte(sum, bytes[i]);
    return add_number(sum, (uint64_t)size);
}

void database_checksum(sqlite3_context *context, int count, sqlite3_value **values)
{
    uint64_t sum = FNV_BASIS;
    for (int i = 0; i < count; i++)
        sum = add_value(sum, values[i]);
    sqlite3_result_int64(context, (sqlite3_int64)sum);
}

bool database_add_checksums(struct database *database, struct error *error)
{
    for (const struct database_table *table = database_tables; table->name; table++) {
        g_autofree char *sql = g_strdup_printf(
            "ALTER TABLE %s ADD checksum INTEGER; UPDATE %s SET checksum = checksum(%s)",
            table->name, table->name, table->columns);
        if (!database_execute(database, sql, error))
            return false;
    }
    return true;
}

bool database_verify_checksums(struct database *database, struct error *error)
{
    int result = SQLITE_DONE;
    for (const struct database_table *table = database_tables; result == SQLITE_DONE && table->name;
         table++) {
        const char *name = table->name, *columns = table->columns;
        sqlite3_stmt *query = NULL;
        g_autofree char *sql = g_strdup_printf(
            "SELECT %s FROM %s WHERE checksum IS NOT checksum(%s)", columns, name, columns);
        result = sqlite3_prepare_v2(database->handle, sql, -1, &query, NULL);
        if (result == SQLITE_OK)
            result = sqlite3_step(query);
        if (result == SQLITE_ROW)
            error_set(error, ERROR_INVALID, "a row of %.100s in the table %s fails its checksum",
                      text_or_empty((const char *)sqlite3_column_text(query, 0)), name);
        else if (result != SQLITE_DONE)
            database_fail(database, error);
        sqlite3_finalize(query);
    }
    return result == SQLITE_DONE;
}
