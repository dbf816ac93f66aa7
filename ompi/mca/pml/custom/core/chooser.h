/* Chooses between the ring and the kernel for a long copy on a node, by timing them as they are
 * used.
 *
 * Which is faster depends on the processor, on the distance between the two cores, and on whether
 * the program writes its buffers between messages. All of that can change during a run. So a way is
 * used for as long as it beats the other's last timing, and the other is tried again so seldom that
 * the trials lose about 1% of the time. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum { CUSTOM_BY_RING, CUSTOM_BY_KERNEL } custom_way_t;

/* Starts as zeros. Times are in nanoseconds. */
typedef struct {
    custom_way_t way; /* for the next copy */
    unsigned uses;    /* of that way since it was chosen, up to a few */
    float costs[2];   /* of a byte by each way, or 0 until that is known */
    float lead;       /* what the way has gained on the other lately */
    float until_trial;
} custom_chooser_t;

/* A copy has taken that long. Several may be under way at once, so `way` may be the earlier one. */
void custom_chooser_note(custom_chooser_t *chooser, custom_way_t way, size_t length, int64_t time);
