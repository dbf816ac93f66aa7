/* A fork starts with no signal pending. This takes them across one. */
#pragma once

#include <signal.h>
#include <stddef.h>

typedef struct {
    sigset_t numbers;
    struct pending_signal *items;
    size_t count;
    pid_t process;
} pending_t;

/* Takes those of `wanted` that wait for the calling thread or its process. They must be blocked. */
pending_t pending_take(const sigset_t *wanted);

/* Makes them wait for the caller and its process, in their order, and frees them. */
void pending_put_back(pending_t *pending);

/* As pending_take, but it leaves them pending, and lists only those that the process has sent to
 * itself. That list replaces what `pending` had. `alias` is the sender that its sigqueue names. */
void pending_copy_own(pending_t *pending, const sigset_t *wanted, pid_t alias);
