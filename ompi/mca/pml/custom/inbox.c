#include "ompi/mca/pml/custom/inbox.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/report.h"

custom_watch_t custom_watch;

static struct {
    char *lanes;
    size_t lane_count, lane_size, spill_size;
    custom_inbox_t *all; /* by lane, then self's; each has no peer until its first knock */
    size_t next_patrolled, next_evicted;
} inboxes;

void custom_inboxes_init(custom_door_t *door, char *lanes, size_t lane_count, size_t lane_size,
                         size_t spill_size)
{
    static custom_door_t unused_door;

    custom_watch = (custom_watch_t){.door = NULL == door ? &unused_door : door};
    inboxes.lanes = lanes;
    inboxes.lane_count = lane_count;
    inboxes.lane_size = lane_size;
    inboxes.spill_size = spill_size;
    inboxes.all = reprise_must_have(calloc(lane_count + 1, sizeof *inboxes.all));
}

static custom_inbox_t *self_inbox(void)
{
    return &inboxes.all[inboxes.lane_count];
}

void custom_inboxes_finalize(void)
{
    free(self_inbox()->lane);
    free(inboxes.all);
}

static void open_inbox(custom_inbox_t *inbox, custom_lane_t *lane, custom_peer_t *peer)
{
    inbox->reader = custom_ring_reader(custom_lane_ring(lane), inboxes.spill_size);
    inbox->lane = lane;
    inbox->peer = peer;
    peer->inbox = inbox;
}

custom_lane_t *custom_inbox_open_self(custom_peer_t *self)
{
    const size_t fixed = sizeof(custom_lane_t) + sizeof(custom_ring_t);
    void *lane = aligned_alloc(_Alignof(custom_lane_t), fixed + inboxes.spill_size);

    open_inbox(self_inbox(), memset(reprise_must_have(lane), 0, fixed), self);
    return lane;
}

static void set_watched(custom_inbox_t *inbox, bool watched)
{
    inbox->watched = watched;
    __atomic_store_n(&inbox->lane->watched, watched, __ATOMIC_RELAXED);
}

static void unwatch(size_t place)
{
    set_watched(custom_watch.watched[place], false);
    custom_watch.watched[place] = custom_watch.watched[--custom_watch.watched_count];
}

/* Frees a place, unless every watched ring has packets. */
static bool evict_idle(void)
{
    for (size_t tried = 0; tried < CUSTOM_MOST_WATCHED; tried++) {
        const size_t place = inboxes.next_evicted++ % CUSTOM_MOST_WATCHED;
        if (NULL == custom_ring_peek(&custom_watch.watched[place]->reader)) {
            unwatch(place);
            return true;
        }
    }
    return false;
}

static bool watch(custom_inbox_t *inbox)
{
    if (inbox->watched || inbox->peer->detached) {
        return true;
    }
    if (CUSTOM_MOST_WATCHED == custom_watch.watched_count && !evict_idle()) {
        return false;
    }
    set_watched(inbox, true);
    custom_watch.watched[custom_watch.watched_count++] = inbox;
    return true;
}

/* Takes a busy ring's place if it must; the patrol gives that one its turn again. */
static void watch_now(custom_inbox_t *inbox)
{
    if (!watch(inbox)) {
        unwatch(inboxes.next_evicted++ % CUSTOM_MOST_WATCHED);
        watch(inbox);
    }
}

void custom_inbox_watch_self(void)
{
    watch_now(self_inbox());
}

static custom_lane_t *lane_at(size_t index)
{
    return (custom_lane_t *) (inboxes.lanes + index * inboxes.lane_size);
}

static custom_inbox_t *inbox_in_use(size_t index)
{
    custom_inbox_t *inbox = &inboxes.all[index];
    if (NULL == inbox->peer && index < inboxes.lane_count &&
        CUSTOM_UNUSED != __atomic_load_n(&custom_watch.door->knocks[index], __ATOMIC_ACQUIRE)) {
        open_inbox(inbox, lane_at(index), custom_peer_named(lane_at(index)->writer_name));
    }
    return NULL == inbox->peer ? NULL : inbox;
}

void custom_inboxes_answer_door(void)
{
    custom_door_t *door = custom_watch.door;

    /* Both exchanges pair with custom_shm_knock. A knock after them rings the bell again. */
    __atomic_exchange_n(&door->bell, CUSTOM_BELL_QUIET, __ATOMIC_SEQ_CST);
    for (size_t i = 0; i < inboxes.lane_count; i++) {
        if (CUSTOM_KNOCKED != __atomic_load_n(&door->knocks[i], __ATOMIC_RELAXED)) {
            continue;
        }
        __atomic_exchange_n(&door->knocks[i], CUSTOM_ANSWERED, __ATOMIC_SEQ_CST);
        if (!watch(inbox_in_use(i))) {
            __atomic_store_n(&door->knocks[i], CUSTOM_KNOCKED, __ATOMIC_RELAXED);
            __atomic_store_n(&door->bell, CUSTOM_BELL_RUNG, __ATOMIC_RELAXED);
            return;
        }
    }
}

/* Looks at one ring in turn. This finds a packet whose writer did not see in time that it should
 * knock, and keeps busy rings from starving the rest. */
void custom_inboxes_patrol(void)
{
    custom_inbox_t *inbox = inbox_in_use(inboxes.next_patrolled++ % (inboxes.lane_count + 1));
    if (NULL != inbox && !inbox->watched && NULL != custom_ring_peek(&inbox->reader)) {
        watch_now(inbox);
    }
}

void custom_inbox_reset(custom_peer_t *peer)
{
    for (size_t i = 0; NULL == peer->inbox && i < inboxes.lane_count; i++) {
        inbox_in_use(i);
    }
    if (NULL == peer->inbox) {
        return;
    }
    for (size_t place = 0; place < custom_watch.watched_count; place++) {
        if (custom_watch.watched[place] == peer->inbox) {
            unwatch(place);
        }
    }
    /* An earlier incarnation may have left the shared flag set. */
    set_watched(peer->inbox, false);
    custom_ring_reset_reader(&peer->inbox->reader);
}

void custom_inbox_resume(custom_peer_t *peer)
{
    if (NULL != peer->inbox) {
        watch_now(peer->inbox);
    }
}

static void tell_writers(bool watched)
{
    for (size_t place = 0; place < custom_watch.watched_count; place++) {
        __atomic_store_n(&custom_watch.watched[place]->lane->watched, watched, __ATOMIC_RELAXED);
    }
}

bool custom_inboxes_prepare_to_sleep(void)
{
    tell_writers(false);
    /* Orders those stores before the loads below. A writer does not fence, so it can still miss
     * them; the sleep's time limit covers that. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    for (size_t place = 0; place < custom_watch.watched_count; place++) {
        if (NULL != custom_ring_peek(&custom_watch.watched[place]->reader)) {
            tell_writers(true);
            return false;
        }
    }
    return true;
}

void custom_inboxes_resume_watching(void)
{
    tell_writers(true);
}

void custom_inboxes_sleep(long nanoseconds)
{
    const struct timespec limit = {.tv_nsec = nanoseconds};
    uint32_t *bell = &custom_watch.door->bell;
    uint32_t state = CUSTOM_BELL_QUIET;

    /* Pairs with the exchange in custom_shm_knock: it sees us asleep, or we see it ring. */
    __atomic_compare_exchange_n(bell, &state, CUSTOM_BELL_ASLEEP, false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
    syscall(SYS_futex, bell, FUTEX_WAIT, CUSTOM_BELL_ASLEEP, &limit, NULL, 0);
}
