/* The worker's stdin passes through the keeper too, if it cannot be rewound. The keeper holds on to
 * what was read since the snapshot, and feeds it to the next incarnation again. */
#pragma once

#include <event2/event.h>

/* Before the first fork; then in the worker; and in the keeper. */
void input_prepare(void);
void input_redirect(void);
void input_relay(struct event_base *base);

/* For the keeper, while the worker waits or is dead. */
void input_mark_snapshot(void);
void input_roll_back(void);
