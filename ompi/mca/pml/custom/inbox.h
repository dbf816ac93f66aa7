/* The reading side of this process's rings. shm.h describes the segment. */
#pragma once

#include "ompi/mca/pml/custom/shm.h"

typedef struct custom_inbox {
    custom_ring_reader_t reader;
    custom_peer_t *peer;
    custom_lane_t *lane;
    bool watched;
} custom_inbox_t;

enum { CUSTOM_MOST_WATCHED = 16 };

typedef struct {
    custom_door_t *door;
    size_t watched_count;
    custom_inbox_t *watched[CUSTOM_MOST_WATCHED];
} custom_watch_t;

CUSTOM_HIDDEN extern custom_watch_t custom_watch;

/* With no segment, `door` is NULL and there are no lanes. */
void custom_inboxes_init(custom_door_t *door, char *lanes, size_t lane_count, size_t lane_size,
                         size_t spill_size);
void custom_inboxes_finalize(void);

/* Sends to self use a ring too, in private memory. */
custom_lane_t *custom_inbox_open_self(custom_peer_t *self);
void custom_inbox_watch_self(void);

/* Notices writers that we do not watch. */
void custom_inboxes_answer_door(void);
void custom_inboxes_patrol(void);

/* Starts the peer's ring afresh and leaves it unread, until it is resumed. */
void custom_inbox_reset(custom_peer_t *peer);
void custom_inbox_resume(custom_peer_t *peer);

/* Has every writer wake us. False if a packet is waiting, in which case do not sleep. */
bool custom_inboxes_prepare_to_sleep(void);
/* Called without the lock. */
void custom_inboxes_sleep(long nanoseconds);
void custom_inboxes_resume_watching(void);

/* Called with the lock. */
static inline uint32_t custom_beat_pulse(void)
{
    const uint32_t pulse = custom_watch.door->pulse + 1;
    __atomic_store_n(&custom_watch.door->pulse, pulse, __ATOMIC_RELAXED);
    return pulse;
}

static inline bool custom_bell_is_rung(void)
{
    return CUSTOM_BELL_RUNG == __atomic_load_n(&custom_watch.door->bell, __ATOMIC_RELAXED);
}
