#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "lib/base/invariant.h"
#include "lib/base/sizes.h"
#include "lib/base/times.h"
#include "lib/log/error.h"
#include "lib/log/failures.h"
#include "lib/supervisor/keeper.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"

struct failure_log {
    const protected_rank_t *self;
    const char *directory;
    char *program_command;
    uint64_t started;
    usage_t usage; /* As last written. */
    bool has_usage;
    uint64_t logging_ns; /* At the last checkpoint. */
    failure_t *failures; /* The one at index I ended incarnation I. */
    size_t count;
    uint64_t history_since;  /* The time of the last checkpoint or rollback. */
    uint64_t furthest_event; /* At which a worker has ended since the last rollback. */
    bool has_warned;
    bool has_explained[OBSTACLE_NONE];
    bool has_explained_shortage;
};

static void check_written(failure_log_t *log, bool is_written, const char *what)
{
    if (!is_written && !log->has_warned) {
        log->has_warned = true;
        reprise_warn("cannot record the %s in %s: %s. `reprise inspect` will not show it.", what,
                     log->directory, strerror(errno));
    }
}

static void save(failure_log_t *log)
{
    check_written(log, failures_write(log->directory, log->self->rank, log->failures, log->count),
                  "failure");
}

void failure_log_note_snapshot(failure_log_t *log)
{
    log->history_since = process_now();
    log->logging_ns = log->self->page->logging_ns;
}

void failure_log_note_usage(failure_log_t *log, bool is_at_end)
{
    enum { PERIOD_US = 10000000 };
    const uint64_t elapsed = process_now() - log->started;

    if (is_at_end || !log->has_usage || elapsed >= log->usage.elapsed_us + PERIOD_US) {
        log->has_usage = true;
        log->usage.elapsed_us = elapsed;
        log->usage.logging_us = log->self->page->logging_ns / 1000;
        /* The directory may be gone by now, and the job is none the worse. */
        (void) usage_write(log->directory, log->self->rank, &log->usage);
    }
}

void failure_log_note_cost(failure_log_t *log, cost_t cost)
{
    const checkpoint_cost_t row = {.checkpoint = log->self->page->checkpoint,
                                   .time_us = process_now() - log->started,
                                   .pause_us = cost.pause_us,
                                   .copy_us = cost.copy_us};
    check_written(log, costs_append(log->directory, &row), "cost of a checkpoint");
}

static char *describe_program(void)
{
    char *command = NULL;
    size_t length = 0;
    FILE *line = reprise_must_have(open_memstream(&command, &length));

    process_quote_command(line);
    return reprise_must_have(0 == fclose(line) ? command : NULL);
}

static void put_replay(const failure_log_t *log, FILE *line, unsigned checkpoint)
{
    (void) fputs(" reprise replay -d", line);
    process_quote(line, log->directory);
    if (0 != checkpoint) {
        (void) fprintf(line, " --checkpoint %u", checkpoint);
    }
}

/* The caller frees it. */
static char *describe_replay(const failure_log_t *log, replay_start_t start)
{
    const int rank = log->self->rank;
    char *command = NULL;
    size_t length = 0;
    FILE *line = reprise_must_have(open_memstream(&command, &length));

    if (start.needs_all_ranks) {
        (void) fprintf(line, " mpirun -n %d", log->self->size);
        put_replay(log, line, start.checkpoint);
        (void) fprintf(line, " --payloads-for %d%s\n   ", rank, log->program_command);
    }
    put_replay(log, line, start.checkpoint);
    (void) fprintf(line, " --rank %d gdb --args%s", rank, log->program_command);
    return reprise_must_have(0 == fclose(line) ? command : NULL);
}

failure_log_t *failure_log_open(const protected_rank_t *self, const char *directory)
{
    failure_log_t *log = reprise_must_have(malloc(sizeof *log));

    *log = (failure_log_t){.self = self, .directory = directory, .started = process_now()};
    log->program_command = describe_program();
    log->usage.start_us = (uint64_t) reprise_raw_clock(CLOCK_REALTIME) / 1000;
    return log;
}

void failure_log_add(failure_log_t *log, int signal, uint64_t killed_at, uint64_t snapshot_event)
{
    shared_page_t *page = log->self->page;
    const uint64_t now = process_now();

    REPRISE_ASSERT(log->count == page->incarnation);
    if (log->count > 0) {
        failure_t *last = &log->failures[log->count - 1];
        if (FAILURE_UNKNOWN == last->recover_us && 0 == last->rollback) {
            last->events_replayed = page->event - last->snapshot_event;
            page->events_replayed += last->events_replayed;
        }
    }
    log->furthest_event = reprise_max(log->furthest_event, page->event);
    log->failures =
        reprise_must_have(reallocarray(log->failures, log->count + 1, sizeof *log->failures));
    log->failures[log->count++] = (failure_t){
        .time_us = now - log->started,
        .signal = signal,
        .event = page->event,
        .snapshot_event = snapshot_event,
        .snapshots = page->snapshots,
        .detect_us = 0 == killed_at ? FAILURE_UNKNOWN : now - killed_at,
        .restart_us = FAILURE_UNKNOWN,
        .recover_us = FAILURE_UNKNOWN,
        .checkpoint = page->checkpoint,
        .lost_us = now - log->history_since,
        .cause_rank = FAILURE_UNKNOWN,
    };
}

static failure_t *latest(const failure_log_t *log)
{
    REPRISE_ASSERT(log->count > 0);
    return &log->failures[log->count - 1];
}

int failure_log_last_signal(const failure_log_t *log)
{
    return (int) latest(log)->signal;
}

