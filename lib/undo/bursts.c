/* The job's next write to a file hides the time of someone else's edit. So after each pause a
 * worker notes the times that it finds, and check.c later asks whether any rank was at work then.
 * Changes that follow each other closely cost only readings of the clock.
 *
 * A server stamps a file when the data reaches it, and a look at the times would send that first.
 * So there a pause with unsent data tells nothing, and costs nothing. */
#include <fcntl.h>

#include "lib/base/times.h"
#include "lib/undo/worker.h"

enum { HISTORY_SIZE = 128 << 10 };

static bool is_in_burst(const undo_file_t *inode)
{
    return reprise_clock(CLOCK_REALTIME_COARSE) - inode->activity->burst.ended <= LOCAL_SLACK_NS;
}

static void add_to_history(const undo_file_t *inode)
{
    undo_journal_t *journal = inode->journal;

    add_to_sheets(journal, &journal->history, HISTORY_SIZE, inode->key)->burst =
        inode->activity->burst;
    close_sheets(journal->history->older);
    journal->history->older = NULL;
}

static void note_device(undo_file_t *inode, int fd, const char *path, dev_t device)
{
    undo_journal_t *journal = inode->journal;

    if (device != journal->device) {
        journal->device = device;
        journal->is_device_local = is_on_local_disk(fd, path);
    }
    inode->is_on_server = !journal->is_device_local;
}

static void begin_burst(const undo_file_t *inode, const struct stat *status)
{
    burst_t burst = {0};

    if (inode->is_unsent) {
        burst.found_modified = burst.found_touched = UNSEEN;
    } else if (status->st_size > 0) {
        burst.found_modified = reprise_nanoseconds(status->st_mtim);
        burst.found_touched = reprise_nanoseconds(status->st_ctim);
    }
    if (0 != inode->activity->burst.began) {
        add_to_history(inode);
    }
    burst.began = reprise_clock(CLOCK_REALTIME_COARSE);
    burst.ended = reprise_clock(CLOCK_REALTIME);
    inode->activity->burst = burst;
}

void undo_watch(undo_file_t *inode, int fd)
{
    if (is_in_burst(inode)) {
        return;
    }
    struct stat status = {0};
    if (!inode->is_unsent && 0 == fstat(fd, &status)) {
        note_device(inode, fd, "", status.st_dev);
    }
    begin_burst(inode, &status);
}

void undo_watch_name(undo_journal_t *journal, const char *path, const struct stat *status)
{
    undo_file_t *inode = keep_inode(journal, inode_at(AT_FDCWD, path, status));

    if (!is_in_burst(inode)) {
        note_device(inode, AT_FDCWD, path, status->st_dev);
        begin_burst(inode, status);
    }
}

void bursts_extend(undo_file_t *inode)
{
    inode->activity->burst.ended = reprise_clock(CLOCK_REALTIME);
    inode->is_unsent = inode->is_on_server;
}

/* After a pause, the time might be that of someone else's edit, or hide one. */
void undo_settle(undo_file_t *inode, int fd)
{
    struct stat status;

    if (inode->is_unsent && is_in_burst(inode) && 0 == fstat(fd, &status)) {
        inode->activity->burst.left_modified = reprise_nanoseconds(status.st_mtim);
        inode->activity->burst.ended = reprise_clock(CLOCK_REALTIME);
    }
    inode->is_unsent = false;
}
