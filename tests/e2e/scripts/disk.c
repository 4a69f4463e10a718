/* A disk that can lose power, for LD_PRELOAD. Each sync of a store's file keeps a copy of it in $DISK, so that
 * directory has what a power cut would leave: every file as of its last sync. With $SLOW_DISK, a sync takes 0.2 s. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static long checked(long result) {
    if (result < 0) {
        perror("disk");
        abort();
    }
    return result;
}

int fsync(int file) {
    char link[32], path[PATH_MAX] = {0}, block[1 << 16];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    checked(readlink(link, path, sizeof path - 1));
    const char *name = basename(path);
    if (strncmp(name, "store.db", strlen("store.db")) != 0) return 0;
    if (getenv("SLOW_DISK")) usleep(200000);

    /* The lock keeps an earlier copy from replacing a later one. */
    int disk = checked(open(getenv("DISK"), O_RDONLY | O_CLOEXEC));
    checked(flock(disk, LOCK_EX));
    int copy = checked(openat(disk, "draft", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
    /* Through the caller's descriptor, since closing another would drop SQLite's locks. */
    for (off_t at = 0, length; (length = checked(pread(file, block, sizeof block, at))) > 0; at += length) {
        if (write(copy, block, length) != length) checked(-1);
    }
    close(copy);
    checked(renameat(disk, "draft", disk, name));
    return close(disk);
}

int fdatasync(int file) { return fsync(file); }
