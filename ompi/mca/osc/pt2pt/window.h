/* A window, and what it knows of each process that it has dealt with. */
#pragma once

#include "ompi_config.h"

#include "ompi/win/win.h"

#include "ompi/mca/common/reprise/compat_osc.h"
#include "ompi/mca/osc/pt2pt/core/catalog.h"
#include "ompi/mca/osc/pt2pt/core/epoch.h"
#include "ompi/mca/osc/pt2pt/core/lock.h"
#include "ompi/mca/osc/pt2pt/core/regions.h"
#include "ompi/mca/osc/pt2pt/core/wire.h"
#include "ompi/mca/osc/pt2pt/engine.h"

typedef struct pt2pt_window pt2pt_window_t;
typedef struct pt2pt_message pt2pt_message_t;
typedef struct pt2pt_sendreq pt2pt_sendreq_t;
typedef struct pt2pt_fetch pt2pt_fetch_t;

/* One process's part of a window. A dynamic window's is the whole address space. */
typedef struct {
    uint64_t size, unit;
} pt2pt_shape_t;

/* The last record of a batch, while more puts or accumulates of one number each may join it. */
typedef struct {
    const struct ompi_datatype_t *type; /* NULL if none may */
    const struct ompi_op_t *op;
    pt2pt_record_t *record;
    const char *end;
    uint64_t last_offset; /* that is inside the window */
} pt2pt_series_t;

/* This process as the origin of accesses to a peer. */
typedef struct {
    /* The open batch. There is one only while the peer may be accessed and nothing is pending. */
    char *next, *end; /* equal if there is none */
    pt2pt_series_t series;
    size_t reply_length;
    pt2pt_message_t *batch;

    uint16_t flags; /* for the next batch to carry */
    /* Sequence numbers: of the last batch, of the last that asked for a reply, and of the last
     * reply. */
    uint32_t sent, asked, acked;
    pt2pt_sendreq_t *pending; /* an operation that waits for credit */
    size_t transfers;         /* direct ones under way */
    size_t sending;           /* batches that the PML has not finished with */
    bool pushed;              /* the open batch goes when the next reply comes */
    bool rejected;            /* not yet reported to the program */

    struct {
        pt2pt_fetch_t *items;
        size_t first, end, capacity;
    } fetches; /* where the bytes of coming replies go */

    bool locks;       /* the epoch takes the peer's lock */
    pthread_t locker; /* the thread that called MPI_Win_lock */
    uint32_t opened;  /* `sent` when the latest passive epoch began */
    uint64_t base;    /* of the peer's window, or 0 until it has told us */
    reprise_list_t in_members, in_touched, in_overtaken, in_latest_locks;
    pt2pt_catalog_t catalog;
} pt2pt_origin_t;

/* This process as the target of a peer's accesses. */
typedef struct {
    reprise_list_t backlog; /* batches that cannot run yet */
    pt2pt_claim_t claim;
    bool exposed; /* by MPI_Win_post */

    size_t transfers;       /* direct ones under way */
    pt2pt_header_t ending;  /* of a batch that waits for them, or without flags */
    pt2pt_message_t *reply; /* to that batch */
    uint16_t news;          /* flags for the next reply */
    bool has_told_base;

    uintptr_t shift; /* of the regions that its latest access found */
    reprise_list_t in_early;
    pt2pt_layout_t *arriving;
    pt2pt_catalog_t catalog;
} pt2pt_target_t;

typedef struct {
    pt2pt_window_t *window;
    int rank;
    pt2pt_shape_t shape;
    pt2pt_origin_t origin;
    pt2pt_target_t target;
} pt2pt_peer_t;

/* A group's ranks in the window, kept because programs name the same group in every epoch. */
typedef struct {
    ompi_group_t *group;
    int *ranks;
} pt2pt_rank_map_t;

struct pt2pt_window {
    ompi_osc_base_module_t super;
    ompi_win_t *win;
    reprise_list_t in_windows;
    ompi_communicator_t *comm; /* private */
    int rank, size;
    pt2pt_peer_t **peers; /* each made on first use */

    uintptr_t base;
    pt2pt_shape_t shape;
    pt2pt_shape_t *shapes; /* NULL if all are alike */
    bool dynamic, allocated;
    pt2pt_regions_t regions;
    pt2pt_regions_t renamed; /* in a replay, those that other processes know by another address */

    /* Two receive buffers take turns, so that one can be restarted after a send, when this process
     * would only be waiting. */
    pt2pt_handle_t recv_handle; /* on the one that is filled next */
    pt2pt_header_t *recv_buffer;
    struct {
        ompi_request_t *request;
        pt2pt_header_t *recv_buffer;
        bool started;
    } standby;
    reprise_list_t set_aside;    /* messages that have stalled, and later ones of their senders */
    const reprise_pml_t *am_pml; /* NULL unless active messages may be used */
    size_t sending;              /* batches and replies that the PML has not finished with */
    size_t sending_batches;

    pt2pt_epoch_t epoch;
    reprise_list_t members; /* the targets of a start or lock epoch; of lock_all, those so far */
    reprise_list_t touched; /* targets that may have unfinished operations */

    uint16_t fences;
    uint32_t barrier;     /* the distances from which this fence's messages have come */
    reprise_list_t early; /* origins that are a fence ahead */
    size_t exposures;     /* origins yet to call MPI_Win_complete */
    pt2pt_rank_map_t started, posted;
    int own_posts_due; /* the starts that have named this process, less the posts that have */

    pt2pt_lock_t lock;
    bool lock_all_checks;
    reprise_list_t overtaken;    /* targets at which lock_all has overtaken */
    reprise_list_t latest_locks; /* the target of each thread's, which may not be held yet */
};

/* Collective. */
int pt2pt_window_create(ompi_win_t *win, void **base, size_t size, reprise_disp_unit_t unit,
                        ompi_communicator_t *comm, int flavor);

/* As reprise_rma_engine_t.comm_of. */
ompi_communicator_t *pt2pt_comm_of(const ompi_win_t *win);

pt2pt_peer_t *pt2pt_peer_new(pt2pt_window_t *window, int rank);

/* Drops all that came of past epochs. The channel is closed. */
void pt2pt_window_forget_peers(pt2pt_window_t *window);

static inline pt2pt_window_t *pt2pt_window_of(const ompi_win_t *win)
{
    return (pt2pt_window_t *) win->w_osc_module;
}

static inline pt2pt_peer_t *pt2pt_peer(pt2pt_window_t *window, int rank)
{
    return NULL != window->peers[rank] ? window->peers[rank] : pt2pt_peer_new(window, rank);
}

/* A peer's links are zero while it is not in their lists. */
static inline bool pt2pt_is_listed(const reprise_list_t *link)
{
    return NULL != link->next;
}

static inline void pt2pt_enlist(reprise_list_t *list, reprise_list_t *link)
{
    if (!pt2pt_is_listed(link)) {
        reprise_list_append(list, link);
    }
}

static inline void pt2pt_delist(reprise_list_t *link)
{
    if (pt2pt_is_listed(link)) {
        reprise_list_remove(link);
        link->next = NULL;
    }
}

#define PT2PT_PEER_OF(link, member) REPRISE_CONTAINER_OF(link, pt2pt_peer_t, member)
