#include "lib/undo/mute.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/log/error.h"
#include "lib/supervisor/system.h"

typedef struct {
    int fd, original;
    int sink; /* kept open, so that no later file at `fd` can get its inode number */
} muted_t;

static struct {
    char *directory;
    muted_t *items;
    size_t count;
    pthread_mutex_t lock;
} mute = {.lock = PTHREAD_MUTEX_INITIALIZER};

void mute_open(const char *directory)
{
    mute.directory = log_format("%s", directory);
}

/* Not with O_TMPFILE, which network file systems lack. */
int mute_open_sink(void)
{
    char *path = log_format("%s/sink-XXXXXX", mute.directory);
    const int sink = system_must(mkostemp(path, O_CLOEXEC), "make a temporary file");

    (void) unlink(path);
    free(path);
    return sink;
}

static void forget(const muted_t *muted)
{
    (void) close(muted->original);
    (void) close(muted->sink);
}

static void remember(const muted_t *muted)
{
    size_t index = 0;

    (void) pthread_mutex_lock(&mute.lock);
    while (index < mute.count && mute.items[index].fd != muted->fd) {
        index++;
    }
    if (index < mute.count) {
        forget(&mute.items[index]);
    } else {
        mute.items = reprise_must_have(reallocarray(mute.items, ++mute.count, sizeof *muted));
    }
    mute.items[index] = *muted;
    (void) pthread_mutex_unlock(&mute.lock);
}

static void take_over(int fd, int replacement)
{
    (void) lseek(replacement, lseek(fd, 0, SEEK_CUR), SEEK_SET);
    system_replace_descriptor(fd, replacement);
}

void mute_descriptor(int fd)
{
    const muted_t muted = {fd, fcntl(fd, F_DUPFD_CLOEXEC, 0), mute_open_sink()};
    struct stat file;

    /* Programs write a heading to a file that they find empty. */
    if (0 == fstat(fd, &file)) {
        (void) !ftruncate(muted.sink, file.st_size);
    }
    take_over(fd, muted.sink);
    remember(&muted);
}

void mute_end(void)
{
    (void) pthread_mutex_lock(&mute.lock);
    while (mute.count > 0) {
        const muted_t *muted = &mute.items[--mute.count];
        struct stat status;
        struct stat sink;
        if (0 == fstat(muted->fd, &status) && 0 == fstat(muted->sink, &sink) &&
            system_is_same_file(&status, &sink)) {
            take_over(muted->fd, muted->original);
        }
        forget(muted);
    }
    (void) pthread_mutex_unlock(&mute.lock);
}
