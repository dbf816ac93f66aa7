#include "ompi/mca/vprotocol/pessimist/restart/bookmark.h"

#include <stdio.h>

#include "lib/log/info.h"
#include "lib/log/tail.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/clock.h"
#include "ompi/mca/vprotocol/pessimist/engine/injection.h"
#include "ompi/mca/vprotocol/pessimist/engine/matches.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"
#include "ompi/mca/vprotocol/pessimist/restart/source.h"

static struct {
    position_comm_t *comms;
    uint64_t *sent;
    uint64_t matches;
} latest;

static uint64_t name_this_boot(void)
{
    char id[64] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (NULL != file) {
        (void) !fgets(id, sizeof id, file);
        (void) fclose(file);
    }
    return XXH3_64bits(id, strlen(id));
}

static size_t list_comms(void)
{
    size_t count = 0;

    latest.comms =
        reprise_must_have(reallocarray(latest.comms, comms_id_limit(), sizeof *latest.comms));
    for (uint32_t id = 0; id < comms_id_limit(); id++) {
        const comm_entry_t *entry = &comm_entries[id];
        if (NULL != entry->comm) {
            latest.comms[count++] = (position_comm_t){entry->context, id, entry->comm->c_nbc_tag};
        }
    }
    return count;
}

position_t bookmark_here(int number, uint64_t checkpoint_job, uint64_t flags)
{
    const size_t comm_count = list_comms();

    latest.sent = reprise_must_have(reallocarray(latest.sent, pessimist.size, sizeof *latest.sent));
    for (int receiver = 0; receiver < pessimist.size; receiver++) {
        latest.sent[receiver] =
            NULL == sender_logs[receiver] ? 0 : sender_logs[receiver]->writer.count;
    }
    /* A replay loads all matches ahead, so it keeps the last count that is known not to be high. */
    if (!pessimist.is_replaying) {
        latest.matches = matches_writer()->count;
    }
    return (position_t){
        .head = {.calls = pessimist.calls.count,
                 .receives = pessimist.calls.base,
                 .matches = latest.matches,
                 .readings = clock_writer()->count,
                 .checkpoint_job = checkpoint_job,
                 .boot = name_this_boot(),
                 .flags = flags},
        .comms = latest.comms,
        .comm_count = comm_count,
        .sent = latest.sent,
        .file = {.job = pessimist.place.job, .size = pessimist.size, .number = number},
    };
}

static void store(const position_t *position)
{
    const int cause = position_write(pessimist.place.directory, pessimist.place.rank, position);
    if (0 != cause) {
        log_write_failed(pessimist.place.directory, cause);
    }
}

void bookmark_keep(const position_t *here)
{
    if (checkpoint_newest(own_series(CHECKPOINT_POSITION)) < here->file.number) {
        store(here);
    }
    pessimist.calls.kept_from = here->head.calls;
    matches_writer()->kept_from = here->head.matches;
    clock_writer()->kept_from = here->head.readings;
}

static position_t source_position_of(int rank)
{
    position_t position;
    log_error_t error;

    if (!position_read(pessimist.place.directory, rank, source.memory.number, &position, &error)) {
        reprise_fatal("the log has no place for checkpoint %d: %s Choose an earlier one.",
                      source.memory.number, error.text);
    }
    if (position.file.job != pessimist.place.job || position.file.size != pessimist.size) {
        reprise_fatal(
            "rank %d's checkpoint %d is from another run. Replay from one run's directory.", rank,
            source.memory.number);
    }
    return position;
}

static void replay_from(const position_head_t *position)
{
    latest.matches = position->matches;
    event_writer_move(matches_writer(), position->matches, 0);
    matches_start_replay();
    event_writer_move(&pessimist.calls, position->calls, position->receives);
    event_writer_move(clock_writer(), position->readings, 0);
    clock_start_replay();
    call_log_start_replay();
}

void bookmark_seek(uint64_t flags)
{
    const position_t here = bookmark_here(0, 0, flags);
    position_t there = source_position_of(pessimist.place.rank);

    if (!position_fits(&here, &there)) {
        reprise_fatal("cannot replay from checkpoint %d, because an RMA epoch was open, or "
                      "other communicators or windows existed than at reprise_restore. Replay "
                      "without --checkpoint.",
                      source.memory.number);
    }
    for (size_t i = 0; i < there.comm_count; i++) {
        comm_entries[there.comms[i].id].comm->c_nbc_tag = there.comms[i].collective_tag;
    }
    for (int peer = 0; peer < pessimist.size; peer++) {
        sender_log_seek(peer, there.sent[peer]);
        if (pessimist_is_alone() && peer != pessimist.place.rank) {
            position_t theirs = source_position_of(peer);
            injection_seek(peer, theirs.sent[pessimist.place.rank]);
            position_close(&theirs);
        }
    }
    replay_from(&there.head);
    position_close(&there);
}

/* On success, the caller closes the position. */
static bool find_tail(const char *earlier, position_t *position, tail_t *tail)
{
    log_error_t error;
    if (!position_read(earlier, pessimist.place.rank, source.origin, position, &error)) {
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
    return LOG_ENDED_UNKNOWN != info.ending || name_this_boot() == tail->position.boot;
}

static uint64_t judge(const position_t *there, const tail_t *tail, uint64_t flags)
{
    const position_t here = bookmark_here(0, 0, flags);

    if (there->head.checkpoint_job != source.memory.job ||
        0 != (there->head.flags & POSITION_LACKS_TAIL) || !tail_is_sound(tail)) {
        return TAIL_INCOMPLETE;
    }
    if (!position_fits(&here, there)) {
        return TAIL_UNFIT;
    }
    return outlived_its_rank(tail) ? tail->place.job | TAIL_OBSTACLE_COUNT : TAIL_UNSYNCED;
}

uint64_t bookmark_judge_tail(uint64_t flags)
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

void bookmark_follow_tail(void)
{
    char *earlier = log_format(EARLIER_RECORDING, pessimist.place.directory);
    position_t here = source_position_of(pessimist.place.rank);
    position_t there;
    tail_t tail;
    log_error_t error = {.text = "the earlier recording is gone."};

    if (!pessimist.is_replaying) {
        event_writer_finish(&pessimist.calls);
        event_writer_finish(matches_writer());
        event_writer_finish(clock_writer());
    }
    if (!find_tail(earlier, &there, &tail) ||
        !tail_copy(&tail, &(tail_t){pessimist.place, here.head}, &error)) {
        reprise_fatal("%s Resume with --no-replay.", error.text);
    }
    here.head.flags &= ~(uint64_t) POSITION_LACKS_TAIL;
    store(&here);
    replay_from(&here.head);
    position_close(&there);
    position_close(&here);
    free(earlier);
}
