#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

#include "ompi/proc/proc.h"

#include "lib/log/interval.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/recording.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"

/* Its readers stay open, because the PML reads the payloads in place. */
typedef struct {
    message_reader_t *log, *pending;
    uint64_t first;   /* the number of the first message that the rank lacks */
    bool is_recorded; /* as recording_open_messages has said */
} sender_t;

static sender_t *sender_of(int rank)
{
    static sender_t *senders;

    if (NULL == senders) {
        senders = reprise_must_have(calloc((size_t) pessimist.size, sizeof *senders));
    }
    return &senders[rank];
}

static message_reader_t *reader_of(int rank)
{
    sender_t *sender = sender_of(rank);

    if (NULL == sender->log) {
        sender->log = reprise_must_have(malloc(sizeof *sender->log));
        sender->is_recorded = recording_open_messages(sender->log, rank, sender->first);
    }
    return sender->log;
}

static bool inject_from(int sender)
{
    if (MPI_ANY_SOURCE == sender || pessimist.place.rank == sender) {
        return false;
    }
    message_reader_t *reader = reader_of(sender);
    log_message_t logged;
    if (!message_reader_next(reader, &logged)) {
        require_sound(&reader->segments);
        return false;
    }

    reprise_message_t message = sender_log_message_for_pml(&logged);
    message.synchronous = false; /* nobody is there to be told of the match */
    call_log_hold();
    reprise_parts.pml->replay.inject(&message);
    call_log_note_background();
    call_log_release();
    return true;
}

bool injection_next(const ompi_communicator_t *comm, int source)
{
    return mode_policy()->is_alone && inject_from(comms_world_rank(comm, source));
}

void injection_seek(int rank, uint64_t number)
{
    sender_t *sender = sender_of(rank);

    sender->first = number;
    if (sender->is_recorded && number > 0) {
        message_reader_seek(sender->log, number);
    }
}

static const void *fetch_pending(ompi_proc_t *peer, uint64_t number)
{
    const int rank = (int) peer->super.proc_name.vpid;
    const log_place_t place = {pessimist.place.directory, pessimist.place.job, rank};
    sender_t *sender = sender_of(rank);
    log_message_t message;

    if (NULL == sender->pending) {
        sender->pending = reprise_must_have(malloc(sizeof *sender->pending));
        message_reader_open_stream(
            sender->pending,
            interval_pending_stream(&place, (unsigned) pessimist.parameters.checkpoint,
                                    pessimist.place.rank),
            number);
    }
    message_reader_seek(sender->pending, number);
    if (number != sender->pending->number || !message_reader_next(sender->pending, &message)) {
        require_sound(&sender->pending->segments);
        reprise_fatal("a message that was on its way at the checkpoint is gone from %s. Put that "
                      "directory back, or replay the whole job.",
                      sender->pending->segments.stream.directory);
    }
    return message.data;
}

void injection_rewind(void)
{
    for (int rank = 0; rank < pessimist.size; rank++) {
        if (rank != pessimist.place.rank) {
            ompi_proc_t *peer = ompi_comm_peer_lookup(MPI_COMM_WORLD, rank);
            reprise_receive_state_t state;
            reprise_parts.pml->recovery.receive_state(peer, &state);
            sender_of(rank)->first = state.arrived;
            free(state.unfinished);
            reprise_parts.pml->replay.do_without(peer, fetch_pending);
        }
    }
}

void injection_feed_posted(void)
{
    if (mode_policy()->is_alone) {
        reprise_parts.pml->replay.feed_posted(injection_next);
    }
}

void injection_everything(void)
{
    for (int sender = 0; mode_policy()->is_alone && sender < pessimist.size; sender++) {
        while (inject_from(sender)) {
        }
    }
}
