/* A lock on another process is asked for by the first batch of the epoch and given up by the last,
 * which may be the same one. */
#include "ompi/mca/osc/pt2pt/osc_pt2pt.h"

#include <stdatomic.h>

#include "ompi/mca/osc/pt2pt/channel.h"
#include "ompi/mca/osc/pt2pt/completion.h"
#include "ompi/mca/osc/pt2pt/errors.h"
#include "ompi/mca/osc/pt2pt/origin.h"

/* `lock` is one of the lock flags, or 0 under MPI_MODE_NOCHECK. */
static void include(pt2pt_peer_t *peer, unsigned lock)
{
    pt2pt_enlist(&peer->window->members, &peer->origin.in_members);
    peer->origin.locks = 0 != lock;
    peer->origin.opened = peer->origin.sent;
    peer->origin.flags = (uint16_t) lock;
}

void pt2pt_lock_all_include(pt2pt_peer_t *peer)
{
    include(peer, peer->window->lock_all_checks ? PT2PT_LOCK_OVERTAKING : 0);
}

static bool is_member(const pt2pt_window_t *window, int rank)
{
    return rank >= 0 && rank < window->size && NULL != window->peers[rank] &&
           pt2pt_is_listed(&window->peers[rank]->origin.in_members);
}

/* Takes the peer out of the epoch, and returns the sequence number to wait for. If the unlock
 * carries nothing else, that is the previous batch's, since nothing depends on the unlock's reply.
 */
static uint32_t release(pt2pt_peer_t *peer)
{
    pt2pt_origin_t *origin = &peer->origin;
    pt2pt_wait_until(pt2pt_origin_has_none_pending, peer);

    const uint32_t before = origin->sent;
    const bool bare = NULL == origin->batch && 0 == origin->flags && origin->asked == before;
    const uint32_t seq = pt2pt_origin_ask(peer, origin->locks ? PT2PT_UNLOCK : 0);
    pt2pt_delist(&origin->in_members);
    pt2pt_delist(&origin->in_touched);
    return bare ? before : seq;
}

/* A call that finds nothing to wait for still serves others: the program may be spinning on it. */
static int await_or_poll(pt2pt_peer_t *peer, uint32_t seq)
{
    if (pt2pt_origin_has_reached(&peer->origin, seq)) {
        pt2pt_poll();
    }
    pt2pt_await((pt2pt_target_seq_t){peer, seq});
    return pt2pt_take_status(peer);
}

/* Programs avoid deadlock by the order in which they take locks, so a thread's earlier lock must be
 * held before its next is asked for. */
static void secure_latest_lock(pt2pt_window_t *window)
{
    REPRISE_LIST_FOREACH (link, &window->latest_locks) {
        pt2pt_peer_t *peer = PT2PT_PEER_OF(link, origin.in_latest_locks);
        if (pthread_equal(peer->origin.locker, pthread_self())) {
            pt2pt_delist(link);
            pt2pt_await_all_of(peer);
            return;
        }
    }
}

int pt2pt_lock(int type, int rank, int assertions, ompi_win_t *win)
{
    pt2pt_window_t *window = pt2pt_window_of(win);
    if (MPI_PROC_NULL == rank) {
        return OMPI_SUCCESS;
    }

    pt2pt_enter();
    if (is_member(window, rank) || !pt2pt_epoch_open(&window->epoch, PT2PT_ACCESS_LOCK)) {
        return pt2pt_leave(pt2pt_wrong_epoch(window));
    }
    pt2pt_peer_t *peer = pt2pt_peer(window, rank);
    if (0 != (assertions & MPI_MODE_NOCHECK)) {
        include(peer, 0);
        return pt2pt_leave(OMPI_SUCCESS);
    }

    secure_latest_lock(window);
    include(peer, MPI_LOCK_EXCLUSIVE == type ? PT2PT_LOCK_EXCLUSIVE : PT2PT_LOCK_SHARED);
    peer->origin.locker = pthread_self();
    pt2pt_enlist(&window->latest_locks, &peer->origin.in_latest_locks);
    pt2pt_enlist(&window->touched, &peer->origin.in_touched); /* for MPI_Win_flush_all to take it */
    if (rank == window->rank) { /* the program may load and store as soon as this returns */
        secure_latest_lock(window);
    }
    return pt2pt_leave(OMPI_SUCCESS);
}

int pt2pt_unlock(int rank, ompi_win_t *win)
{
    pt2pt_window_t *window = pt2pt_window_of(win);
    if (MPI_PROC_NULL == rank) {
        return OMPI_SUCCESS;
    }

    pt2pt_enter();
    if (!is_member(window, rank) || !pt2pt_epoch_close(&window->epoch, PT2PT_ACCESS_LOCK)) {
        return pt2pt_leave(pt2pt_wrong_epoch(window));
    }
    pt2pt_peer_t *peer = window->peers[rank];
    pt2pt_delist(&peer->origin.in_latest_locks);
    const int status = await_or_poll(peer, release(peer));
    pt2pt_wait_until(pt2pt_channel_has_sent_batches_to, peer);
    return pt2pt_leave(status);
}

