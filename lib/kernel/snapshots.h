/* This library's part in taking a snapshot, going back to it, and moving it to another host. */
#pragma once

#include "lib/kernel/state.h"

#pragma GCC visibility push(hidden)

/* snapshots.c has the functions of kernel_t for the split, snapshots and restarts. */

void snapshots_before_split(void);
void snapshots_after_split(void);
void snapshots_let_go(void);
void snapshots_spare_sockets(void);
void snapshots_prepare(unsigned checkpoint, bool is_saved);
void snapshots_resume(bool is_committed);
void snapshots_trim(void);
const char *snapshots_restart(void);
const char *snapshots_roll_back(void);
const char *snapshots_irreversible(unsigned checkpoint);
void snapshots_become_rank(void);
/* In a restored rank: puts a copy of `placeholder` at each of the runtime's numbers, and later
 * makes the spares that a restart needs. */
void snapshots_forget(int placeholder);
void snapshots_keep_descriptors(void);
/* Closes one of the runtime's descriptors. */
long snapshots_close(int fd);

/* moving.c has those for saving a rank and restoring it. */

void moving_note_written(int fd, dev_t device);
bool moving_sync_files(void);
void moving_prepare(unsigned checkpoint, bool is_saved);
const char *moving_loss(void);
kernel_mapping_t moving_classify(uintptr_t address);
const char *moving_arrive(int *kept, size_t count, bool is_forced);
void moving_settle(void);
const char *moving_rewind(const kernel_host_t *host, char **environment, int *kept);

/* carried.c */

/* These two return NULL, or a phrase for what the image will lack. */
const char *carried_save(void);
const char *carried_save_file(int spare);
void carried_discard(void);
bool carried_hold(uintptr_t address);
/* All numbers must be taken meanwhile. */
bool carried_restore(void);
uint64_t carried_stdin_read(void);
void carried_restore_stdin(int input);

#pragma GCC visibility pop
