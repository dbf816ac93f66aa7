/* Passive-target synchronization: locks and flushes. */
#pragma once

#include "ompi/mca/osc/pt2pt/window.h"

int pt2pt_lock(int type, int rank, int assertions, ompi_win_t *win);
int pt2pt_unlock(int rank, ompi_win_t *win);
int pt2pt_lock_all(int assertions, ompi_win_t *win);
int pt2pt_unlock_all(ompi_win_t *win);

int pt2pt_flush(int rank, ompi_win_t *win);
int pt2pt_flush_all(ompi_win_t *win);
int pt2pt_flush_local(int rank, ompi_win_t *win);
int pt2pt_flush_local_all(ompi_win_t *win);
int pt2pt_sync(ompi_win_t *win);

/* Adds a target to the lock_all epoch, on its first use. */
void pt2pt_lock_all_include(pt2pt_peer_t *peer);
