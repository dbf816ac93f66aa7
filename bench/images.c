/* images MIB random|numbers: saves a process with that much memory to ./store, changes 1% of its
 * pages, saves it again, and restores it. Prints the seconds and the bytes of each save, and the
 * seconds of a check from the disk and of the restore after it. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "lib/image/image.h"
#include "lib/process/fork.h"
#include "test/random.h"

#define STORE "store"

enum { PAGE = 4096, PAGE_WORDS = PAGE / sizeof(uint64_t) };

static double now(void)
{
    struct timespec time;
    (void) clock_gettime(CLOCK_MONOTONIC, &time);
    return (double) time.tv_sec + 1e-9 * (double) time.tv_nsec;
}

static _Noreturn void fail(const char *text)
{
    (void) dprintf(STDERR_FILENO, "images: %s\n", text);
    _exit(1);
}

/* Numbers are half doubles that do not compress, and half the indices of a sparse matrix. */
static void fill(uint64_t *words, size_t count, bool is_random)
{
    uint64_t seed = 1;

    for (size_t i = 0; i < count; i++) {
        const bool is_index = !is_random && i > count / 2;
        words[i] = is_index ? i / 8 + (uint64_t) random_below(&seed, 3) : random_next(&seed);
    }
}

static void save(uint64_t number)
{
    const image_request_t request = {
        .directory = STORE, .number = number, .has_previous = number > 0, .previous = number - 1};
    const double begun = now();
    const pid_t writer = process_fork();
    image_result_t result;
    int status = 1;

    if (0 != writer) {
        if (writer != waitpid(writer, &status, 0) || 0 != status) {
            fail("the writer failed");
        }
        return;
    }
    switch (image_save(&request, &result)) {
    case IMAGE_FAILED:
        fail(result.error.text);
    case IMAGE_SAVED:
        (void) dprintf(STDOUT_FILENO, "%f %lu ", now() - begun, result.written);
        break;
    case IMAGE_RESTORED:
        (void) dprintf(STDOUT_FILENO, "%f\n", now() - *(double *) result.message.address);
    }
    _exit(0);
}

static void drop_from_cache(void)
{
    DIR *store = opendir(STORE);

    for (const struct dirent *entry; NULL != store && NULL != (entry = readdir(store));) {
        const int file = openat(dirfd(store), entry->d_name, O_RDONLY);
        (void) posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
        (void) close(file);
    }
}

int main(int count, char **arguments)
{
    const size_t size = count > 2 ? strtoul(arguments[1], NULL, 10) << 20 : 0;
    uint64_t *words = 0 == size ? NULL : calloc(size, 1);
    uint64_t seed = 2;
    image_error_t error;
    sigset_t all;

    if (NULL == words) {
        fail("usage: images MIB random|numbers");
    }
    (void) sigfillset(&all);
    (void) sigprocmask(SIG_SETMASK, &all, NULL);
    fill(words, size / sizeof *words, 0 == strcmp(arguments[2], "random"));
    save(0);
    for (size_t page = 0; page + 100 <= size / PAGE; page += 100) {
        ((volatile uint64_t *) words)[(page + (size_t) random_below(&seed, 100)) * PAGE_WORDS]++;
    }
    save(1);
    free(words);

    drop_from_cache();
    double begun = now();
    if (image_check(STORE, 1, NULL, &error)) {
        (void) dprintf(STDOUT_FILENO, "%f ", now() - begun);
        begun = now();
        image_restore(&(image_restore_t){STORE, 1, .message = &begun, .message_size = sizeof begun},
                      &error);
    }
    fail(error.text);
}
