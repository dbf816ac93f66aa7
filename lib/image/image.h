/* Writes a process to disk, and turns another process into it, as an ordinary user.
 * docs/image-format.md specifies the files.
 *
 * An image is memory and a place to jump to. What else the kernel knows of the process, image_save
 * notes on its own stack, and gives back when it returns in the restored process. So that code
 * comes from the image, and a later release needs to know only the format.
 *
 *   save.c      Decides what becomes of each mapping, and finds the pages that have changed.
 *   pack.c      Writes those to a new file, compressed while the disk is the slower.
 *   syncer.c    Keeps the disk busy meanwhile, and measures it.
 *   manifest.c  Lists the mappings, and where each page is, in this save's pack or an older one.
 *   check.c     Whether an image is whole, and can run on this host.
 *   restore.c   Builds the image's memory in a free range of addresses. Then a few instructions
 *               there unmap all else, move the mappings to their places, and jump.
 *   patches.c   Carries a debugger's breakpoints over into the image's code.
 *   state.c     What the kernel knows: the heap's end, signal actions, the thread's addresses.
 *   machine.h   All that depends on the processor.
 *
 * An image has no descriptors, working directory, timers, pending signals, CPU mask or parent-death
 * signal. A restored process has those of the process that restored it.
 *
 * Nothing here calls malloc, or makes a system call through libc. One process at a time may save to
 * a directory or prune it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    IMAGE_DAMAGED = 1, /* or missing. An earlier image may serve. */
    IMAGE_REFUSED      /* Something else is wrong, which the user must put right. */
} image_fault_t;

typedef struct {
    image_fault_t fault;
    char text[1024]; /* whole sentences for the user: the cause and the fix */
} image_error_t;

/* In bytes of memory. Another process may watch these, if they are in a shared mapping. */
typedef struct {
    _Atomic uint64_t done, total;
} image_progress_t;

/* ---- Saving ---- */

/* A mapping that is shared, or is of a file. */
typedef struct {
    uintptr_t start, end;
    const char *path; /* as in /proc/self/maps, without " (deleted)": /dev/zero, /memfd:NAME */
    bool is_shared;
    bool is_deleted;
} image_mapping_t;

typedef enum {
    /* Code, shared mappings of files, and mappings of over 64 MiB go by path. Others are copied, as
     * are read-only shared ones under /usr. Shared memory with no file is copied as shared. */
    IMAGE_USUAL,
    IMAGE_BLANK,       /* It comes back as private zeroes. */
    IMAGE_COPY,        /* It comes back as private memory. This suits the files of our own build. */
    IMAGE_COPY_SHARED, /* It comes back as shared memory with no file. */
    /* The file is mapped again, or copied if it has been deleted. Under a private mapping it must
     * have the same content. Under a shared one it need only exist, once image_restore is called.
     */
    IMAGE_BY_PATH
} image_treatment_t;

enum { IMAGE_MOST_LABEL = 4096 };

typedef struct {
    const char *directory; /* It is made if it is missing, but its parent is not. */
    uint64_t number; /* An image that has this number is replaced, once the new one is whole. */
    /* Pages that are as in this image are not written again. If it is unreadable, all are. */
    bool has_previous;
    uint64_t previous;
    const void *label; /* for image_read_label */
    size_t label_size;
    image_progress_t *progress; /* or NULL */
    /* NULL stands for IMAGE_USUAL. It must change no memory, and so not call malloc. */
    image_treatment_t (*treat)(const image_mapping_t *mapping, void *context);
    void *context;
} image_request_t;

typedef struct {
    void *address;
    size_t size;
} image_range_t;

typedef enum { IMAGE_FAILED, IMAGE_SAVED, IMAGE_RESTORED } image_outcome_t;

typedef struct {
    /* IMAGE_FAILED. What the save wrote has been removed. */
    image_error_t error;
    /* IMAGE_SAVED, in bytes: the memory that the image holds, and what this save put on disk. */
    uint64_t held, written;
    /* IMAGE_RESTORED. Unless its size is 0, this is a new mapping, for the caller to munmap. */
    image_range_t message;
} image_result_t;

/* Saves the calling process, and returns once the image is synced. It returns again in each process
 * that is restored from it. The process must have one thread, all signals blocked, and a table of
 * descriptors of its own. As in a fork, mappings marked MADV_DONTFORK are left out. */
image_outcome_t image_save(const image_request_t *request, image_result_t *result);

/* Deletes all that images with those numbers do not need, and what interrupted saves have left.
 * Files with other names than ours stay. With no numbers, the directory goes too if it is empty. */
bool image_prune(const char *directory, const uint64_t *kept, size_t count, image_error_t *error);

/* ---- Restoring ---- */

typedef struct {
    size_t size;
    _Alignas(max_align_t) unsigned char bytes[IMAGE_MOST_LABEL];
} image_label_t;

/* Reads no pages, and works on any host. */
bool image_read_label(const char *directory, uint64_t number, image_label_t *label,
                      image_error_t *error);

/* Whether the image could be restored on this host. It reads every page, and changes nothing.
 * `progress` may be NULL. */
bool image_check(const char *directory, uint64_t number, image_progress_t *progress,
                 image_error_t *error);

typedef struct {
    const char *directory;
    uint64_t number;
    image_progress_t *progress; /* or NULL */
    const void *message;        /* Any bytes, for image_save to return. */
    size_t message_size;
    bool spares_files; /* Shared mappings of files come back as private ones. */
} image_restore_t;

/* Turns the calling process, which must have one thread, into the saved one. Its id and all its
 * descriptors stay. This makes the checks of image_check as it goes. It returns only on failure,
 * and the caller is then as it was. */
void image_restore(const image_restore_t *restore, image_error_t *error);
