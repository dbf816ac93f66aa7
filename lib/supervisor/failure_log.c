#include <inttypes.h>
#include <stdlib.h>

#include "lib/base/invariant.h"
#include "lib/log/failures.h"
#include "lib/supervisor/keeper.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"

struct failure_log {
    const protected_rank_t *self;
    const char *directory;
    char *replay_command;
    uint64_t started;
    failure_t *failures; /* The one at index I ended incarnation I. */
    size_t count;
    bool has_warned;
    bool has_explained[OBSTACLE_NONE];
    bool has_explained_shortage;
};

static void save(failure_log_t *log)
{
    if (!failures_write(log->directory, log->self->rank, log->failures, log->count) &&
        !log->has_warned) {
        log->has_warned = true;
        reprise_warn("cannot record the failure in %s: %s. `reprise inspect` will not show it.",
                     log->directory, strerror(errno));
    }
}

static char *describe_replay(const failure_log_t *log)
{
    char *command = NULL;
    size_t length = 0;
    FILE *line = reprise_must_have(open_memstream(&command, &length));

    (void) fputs(" reprise replay -d", line);
    process_quote(line, log->directory);
    (void) fprintf(line, " --rank %d gdb --args", log->self->rank);
    process_quote_command(line);
    return reprise_must_have(0 == fclose(line) ? command : NULL);
}

failure_log_t *failure_log_open(const protected_rank_t *self, const char *directory)
{
    failure_log_t *log = reprise_must_have(malloc(sizeof *log));

    *log = (failure_log_t){.self = self, .directory = directory, .started = process_now()};
    log->replay_command = describe_replay(log);
    return log;
}

void failure_log_add(failure_log_t *log, int signal, uint64_t killed_at, uint64_t snapshot_event)
{
    shared_page_t *page = log->self->page;
    const uint64_t now = process_now();

    REPRISE_ASSERT(log->count == page->incarnation);
    if (log->count > 0) {
        failure_t *last = &log->failures[log->count - 1];
        if (FAILURE_UNKNOWN == last->recover_us) {
            last->events_replayed = page->event - last->snapshot_event;
            page->events_replayed += last->events_replayed;
        }
    }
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
    };
}

static const failure_t *latest(const failure_log_t *log)
{
    REPRISE_ASSERT(log->count > 0);
    return &log->failures[log->count - 1];
}

int failure_log_last_signal(const failure_log_t *log)
{
    return (int) latest(log)->signal;
}

void failure_log_announce_restart(failure_log_t *log)
{
    const int signal = failure_log_last_signal(log);

    reprise_warn("died of signal %d (%s) at event %" PRIu64 "; restarting from event %" PRIu64 ".",
                 signal, strsignal(signal), latest(log)->event, latest(log)->snapshot_event);
    save(log);
}

void failure_log_explain_loss(failure_log_t *log, const char *reason)
{
    const int signal = failure_log_last_signal(log);

    save(log);
    reprise_warn("died of signal %d (%s) at event %" PRIu64 ", %s. %s\n   %s", signal,
                 strsignal(signal), latest(log)->event, reason,
                 log->self->page->trimmed
                     ? "Snapshots have trimmed the log, so run the job under `reprise record`, and "
                       "then debug this rank with"
                     : "Debug it with",
                 log->replay_command);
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
        failure->events_replayed = message->value - failure->snapshot_event;
    } else {
        failure->bytes_resent += message->value;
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
        reprise_warn("a rank takes no snapshots while %s, as rank %d has found. A failure restarts "
                     "it from its last snapshot, or from MPI_Init, and its logs are not trimmed.",
                     reasons[message->value], message->from);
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
