/* The engine records what MPI leaves to chance, and makes a later run take the same chances.
 *
 * It keeps seven streams for each rank. The call log has the program's calls in order, with the
 * outcomes of its tests, waits and probes. The matches have the source that each wildcard receive
 * got. The clock has the program's readings of the time and of random numbers, and lib/kernel
 * adds its system calls. Those four hold the determinants. The sender log has every message that
 * the rank sent, by receiver. The names and the times are notes for people (notes.h). A cursor
 * names one place in the first five.
 *
 * The logging is pessimistic: a determinant is in the log before any message that depends on it
 * leaves the rank. So no rank ever depends on a choice that a killed rank cannot repeat.
 *
 * calls/ drives the engine for the program, and restart/ moves its cursor. The engine knows neither
 * of them, and reports only to an observer. mode.h says what kinds of run there are, and
 * docs/architecture.md describes the protocol. */
#pragma once

#include "ompi_config.h"

#include <inttypes.h>
#include <sys/types.h>

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/coll/base/coll_tags.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/message/message.h"
#include "ompi/request/request.h"

#include "lib/base/invariant.h"
#include "lib/base/report.h"
#include "lib/kernel/kernel.h"
#include "lib/log/event_log.h"
#include "ompi/mca/common/reprise/contract.h"
#include "ompi/mca/vprotocol/pessimist/engine/mode.h"

#define PESSIMIST_PATIENCE "5"

typedef struct {
    int mode; /* pessimist_mode_t */
    char *directory;
    char *outputs; /* where a replay writes its files, or NULL */
    bool payloads;
    bool force;
    bool strict;
    int alone;         /* the rank that is replayed without the others, or -1 */
    double patience;   /* in seconds */
    double resolution; /* of the times in the log, in seconds */
    bool resume;
    bool may_resume;
    bool resume_replays;
    int checkpoint;   /* that a replay starts from, or 0 */
    int payloads_for; /* the rank whose messages a replay adds to the recording, or -1 */
    char *breakpoint; /* EVENT or RANK:EVENT, or NULL */
} pessimist_parameters_t;

/* What the engine reports. All but the first come only under a recoverable policy. */
typedef struct {
    /* The program's threads begin to take turns; see turns.h. */
    void (*on_threads)(void);
    /* The program has entered another call. */
    void (*on_call)(void);
    /* The rank may take a snapshot here. A restarted rank returns from this a second time. */
    void (*on_safe_point)(uint64_t event);
    /* A message needs new files of up to that many bytes. False if it has suspended the logs. */
    bool (*admits_log_growth)(uint64_t bytes);
    /* The log of messages to this rank of MPI_COMM_WORLD has then grown, for one of that length. */
    void (*on_log_growth)(int receiver, uint64_t length);
    /* The calls, matches and readings have taken this many bytes since they were last trimmed. True
     * has the stream that has just grown trimmed. */
    bool (*on_event_growth)(uint64_t size);
    /* Returns once each message from this rank of MPI_COMM_WORLD that a dead incarnation can have
     * matched has arrived again. The caller holds the call log. */
    void (*await_resends)(int sender);
    /* These seven are lib/kernel's; kernel_host_t describes them. */
    bool (*on_system_call)(uint64_t moment);
    bool (*on_system_call_growth)(uint64_t size);
    bool (*is_repeating)(void);
    void (*want_checkpoint)(void);
    bool (*may_roll_back)(void);
    bool (*on_prompt)(void);
    void (*on_prompt_end)(void);
    /* The rank does what the phrase names, which the log cannot hold. Any thread may say so. */
    void (*on_unlogged)(const char *phrase);
    /* A restarted rank has not repeated itself. This does not return. */
    void (*on_divergence)(const char *reason);
} engine_observer_t;

/* What is fixed once MPI has started. Everything that changes is private to its own file. */
typedef struct {
    pessimist_parameters_t parameters;
    engine_observer_t observer;

    log_place_t place;
    int size;          /* of MPI_COMM_WORLD */
    unsigned format;   /* of the recording that this run writes, replays or continues */
    bool has_payloads; /* the one exception: see sender_logs_suspend */

    const kernel_t *kernel;

    /* The PML that we wrap, and its tests and waits. */
    mca_pml_base_module_t pml;
    ompi_request_fns_t completion;
} pessimist_t;

PESSIMIST_HIDDEN extern pessimist_t pessimist;

/* The arguments of a send or a receive. */
typedef struct {
    void *buffer;
    size_t count;
    ompi_datatype_t *datatype;
    int rank; /* in `comm` */
    int tag;
    mca_pml_base_send_mode_t mode;
    ompi_communicator_t *comm;
} transfer_t;

