/* The tail of a log is what its event streams hold after a position. A resumed run starts a new
 * recording, copies the earlier one's tail into it, and replays that as its own. */
#pragma once

#include "lib/log/position.h"

typedef struct {
    log_place_t place;
    position_head_t position;
} tail_t;

/* Whether all of it is there, and passes its checksums. */
bool tail_is_sound(const tail_t *tail);

/* Appends what `to` still lacks of `from`, renumbered; so a call that a kill cut short may be
 * repeated. No writer may append to those streams until it has been moved to their new ends. */
bool tail_copy(const tail_t *from, const tail_t *to, log_error_t *error);
