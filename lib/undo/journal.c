#include "lib/undo/journal.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

bool entry_read(const char *path, entry_t *entry)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0) {
        return false;
    }
    const ssize_t length = read(fd, entry, sizeof *entry);
    (void) close(fd);
    return length > (ssize_t) offsetof(entry_t, texts);
}

bool journal_copy(int from, int64_t from_offset, int to, int64_t to_offset, int64_t length)
{
    ssize_t part = from < 0 || lseek(to, to_offset, SEEK_SET) < 0 ? -1 : 1;

    for (off_t offset = from_offset; length > 0 && part > 0; length -= part) {
        part = sendfile(to, from, &offset, (size_t) (length < INT_MAX ? length : INT_MAX));
    }
    return part >= 0;
}
