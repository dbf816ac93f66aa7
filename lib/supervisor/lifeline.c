/* Open MPI ends a process that loses its launcher, but only from a thread of that process. A worker
 * that is stopped, hung or dead would leave its keeper waiting for ever. */
#include <stdlib.h>
#include <sys/epoll.h>

#include "lib/supervisor/keeper.h"
#include "lib/supervisor/system.h"

/* A worker that can end by itself does so in this time, and notes how. */
enum { GRACE_SECONDS = 2 };

static void on_hang_up(int watcher, short what, void *timer)
{
    struct epoll_event event;

    (void) what;
    if (epoll_wait(watcher, &event, 1, 0) > 0) {
        system_set_timer(timer, GRACE_SECONDS);
    }
}

/* What arrives on the socket is the worker's, and libevent cannot wait for a hang-up alone. */
void lifeline_watch(struct event_base *base, int socket, event_callback_fn on_loss, void *context)
{
    const int watcher = system_must(epoll_create1(EPOLL_CLOEXEC), "watch the launcher");
    struct epoll_event hang_up = {.events = EPOLLRDHUP | EPOLLONESHOT};

    system_must(epoll_ctl(watcher, EPOLL_CTL_ADD, socket, &hang_up), "watch the launcher");
    (void) system_watch(base, watcher, on_hang_up,
                        reprise_must_have(evtimer_new(base, on_loss, context)));
}
