/* A disk that can lose power, for LD_PRELOAD. Each sync of a store's file keeps a copy of it in $DISK, so that
 * directory has what a power cut would leave: every file as of its last sync.
 *
 * A sync that would keep the text $DOOMED never ends, whichever process asks for it. If the store's background
 * syncer is not the one that asks, somebody waits for it, and the file $DISK/waiting.PID says so. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

static long checked(long result) {
    if (result < 0) {
        perror("disk");
        abort();
    }
    return result;
}

static void keep(int disk, const char *name, const char *content, long length) {
    int copy = checked(openat(disk, "draft", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
    if (write(copy, content, length) != length) checked(-1);
    close(copy);
    checked(renameat(disk, "draft", disk, name));
}

static void hang(int disk) {
    char thread[16], sign[32];
    checked(prctl(PR_GET_NAME, thread));
    snprintf(sign, sizeof sign, "waiting.%d", getpid());
    if (strcmp(thread, "store-syncer") != 0) keep(disk, sign, "", 0);
    close(disk);
    for (;;) pause();
}

int fsync(int file) {
    char link[32], path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    checked(readlink(link, path, sizeof path - 1));
    const char *name = basename(path), *doomed = getenv("DOOMED");
    if (strncmp(name, "store.db", strlen("store.db")) != 0) return 0;

    /* The lock keeps an earlier copy from replacing a later one. */
    int disk = checked(open(getenv("DISK"), O_RDONLY | O_CLOEXEC));
    checked(flock(disk, LOCK_EX));
    struct stat status;
    checked(fstat(file, &status));
    char *content = malloc(status.st_size);
    /* Through the caller's descriptor, since closing another would drop SQLite's locks. */
    long length = checked(pread(file, content, status.st_size, 0));
    if (memmem(content, length, doomed, strlen(doomed))) hang(disk);
    keep(disk, name, content, length);
    free(content);
    return close(disk);
}

int fdatasync(int file) { return fsync(file); }
