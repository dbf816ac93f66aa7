/* Passes the signals that a keeper gets on to its worker, or keeps them until there is one. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <sys/types.h>

/* All signals are blocked. `reap` is called when a child may have ended. */
void signals_relay(struct event_base *base, void (*reap)(void));

void signals_note_worker(pid_t worker);

/* The worker has ended, by `signal` if not 0. Returns whether the keeper was sent that too. */
bool signals_note_end(int signal);

/* Sends SIGKILL. Returns false if that has to wait for the next worker. */
bool signals_kill_worker(void);
