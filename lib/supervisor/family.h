/* A protected rank is a family of three processes. The keeper is the one that the launcher started.
 * Its children are the worker, which runs the program, and a dormant snapshot of the worker, which
 * forks the next worker when one dies. Each worker is an incarnation, numbered from 0. */
#pragma once

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Memory that the family shares, and that a restart therefore does not roll back. */
typedef struct {
    /* Written by the keeper. The worker clears `attention` before it looks at the rest or at its
     * letters, so that asking costs it no system call. */
    atomic_bool attention;
    atomic_bool snapshot_wanted;
    atomic_bool released; /* every rank is in MPI_Finalize */
    atomic_uint incarnation;
    _Atomic uint64_t snapshots;
    _Atomic uint64_t most_calls; /* that a dead incarnation had entered */

    /* Written by the worker. */
    _Atomic pid_t worker;   /* 0 during a restart */
    _Atomic uint64_t event; /* the replay clock at the latest safe point */
    _Atomic uint64_t calls; /* that it has entered */
    _Atomic uint64_t events_replayed;
    _Atomic uint64_t snapshot_begun; /* a time */
    _Atomic uint64_t killed_at;      /* the time of an injected fault, or 0 */
    _Atomic uint64_t faults_passed;  /* see faults.h */
    atomic_bool explained;           /* the user knows why there are no snapshots */
    atomic_bool trimmed;             /* the log no longer reaches back to the start */
    atomic_bool finalized;           /* the keeper is to take leave of the launcher */
} family_page_t;

static inline void family_want_snapshot(family_page_t *page)
{
    page->snapshot_wanted = true;
    page->attention = true;
}

typedef struct {
    int rank, size;
    pid_t keeper;
    unsigned incarnation; /* of the worker that this process is, or was forked from */
    family_page_t *page;
    int keeper_socket, worker_socket; /* a pair that carries letters */
} family_t;

/* What the keeper tells a snapshot, as the value of FAMILY_SIGNAL. */
typedef enum { FAMILY_COMMITTED, FAMILY_RESTART } family_order_t;

#define FAMILY_SIGNAL SIGRTMAX
