/* The receive rings, which are the reading side of this process's FIFOs. shm.h describes the
 * segment that holds them. */
#pragma once

#include "ompi/mca/pml/custom/shm.h"

typedef struct custom_recv_ring {
    custom_ring_reader_t reader;
    custom_peer_t *peer;
    custom_fifo_t *fifo;
    bool polled;
    int64_t emptied_at; /* see custom_read_matched */
} custom_recv_ring_t;

enum { CUSTOM_MOST_POLLED = 16 };

typedef struct {
    custom_control_block_t *control;
    size_t count;
    custom_recv_ring_t *rings[CUSTOM_MOST_POLLED];
} custom_poll_set_t;

CUSTOM_HIDDEN extern custom_poll_set_t custom_poll_set;

/* With no segment, `control` is NULL and there are no FIFOs. A second call forgets every ring but
 * the one to self. */
void custom_recv_rings_init(custom_control_block_t *control, char *fifos, size_t fifo_count,
                            size_t fifo_size, size_t payload_area_size);
void custom_recv_rings_finalize(void);

/* Sends to self use a ring too, in private memory. */
custom_fifo_t *custom_recv_ring_open_self(custom_peer_t *self);
void custom_recv_ring_poll_self(void);

/* Both find packets in rings outside the poll set, and add those rings to it: the first by their
 * pending flags, after the doorbell has rung, and the second by looking. */
void custom_recv_rings_scan_pending(void);
void custom_recv_rings_fallback_poll(void);

/* Starts the peer's ring afresh and leaves it unread, until it is resumed. */
void custom_recv_ring_reset(custom_peer_t *peer);
void custom_recv_ring_resume(custom_peer_t *peer);

/* Has every writer wake us. False if a packet is waiting in any ring, polled or not, in which case
 * do not sleep. */
bool custom_recv_rings_prepare_to_sleep(void);
/* Called without the lock. */
void custom_recv_rings_sleep(long nanoseconds);
void custom_recv_rings_resume_polling(void);

/* Shows senders that this process is running. Called with the lock. */
static inline uint32_t custom_heartbeat(void)
{
    const uint32_t heartbeat = custom_poll_set.control->heartbeat + 1;
    __atomic_store_n(&custom_poll_set.control->heartbeat, heartbeat, __ATOMIC_RELAXED);
    return heartbeat;
}

static inline bool custom_doorbell_is_rung(void)
{
    return CUSTOM_DOORBELL_RUNG ==
           __atomic_load_n(&custom_poll_set.control->doorbell, __ATOMIC_RELAXED);
}
