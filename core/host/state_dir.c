/* Makes and locks the state folder. Two servers on one store would both launch each executor. */
#include "host/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/text.h"

/* Other users may enter the folder, since a tenant's executors work below it. So each file in it
 * has a strict mode of its own. */
bool state_dir_open(struct state_dir *dir, const char *path, struct error *error)
{
    if (strlen(path) >= sizeof dir->path)
        return fail(error, ERROR_TOO_LARGE, "state_dir is longer than %zu bytes",
                    sizeof dir->path - 1);
    text_copy(dir->path, sizeof dir->path, path);
    if (!file_make_folders(path, 0711, error))
        return false;

    /* A record lock, since a forked executor does not inherit one, and it ends with the process. */
    g_autofree char *file = g_build_filename(dir->path, "lock", NULL);
    dir->lock = open(file, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (dir->lock < 0)
        return fail(error, ERROR_UNAVAILABLE, "cannot write %s: %s; choose another state_dir", file,
                    strerror(errno));
    struct flock lock = {.l_type = F_WRLCK};
    if (fcntl(dir->lock, F_SETLK, &lock) == 0)
        return true;
    if ((errno != EAGAIN && errno != EACCES) || fcntl(dir->lock, F_GETLK, &lock) != 0)
        return fail(error, ERROR_UNAVAILABLE, "cannot lock %s: %s", file, strerror(errno));
    return fail(error, ERROR_CONFLICT,
                "another server (process %d) is using %s: stop it, or choose another state_dir",
                (int)lock.l_pid, dir->path);
}

void state_dir_close(struct state_dir *dir)
{
    if (dir->lock > 0)
        close(dir->lock);
}
