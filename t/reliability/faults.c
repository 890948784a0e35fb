/* Preloaded into the server, this makes syncs fail on demand, SQLite's too.
 * A test steers it through the file that FAULTS_FILE names, which both have mapped. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct faults {
    _Atomic int64_t syncs_fail, failed_syncs;
};

static struct faults *faults;

/* Declares `next`: the function of this name that the program would have called. */
#define FIND_NEXT(name)                                                                            \
    static __typeof__(name) *next;                                                                 \
    if (!next)                                                                                     \
    *(void **)&next = dlsym(RTLD_NEXT, #name)

__attribute__((constructor)) static void faults_map(void)
{
    const char *path = getenv("FAULTS_FILE");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *shared = mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED)
        abort();
    close(file);
    faults = shared;
}

static bool sync_fails(void)
{
    if (!faults || !faults->syncs_fail)
        return false;
    faults->failed_syncs++;
    errno = EIO;
    return true;
}

int fsync(int fd)
{
    FIND_NEXT(fsync);
    return sync_fails() ? -1 : next(fd);
}

int fdatasync(int fildes)
{
    FIND_NEXT(fdatasync);
    return sync_fails() ? -1 : next(fildes);
}
