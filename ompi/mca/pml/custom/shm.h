/* Rings in shared memory, between the ranks of one job on one node.
 *
 * Each process owns a segment: a control block, then one FIFO for each local rank to write to. A
 * FIFO is a small header and a ring. The segment is a memfd, which peers open through /proc. So it
 * is private to the user, takes no room in /dev/shm, and goes with its last process however that
 * dies. A FIFO gets its pages when its writer first connects.
 *
 * The owner polls only a few FIFOs, and the doorbell in the control block. The writer of any other
 * FIFO sets its pending flag and rings the doorbell, so an idle poll costs the same for any number
 * of ranks. */
#pragma once

#include "ompi/mca/pml/custom/peer.h"

enum { CUSTOM_SMALLEST_PAYLOAD_AREA = 16 << 10, CUSTOM_LARGEST_PAYLOAD_AREA = 64 << 20 };

typedef enum {
    CUSTOM_DOORBELL_QUIET,
    CUSTOM_DOORBELL_RUNG,
    CUSTOM_DOORBELL_ASLEEP
} custom_doorbell_t;

typedef enum { CUSTOM_FIFO_UNUSED, CUSTOM_FIFO_PENDING, CUSTOM_FIFO_SEEN } custom_pending_flag_t;

typedef struct custom_control_block {
    uint32_t doorbell;                                  /* a custom_doorbell_t, and a futex */
    _Alignas(2 * CUSTOM_CACHE_LINE) uint32_t heartbeat; /* changes while the owner polls */
    uint64_t awaited;                                   /* see custom_single_copy_promise */
    _Alignas(2 * CUSTOM_CACHE_LINE) uint8_t pending[];  /* a custom_pending_flag_t for each FIFO */
} custom_control_block_t;

/* The header of a FIFO. Its ring follows it in memory. */
typedef struct custom_fifo {
    _Alignas(custom_ring_t) uint32_t polled;
    uint32_t writer_has_left;
    uint64_t writer_name;
} custom_fifo_t;

static inline custom_ring_t *custom_fifo_ring(custom_fifo_t *fifo)
{
    return (custom_ring_t *) (fifo + 1);
}

/* What a peer needs to open a segment. */
typedef struct {
    uint64_t device, inode;
    uint64_t fifos; /* 0 if it is not shared */
    uint64_t payload_area_size;
    int32_t pid, descriptor;
    /* Processes that differ in these may be unable to open each other's files in /proc. */
    struct {
        uint64_t user, user_namespace, pid_namespace;
    } realm;
} custom_shm_address_t;

/* Makes this process's segment, if it is `wanted` and to be had, and publishes its address. */
void custom_shm_init(bool wanted);
/* Makes another in its place, once every other process is unmapped. Messages to self stay. */
void custom_shm_replace(bool wanted, custom_shm_address_t *address);
void custom_shm_finalize(void);

/* Whether rings can be expected to reach `proc`. */
bool custom_shm_covers(const ompi_proc_t *proc);
/* Whether rings connect every pair of ranks on this node, all of which are among `procs`. Each of
 * those ranks gets the same answer. */
bool custom_shm_covers_node(ompi_proc_t **procs, size_t count);
/* False if the peer's segment cannot be used, whatever the reason. */
bool custom_shm_connect(custom_peer_t *peer);
/* The same for another process, given its address and our own place among the node's ranks. */
bool custom_shm_attach(custom_peer_t *peer, const custom_shm_address_t *address, size_t local_rank);
void custom_shm_unmap(custom_peer_t *peer);
/* Whether the peer wrote to us through a ring, and has finalized since. */
bool custom_shm_has_left(const custom_peer_t *peer);

void custom_shm_ring_doorbell(const custom_shm_link_t *link);

/* The writer asks this after it has published a packet. There is no fence between the two, so it
 * can miss that the owner has just stopped polling the FIFO. custom_recv_rings_fallback_poll finds
 * such a packet. */
static inline bool custom_shm_needs_doorbell(const custom_shm_link_t *link)
{
    return OPAL_UNLIKELY(0 == __atomic_load_n(&link->fifo->polled, __ATOMIC_RELAXED));
}

static inline void custom_shm_notify(const custom_shm_link_t *link)
{
    if (custom_shm_needs_doorbell(link)) {
        custom_shm_ring_doorbell(link);
    }
}
