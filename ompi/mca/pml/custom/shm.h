/* Rings in shared memory, between the ranks of one job on one node.
 *
 * Each process owns a segment: a door, then one lane for each local rank to write to. The segment
 * is a memfd, which peers open through /proc. So it is private to the user, takes no room in
 * /dev/shm, and goes with its last process however that dies. A lane gets its pages when its
 * writer first connects.
 *
 * The owner polls only the few lanes that it watches, and the bell on the door. The writer of any
 * other lane knocks, so an idle poll costs the same for any number of ranks. */
#pragma once

#include "ompi/mca/pml/custom/peer.h"

enum { CUSTOM_SMALLEST_SPILL = 16 << 10, CUSTOM_LARGEST_SPILL = 64 << 20 };

typedef enum { CUSTOM_BELL_QUIET, CUSTOM_BELL_RUNG, CUSTOM_BELL_ASLEEP } custom_bell_t;

typedef enum { CUSTOM_UNUSED, CUSTOM_KNOCKED, CUSTOM_ANSWERED } custom_knock_t;

typedef struct custom_door {
    uint32_t bell;                                    /* a custom_bell_t, and a futex */
    _Alignas(2 * CUSTOM_CACHE_LINE) uint32_t pulse;   /* changes while the owner polls */
    uint64_t awaited;                                 /* see custom_single_copy_promise */
    _Alignas(2 * CUSTOM_CACHE_LINE) uint8_t knocks[]; /* a custom_knock_t for each lane */
} custom_door_t;

/* The ring follows. */
typedef struct custom_lane {
    _Alignas(custom_ring_t) uint32_t watched;
    uint32_t writer_has_left;
    uint64_t writer_name;
} custom_lane_t;

static inline custom_ring_t *custom_lane_ring(custom_lane_t *lane)
{
    return (custom_ring_t *) (lane + 1);
}

/* Makes this process's segment, if it is `wanted` and to be had, and publishes its address. */
void custom_shm_init(bool wanted);
void custom_shm_finalize(void);

/* Whether rings can be expected to reach `proc`. */
bool custom_shm_covers(const ompi_proc_t *proc);
/* The same for all pairs on this node, whose ranks are among `procs`. They all get one answer. */
bool custom_shm_covers_node(ompi_proc_t **procs, size_t count);
/* False if the peer's segment cannot be used, whatever the reason. */
bool custom_shm_connect(custom_peer_t *peer);
void custom_shm_disconnect(custom_peer_t *peer);
/* Whether the peer wrote to us through a ring, and has finalized since. */
bool custom_shm_has_left(const custom_peer_t *peer);

void custom_shm_knock(const custom_shm_link_t *link);

/* Follows each publish. With no fence between the two, this can miss that the owner has just
 * stopped watching; custom_inboxes_patrol makes up for that. */
static inline bool custom_shm_needs_knock(const custom_shm_link_t *link)
{
    return OPAL_UNLIKELY(0 == __atomic_load_n(&link->lane->watched, __ATOMIC_RELAXED));
}

static inline void custom_shm_knock_if_needed(const custom_shm_link_t *link)
{
    if (custom_shm_needs_knock(link)) {
        custom_shm_knock(link);
    }
}
