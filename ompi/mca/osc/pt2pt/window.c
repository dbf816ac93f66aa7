/* Making and freeing windows. */
#include "ompi/mca/osc/pt2pt/window.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "ompi/runtime/mpiruntime.h"

#include "lib/base/report.h"
#include "ompi/mca/osc/pt2pt/errors.h"
#include "ompi/mca/osc/pt2pt/inbox.h"
#include "ompi/mca/osc/pt2pt/operations.h"
#include "ompi/mca/osc/pt2pt/origin.h"
#include "ompi/mca/osc/pt2pt/osc_pt2pt.h"

pt2pt_peer_t *pt2pt_peer_new(pt2pt_window_t *window, int rank)
{
    pt2pt_peer_t *peer = reprise_must_have(calloc(1, sizeof *peer));
    peer->window = window;
    peer->rank = rank;
    peer->shape = NULL != window->shapes ? window->shapes[rank] : window->shape;
    reprise_list_init(&peer->target.backlog);
    window->peers[rank] = peer;
    return peer;
}

void pt2pt_window_forget_peers(pt2pt_window_t *window)
{
    for (int rank = 0; rank < window->size; rank++) {
        if (NULL != window->peers[rank]) {
            pt2pt_origin_destroy(window->peers[rank]);
            pt2pt_target_destroy(window->peers[rank]);
            free(window->peers[rank]);
            window->peers[rank] = NULL;
        }
    }
    reprise_list_init(&window->members);
    reprise_list_init(&window->touched);
    reprise_list_init(&window->early);
    reprise_list_init(&window->overtaken);
    reprise_list_init(&window->latest_locks);
    pt2pt_lock_init(&window->lock);
    window->fences = 0;
    window->barrier = 0;
}

static void destroy(pt2pt_window_t *window)
{
    pt2pt_window_forget_peers(window);
    if (NULL != window->comm) {
        ompi_comm_free(&window->comm);
    }
    if (window->allocated) {
        munmap((void *) window->base, window->shape.size);
    }
    pt2pt_rank_map_clear(&window->started);
    pt2pt_rank_map_clear(&window->posted);
    pt2pt_regions_clear(&window->regions);
    pt2pt_regions_clear(&window->renamed);
    free(window->shapes);
    free(window->peers);
    free(window);
}

static int free_window(ompi_win_t *win)
{
    pt2pt_window_t *window = pt2pt_window_of(win);

    pt2pt_trace(window, "free");
    /* MPI_Finalize frees what the program left, after its barrier and in no agreed order. */
    if (OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT == ompi_mpi_state) {
        pt2pt_engine_lock();
        pt2pt_inbox_close(window);
        pt2pt_delist(&window->in_windows);
        pt2pt_engine_unlock();
    } else {
        pt2pt_enter();
        if (!pt2pt_epoch_fence(&window->epoch, false, true)) {
            return pt2pt_leave(pt2pt_wrong_epoch(window));
        }
        pt2pt_quiesce(window);
        pt2pt_inbox_close(window);
        pt2pt_delist(&window->in_windows);
        pt2pt_leave(OMPI_SUCCESS);
    }

    pt2pt_engine_release();
    if (0 == window->sending) { /* otherwise the PML may yet call on it */
        destroy(window);
    }
    win->w_osc_module = NULL;
    return OMPI_SUCCESS;
}

static int attach(ompi_win_t *win, void *base, size_t size)
{
    pt2pt_window_t *window = pt2pt_window_of(win);
    if (!window->dynamic) {
        return MPI_ERR_RMA_FLAVOR;
    }
    pt2pt_require_host_memory(base);
    const reprise_logger_t *logger = reprise_parts.logger;
    const uintptr_t address = (uintptr_t) base;
    const uintptr_t name = NULL != logger ? logger->pin(address) : address;

    pt2pt_enter();
    const bool attached = pt2pt_regions_attach(&window->regions, name, address, size);
    if (attached && name != address) {
        pt2pt_regions_attach(&window->renamed, address, address, size);
    }
    return pt2pt_leave(attached ? OMPI_SUCCESS : MPI_ERR_RMA_ATTACH);
}

static int detach(ompi_win_t *win, const void *base)
{
    pt2pt_window_t *window = pt2pt_window_of(win);
    if (!window->dynamic) {
        return MPI_ERR_RMA_FLAVOR;
    }
    pt2pt_enter();
    pt2pt_regions_detach(&window->renamed, (uintptr_t) base);
    const bool detached = pt2pt_regions_detach(&window->regions, (uintptr_t) base);
    return pt2pt_leave(detached ? OMPI_SUCCESS : MPI_ERR_BASE);
}

static int query_shared(ompi_win_t *win, int rank, size_t *size, reprise_disp_unit_t *unit,
                        void *base)
{
    (void) win, (void) rank, (void) size, (void) unit, (void) base;
    return REPRISE_NOT_SHARED;
}