/* The caller frees it. It follows "because". */
static char *describe_cause(const cause_t *cause)
{
    char *text = NULL;

    if (CAUSE_DEATH == cause->kind) {
        return log_format("rank %d was ended by %s, and --rollback is job.", cause->rank,
                          cause->text);
    }
    if (CAUSE_UNLOGGED == cause->kind) {
        return log_format("rank %d's log lacks %s.", cause->rank, cause->text);
    }
    text = log_format("rank %d did not repeat itself: %s", cause->rank, cause->text);
    char *end = text;
    for (const char *from = text; '\0' != *from; from++) {
        if (!isspace((unsigned char) *from)) {
            *end++ = *from;
        } else if (' ' != end[-1]) {
            *end++ = ' ';
        }
    }
    *end = '\0';
    return text;
}

static void note_rollback(failure_log_t *log, const cause_t *cause)
{
    shared_page_t *page = log->self->page;
    failure_t *failure = latest(log);

    failure->rollback = page->rollbacks;
    failure->cause = cause->kind;
    failure->cause_rank = cause->rank;
    failure->events_replayed = log->furthest_event - failure->snapshot_event;
    page->events_replayed += failure->events_replayed;
    page->logging_ns = log->logging_ns;
    log->furthest_event = 0;
    log->history_since = process_now();
    if (0 == log->self->rank && CAUSE_SAVED != cause->kind) {
        char *reason = describe_cause(cause);
        reprise_warn("all ranks roll back to checkpoint %u, because %s", page->checkpoint, reason);
        free(reason);
    }
}

void failure_log_announce_restart(failure_log_t *log, uint64_t snapshot_event, const cause_t *cause)
{
    const int signal = failure_log_last_signal(log);
    failure_t *failure = latest(log);

    /* A checkpoint that was under way may have been committed since the death. */
    if (failure->checkpoint != log->self->page->checkpoint) {
        failure->checkpoint = log->self->page->checkpoint;
        failure->lost_us = 0;
    }
    failure->snapshot_event = snapshot_event;
    if (0 != signal) {
        reprise_warn("died of signal %d (%s) at event %" PRIu64 "; restarting from event %" PRIu64
                     ".",
                     signal, strsignal(signal), failure->event, failure->snapshot_event);
    }
    if (NULL != cause) {
        note_rollback(log, cause);
    }
    save(log);
}

void failure_log_explain_objection(failure_log_t *log, const cause_t *cause, const char *objection,
                                   bool is_forced)
{
    char *reason = describe_cause(cause);

    save(log);
    if (is_forced) {
        reprise_warn("%s Because of --force, the job goes back all the same.", objection);
    } else {
        reprise_warn("the job must go back to checkpoint %u, because %s\nBut %s The job stops, and "
                     "its files are as it left them. With --force it would go on.",
                     log->self->page->checkpoint, reason, objection);
    }
    free(reason);
}

void failure_log_explain_loss(failure_log_t *log, const char *reason, replay_start_t start)
{
    const int signal = failure_log_last_signal(log);

    save(log);
    if (0 == signal) {
        reprise_warn("had to roll back, %s. The job stops.", reason);
        return;
    }
    char *command = describe_replay(log, start);
    reprise_warn("died of signal %d (%s) at event %" PRIu64 ", %s. %s\n   %s", signal,
                 strsignal(signal), latest(log)->event, reason,
                 log->self->page->trimmed && 0 == start.checkpoint
                     ? "The log is not whole, so run the job under `reprise record`, "
                       "and then debug this rank with"
                     : "Debug it with",
                 command);
    free(command);
}

void failure_log_receive(failure_log_t *log, const control_message_t *message)
{
    if (0 == message->to_incarnation || message->to_incarnation > log->count) {
        return;
    }
    failure_t *failure = &log->failures[message->to_incarnation - 1];
    const uint64_t noticed = log->started + failure->time_us;

    if (CONTROL_RUNNING == message->kind) {
        failure->restart_us = message->value - noticed;
    } else if (CONTROL_CAUGHT_UP == message->kind) {
        failure->recover_us = process_now() - noticed;
        if (0 == failure->rollback) {
            failure->events_replayed = message->value - failure->snapshot_event;
        }
    } else {
        failure->bytes_resent += message->value;
        /* Many peers may say this, and the end of the recovery writes the log anyway. */
        if (failure == latest(log) && FAILURE_UNKNOWN == failure->recover_us) {
            return;
        }
    }
    save(log);
}

void failure_log_explain_obstacle(failure_log_t *log, const control_message_t *message)
{
    static const char *const reasons[OBSTACLE_NONE] = {
        [OBSTACLE_DEAF_THREAD] = "one of its threads does not answer the signal to stop",
        [OBSTACLE_FORK] = "the system lacks the memory or the processes to fork it",
    };

    if (message->value < OBSTACLE_NONE && !log->has_explained[message->value]) {
        log->has_explained[message->value] = true;
        reprise_warn("the job takes no checkpoints while a rank can take no snapshot. Rank %d "
                     "cannot, because %s. A failure goes back to the last checkpoint, or to "
                     "MPI_Init.",
                     message->from, reasons[message->value]);
    }
}

void failure_log_explain_shortage(failure_log_t *log, const control_message_t *message)
{
    enum { MIB = 1 << 20 };

    if (!log->has_explained_shortage) {
        log->has_explained_shortage = true;
        reprise_warn("the node of rank %d may run out of memory. A snapshot can grow as large as "
                     "its rank, and the node is %" PRIu64 " MiB short of that. Run fewer ranks on "
                     "each node, or raise the memory limit.",
                     message->from, (message->value + MIB - 1) / MIB);
    }
}
