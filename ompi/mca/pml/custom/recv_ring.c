#include "ompi/mca/pml/custom/recv_ring.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/report.h"

custom_poll_set_t custom_poll_set;

static struct {
    char *fifos;
    size_t fifo_count, fifo_size, payload_area_size;
    custom_recv_ring_t *all; /* by FIFO, then our own; each has no peer until it is first used */
    size_t next_fallback, next_evicted;
} recv_rings;

static custom_recv_ring_t *self_recv_ring(void)
{
    return &recv_rings.all[recv_rings.fifo_count];
}

void custom_recv_rings_init(custom_control_block_t *control, char *fifos, size_t fifo_count,
                            size_t fifo_size, size_t payload_area_size)
{
    static custom_control_block_t unused_control;
    const custom_recv_ring_t self =
        NULL == recv_rings.all ? (custom_recv_ring_t){0} : *self_recv_ring();

    custom_poll_set = (custom_poll_set_t){.control = NULL == control ? &unused_control : control};
    recv_rings.fifos = fifos;
    recv_rings.fifo_count = fifo_count;
    recv_rings.fifo_size = fifo_size;
    recv_rings.payload_area_size = payload_area_size;
    free(recv_rings.all);
    recv_rings.all = reprise_must_have(calloc(fifo_count + 1, sizeof *recv_rings.all));

    *self_recv_ring() = self;
    if (NULL != self.peer) {
        self.peer->recv_ring = self_recv_ring();
    }
    if (self.polled) {
        custom_poll_set.rings[custom_poll_set.count++] = self_recv_ring();
    }
}

void custom_recv_rings_finalize(void)
{
    free(self_recv_ring()->fifo);
    free(recv_rings.all);
    recv_rings.all = NULL;
}

static void open_recv_ring(custom_recv_ring_t *recv_ring, custom_fifo_t *fifo, custom_peer_t *peer)
{
    recv_ring->reader = custom_ring_reader(custom_fifo_ring(fifo), recv_rings.payload_area_size);
    recv_ring->fifo = fifo;
    recv_ring->peer = peer;
    peer->recv_ring = recv_ring;
}

custom_fifo_t *custom_recv_ring_open_self(custom_peer_t *self)
{
    const size_t fixed = sizeof(custom_fifo_t) + sizeof(custom_ring_t);
    void *fifo = aligned_alloc(_Alignof(custom_fifo_t), fixed + recv_rings.payload_area_size);

    open_recv_ring(self_recv_ring(), memset(reprise_must_have(fifo), 0, fixed), self);
    return fifo;
}

static void set_polled(custom_recv_ring_t *recv_ring, bool polled)
{
    recv_ring->polled = polled;
    __atomic_store_n(&recv_ring->fifo->polled, polled, __ATOMIC_RELAXED);
}

static void leave_pending(size_t index)
{
    custom_control_block_t *control = custom_poll_set.control;

    __atomic_store_n(&control->pending[index], CUSTOM_FIFO_PENDING, __ATOMIC_RELAXED);
    __atomic_store_n(&control->doorbell, CUSTOM_DOORBELL_RUNG, __ATOMIC_RELAXED);
}

static void stop_polling(size_t place)
{
    set_polled(custom_poll_set.rings[place], false);
    custom_poll_set.rings[place] = custom_poll_set.rings[--custom_poll_set.count];
}

/* A writer that still saw the ring polled has rung no doorbell, so this does it in its place. */
static void evict(size_t place)
{
    const custom_recv_ring_t *recv_ring = custom_poll_set.rings[place];

    stop_polling(place);
    __atomic_thread_fence(__ATOMIC_SEQ_CST); /* as in custom_recv_rings_prepare_to_sleep */
    if (NULL != custom_ring_peek(&recv_ring->reader)) {
        REPRISE_ASSERT(self_recv_ring() != recv_ring);
        leave_pending((size_t) (recv_ring - recv_rings.all));
    }
}

/* Frees a place in the poll set, unless every ring there has packets. */
static bool evict_idle(void)
{
    for (size_t tried = 0; tried < CUSTOM_MOST_POLLED; tried++) {
        const size_t place = recv_rings.next_evicted++ % CUSTOM_MOST_POLLED;
        if (NULL == custom_ring_peek(&custom_poll_set.rings[place]->reader)) {
            evict(place);
            return true;
        }
    }
    return false;
}

static bool start_polling(custom_recv_ring_t *recv_ring)
{
    if (recv_ring->polled || recv_ring->peer->disconnected) {
        return true;
    }
    if (CUSTOM_MOST_POLLED == custom_poll_set.count && !evict_idle()) {
        return false;
    }
    set_polled(recv_ring, true);
    custom_poll_set.rings[custom_poll_set.count++] = recv_ring;
    return true;
}

