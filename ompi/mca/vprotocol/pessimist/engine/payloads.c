#include "ompi/mca/vprotocol/pessimist/engine/payloads.h"

#include "lib/log/ownership.h"
#include "lib/log/replayed.h"
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

static message_writer_t writer;
static int wanted_receiver = -1;

static void require_fit_replay(int receiver)
{
    log_error_t error;

    if (mode_policy()->writes_log || mode_policy()->is_alone) {
        reprise_fatal("--payloads-for needs a replay of the whole job. Run it under mpirun, and "
                      "leave out --rank.");
    }
    if (receiver >= pessimist.size) {
        reprise_fatal("--payloads-for takes a rank from 0 to %d, not %d.", pessimist.size - 1,
                      receiver);
    }
    if (!log_claim(pessimist.place.directory, &(int){-1}, &error)) {
        reprise_fatal("%s", error.text);
    }
}

void payloads_start(void)
{
    const int receiver = pessimist.parameters.payloads_for;
    if (receiver < 0) {
        return;
    }
    require_fit_replay(receiver);
    if (receiver == pessimist.place.rank && pessimist.has_payloads) {
        reprise_warn("%s has its payloads already, so none are added.", pessimist.place.directory);
    }
    if (receiver == pessimist.place.rank || pessimist.has_payloads) {
        return;
    }
    replayed_begin(&writer, &pessimist.place, receiver, pessimist.parameters.checkpoint);
    wanted_receiver = receiver;
}

void payloads_finish(void)
{
    if (wanted_receiver >= 0) {
        replayed_finish(&writer);
    }
}

bool payloads_are_wanted(int receiver)
{
    return receiver == wanted_receiver;
}

void payloads_add(const log_message_t *message)
{
    message_writer_append(&writer, message);
}

bool payloads_open(message_reader_t *reader, const log_place_t *sender)
{
    const replayed_t found =
        replayed_open(reader, sender, pessimist.place.rank, pessimist.parameters.checkpoint);

    if (REPLAYED_FROM_ELSEWHERE == found) {
        reprise_fatal("its messages were added by a replay from another checkpoint. Run `reprise "
                      "replay --payloads-for %d` again, with the same --checkpoint as here.",
                      pessimist.place.rank);
    }
    if (REPLAYED_OPEN == found) {
        require_sound(&reader->segments);
    }
    return REPLAYED_OPEN == found;
}
