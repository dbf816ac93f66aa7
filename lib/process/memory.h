/* A snapshot shares its pages with the worker until the worker writes them, so it can grow as large
 * as the worker's own memory without anyone having asked for more. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* With this oom_score_adj, the OOM killer takes a process before any that has the usual one,
 * however large. */
enum { MEMORY_KILL_FIRST = 1000 };

/* A process's oom_score_adj, which its children inherit. Its user may raise it, and lower it again
 * to where it was. */
int memory_oom_score(pid_t process);
void memory_set_oom_score(pid_t process, int score);

/* In bytes. The least that the machine and the process's control groups allow, with the machine's
 * swap space. */
typedef struct {
    uint64_t total, available;
} memory_room_t;

/* `root` comes before /proc and /sys, and is empty but in tests. What cannot be read sets no
 * limit. */
memory_room_t memory_room(const char *root);

/* The bytes of which a fork of the process may come to hold a copy, or 0 if it is gone. */
uint64_t memory_private(pid_t process);

/* An estimate of the time for that copying, if the process writes to all its pages after a fork.
 * It times a few new pages, which on some virtual machines cost ten times what they do on others.
 */
uint64_t memory_copy_us(pid_t process);