/* Evicts a busy ring if it must. That is never the one to self, which has no pending flag. */
static void start_polling_now(custom_recv_ring_t *recv_ring)
{
    if (!start_polling(recv_ring)) {
        const size_t place = recv_rings.next_evicted++ % CUSTOM_MOST_POLLED;
        evict(self_recv_ring() == custom_poll_set.rings[place] ? (place + 1) % CUSTOM_MOST_POLLED
                                                               : place);
        start_polling(recv_ring);
    }
}

void custom_recv_ring_poll_self(void)
{
    start_polling_now(self_recv_ring());
}

static custom_fifo_t *fifo_at(size_t index)
{
    return (custom_fifo_t *) (recv_rings.fifos + index * recv_rings.fifo_size);
}

static custom_recv_ring_t *recv_ring_in_use(size_t index)
{
    custom_recv_ring_t *recv_ring = &recv_rings.all[index];
    if (NULL == recv_ring->peer && index < recv_rings.fifo_count &&
        CUSTOM_FIFO_UNUSED !=
            __atomic_load_n(&custom_poll_set.control->pending[index], __ATOMIC_ACQUIRE)) {
        open_recv_ring(recv_ring, fifo_at(index), custom_peer_named(fifo_at(index)->writer_name));
    }
    return NULL == recv_ring->peer ? NULL : recv_ring;
}

void custom_recv_rings_scan_pending(void)
{
    custom_control_block_t *control = custom_poll_set.control;

    /* Both exchanges pair with custom_shm_ring_doorbell. A writer that comes after them rings the
     * doorbell again. */
    __atomic_exchange_n(&control->doorbell, CUSTOM_DOORBELL_QUIET, __ATOMIC_SEQ_CST);
    for (size_t i = 0; i < recv_rings.fifo_count; i++) {
        if (CUSTOM_FIFO_PENDING != __atomic_load_n(&control->pending[i], __ATOMIC_RELAXED)) {
            continue;
        }
        __atomic_exchange_n(&control->pending[i], CUSTOM_FIFO_SEEN, __ATOMIC_SEQ_CST);
        if (!start_polling(recv_ring_in_use(i))) {
            leave_pending(i);
            return;
        }
    }
}

/* Looks at the next ring in turn, polled or not. This finds a packet whose writer saw too late that
 * it should ring the doorbell, and keeps busy rings from starving the rest. */
void custom_recv_rings_fallback_poll(void)
{
    custom_recv_ring_t *recv_ring =
        recv_ring_in_use(recv_rings.next_fallback++ % (recv_rings.fifo_count + 1));
    if (NULL != recv_ring && !recv_ring->polled && NULL != custom_ring_peek(&recv_ring->reader)) {
        start_polling_now(recv_ring);
    }
}

void custom_recv_ring_reset(custom_peer_t *peer)
{
    for (size_t i = 0; NULL == peer->recv_ring && i < recv_rings.fifo_count; i++) {
        recv_ring_in_use(i);
    }
    if (NULL == peer->recv_ring) {
        return;
    }
    for (size_t place = 0; place < custom_poll_set.count; place++) {
        if (custom_poll_set.rings[place] == peer->recv_ring) {
            stop_polling(place);
        }
    }
    /* An earlier incarnation may have left the shared flag set. */
    set_polled(peer->recv_ring, false);
    custom_ring_reset_reader(&peer->recv_ring->reader);
}

void custom_recv_ring_resume(custom_peer_t *peer)
{
    if (NULL != peer->recv_ring) {
        start_polling_now(peer->recv_ring);
    }
}

static void tell_writers(bool polled)
{
    for (size_t place = 0; place < custom_poll_set.count; place++) {
        __atomic_store_n(&custom_poll_set.rings[place]->fifo->polled, polled, __ATOMIC_RELAXED);
    }
}

bool custom_recv_rings_prepare_to_sleep(void)
{
    tell_writers(false);
    /* Orders those stores before the loads below. A writer does not fence, so it can still miss
     * them; the sleep's time limit covers that. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    for (size_t i = 0; i <= recv_rings.fifo_count; i++) {
        custom_recv_ring_t *recv_ring = &recv_rings.all[i];
        if (NULL != recv_ring->peer && (recv_ring->polled || !recv_ring->peer->disconnected) &&
            NULL != custom_ring_peek(&recv_ring->reader)) {
            tell_writers(true);
            start_polling_now(recv_ring);
            return false;
        }
    }
    return true;
}

void custom_recv_rings_resume_polling(void)
{
    tell_writers(true);
}

void custom_recv_rings_sleep(long nanoseconds)
{
    const struct timespec limit = {.tv_nsec = nanoseconds};
    uint32_t *doorbell = &custom_poll_set.control->doorbell;
    uint32_t state = CUSTOM_DOORBELL_QUIET;

    /* Pairs with the exchange in custom_shm_ring_doorbell: it sees us asleep, or we see it ring. */
    __atomic_compare_exchange_n(doorbell, &state, CUSTOM_DOORBELL_ASLEEP, false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
    syscall(SYS_futex, doorbell, FUTEX_WAIT, CUSTOM_DOORBELL_ASLEEP, &limit, NULL, 0);
}
