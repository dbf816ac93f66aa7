/* Not installed by Open MPI 5; threads.h needs only this function from it. */
#pragma once

#include <sched.h>

static inline void opal_thread_yield(void)
{
    sched_yield();
}
