/* Lets several jobs take turns on the same processors, a few milliseconds each. A virtual machine's
 * speed changes from second to second, so only times that close together can be compared.
 *
 * Each rank waits on the FIFO named $TURN.RANK, and passes the turn to $NEXT_TURN.RANK. Without
 * those variables the job runs by itself. */
#pragma once

#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/bench.h"

static inline bool turn_move(const char *variable, bool takes)
{
    const char *prefix = getenv(variable);
    char path[PATH_MAX];
    char token = 0;

    if (NULL == prefix) {
        return true;
    }
    (void) snprintf(path, sizeof path, "%s.%d", prefix, rank);
    const int fifo = open(path, O_RDWR);
    return fifo >= 0 && 1 == (takes ? read(fifo, &token, 1) : write(fifo, &token, 1)) &&
           0 == close(fifo);
}

static inline bool turn_take(void)
{
    return turn_move("TURN", true);
}

static inline bool turn_pass(void)
{
    return turn_move("NEXT_TURN", false);
}
