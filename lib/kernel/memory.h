/* The program's memory: its heap, its mappings, and what it shares with other ranks. */
#pragma once

#include "lib/kernel/state.h"

#pragma GCC visibility push(hidden)

/* maps.c */

typedef struct {
    uintptr_t start;
    size_t size;
    int protection;
    bool is_shared;
    uint64_t device, inode, offset;
    char *path; /* lasts only for the visit */
} maps_line_t;

void maps_visit(void (*visit)(maps_line_t line, void *context), void *context);

/* mappings.c */

long mappings_map_anonymous(call_t *call);
long mappings_map_file(call_t *call);
long mappings_remap(call_t *call);

/* regions.c */

#define SHARED_FILE "a shared mapping of a file that is open for writing"

void regions_add_anonymous(uintptr_t start, size_t length);
void regions_add_read_file(uintptr_t start, size_t length, const char *path, int64_t modified);
/* The path is empty if the file has no name. */
void regions_add_written_file(uintptr_t start, size_t length, const char *path);
/* These two take the lock. */
void regions_move(uintptr_t old, size_t old_length, uintptr_t start, size_t length);
void regions_forget(uintptr_t start, size_t length);
/* A phrase for a mapping that others may change, or NULL. */
const char *regions_unlogged(void);
/* A phrase for one that an image cannot hold, or NULL. */
const char *regions_loss(void);
bool regions_hold(uintptr_t address);
void regions_finish(void);
void regions_note_fork(void);
void regions_note_lasting(const char *phrase);
/* Memory that other ranks share, and the phrase for it; or NULL if the program does not see it. */
void regions_add_segment(uintptr_t start, size_t length, const char *phrase);
void regions_remove_segment(uintptr_t start);
/* Whether the address is in such memory, or in a shared mapping of a file that may be written. */
bool regions_is_writable_file(uintptr_t address);
void regions_begin_interval(void);
void regions_save(void);
void regions_discard(void);
void regions_restore(void);

/* heap.c and side_heap.c */

/* Whether the program's heap is libc's, and so holds nothing of the runtime's. */
bool heap_is_split(void);
void heap_start(void);
bool side_heap_holds(const void *block);
void *side_heap_allocate(size_t size, size_t alignment);
size_t side_heap_size(const void *block);
void side_heap_free(void *block);
void side_heap_start(void);

/* segments.c */

void segments_add_window(void *address);
/* Exactly one of the next three follows each `save`, in the same worker or in a new one. */
void segments_save(unsigned checkpoint, bool is_saved);
void segments_discard(void);
void segments_restart(void);
/* Returns NULL, or a phrase that begins with "cannot". The files must have gone back. */
const char *segments_roll_back(unsigned checkpoint);
void segments_begin_interval(unsigned checkpoint);
/* For a snapshot that is saved. The first two are as in kernel_t. */
const char *segments_loss(void);
const char *segments_host(void);
bool segments_hold(uintptr_t address);
/* As kernel_t.share_again. */
void segments_share_again(void (*await_all)(void *context), void *context);

/* system_v.c */

/* These two go round a call that cannot be logged. A rollback can take it back if both say so. */
bool system_v_is_reversible(const call_t *call);
bool system_v_note(const call_t *call, long result);
/* These two go round a snapshot. */
void system_v_hold(void);
void system_v_let_go(void);
void system_v_begin_interval(unsigned checkpoint);
void system_v_roll_back(unsigned checkpoint);
void system_v_arrive(void);

#pragma GCC visibility pop
