#include "ompi/mca/vprotocol/pessimist/restart/checkpoint.h"

#include "lib/log/info.h"
#include "lib/log/tail.h"
#include "ompi/mca/vprotocol/pessimist/calls/file_pointer.h"
#include "ompi/mca/vprotocol/pessimist/engine/comms.h"
#include "ompi/mca/vprotocol/pessimist/engine/cursor.h"

position_t checkpoint_position(int number, uint64_t checkpoint_job, uint64_t flags)
{
    const log_cursor_t cursor = cursor_tell();
    size_t comm_count = 0;
    const position_comm_t *comms = comms_save(&comm_count);

    return (position_t){
        .head = {.calls = cursor.calls,
                 .receives = cursor.receives,
                 .matches = cursor.matches,
                 .readings = cursor.readings,
                 .checkpoint_job = checkpoint_job,
                 .boot = log_boot_id(),
                 .flags = flags | (file_pointers_have_moved() ? POSITION_HAS_MOVES : 0)},
        .comms = comms,
        .comm_count = comm_count,
        .sent = cursor.sent,
        .file = {.job = pessimist.place.job, .size = pessimist.size, .number = number},
    };
}

static log_cursor_t cursor_of(const position_t *position)
{
    const position_head_t *head = &position->head;
    return (log_cursor_t){.calls = head->calls,
                          .receives = head->receives,
                          .matches = head->matches,
                          .readings = head->readings,
                          .sent = position->sent};
}

static void store(const position_t *position)
{
    const int cause = position_write(pessimist.place.directory, pessimist.place.rank, position);
    if (0 != cause) {
        log_write_failed(pessimist.place.directory, cause);
    }
}

void checkpoint_keep_position(const position_t *here)
{
    if (checkpoint_newest(own_series(CHECKPOINT_POSITION)) < here->file.number) {
        store(here);
    }
    const log_cursor_t cursor = cursor_of(here);
    cursor_keep(&cursor);
}

static position_t start_position_of(int rank)
{
    position_t position;
    log_error_t error;

    if (!position_read(pessimist.place.directory, rank, start_point.memory.number, &position,
                       &error)) {
        reprise_fatal("the log has no place for checkpoint %d: %s Choose an earlier one.",
                      start_point.memory.number, error.text);
    }
    if (position.file.job != pessimist.place.job || position.file.size != pessimist.size) {
        reprise_fatal(
            "rank %d's checkpoint %d is from another run. Replay from one run's directory.", rank,
            start_point.memory.number);
    }
    return position;
}

void checkpoint_seek_start(uint64_t flags)
{
    const position_t here = checkpoint_position(0, 0, flags);
    position_t there = start_position_of(pessimist.place.rank);

    if (!position_fits(&here, &there)) {
        reprise_fatal("cannot replay from checkpoint %d, because an RMA epoch is open at "
                      "reprise_restore, or other communicators or windows existed at the "
                      "checkpoint. Replay without --checkpoint.",
                      start_point.memory.number);
    }
    comms_restore(there.comms, there.comm_count);
    for (int peer = 0; peer < pessimist.size; peer++) {
        if (mode_policy()->is_alone && peer != pessimist.place.rank) {
            position_t theirs = start_position_of(peer);
            injection_seek(peer, theirs.sent[pessimist.place.rank]);
            position_close(&theirs);
        }
    }
    const log_cursor_t cursor = cursor_of(&there);
    cursor_seek(&cursor);
    position_close(&there);
}

/* On success, the caller closes the position. */
static bool find_tail(const char *earlier, position_t *position, tail_t *tail)
{
    log_error_t error;
    if (!position_read(earlier, pessimist.place.rank, start_point.origin, position, &error)) {
        return false;
    }
    *tail = (tail_t){{earlier, position->file.job, pessimist.place.rank}, position->head};
    return true;
}

/* The log is not synced. A machine that died may have lost the ends of its ranks' logs, and what
 * other ranks recorded would then depend on events that nobody repeats. */
static bool outlived_its_rank(const tail_t *tail)
{
    log_info_t info;
    log_error_t error;

    if (!log_info_read(&info, tail->place.directory, tail->place.rank, &error)) {
        return false;
    }
    log_info_close(&info);
    return LOG_ENDED_UNKNOWN != info.ending || log_boot_id() == tail->position.boot;
}

static uint64_t judge(const position_t *there, const tail_t *tail, uint64_t flags)
{
    const position_t here = checkpoint_position(0, 0, flags);

    if (there->head.checkpoint_job != start_point.memory.job ||
        0 != (there->head.flags & POSITION_LACKS_TAIL) || !tail_is_sound(tail)) {
        return TAIL_INCOMPLETE;
    }
    if (!position_fits(&here, there)) {
        return TAIL_UNFIT;
    }
    if (0 != ((here.head.flags | there->head.flags) & POSITION_HAS_MOVES)) {
        return TAIL_MOVED;
    }
    return outlived_its_rank(tail) ? tail->place.job | TAIL_OBSTACLE_COUNT : TAIL_UNSYNCED;
}

uint64_t checkpoint_judge_tail(uint64_t flags)
{
    if (!pessimist.parameters.resume_replays) {
        return TAIL_UNWANTED;
    }
    char *earlier = log_format(EARLIER_RECORDING, pessimist.place.directory);
    uint64_t verdict = TAIL_INCOMPLETE;
    position_t there;
    tail_t tail;

    if (find_tail(earlier, &there, &tail)) {
        verdict = judge(&there, &tail, flags);
        position_close(&there);
    }
    free(earlier);
    return verdict;
}

void checkpoint_follow_tail(void)
{
    char *earlier = log_format(EARLIER_RECORDING, pessimist.place.directory);
    position_t here = start_position_of(pessimist.place.rank);
    position_t there;
    tail_t tail;
    log_error_t error = {.text = "the earlier recording is gone."};

    if (!mode_is_replaying()) {
        cursor_finish_streams();
    }
    if (!find_tail(earlier, &there, &tail) ||
        !tail_copy(&tail, &(tail_t){pessimist.place, here.head}, &error)) {
        reprise_fatal("%s Resume with --no-replay.", error.text);
    }
    here.head.flags &= ~(uint64_t) POSITION_LACKS_TAIL;
    store(&here);

    /* The tail has no messages. They are logged anew as the program sends them. */
    log_cursor_t cursor = cursor_of(&here);
    cursor.sent = NULL;
    cursor_seek(&cursor);
    position_close(&there);
    position_close(&here);
    free(earlier);
}
