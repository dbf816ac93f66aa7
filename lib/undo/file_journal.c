#include "lib/undo/file_journal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/tree.h"

typedef enum { WAS_ABSENT, WAS_DIRECTORY, HAD_SIZE, HAD_CONTENT } state_t;

typedef struct {
    state_t state;
    mode_t mode;
    off_t size;
    char path[PATH_MAX];
} entry_t;

typedef struct {
    char text[PATH_MAX];
} name_t;

enum { COPY_STEP = 1 << 30 };

static name_t name_of(const file_journal_t *journal, uint64_t index, const char *suffix)
{
    name_t name;
    (void) snprintf(name.text, sizeof name.text, "%s/%" PRIu64 "%s", journal->directory, index,
                    suffix);
    return name;
}

static bool finish(int fd, bool succeeded)
{
    const int error = errno;
    (void) close(fd);
    errno = error;
    return succeeded;
}

static bool copy_bytes(int source, int target)
{
    ssize_t copied = 0;
    /* The first shares blocks where the file system can, and the second works everywhere. */
    while ((copied = copy_file_range(source, NULL, target, NULL, COPY_STEP, 0)) > 0) {
    }
    while (0 != copied && (copied = sendfile(target, source, NULL, COPY_STEP)) > 0) {
    }
    return 0 == copied;
}

static bool copy_file(const char *from, const char *to, mode_t mode)
{
    const int source = open(from, O_RDONLY | O_CLOEXEC);
    if (source < 0) {
        return false;
    }
    const int target = open(to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
    return finish(source, target >= 0 && finish(target, copy_bytes(source, target)));
}

bool file_journal_reset(file_journal_t *journal)
{
    (void) reprise_remove_tree(journal->directory);
    journal->count = journal->findings_passed = 0;
    return 0 == mkdir(journal->directory, 0700);
}

bool file_journal_add(file_journal_t *journal, const char *path, file_journal_depth_t depth)
{
    entry_t entry = {.state = WAS_ABSENT};
    struct stat status;

    if (JOURNAL_ABSENCE != depth && 0 == stat(path, &status)) {
        const state_t of_file = JOURNAL_CONTENT == depth ? HAD_CONTENT : HAD_SIZE;
        entry.state = S_ISDIR(status.st_mode) ? WAS_DIRECTORY : of_file;
        entry.mode = status.st_mode & ALLPERMS;
        entry.size = status.st_size;
    }
    (void) snprintf(entry.path, sizeof entry.path, "%s", path);

    const name_t copy = name_of(journal, journal->count, ".copy");
    const name_t draft = name_of(journal, journal->count, ".new");
    const name_t name = name_of(journal, journal->count++, "");
    if (HAD_CONTENT == entry.state && !copy_file(path, copy.text, 0600)) {
        return false;
    }
    const int fd = open(draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return fd >= 0 && finish(fd, write(fd, &entry, sizeof entry) == sizeof entry) &&
           0 == rename(draft.text, name.text);
}

static bool undo(const entry_t *entry, const char *copy)
{
    switch (entry->state) {
    case WAS_ABSENT:
        /* A directory may hold files of others by now, and then it stays. */
        (void) remove(entry->path);
        return true;
    case WAS_DIRECTORY:
        return 0 == mkdir(entry->path, entry->mode) || EEXIST == errno;
    case HAD_SIZE:
        return 0 == truncate(entry->path, entry->size);
    default:
        return copy_file(copy, entry->path, entry->mode);
    }
}

bool file_journal_roll_back(const file_journal_t *journal, bool (*spare)(const char *path))
{
    uint64_t index = 0;
    for (name_t name = name_of(journal, 0, ""); 0 == access(name.text, F_OK);) {
        name = name_of(journal, ++index, "");
    }

    while (index-- > 0) {
        const name_t name = name_of(journal, index, "");
        const name_t copy = name_of(journal, index, ".copy");
        const int fd = open(name.text, O_RDONLY | O_CLOEXEC);
        entry_t entry;

        if (fd < 0 || !finish(fd, read(fd, &entry, sizeof entry) == sizeof entry) ||
            (!spare(entry.path) && !undo(&entry, copy.text))) {
            return false;
        }
        if (index >= journal->count) {
            (void) unlink(name.text);
        }
    }
    return true;
}

static int open_findings(const file_journal_t *journal, int flags)
{
    name_t name;
    (void) snprintf(name.text, sizeof name.text, "%s/findings", journal->directory);
    return open(name.text, flags | O_CLOEXEC, 0600);
}

/* Findings are in the order of their calls, so one more or less does not shift the later ones. */
bool file_journal_recall(file_journal_t *journal, file_journal_finding_t *finding)
{
    const int fd = open_findings(journal, O_RDONLY);
    file_journal_finding_t noted;

    for (uint64_t index = journal->findings_passed;
         pread(fd, &noted, sizeof noted, index * sizeof noted) == sizeof noted &&
         noted.call <= finding->call;
         index++) {
        const bool is_match = noted.call == finding->call && noted.subject == finding->subject;
        if (is_match || noted.call < finding->call) {
            journal->findings_passed = index + 1;
        }
        if (is_match) {
            *finding = noted;
            return finish(fd, true);
        }
    }
    return finish(fd, false);
}

bool file_journal_note_finding(file_journal_t *journal, const file_journal_finding_t *finding)
{
    const int fd = open_findings(journal, O_WRONLY | O_CREAT);
    const off_t place = journal->findings_passed * sizeof *finding;

    if (fd < 0) {
        return false;
    }
    /* An earlier incarnation got further without it, and its findings must stay. */
    if (lseek(fd, 0, SEEK_END) >= place + (off_t) sizeof *finding) {
        return finish(fd, true);
    }
    journal->findings_passed++;
    return finish(fd, pwrite(fd, finding, sizeof *finding, place) == sizeof *finding);
}
