/* The program's files: their old state, their locks, and what stands for them in a replay. */
#pragma once

#include <stdio.h>

#include "lib/kernel/descriptors.h"
#include "lib/kernel/logging.h"

#pragma GCC visibility push(hidden)

/* As call_follows_link, for the path at `index`. */
static inline bool call_follows_link_at(const call_t *call, int index)
{
    if (SYS_linkat == call->number) {
        return 1 == index && 0 != (call->arguments[4] & AT_SYMLINK_FOLLOW);
    }
    if (SYS_openat == call->number && 0 == (call->arguments[2] & O_CREAT)) {
        return 0 == (call->arguments[2] & O_NOFOLLOW);
    }
    return call_follows_link(call);
}

static inline bool call_links(const call_t *call)
{
    return OLD_link == call->number || SYS_linkat == call->number;
}

static inline bool call_unlinks(const call_t *call)
{
    return OLD_unlink == call->number || SYS_unlinkat == call->number;
}

static inline bool call_exchanges(const call_t *call)
{
    return SYS_renameat2 == call->number && 0 != (call->arguments[4] & RENAME_EXCHANGE);
}

/* Whether the call gives that name to something, other than by opening it. */
static inline bool call_makes_name(const call_t *call, int index)
{
    switch (call->number) {
    // clang-format off
    case OLD_mkdir: case SYS_mkdirat: case OLD_mknod: case SYS_mknodat:
    case OLD_symlink: case SYS_symlinkat:
        // clang-format on
        return true;
    default:
        return (call_links(call) || call_renames(call)) && !call_exchanges(call) &&
               index != call_find(call, ARG_CHANGED_PATH);
    }
}

/* Whether it moves, links or alters whatever has that name, even a link. */
static inline bool call_takes_name(const call_t *call, int index)
{
    return !call_follows_link_at(call, index) && !call_makes_name(call, index) &&
           !call_unlinks(call) && OLD_rmdir != call->number && SYS_openat != call->number;
}

/* changes.c */

typedef struct {
    undo_file_t *files[2]; /* one for each path, or else the file by its name and by its inode */
    unsigned interval;
} change_t;

void changes_begin_interval(unsigned checkpoint, bool is_saved);
void changes_note_program_checkpoint(unsigned number);
unsigned changes_interval(void);
/* In a rank that is restored for a replay: lets go of the journals without touching them. */
void changes_stop(void);
/* These two go round each new call. */
change_t changes_begin(const call_t *call);
void changes_end(const call_t *call, change_t change, long result);
void changes_note_mapping(const char *path, int64_t offset, int64_t length);
void changes_note_irreversible(const char *phrase);

/* file_locks.c */

void file_locks_note(const call_t *call);
/* Whether the program has ever locked a file. */
bool file_locks_are_used(void);
/* Runs work that opens and closes the program's files, which would drop its POSIX locks on them. */
void file_locks_spare(void (*work)(void *), void *argument);
/* The locks that the descriptor holds, as text that the caller frees; or NULL. */
char *file_locks_list(int fd);
void file_locks_release(int fd);
void file_locks_take(int fd, const char *list);

/* open_files.c */

void open_files_save(void);
/* Keeps what was saved last, or what was saved before that. */
void open_files_settle(bool is_committed);
const char *open_files_restore(void);
/* If the file had no name at the snapshot, the descriptor that holds it open; or else -1. */
int open_files_spare_of(const descriptor_t *descriptor);
/* For an image. Returns NULL, or a phrase for what it will lack. */
const char *open_files_copy_nameless(void);
/* For an image too, so that a replay has the start of each output, or can check it. */
void open_files_take_digests(void);
/* Of the program's descriptors, a restored rank has only those of carried.c. */
void open_files_arrive(void);
/* So that a later launch can check the files before it changes any. */
void open_files_list(unsigned checkpoint);
/* The same check once they have gone back, as the list is not synced. NULL, or a cause and its fix.
 */
const char *open_files_find_shortened(void);
/* In a rank that is restored for a replay: its working directory at the snapshot, or NULL; and a
 * stand-in for each of the program's descriptors. */
const char *open_files_directory(void);
void open_files_stand_in(void);

/* routes.c: where a call's paths led. */

/* Those of a directory that is opened are needed too, but that shows only afterwards. */
static inline bool routes_are_needed(const call_t *call)
{
    return (call_changes_files(call) && !call_writes(call)) || SYS_chdir == call->number;
}

/* These three give the call its routes: from the files as they are, from the dead incarnation that
 * made it, or from its record. They hold until the next call has got its own. */
