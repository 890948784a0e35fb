/* The texts are kept outside the Lua state, so that a script can be run afresh with no I/O, and
 * with the very modules that it was first loaded with. */
#include "bindings/lua/modules.h"

#include <stdlib.h>

#include "base/os/file.h"
#include "base/text.h"
#include "base/text_table.h"

enum {
    MODULES_MAX = 64,
    MODULE_NAME_MAX = 128,
    MODULE_FILE_MAX = 4 << 20,
    ALL_FILES_MAX = 8 << 20
};

/* Its address is the registry's key for the source, while the script loads. */
static const char source_key;

static void free_text(void *text)
{
    g_string_free(text, true);
}

GHashTable *modules_create(void)
{
    return text_table_create(g_free, free_text);
}

/* ---- Reading ---- */

static bool is_module_name(const char *name)
{
    size_t length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-.");
    return length > 0 && length <= MODULE_NAME_MAX && !name[length] && name[0] != '.' &&
           name[length - 1] != '.' && !strstr(name, "..");
}

/* A link that stays inside is fine: Kubernetes mounts a ConfigMap's files that way. */
static bool is_inside(const char *real_path, const char *folder)
{
    g_autofree char *real_folder = realpath(folder, NULL);
    g_autofree char *prefix = g_build_filename(text_or_empty(real_folder), "/", NULL);
    return real_folder && g_str_has_prefix(real_path, prefix);
}

static size_t bytes_left(GHashTable *texts)
{
    size_t left = ALL_FILES_MAX;
    GHashTableIter all;
    g_hash_table_iter_init(&all, texts);
    for (void *text; g_hash_table_iter_next(&all, NULL, &text);)
        left -= ((const GString *)text)->len;
    return left;
}

static bool read_module(const struct module_source *source, const char *name, const char *file,
                        struct error *error)
{
    if (!source->beside)
        return fail(error, ERROR_INVALID, "it was not required when the policy first loaded");
    if (g_hash_table_size(source->texts) == MODULES_MAX)
        return fail(error, ERROR_INVALID, "a script may have %d modules: join some", MODULES_MAX);
    g_autofree char *folder = g_path_get_dirname(source->beside);
    g_autofree char *path = g_build_filename(folder, file, NULL);
    if (source->files && !names_contain(source->files, path))
        names_add(source->files, path);
    g_autofree char *real_path = realpath(path, NULL);
    if (real_path && !is_inside(real_path, folder))
        return fail(error, ERROR_INVALID, "%s is a link that leads out of %s: copy the file there",
                    file, folder);
    g_autoptr(GString) text = file_read_text(path, MODULE_FILE_MAX, error);
    if (!text && g_str_has_suffix(name, ".lua"))
        return fail(error, ERROR_INVALID, "leave out the \".lua\"");
    if (!text)
        return false;
    if (text->len > bytes_left(source->texts))
        return fail(error, ERROR_INVALID, "a script's modules may have %d MiB together",
                    ALL_FILES_MAX >> 20);
    g_hash_table_insert(source->texts, g_strdup(name), g_steal_pointer(&text));
    return true;
}

/* ---- require(name) ---- */

static void run_module(lua_State *lua, const struct module_source *source, const char *name)
{
    const char *file = lua_pushfstring(lua, "%s.lua", luaL_gsub(lua, name, ".", "/"));
    struct error error;
    if (!g_hash_table_contains(source->texts, name) && !read_module(source, name, file, &error))
        luaL_error(lua, "cannot require \"%s\": %s", name, error.message);
    const GString *text = g_hash_table_lookup(source->texts, name);
    sandbox_run_text(lua, file, text->str, text->len);
    if (lua_isnil(lua, -1))
        luaL_error(lua, "%s returned nothing: end it with `return` and its table", file);
}

/* The upvalues are what each module returned, and the set of those that have begun to run. */
static int require(lua_State *lua)
{
    const char *name = luaL_checkstring(lua, 1);
    if (!sandbox_to_name(lua, 1) || !is_module_name(name))
        return luaL_error(
            lua,
            "cannot require \"%s\": name a file in the config's folder, as \"groups\" "
            "for groups.lua or \"lib.rules\" for lib/rules.lua",
            name);
    if (lua_getfield(lua, lua_upvalueindex(1), name) != LUA_TNIL)
        return 1;
    lua_rawgetp(lua, LUA_REGISTRYINDEX, &source_key);
    const struct module_source *source = lua_touserdata(lua, -1);
    if (!source)
        return luaL_error(lua, "require reads a file: call it at the top, outside any function");
    if (lua_getfield(lua, lua_upvalueindex(2), name) != LUA_TNIL)
        return luaL_error(lua, "cannot require \"%s\": it has failed, or leads back to itself",
                          name);
    lua_pushboolean(lua, true);
    lua_setfield(lua, lua_upvalueindex(2), name);
    run_module(lua, source, name);
    lua_pushvalue(lua, -1);
    lua_setfield(lua, lua_upvalueindex(1), name);
    return 1;
}

void modules_open(lua_State *lua, const struct module_source *source)
{
    lua_pushlightuserdata(lua, (void *)source);
    lua_rawsetp(lua, LUA_REGISTRYINDEX, &source_key);
    lua_newtable(lua);
    lua_newtable(lua);
    lua_pushcclosure(lua, require, 2);
    lua_setglobal(lua, "require");
}

void modules_end_loading(lua_State *lua)
{
    lua_pushnil(lua);
    lua_rawsetp(lua, LUA_REGISTRYINDEX, &source_key);
}