/* Queues once for each lock at which the last MPI_Win_lock_all overtook another claim. core/lock.h
 * explains why that prevents starvation. */
static void queue_where_overtaken(pt2pt_window_t *window)
{
    while (!reprise_list_is_empty(&window->overtaken)) {
        pt2pt_peer_t *peer = PT2PT_PEER_OF(window->overtaken.next, origin.in_overtaken);
        pt2pt_delist(&peer->origin.in_overtaken);
        pt2pt_await(
            (pt2pt_target_seq_t){peer, pt2pt_origin_ask(peer, PT2PT_LOCK_SHARED | PT2PT_UNLOCK)});
    }
}

int pt2pt_lock_all(int assertions, ompi_win_t *win)
{
    pt2pt_window_t *window = pt2pt_window_of(win);

    pt2pt_enter();
    if (!pt2pt_epoch_open(&window->epoch, PT2PT_ACCESS_LOCK_ALL)) {
        return pt2pt_leave(pt2pt_wrong_epoch(window));
    }
    window->lock_all_checks = 0 == (assertions & MPI_MODE_NOCHECK);
    if (window->lock_all_checks) {
        pt2pt_peer_t *self = pt2pt_peer(window, window->rank);
        queue_where_overtaken(window);
        include(self, PT2PT_LOCK_SHARED);
        pt2pt_await_all_of(self);
    }
    return pt2pt_leave(OMPI_SUCCESS);
}

int pt2pt_unlock_all(ompi_win_t *win)
{
    pt2pt_window_t *window = pt2pt_window_of(win);
    pt2pt_wait_set_t members;

    pt2pt_enter();
    if (!pt2pt_epoch_close(&window->epoch, PT2PT_ACCESS_LOCK_ALL)) {
        return pt2pt_leave(pt2pt_wrong_epoch(window));
    }
    pt2pt_wait_set_gather(&members, &window->members, offsetof(pt2pt_peer_t, origin.in_members));
    for (size_t i = 0; i < members.count; i++) {
        members.entries[i].seq = release(members.entries[i].peer);
    }
    pt2pt_poll();
    const int status = pt2pt_wait_set_finish(&members);
    pt2pt_wait_until(pt2pt_channel_has_sent_batches, window);
    return pt2pt_leave(status);
}

/* Has the peer answer what was read from it, and sends the rest on its way. Returns the sequence
 * number after which the program's buffers are free. */
static uint32_t ask_locally(pt2pt_peer_t *peer)
{
    const pt2pt_origin_t *origin = &peer->origin;
    pt2pt_wait_until(pt2pt_origin_has_none_pending, peer);
    if (0 != origin->reply_length) {
        pt2pt_origin_send(peer, 0);
    }
    pt2pt_origin_push(peer);
    return pt2pt_origin_fetch_seq(origin);
}

typedef uint32_t asker_t(pt2pt_peer_t *peer);

static inline int flush_one(int rank, ompi_win_t *win, asker_t *asker)
{
    pt2pt_window_t *window = pt2pt_window_of(win);

    pt2pt_enter();
    if (pt2pt_epoch_is_passive(&window->epoch) && is_member(window, rank)) {
        return pt2pt_leave(await_or_poll(window->peers[rank], asker(window->peers[rank])));
    }
    if (MPI_PROC_NULL != rank && ompi_win_peer_invalid(win, rank)) {
        return pt2pt_leave(MPI_ERR_RANK);
    }
    if (MPI_PROC_NULL != rank && PT2PT_ACCESS_LOCK_ALL != window->epoch.access) {
        return pt2pt_leave(pt2pt_wrong_epoch(window));
    }
    pt2pt_poll();
    return pt2pt_leave(OMPI_SUCCESS);
}

static int flush_touched(ompi_win_t *win, asker_t *asker)
{
    pt2pt_window_t *window = pt2pt_window_of(win);
    pt2pt_wait_set_t touched;

    pt2pt_enter();
    if (!pt2pt_epoch_is_passive(&window->epoch)) {
        return pt2pt_leave(pt2pt_wrong_epoch(window));
    }
    pt2pt_wait_set_gather(&touched, &window->touched, offsetof(pt2pt_peer_t, origin.in_touched));
    for (size_t i = 0; i < touched.count; i++) {
        touched.entries[i].seq = asker(touched.entries[i].peer);
    }
    pt2pt_poll();
    return pt2pt_leave(pt2pt_wait_set_finish(&touched));
}

int pt2pt_flush(int rank, ompi_win_t *win)
{
    return flush_one(rank, win, pt2pt_ask_all_of);
}

int pt2pt_flush_local(int rank, ompi_win_t *win)
{
    return flush_one(rank, win, ask_locally);
}

int pt2pt_flush_all(ompi_win_t *win)
{
    return flush_touched(win, pt2pt_ask_all_of);
}

int pt2pt_flush_local_all(ompi_win_t *win)
{
    return flush_touched(win, ask_locally);
}

int pt2pt_sync(ompi_win_t *win)
{
    (void) win;
    pt2pt_enter();
    pt2pt_poll();
    atomic_thread_fence(memory_order_seq_cst); /* pairs with the progress thread's unlock */
    return pt2pt_leave(OMPI_SUCCESS);
}