static inline size_t transfer_length(const transfer_t *transfer)
{
    return transfer->count * transfer->datatype->super.size;
}

/* Nonblocking collectives and communicator construction post their requests from inside progress,
 * in an order that depends on timing. They name every source and give each operation its own tag,
 * so that order changes no outcome, and the call log leaves them out. */
static inline bool tag_is_background(int tag)
{
    return tag < 0 &&
           (OMPI_COMM_ALLREDUCE_TAG == tag || (tag <= MCA_COLL_BASE_TAG_NONBLOCKING_BASE &&
                                               tag >= MCA_COLL_BASE_TAG_NONBLOCKING_END));
}

/* Tags of ours on the wrapped PML. Only hcoll might use them, and it never runs beside us. */
enum { TAG_NEVER_SENT = -INT_MAX + 1, TAG_WATCHDOG };

/* Ends the job if a reader has failed. */
static inline void require_sound(const segment_reader_t *reader)
{
    if (!segment_reader_is_ok(reader)) {
        reprise_fatal("%s", reader->error.text);
    }
}

/* divergence.c: what happens when the program does not do what the log says. */

/* The program cannot go on. The text says how it differs from its recording. */
_Noreturn void divergence_stop(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same, for a call or a message that is not the recorded one. */
_Noreturn void divergence_at_event(uint64_t event, const char *recorded, const char *called);

/* A message's content or the use of the clock differs. A restarted rank cannot go on, nor can a
 * replay under --strict. Any other run is warned, unless `has_warned` is set already. */
void divergence_in_data(bool *has_warned, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Adds a sentence to the later reports, for when a likely cause is known. */
void divergence_set_advice(const char *sentence);

/* clock.c: the program's readings of clocks and random numbers, which the preloaded library passes
 * on. They have a stream of their own, so they can come at any moment of a call. */

/* Logs, or replays, the calling thread's readings from now until the process exits. */
void clock_open(void);
event_writer_t *clock_writer(void);

/* Replays from reading `number` to the end of what the log holds now. */
void clock_seek(uint64_t number);
bool clock_has_recorded_readings(void);

/* A forked child's readings are left alone, unless it goes on as the rank and says so. */
void clock_set_logged(bool is_logged);

/* system_calls.c: the program's system calls, which lib/kernel logs in a stream of its own. */

/* NULL unless `reprise` has preloaded the library. Only then does it see clock readings, and the
 * calls before MPI_Init. */
const kernel_t *system_calls_preloaded(void);

/* Sets pessimist.kernel. */
void system_calls_load(void);

/* Logs, or answers, the program's system calls from now until the process exits. */
void system_calls_open(void);

/* The same for a rank that is restored for a replay; see kernel_t.rewind. */
const char *system_calls_rewind(char **environment, int *kept);

/* ending.c: notes in the log how this rank ends. It does nothing in a replay. */

/* From now on, notes exits and fatal signals of this process, but not of its forked children. */
void ending_watch(void);

/* Names another process as the rank, or none. */
void ending_set_rank(pid_t process);

/* Ends the job because the log cannot be written or followed. */
_Noreturn void ending_fail(const char *text);

void ending_note_finalized(void);
void ending_note_abort(int code);

/* A refusal during the start exits at once and notes nothing, so this notes that exit beforehand.
 */
void ending_note_starting(void);

/* Withdraws the ending, because the rank has started, or restarted, or begun another session. */
void ending_note_running(void);

/* injection.c: a rank that is replayed alone gets its messages from the senders' logs, as it asks
 * for them. In any other run these do nothing. */

/* Hands the PML the next message from `source` in `comm`, on whichever communicator it was sent.
 * False if there is none. */
bool injection_next(const ompi_communicator_t *comm, int source);

/* Goes on from message `number` of a rank in MPI_COMM_WORLD. */
void injection_seek(int rank, uint64_t number);

/* For a rank that is restored from a saved checkpoint, and disconnected. The first gives the PML
 * what was on its way then. The second serves the receives that were posted, once they are pinned.
 */
void injection_rewind(void);
void injection_feed_posted(void);

/* Hands the PML all that the logs still hold, for a rank that no recording guides any more. */
void injection_everything(void);

/* watchdog.c: most divergence shows in the very call that differs. The rest, such as a nonblocking
 * collective that one rank leaves out, shows as a replay in which no rank gets any further. The
 * watchdog ends such a replay. */

void watchdog_start(void);
void watchdog_stop(void);
