#include "lib/undo/writers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "lib/log/error.h"
#include "lib/supervisor/system.h"

/* A note is a symbolic link, which is made with its content in one step, on NFS too. */
static struct {
    char *directory;
    char rank[16];
    uint64_t job;
} writers;

static char *note_about(const char *path, const char *topic)
{
    return log_format("%s/%016" PRIx64 ".%s", writers.directory,
                      (uint64_t) XXH64(path, strlen(path), writers.job), topic);
}

void writers_open(const char *directory, int rank, uint64_t job)
{
    writers.directory = log_format("%s", directory);
    (void) snprintf(writers.rank, sizeof writers.rank, "%d", rank);
    writers.job = job;
}

void writers_add_self(const char *path)
{
    char first[sizeof writers.rank] = "";
    char *note = note_about(path, "first");

    if (0 != symlink(writers.rank, note) && readlink(note, first, sizeof first - 1) > 0 &&
        0 != strcmp(first, writers.rank)) {
        writers_add_all(path);
    }
    free(note);
}

static void add_note(const char *path, const char *topic)
{
    char *note = note_about(path, topic);
    if (0 != symlink(writers.rank, note) && EEXIST != errno) {
        reprise_fatal("cannot write %s: %s. Make room there, or choose another directory with -d.",
                      note, strerror(errno));
    }
    free(note);
}

static bool has_note(const char *path, const char *topic)
{
    struct stat status;
    char *note = note_about(path, topic);
    const bool noted = 0 == lstat(note, &status);
    free(note);
    return noted;
}

void writers_add_all(const char *path)
{
    add_note(path, "several");
}

bool writers_are_any(const char *path)
{
    return has_note(path, "first");
}

bool writers_are_several(const char *path)
{
    return has_note(path, "several");
}

void writers_note_reading_back(const char *path)
{
    add_note(path, writers.rank);
}

bool writers_self_reads(const char *path)
{
    return has_note(path, writers.rank);
}
