#include <errno.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/report.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/supervisor.h"

void worker_send(const protected_rank_t *self, control_message_t *message)
{
    message->from = self->rank;
    message->from_incarnation = self->incarnation;
    while (send(self->worker_socket, message, control_size(message), MSG_NOSIGNAL) < 0) {
        if (EINTR != errno) {
            reprise_fatal("cannot write to its keeper: %s. The program must not close descriptors "
                          "that it did not open.",
                          strerror(errno));
        }
    }
}

void worker_tell(const protected_rank_t *self, int rank, control_kind_t kind, uint64_t value)
{
    control_message_t message = {
        .kind = kind, .to = rank, .to_incarnation = self->incarnation, .value = value};
    worker_send(self, &message);
}

bool worker_receive(const protected_rank_t *self, control_message_t *message)
{
    return recv(self->worker_socket, message, sizeof *message, MSG_DONTWAIT) > 0;
}

bool worker_await_commit(const protected_rank_t *self)
{
    const struct timespec patience = {.tv_nsec = 20000000};
    shared_page_t *page = self->page;

    for (pid_t committed; page->offered != (committed = page->committed);) {
        if (0 != kill(page->offered, 0)) {
            return false;
        }
        (void) syscall(SYS_futex, &page->committed, FUTEX_WAIT, committed, &patience);
    }
    return true;
}

void worker_die(const protected_rank_t *self)
{
    self->page->faults_passed++;
    worker_die_unplanned(self);
}

void worker_die_unplanned(const protected_rank_t *self)
{
    self->page->killed_at = process_now();
    for (;;) {
        (void) kill(getpid(), SIGKILL);
    }
}
