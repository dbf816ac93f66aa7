/* The worker's stdout and stderr pass through the keeper, which shows each line once. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

/* Before the first fork; then in the worker; and in the keeper. Open MPI starts its own
 * messages with `host` and `process_name`. */
void output_prepare(void);
void output_redirect(void);
void output_relay(struct event_base *base, const char *host, const char *process_name);

void output_note_worker(pid_t worker);

/* The rest are for the keeper, while the worker waits or is dead. */
void output_drain(void);
void output_mark_snapshot(void);
void output_roll_back(bool has_crashed);
