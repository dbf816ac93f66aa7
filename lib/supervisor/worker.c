#include <errno.h>
#include <linux/futex.h>
#include <stdio.h>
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

void worker_request_checkpoint(const protected_rank_t *self, wish_t wish)
{
    control_message_t message = {
        .kind = CONTROL_CHECKPOINT_WANTED, .to = self->rank, .value = self->page->checkpoint};

    control_put_details(&message, &wish, sizeof wish);
    worker_send(self, &message);
}

void worker_offer_snapshot(const protected_rank_t *self, uint32_t round)
{
    control_message_t message = {.kind = CONTROL_SNAPSHOT_READY,
                                 .to = self->rank,
                                 .count = 1,
                                 .value = getpid(),
                                 .numbers = {round}};
    worker_send(self, &message);
}

void worker_nap(const protected_rank_t *self, uint32_t round, long microseconds)
{
    const struct timespec patience = {.tv_nsec = 1000 * microseconds};
    const uint32_t decided = self->page->decided_round;

    if (decided < round) {
        (void) syscall(SYS_futex, &self->page->decided_round, FUTEX_WAIT, decided, &patience);
    }
}

/* Returns true once the round has ended, or else false after a short wait. */
static bool has_ended(const protected_rank_t *self, uint32_t round)
{
    worker_nap(self, round, 20000);
    return self->page->decided_round >= round;
}

void worker_decline(const protected_rank_t *self, uint32_t round)
{
    if (FIRST_ROUND != round) {
        worker_tell(self, self->rank, CONTROL_DECLINED, round);
        while (!has_ended(self, round)) {
        }
    }
}

bool worker_await_commit(const protected_rank_t *self, uint32_t round)
{
    while (!has_ended(self, round)) {
        /* The keeper does not know of a snapshot that has died before it could speak. */
        if (0 != kill(self->page->offered, 0)) {
            worker_decline(self, round);
            break;
        }
    }
    return round == self->page->committed_round;
}

static _Noreturn void kill_self(void)
{
    for (;;) {
        (void) kill(getpid(), SIGKILL);
    }
}

void worker_demand_rollback(const protected_rank_t *self, cause_kind_t kind, const char *text)
{
    cause_t *cause = &self->page->cause;

    (void) snprintf(cause->text, sizeof cause->text, "%s", text);
    cause->kind = kind;
    kill_self();
}

void worker_die(const protected_rank_t *self)
{
    self->page->faults_passed++;
    worker_die_unplanned(self);
}

void worker_die_unplanned(const protected_rank_t *self)
{
    self->page->killed_at = process_now();
    kill_self();
}
