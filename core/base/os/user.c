/* Only the reentrant lookups are used, since allocators call them from their threads. */
#include "base/os/user.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include "base/text.h"

bool user_find(const char *name, struct user *user, struct error *error)
{
    struct passwd entry, *found = NULL;
    char strings[16384];
    if (name)
        getpwnam_r(name, &entry, strings, sizeof strings, &found);
    else
        getpwuid_r(geteuid(), &entry, strings, sizeof strings, &found);
    if (!found && name)
        return fail(error, ERROR_NOT_FOUND, "this machine has no user \"%s\"", name);
    if (!found) { /* in a container this process's own user may have no entry */
        *user = (struct user){.uid = geteuid(), .gid = getegid(), .home = "/"};
        text_format(user->name, sizeof user->name, "%u", (unsigned)user->uid);
        return true;
    }
    *user = (struct user){.uid = entry.pw_uid, .gid = entry.pw_gid};
    text_copy(user->name, sizeof user->name, entry.pw_name);
    text_copy(user->home, sizeof user->home, entry.pw_dir);
    user->is_other = user->uid != geteuid();
    if (!user->is_other)
        return true;
    if (geteuid() != 0)
        return fail(error, ERROR_FORBIDDEN, "Damper must run as root to act as \"%s\"", name);
    user->group_count = G_N_ELEMENTS(user->groups);
    if (getgrouplist(name, user->gid, user->groups, &user->group_count) < 0)
        return fail(error, ERROR_TOO_LARGE, "\"%s\" is in more than %zu groups", name,
                    G_N_ELEMENTS(user->groups));
    return true;
}

bool user_give(const struct user *user, const char *path, struct error *error)
{
    if (!user->is_other || lchown(path, user->uid, user->gid) == 0)
        return true;
    return fail(error, ERROR_UNAVAILABLE, "cannot give %s to %s: %s", path, user->name,
                strerror(errno));
}