void routes_find(call_t *call);
void routes_recall(call_t *call);
void routes_answer(call_t *call, const kernel_record_t *record);
size_t routes_size(const char *routes);
/* Where the path or descriptor at `index` led, or NULL if that was through no link. */
const char *routes_path(const call_t *call, int index);
/* If the call took a link as it was, that link's target; or else NULL. */
const char *routes_target(const call_t *call, int index);

/* listings.c: the directories that a replay is reading. */

bool listings_are_read_by(const call_t *call);
/* The log has given the call that many bytes of entries. */
void listings_note(const call_t *call, size_t size);
/* Makes such a call, which the log lacks. */
long listings_read(call_t *call);
/* Ends the descriptor's listing, if the call has moved its offset or closed it. */
void listings_end(const call_t *call, long result);
/* Where the real descriptor must be, for a call that the log lacks. */
int64_t listings_offset(const descriptor_t *descriptor);
/* The directory was being read from `offset` when the replay's checkpoint was taken. */
void listings_resume(const descriptor_t *descriptor, int64_t offset);

/* originals.c: what a file held when the recorded run came to change it. */

enum { UNKNOWN_SIZE = -1 };

typedef struct {
    int64_t size;
    uint64_t identity; /* 0 if the log has no more than the size */
    kernel_original_t facts;
    char *bytes;           /* or NULL */
    bool is_there;         /* Today's file is known to begin with it. */
    bool is_appended_to;   /* by the call */
    const char *next_path; /* that the call gives the file, or NULL */
} original_t;

/* The same under each of a file's names. An empty path stands for the descriptor itself. */
uint64_t originals_identify(int directory, const char *path, const struct stat *status);
/* These two go round each new call that changes a file. */
uint64_t originals_before(const call_t *call);
void originals_after(const call_t *call, uint64_t identity, long result);
/* Logs that the job may have changed files until now. */
void originals_note_time(void);
/* In a rank that is restored for a replay. */
void originals_rewind(void);
/* The replay has jumped to one of the program's own checkpoints. */
void originals_skip(void);
/* That of a logged call. The caller frees its `bytes`. */
original_t originals_read(const logged_t *logged);
/* A descriptor of a file that an output may begin with, or -1 if there is none. */
int originals_open(const original_t *original, const char *path);
/* Its size without what the other ranks of a replay have yet to append again. */
int64_t originals_size_before_appends(const original_t *original);

/* overlay.c and overlay_calls.c: the files as a replay has changed them, laid over the real ones.
 */

#define OVERLAY_VARIABLE "REPRISE_OVERLAY"

/* `directory` is the program's working directory, or NULL for that of the process. */
void overlay_start(const char *outputs, const char *directory);
bool overlay_has_outputs(void);
/* The path at `index`, or its route, as an absolute one. The caller frees it. */
char *overlay_path(const call_t *call, int index);
void overlay_change_directory(const call_t *call, bool is_logged);
/* Makes a call on the overlay. */
long overlay_make(call_t *call);
/* The same for a call that the log has answered, and that the files of today must not thwart. */
long overlay_mirror(call_t *call, const original_t *original);
/* Puts the file in place of its stand-in. */
void overlay_materialize(int fd);
/* The replay has jumped over logged calls, so its outputs so far may lack changes. */
void overlay_skip(void);
/* Has the commands that this process starts confined too. */
void overlay_confine_children(void);
void overlay_finish(void);

/* inputs.c */

enum { SMALLEST_INPUT = 256 << 10 };

bool inputs_is_large(int64_t size, int64_t modified);
void inputs_note_copied(size_t size);
/* Logs which file the descriptor is, or answers that. */
bool inputs_identify(int fd, kernel_identity_t *identity);
void inputs_open(int fd);
/* False for a call that is logged as usual. */
bool inputs_call(call_t *call, long *result);
/* A real descriptor for the file. */
int inputs_source(int fd);
/* Closes those that are not the program's own, which no snapshot may rely on. */
void inputs_close_sources(void);
/* Sets the real offsets, before a child or a copy shares them. */
void inputs_share(void);

/* preserved.c: a recording's copies of the large files that the job changes. */

/* Asks for a copy before the file changes. It will be found by that name and time. */
void preserved_note(const struct stat *status, const char *name, int64_t modified);
/* Copies any rank's input into the log if the call may change it. */
void preserved_before(const call_t *call);
/* The same before the file is mapped for writing. */
void preserved_before_mapping(int fd);
/* The log's directory is now this job's. */
void preserved_attach(void);
/* A descriptor for the copy, or -1. */
int preserved_open(const char *name, int64_t modified);

#pragma GCC visibility pop
