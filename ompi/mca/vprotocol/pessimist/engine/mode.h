/* What kind of run this is. The policy is fixed when MPI starts, and the phase changes as it runs.
 *
 *     run                    writes_log  is_recoverable  is_alone  delivery  phases
 *     record                 yes         no              no        all       live
 *     record that saves      yes         yes             no        new       live
 *     protect                yes         yes             no        new       live
 *     replay                 no          no              no        all       replaying, unlogged
 *     replay of one rank     no          no              yes       to self   replaying, unlogged
 *
 * A run that writes the log also replays at times: after a rank restarts, and while a resumed job
 * repeats the tail of the earlier recording. It is live again once it has used up those calls.
 *
 * A rank that is restored from a saved checkpoint for a replay takes on a replay's policy there.
 *
 * A rank restarts in the middle of a call, because a safe point returns a second time. So callers
 * ask for the phase anew after call_log_enter and after each wait, and never keep the answer. */
#pragma once

#include <stdbool.h>

/* Spares the hot paths a look-up in the global offset table. */
#define PESSIMIST_HIDDEN __attribute__((visibility("hidden")))

/* The values of the parameter vprotocol_pessimist_mode. */
typedef enum { PESSIMIST_RECORD, PESSIMIST_REPLAY, PESSIMIST_PROTECT } pessimist_mode_t;

/* Which of the program's sends the PML gets. A message to the rank itself is always among them. */
typedef enum {
    DELIVER_ALL,
    DELIVER_NEW, /* not the duplicates of what an earlier incarnation has logged */
    DELIVER_TO_SELF,
} delivery_t;

typedef struct {
    bool writes_log;
    bool is_recoverable; /* the rank has safe points, and may restart from one */
    bool only_records;   /* it never does: its snapshots are only saved, for replays */
    bool is_alone;       /* no other rank runs, so messages are injected from their logs */
    delivery_t delivery;
} policy_t;

typedef enum {
    PHASE_LIVE,      /* calls are new, and are logged */
    PHASE_REPLAYING, /* recorded calls remain, and dictate the outcomes */
    PHASE_UNLOGGED,  /* a replay has used up its recording, and runs on freely */
} phase_t;

/* The fast path only records, on pml/custom, in a single thread. These are reasons to leave it. */
typedef enum {
    SLOW_ALWAYS = 1,      /* a replay, the PML or the thread level rules it out */
    SLOW_RMA = 2,         /* one-sided steps must be placed among the calls */
    SLOW_SWEEP = 4,       /* freed communicators are due to be released */
    SLOW_NESTED = 8,      /* a slow-path call is under way */
    SLOW_VOLATILE = 16,   /* see mode_is_volatile */
    SLOW_GROUP = 32,      /* MPI_Comm_create_group is under way */
    SLOW_TAIL = 64,       /* a resumed job began by repeating the earlier recording's tail */
    SLOW_KERNEL = 128,    /* lib/kernel has a signal to deliver, or logged calls to check */
    SLOW_PROTECTED = 256, /* the rank has safe points; see call_log_pass_quickly */
    SLOW_IN_PML = 512,    /* see call_log_enter_pml */
} slow_reason_t;

/* This is private to the functions below. It is visible only so that they can be inlined. */
typedef struct {
    unsigned slow_reasons;
    phase_t phase;
    policy_t policy;
} mode_state_t;

PESSIMIST_HIDDEN extern mode_state_t mode_state;

/* `saves` says whether a recording takes checkpoints. */
void mode_fix_policy(pessimist_mode_t mode, bool is_alone, bool saves);

/* The one place where the phase changes. The call log calls it when it starts to replay, and when
 * it runs out. */
void mode_set_replaying(bool is_replaying);

/* Notes that this process is a restarted rank. If it restarts alone, the other ranks expect it to
 * repeat itself, and only then does it count as restarted. */
void mode_note_restart(bool is_alone);
bool mode_is_restarted(void);

/* Prints a line if vprotocol_base_verbose is at least 10. */
void mode_trace(const char *format, ...) __attribute__((format(printf, 1, 2)));

static inline const policy_t *mode_policy(void)
{
    return &mode_state.policy;
}

static inline phase_t mode_phase(void)
{
    return mode_state.phase;
}

static inline bool mode_is_replaying(void)
{
    return PHASE_REPLAYING == mode_state.phase;
}

static inline bool slow_path_is_needed(void)
{
    return __builtin_expect(0 != mode_state.slow_reasons, 0);
}

static inline bool slow_path_has_only(unsigned reasons)
{
    return reasons == mode_state.slow_reasons;
}

static inline bool slow_path_has_at_most(unsigned reasons)
{
    return 0 == (mode_state.slow_reasons & ~reasons);
}

static inline bool slow_path_has(slow_reason_t reason)
{
    return 0 != (mode_state.slow_reasons & reason);
}

/* In a volatile call, Open MPI exchanges names and pids, which differ from run to run. This says
 * whether the calling thread is in one from now on, and returns whether it was. The caller holds
 * the call log. */
bool mode_set_volatile(bool is_volatile);
bool mode_thread_is_volatile(void);

static inline bool mode_is_volatile(void)
{
    return __builtin_expect(slow_path_has(SLOW_VOLATILE), 0) && mode_thread_is_volatile();
}

static inline void slow_path_add(slow_reason_t reason)
{
    mode_state.slow_reasons |= reason;
}

static inline void slow_path_remove(unsigned reasons)
{
    mode_state.slow_reasons &= ~reasons;
}
