/* A token goes round the ranks, and only a rank that has long been stuck passes it on. So a rank
 * that computes, or that a debugger has stopped, holds off the verdict for as long as it likes. */
#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

#include "lib/base/times.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/standstill.h"

/* A debugger's pause is no evidence, so being stuck also takes this many turns of progress. */
enum { LEAST_TURNS = 200 };

typedef struct {
    uint64_t activity;  /* summed over the ranks */
    uint64_t replaying; /* how many have recorded calls left */
    uint64_t is_verdict;
} token_t;

static struct {
    uint64_t activity;
    double since;
    unsigned turns;
    bool is_busy;

    /* Rank 0's. */
    bool token_is_out;
    bool has_judged;
    uint64_t last_sum;
} watch;

static double now(void)
{
    return (double) reprise_clock(CLOCK_MONOTONIC_COARSE) / REPRISE_NANOSECONDS;
}

static bool is_stuck(void)
{
    if (call_log_activity() != watch.activity || 0 == watch.turns) {
        watch.activity = call_log_activity();
        watch.since = now();
        watch.turns = 0;
    }
    if (watch.turns < LEAST_TURNS) {
        watch.turns++;
        return false;
    }
    return (turns_are_taken() ? standstill_watch()->quiet : now() - watch.since) >
           pessimist.parameters.patience;
}

static void say_where(void)
{
    const event_t call = call_log_latest_call;
    reprise_warn("stuck at or after event %" PRIu64 ", %s.", call_log_events(),
                 event_describe(&call).text);
    if (turns_are_taken()) {
        turns_say_who_is_missing();
    }
}

static void pass_on(token_t token)
{
    token.activity += watch.activity;
    token.replaying += mode_is_replaying();
    if (token.is_verdict) {
        say_where();
    }
    /* Static, so that it outlives the send. The ring holds one token at a time. */
    static token_t leaving;
    ompi_request_t *request = NULL;
    leaving = token;
    if (OMPI_SUCCESS == pessimist.pml.pml_isend(&leaving, sizeof leaving, MPI_BYTE,
                                                (pessimist.place.rank + 1) % pessimist.size,
                                                TAG_WATCHDOG, MCA_PML_BASE_SEND_STANDARD,
                                                MPI_COMM_WORLD, &request)) {
        ompi_request_free(&request);
    }
}

static bool take_token(token_t *token)
{
    const int previous = (pessimist.place.rank + pessimist.size - 1) % pessimist.size;
    int found = 0;
    pessimist.pml.pml_iprobe(previous, TAG_WATCHDOG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    return found &&
           OMPI_SUCCESS == pessimist.pml.pml_recv(token, sizeof *token, MPI_BYTE, previous,
                                                  TAG_WATCHDOG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void judge(token_t token)
{
    if (!token.is_verdict) {
        pass_on((token_t){.is_verdict = token.activity == watch.last_sum});
        watch.last_sum = token.activity;
    } else if (token.replaying > 0) {
        reprise_fatal("the program diverged from its recording: every rank waits for another, "
                      "where the recording went on. Replay needs the same program with the same "
                      "input. If one transfer can take %g s, raise vprotocol_pessimist_patience.",
                      pessimist.parameters.patience);
    } else {
        reprise_warn("the job is deadlocked, after the end of its recording. Attach a debugger, or "
                     "end it with Ctrl-C.");
        watch.has_judged = true;
    }
}

static void take_turn(void)
{
    token_t token;
    if (mode_policy()->is_alone) {
        say_where();
        reprise_fatal(mode_is_replaying()
                          ? "this rank waits for a message that the other ranks' logs do not hold. "
                            "Either the program diverged, or the sender was killed as it sent it."
                          : "the recording has ended, and holds no more messages for this rank.");
    }
    if (0 == pessimist.place.rank && !watch.token_is_out) {
        watch.token_is_out = true;
        pass_on((token_t){0});
    } else if (!watch.has_judged && take_token(&token)) {
        (0 == pessimist.place.rank ? judge : pass_on)(token);
    }
}

static int progress(void)
{
    if (!watch.is_busy && is_stuck()) {
        watch.is_busy = true;
        call_log_hold();
        take_turn();
        call_log_release();
        watch.is_busy = false;
    }
    return 0;
}

void watchdog_start(void)
{
    if (!mode_policy()->writes_log && pessimist.parameters.patience > 0) {
        opal_progress_register_lp(progress);
    }
}

void watchdog_stop(void)
{
    opal_progress_unregister(progress);
}
