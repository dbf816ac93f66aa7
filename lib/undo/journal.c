#include "lib/undo/journal.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "lib/base/times.h"

inode_t inode_at(int directory, const char *path, const struct stat *status)
{
    struct statx more = {0};

    if (!S_ISREG(status->st_mode)) {
        return (inode_t){0};
    }
    /* Some containers forbid statx. */
    (void) statx(directory, path, AT_EMPTY_PATH, STATX_BTIME, &more);
    const struct timespec birth = {more.stx_btime.tv_sec, more.stx_btime.tv_nsec};
    return (inode_t){status->st_ino,
                     0 == (more.stx_mask & STATX_BTIME) ? 0 : reprise_nanoseconds(birth)};
}

bool is_on_local_disk(int fd, const char *path)
{
    enum { ZFS_MAGIC = 0x2fc12fc1 };
    struct statfs system = {0};

    (void) ('\0' == *path ? fstatfs(fd, &system) : statfs(path, &system));
    switch (system.f_type) {
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case BTRFS_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
    case ZFS_MAGIC:
    case TMPFS_MAGIC:
    case OVERLAYFS_SUPER_MAGIC:
        return true;
    default:
        return false;
    }
}

static bool parse_interval(const char *name, undo_interval_t *interval)
{
    char *end = NULL;

    interval->checkpoint = (unsigned) strtoul(name, &end, 10);
    if (end == name || '-' != *end) {
        return false;
    }
    interval->program_checkpoint = (unsigned) strtoul(end + 1, &end, 10);
    return '\0' == *end;
}

size_t journal_list(const char *directory, undo_interval_t since, undo_interval_t **intervals)
{
    char *all = log_format(UNDO_DIRECTORY, directory);
    struct dirent **names = NULL;
    const int found = scandir(all, &names, NULL, versionsort);
    size_t count = 0;

    *intervals = log_must_have(calloc(found < 0 ? 1 : (size_t) found, sizeof **intervals));
    for (int i = 0; i < found; i++) {
        undo_interval_t one;
        if (parse_interval(names[i]->d_name, &one) && one.checkpoint >= since.checkpoint &&
            one.program_checkpoint >= since.program_checkpoint) {
            (*intervals)[count++] = one;
        }
        free(names[i]);
    }
    free((void *) names);
    free(all);
    return count;
}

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

bool entry_covers_block(const char *path, int64_t block)
{
    char *block_path = log_format("%s.%ld", path, block);
    entry_t entry;
    const bool is_covered =
        entry_read(path, &entry) &&
        (!S_ISREG(entry.mode) || block >= block_count(entry.size) || 0 == access(block_path, F_OK));

    free(block_path);
    return is_covered;
}