static const ompi_osc_base_module_t module = {
    .osc_win_shared_query = query_shared,
    .osc_win_attach = attach,
    .osc_win_detach = detach,
    .osc_free = free_window,

    .osc_put = pt2pt_put,
    .osc_get = pt2pt_get,
    .osc_accumulate = pt2pt_accumulate,
    .osc_compare_and_swap = pt2pt_compare_and_swap,
    .osc_fetch_and_op = pt2pt_fetch_and_op,
    .osc_get_accumulate = pt2pt_get_accumulate,
    .osc_rput = pt2pt_rput,
    .osc_rget = pt2pt_rget,
    .osc_raccumulate = pt2pt_raccumulate,
    .osc_rget_accumulate = pt2pt_rget_accumulate,

    .osc_fence = pt2pt_fence,
    .osc_start = pt2pt_start,
    .osc_complete = pt2pt_complete,
    .osc_post = pt2pt_post,
    .osc_wait = pt2pt_wait,
    .osc_test = pt2pt_test,

    .osc_lock = pt2pt_lock,
    .osc_unlock = pt2pt_unlock,
    .osc_lock_all = pt2pt_lock_all,
    .osc_unlock_all = pt2pt_unlock_all,
    .osc_sync = pt2pt_sync,
    .osc_flush = pt2pt_flush,
    .osc_flush_all = pt2pt_flush_all,
    .osc_flush_local = pt2pt_flush_local,
    .osc_flush_local_all = pt2pt_flush_local_all,
};

ompi_communicator_t *pt2pt_comm_of(const ompi_win_t *win)
{
    const bool is_ours = NULL != win->w_osc_module && free_window == win->w_osc_module->osc_free;
    return is_ours ? pt2pt_window_of(win)->comm : NULL;
}

static pt2pt_window_t *new_window(ompi_communicator_t *comm)
{
    pt2pt_window_t *window = reprise_must_have(calloc(1, sizeof *window));
    window->super = module;
    window->rank = ompi_comm_rank(comm);
    window->size = ompi_comm_size(comm);
    window->peers = reprise_must_have(calloc(window->size, sizeof(pt2pt_peer_t *)));
    pt2pt_window_forget_peers(window);
    return window;
}

static void claim_memory(bool is_claimed)
{
    if (NULL != reprise_parts.logger) {
        reprise_parts.logger->claim_memory(is_claimed);
    }
}

/* Zeroed, so that reading what nobody wrote gives the same in a replay. */
static bool allocate(pt2pt_window_t *window, void **base, size_t size)
{
    *base = NULL;
    if (0 != size) {
        claim_memory(true);
        void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        claim_memory(false);
        window->allocated = MAP_FAILED != memory;
        *base = window->allocated ? memory : NULL;
    }
    return 0 == size || window->allocated;
}

/* Origins check each access themselves, so they need every target's shape. */
static int share_shapes(pt2pt_window_t *window, bool has_memory)
{
    ompi_communicator_t *comm = window->comm;
    const pt2pt_shape_t mine = window->shape;
    /* The largest of the complements is the complement of the smallest. */
    uint64_t most[] = {mine.size, ~mine.size, mine.unit, ~mine.unit, !has_memory};

    const int status =
        comm->c_coll->coll_allreduce(MPI_IN_PLACE, most, sizeof most / sizeof *most, MPI_UINT64_T,
                                     MPI_MAX, comm, comm->c_coll->coll_allreduce_module);
    if (OMPI_SUCCESS != status || 0 != most[4]) {
        return OMPI_SUCCESS != status ? status : MPI_ERR_NO_MEM;
    }
    if (most[0] == ~most[1] && most[2] == ~most[3]) {
        return OMPI_SUCCESS;
    }
    window->shapes = reprise_must_have(calloc(window->size, sizeof mine));
    return comm->c_coll->coll_allgather(&mine, sizeof mine, MPI_BYTE, window->shapes, sizeof mine,
                                        MPI_BYTE, comm, comm->c_coll->coll_allgather_module);
}

int pt2pt_window_create(ompi_win_t *win, void **base, size_t size, reprise_disp_unit_t unit,
                        ompi_communicator_t *comm, int flavor)
{
    pt2pt_window_t *window = new_window(comm);
    const bool has_memory = MPI_WIN_FLAVOR_ALLOCATE != flavor || allocate(window, base, size);
    window->dynamic = MPI_WIN_FLAVOR_DYNAMIC == flavor;
    window->base = window->dynamic ? 0 : (uintptr_t) *base;
    window->shape = (pt2pt_shape_t){window->dynamic ? UINTPTR_MAX : size, (uint64_t) unit};

    /* Unlike a duplicate, this does not run the copy functions of the program's attributes. */
    ompi_communicator_t *private_comm = NULL;
    int status = ompi_comm_create(comm, comm->c_local_group, &private_comm);
    if (OMPI_SUCCESS == status) {
        window->comm = private_comm;
        status = share_shapes(window, has_memory);
    }
    if (OMPI_SUCCESS != status) {
        destroy(window);
        return status;
    }

    window->win = win;
    win->w_osc_module = &window->super;
    pt2pt_trace_window(window);
    if (NULL != reprise_parts.logger) {
        reprise_parts.logger->note_window(window->comm);
    }
    pt2pt_engine_retain();
    pt2pt_enter();
    pt2pt_counters.windows++;
    pt2pt_pause_enlist(window);
    pt2pt_inbox_open(window);
    return pt2pt_leave(OMPI_SUCCESS);
}
