/* Short forms for system calls and for libevent, which drives the keeper. */
#pragma once

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/report.h"

/* Passes on the result of a call that fails only when the machine is short of something. */
static inline int system_must(int result, const char *purpose)
{
    if (result < 0) {
        reprise_fatal("cannot %s: %s. Check the limits that `ulimit -a` shows.", purpose,
                      strerror(errno));
    }
    return result;
}

/* Calls `handler` whenever `fd` can be read. */
static inline struct event *system_watch(struct event_base *base, int fd, event_callback_fn handler,
                                         void *argument)
{
    struct event *watch =
        reprise_must_have(event_new(base, fd, EV_READ | EV_PERSIST, handler, argument));
    (void) event_add(watch, NULL);
    return watch;
}

static inline void system_set_timer(struct event *timer, double seconds)
{
    const time_t whole = (time_t) seconds;
    const struct timeval delay = {whole, (suseconds_t) ((seconds - (double) whole) * 1e6)};
    (void) event_add(timer, &delay);
}
