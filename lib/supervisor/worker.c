#include "lib/supervisor/worker.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/base/report.h"
#include "lib/supervisor/process.h"

family_t worker_family;

void worker_send(letter_t *letter)
{
    letter->from = worker_family.rank;
    letter->from_incarnation = worker_family.incarnation;
    while (send(worker_family.worker_socket, letter, letter_size(letter), MSG_NOSIGNAL) < 0) {
        if (EINTR != errno) {
            reprise_fatal("cannot write to its keeper: %s. The program must not close descriptors "
                          "that it did not open.",
                          strerror(errno));
        }
    }
}

void worker_tell(int rank, letter_kind_t kind, uint64_t value)
{
    worker_send(&(letter_t){
        .kind = kind, .to = rank, .to_incarnation = worker_family.incarnation, .value = value});
}

bool worker_receive(letter_t *letter)
{
    return recv(worker_family.worker_socket, letter, sizeof *letter, MSG_DONTWAIT) > 0;
}

void worker_die(void)
{
    worker_family.page->faults_passed++;
    worker_family.page->killed_at = process_now();
    for (;;) {
        (void) kill(getpid(), SIGKILL);
    }
}
