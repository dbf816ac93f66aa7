/* Splits a rank into its keeper and a child. In MPI_Init the child is the first worker. A rank that
 * is restored from an image was a snapshot, and its child is one again: the keeper then starts a
 * worker from it, just as when all ranks roll back. */
#include "ompi_config.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ompi/proc/proc.h"

#include "lib/log/ownership.h"
#include "lib/process/pending.h"
#include "ompi/mca/common/reprise/common.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"
#include "ompi/mca/vprotocol/pessimist/host/runtime.h"
#include "ompi/mca/vprotocol/pessimist/restart/protection.h"
#include "ompi/mca/vprotocol/pessimist/restart/restart.h"
#include "ompi/mca/vprotocol/pessimist/restart/rollback.h"
#include "ompi/mca/vprotocol/pessimist/restart/settings.h"

static void split(protection_t *rank, endpoint_t *endpoints, const restored_t *restored,
                  sigset_t early_signals)
{
    const keeper_settings_t settings = {
        .directory = rank->directory,
        .job = pessimist.place.job,
        .host = ompi_process_info.nodename,
        .process_name = OPAL_NAME_PRINT(OPAL_PROC_MY_NAME),
        .listener = rank->listener,
        .endpoints = endpoints,
        .checkpoint_seconds = recovery_settings.every,
        .save_seconds = recovery_settings.save_every,
        .stop_seconds = recovery_settings.stop_after,
        .save_signal = recovery_settings.save_on,
        .failure_seconds = recovery_settings.mtbf,
        .seed = recovery_settings.seed,
        .most_restarts = recovery_settings.max_restarts,
        .always_rolls_back = ROLLBACK_JOB == recovery_settings.rollback,
        .only_records = mode_policy()->only_records,
        .kept_intervals = mode_policy()->only_records ? (unsigned) recovery_settings.keep : 0,
        .is_forced = pessimist.parameters.force,
        .may_start_over = pessimist.parameters.may_resume,
        .restored = restored,
        .early_signals = early_signals,
        .drop_descriptors = pessimist.kernel->let_go,
        .find_launcher = launcher_find_socket,
        .note_orphan = pessimist.kernel->note_orphan,
        .end_helper = pessimist.kernel->end_helper,
        .irreversible = pessimist.kernel->irreversible,
        .sync_files = pessimist.kernel->sync_files,
        .take_leave = launcher_take_leave,
    };

    pessimist.kernel->reserve_signal(recovery_settings.save_on);
    keeper_split(&rank->self, &settings);
    free(endpoints);
}

void split_at_start(protection_t *rank)
{
    endpoint_t *endpoints = host_gather_endpoints();
    sigset_t blocked;

    /* The signal that asks for a save stays with the keeper. */
    (void) pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    (void) (0 != recovery_settings.save_on && sigdelset(&blocked, recovery_settings.save_on));
    if (0 == rank->self.rank && pessimist.parameters.may_resume && !pessimist.parameters.resume) {
        log_forget_act(rank->directory);
    }
    host_pause();
    if (!pessimist.kernel->stop_threads()) {
        reprise_fatal(
            "cannot protect this program, as one of its threads does not answer the signal "
            "to stop. Start that thread after MPI_Init, and see that /proc is mounted.");
    }
    rollback_abandon();
    pessimist.kernel->before_split();
    pending_t pending = pending_take(&blocked);
    split(rank, endpoints, NULL, pending.numbers);
    pessimist.kernel->after_split();
    rollback_adopt();
    host_resume(true);
    participants_revive_threads(rank);
    pending_put_back(&pending);
}

/* Gives the PML its new routes, and returns the keepers' endpoints. */
static endpoint_t *meet_peers(protection_t *rank, int exchange, char **environment, int node_ranks)
{
    endpoint_t endpoint;

    peers_share_memory(rank, exchange);
    peers_move(rank, exchange, environment, node_ranks);
    handshake_close(&rank->handshake);
    peers_open(rank);

    rank->listener = reprise_listen(&endpoint, environment, node_ranks < rank->self.size);
    return peers_gather(rank, exchange, &endpoint, sizeof endpoint);
}

void split_restored(protection_t *rank, image_range_t message, uint64_t event)
{
    enum { EXCHANGE, CLAIM, KEPT_COUNT };
    saved_greeting_t *greeting = message.address;
    const restored_t restored = {greeting->index, checkpoints_describe(), event};
    char **environment = saved_greeting_environment(greeting);
    int kept[KEPT_COUNT] = {greeting->exchange, greeting->claim};

    rollback_abandon();
    const char *problem = pessimist.kernel->arrive(kept, KEPT_COUNT, greeting->is_forced);
    if (NULL != problem) {
        reprise_fatal("cannot be resumed, as %s.", problem);
    }
    (void) close(rank->self.worker_socket);
    rank->stops_threads_from = 0;
    rank->reported_incarnation = 0;
    pessimist.parameters.force = greeting->is_forced;
    recovery_take_settings(environment, rank->self.size);
    launcher_change(kept[EXCHANGE]);
    endpoint_t *endpoints = meet_peers(rank, kept[EXCHANGE], environment, greeting->node_ranks);
    free((void *) environment);
    (void) munmap(message.address, message.size);

    split(rank, endpoints, &restored, (sigset_t){0});
    (void) close(kept[EXCHANGE]);
    (void) close(kept[CLAIM]);
    pessimist.kernel->settle();
}
