/* osc/pt2pt implements MPI's one-sided communication as messages over any PML. This header is the
 * place to start reading. It also declares what the files without a header of their own offer.
 *
 * A put, get or accumulate enters at operations.c and becomes a record in the open batch for its
 * target: directly if it is short (short.h), or part by part (long.c and sendreq.c). origin.c sends
 * the batch when it is full, or when a synchronization call of active.c or passive.c needs it
 * answered. At the other end, target.c holds the batch until its lock, post or fence allows it to
 * run, and apply.c performs the records and gathers what they read into a reply. core/wire.h has
 * the format of both.
 *
 * Only channel.c and inbox.c send and receive. When one of their requests completes, the RMA
 * progress engine (engine.h) acts on that in a step. A window's state follows from the program's
 * calls and the order of those steps alone, which is what lets the logger record and repeat it. */
#pragma once

#include "ompi/mca/osc/pt2pt/window.h"

/* component.c has the MCA parameters and the MPI_T counters. */

typedef struct {
    bool progress_thread;
    bool blocking_get;
    bool report;
} pt2pt_parameters_t;

typedef struct {
    reprise_counter_t windows;
    reprise_counter_t operations;
    reprise_counter_t messages;
    reprise_counter_t direct_transfers;
    reprise_counter_t layouts_sent;
    reprise_counter_t batches_served;
} pt2pt_counters_t;

extern pt2pt_parameters_t pt2pt_parameters;
extern pt2pt_counters_t pt2pt_counters;
/* The parameter if the user has set it, and otherwise what the program needs. */
extern bool pt2pt_gets_block;

/* coarrays.c recognizes OpenCoarrays. */

bool pt2pt_has_opencoarrays(void);

/* active.c has the active-target synchronization: fence, and post, start, complete and wait. */

int pt2pt_fence(int assertions, ompi_win_t *win);

int pt2pt_start(ompi_group_t *group, int assertions, ompi_win_t *win);
int pt2pt_complete(ompi_win_t *win);
int pt2pt_post(ompi_group_t *group, int assertions, ompi_win_t *win);
int pt2pt_wait(ompi_win_t *win);
int pt2pt_test(ompi_win_t *win, int *flag);

/* Collective. Returns once no message of the window is on its way to or from this process. */
void pt2pt_quiesce(pt2pt_window_t *window);

void pt2pt_rank_map_clear(pt2pt_rank_map_t *rank_map);

/* passive.c has the passive-target synchronization: locks and flushes. */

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

/* self.c completes atomics on the caller's own rank. */

/* Whether the peer is this process, and what is issued to it waits for a post that it has yet to
 * call. A wait for that would never end. */
static inline bool pt2pt_awaits_own_post(const pt2pt_peer_t *peer)
{
    return peer->window->own_posts_due > 0 && peer->rank == peer->window->rank;
}

/* Completes the atomic that was just issued to this process itself, after all that came before. */
void pt2pt_complete_own_atomic(pt2pt_peer_t *self);

/* target.c decides when each origin's batches run, and ends them. */

/* Runs the batch, whose `length` bytes of records follow the header, or keeps a copy for later. */
void pt2pt_target_take_batch(pt2pt_peer_t *peer, const pt2pt_header_t *batch, size_t length);

/* Runs what it now can of the origin's backlog. */
void pt2pt_target_resume(pt2pt_peer_t *peer);

/* Counts a fence as finished here, and runs what waited for that. */
void pt2pt_target_pass_fence(pt2pt_window_t *window);

void pt2pt_target_transfer_finished(pt2pt_peer_t *peer);
void pt2pt_target_destroy(pt2pt_peer_t *peer);

/* apply.c changes the target's memory. */

/* Applies a batch's records. What they read is added to the peer's reply. */
void pt2pt_apply(pt2pt_peer_t *peer, const char *records, size_t length);

/* pause.c pauses all windows for a checkpoint, as reprise_rma_engine_t describes. */

/* The caller is inside the engine. */
void pt2pt_pause_enlist(pt2pt_window_t *window);

bool pt2pt_is_idle(void);
void pt2pt_pause(void);
void pt2pt_resume(void);

/* As reprise_rma_engine_t.visit_peers. */
void pt2pt_visit_peers(reprise_rma_visitor_t *visit);

/* hints.c keeps a window's info keys. */

/* Has the window keep MPI's standard info keys, and MPI_Win_get_info report them. */
void pt2pt_hints_subscribe(ompi_win_t *win);

/* thread.c has the optional thread that serves origins while this process computes. */

/* Turns on Open MPI's locks. Must come before the PML is chosen. */
void pt2pt_thread_prepare(void);

/* Ends the job if the thread is wanted and cannot be had. */
int pt2pt_thread_check(const ompi_communicator_t *comm);

/* These do nothing unless the thread is wanted. */
void pt2pt_thread_start(void);
void pt2pt_thread_stop(void);

/* trace.c reports through osc_base_verbose. */

/* If the verbosity asks for it, has the window report each epoch that it opens or closes. */
void pt2pt_trace_window(pt2pt_window_t *window);
/* Prints a line about the window, if the verbosity asks for it. */
void pt2pt_trace(const pt2pt_window_t *window, const char *format, ...)
    __attribute__((cold, format(printf, 2, 3)));
