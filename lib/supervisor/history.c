#include "lib/supervisor/history.h"

#include <inttypes.h>
#include <stdlib.h>

#include "lib/log/failures.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/system.h"

static struct {
    const family_t *family;
    const char *directory;
    char *replay_command;
    uint64_t started;
    uint64_t snapshot_event;
    failure_t *failures; /* the one at index I ended incarnation I */
    size_t count;
    int crash_signal;
    uint64_t crash_call;
} history;

void history_save(void)
{
    static bool warned;
    if (!failures_write(history.directory, history.family->rank, history.failures, history.count) &&
        !warned) {
        warned = true;
        reprise_warn("cannot record the failure in %s: %s. `reprise inspect` will not show it.",
                     history.directory, strerror(errno));
    }
}

static char *describe_replay(void)
{
    char *command = NULL;
    size_t length = 0;
    FILE *line = reprise_must_have(open_memstream(&command, &length));

    (void) fputs(" reprise replay -d", line);
    process_quote(line, history.directory);
    (void) fprintf(line, " --rank %d gdb --args", history.family->rank);
    process_quote_command(line);
    return reprise_must_have(0 == fclose(line) ? command : NULL);
}

void history_open(const family_t *family, const char *directory)
{
    history.family = family;
    history.directory = directory;
    history.replay_command = describe_replay();
    history.started = process_now();
}

void history_note_snapshot(void)
{
    history.family->page->snapshots++;
    history.snapshot_event = history.family->page->event;
}

uint64_t history_snapshot_event(void)
{
    return history.snapshot_event;
}

void history_note_failure(int signal)
{
    family_page_t *page = history.family->page;
    const uint64_t killed_at = atomic_exchange(&page->killed_at, 0);
    const uint64_t now = process_now();

    if (history.count > 0) {
        failure_t *last = &history.failures[history.count - 1];
        if (FAILURE_UNKNOWN == last->recover_us) {
            last->events_replayed = page->event - last->snapshot_event;
            page->events_replayed += last->events_replayed;
        }
    }
    history.failures = reprise_must_have(
        reallocarray(history.failures, history.count + 1, sizeof *history.failures));
    history.failures[history.count++] = (failure_t){
        .time_us = now - history.started,
        .signal = signal,
        .event = page->event,
        .snapshot_event = history.snapshot_event,
        .snapshots = page->snapshots,
        .detect_us = 0 == killed_at ? FAILURE_UNKNOWN : now - killed_at,
        .restart_us = FAILURE_UNKNOWN,
        .recover_us = FAILURE_UNKNOWN,
    };
}

int history_last_signal(void)
{
    return (int) history.failures[history.count - 1].signal;
}

/* SIGKILL comes from outside, so it says nothing about the place where it lands. */
bool history_repeats_crash(int signal)
{
    const uint64_t call = history.family->page->calls;

    if (SIGKILL == signal) {
        return false;
    }
    const bool same = signal == history.crash_signal && call == history.crash_call;
    history.crash_signal = signal;
    history.crash_call = call;
    return same;
}

void history_announce_restart(void)
{
    const int signal = history_last_signal();
    reprise_warn("died of signal %d (%s) at event %" PRIu64 "; restarting from event %" PRIu64 ".",
                 signal, strsignal(signal), history.failures[history.count - 1].event,
                 history.snapshot_event);
}

void history_explain_loss(const char *reason)
{
    const int signal = history_last_signal();

    history_save();
    reprise_warn("died of signal %d (%s) at event %" PRIu64 ", %s. %s\n   %s", signal,
                 strsignal(signal), history.failures[history.count - 1].event, reason,
                 history.family->page->trimmed
                     ? "Snapshots have trimmed the log, so run the job under `reprise record`, and "
                       "then debug this rank with"
                     : "Debug it with",
                 history.replay_command);
}

void history_receive(const letter_t *letter)
{
    if (0 == letter->to_incarnation || letter->to_incarnation > history.count) {
        return;
    }
    failure_t *failure = &history.failures[letter->to_incarnation - 1];
    const uint64_t noticed = history.started + failure->time_us;

    if (LETTER_RUNNING == letter->kind) {
        failure->restart_us = letter->value - noticed;
    } else if (LETTER_CAUGHT_UP == letter->kind) {
        failure->recover_us = process_now() - noticed;
        failure->events_replayed = letter->value - failure->snapshot_event;
    } else {
        failure->bytes_resent += letter->value;
    }
    history_save();
}

void history_explain_obstacle(const letter_t *letter)
{
    static const char *const reasons[OBSTACLE_NONE] = {
        [OBSTACLE_THREADS] = "it has threads of its own, such as OpenMP's, which a fork would lose",
        [OBSTACLE_PIPE] = "it has a pipe open to another process",
        [OBSTACLE_FORK] = "the system lacks the memory or the processes to fork it",
    };
    static bool explained[OBSTACLE_NONE];

    if (letter->value < OBSTACLE_NONE && !explained[letter->value]) {
        explained[letter->value] = true;
        reprise_warn("a rank takes no snapshots while %s, as rank %d has found. A failure restarts "
                     "it from its last snapshot, or from MPI_Init, and its logs are not trimmed.",
                     reasons[letter->value], letter->from);
    }
}
