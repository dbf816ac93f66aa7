/* The state that all of pml/custom shares, and the lock over it. */
#pragma once

#include "ompi_config.h"

#include "ompi/mca/pml/base/base.h"
#include "ompi/mca/pml/pml.h"

#include "lib/base/invariant.h"
#include "lib/base/list.h"
#include "ompi/mca/common/reprise/compat_threads.h"
#include "ompi/mca/common/reprise/contract.h"
#include "ompi/mca/common/reprise/counter.h"
#include "ompi/mca/common/reprise/lock.h"

/* Hidden declarations let the compiler reach our globals without the GOT. */
#define CUSTOM_HIDDEN __attribute__((visibility("hidden")))

/* Reports through pml_base_verbose, at level INFO or TRACE. It is for slow paths only. */
#define CUSTOM_TRACE(level, ...)                                                                   \
    (ompi_pml_base_framework.framework_verbose >= MCA_BASE_VERBOSE_##level                         \
         ? opal_output(ompi_pml_base_framework.framework_output, "pml/custom: " __VA_ARGS__)       \
         : (void) 0)

typedef enum { CUSTOM_NEVER, CUSTOM_AUTO, CUSTOM_ALWAYS } custom_single_copy_t;

typedef struct {
    int priority;
    bool shared_memory;
    bool tcp_link;
    int single_copy; /* a custom_single_copy_t */
    bool report;
    unsigned dump_after;
    size_t eager_limit;
    size_t unexpected_limit;
    size_t ring_size;
    size_t single_copy_min;
} custom_parameters_t;

typedef struct {
    reprise_counter_t messages_sent;
    reprise_counter_t messages_received;
    reprise_counter_t unexpected_messages;
    reprise_counter_t rendezvous_sends;
    reprise_counter_t batched_sends;
    reprise_counter_t gathered_sends;
    reprise_counter_t credit_stalls;
    reprise_counter_t single_copies;
    reprise_counter_t split_copies;
    reprise_counter_t staged_copies;
    reprise_counter_t puts;
    reprise_counter_t shm_peers;
    reprise_counter_t btl_peers;
    reprise_counter_t tcp_peers;
    reprise_counter_t sleeps;
} custom_counters_t;

typedef struct {
    /* A datatype with this flag needs no second look. None has it if buffers may be on a GPU. */
    uint16_t plain_datatype_flag;
    bool in_am_handler;              /* it reads a packet in place, so no ring may be read */
    bool am_delivered;               /* a handler took a packet since a wait's last turn */
    bool has_answered_flush;         /* since a poll last found anything */
    struct custom_peer *prefetching; /* whose ring an idle wait prepares for the next message */
    uint64_t watch_token;            /* for the next receive; see reprise_pml_replay_t */
    reprise_list_t busy_peers;       /* those with packets that found no room */
    reprise_list_t deferred;         /* requests whose end must run outside the lock */
    size_t open_offers;              /* see single_copy.h */
    bool comms_are_gone;             /* finalizing has taken the references that requests held */
    custom_counters_t counters;
    custom_parameters_t parameters;
    /* Only a build with assertions keeps these. */
    int lock_depth;
    int logger_calls; /* calls under way that the contract forbids to call us */
} custom_state_t;

CUSTOM_HIDDEN extern custom_state_t custom;

/* Changes a count that only assertions read. */
static inline void custom_count_for_assertions(int *count, int change)
{
#ifdef REPRISE_ASSERTIONS
    *count += change;
#else
    (void) count, (void) change;
#endif
}

static inline void custom_note_locked(void)
{
    REPRISE_ASSERT(0 == custom.logger_calls);
    custom_count_for_assertions(&custom.lock_depth, 1);
}

static inline void custom_lock(void)
{
    if (OPAL_UNLIKELY(reprise_has_threads())) {
        reprise_lock();
    }
    custom_note_locked();
}

static inline bool custom_try_lock(void)
{
    if (OPAL_UNLIKELY(reprise_has_threads()) && !reprise_try_lock()) {
        return false;
    }
    custom_note_locked();
    return true;
}

static inline void custom_unlock(void)
{
    REPRISE_ASSERT(custom.lock_depth > 0);
    custom_count_for_assertions(&custom.lock_depth, -1);
    if (OPAL_UNLIKELY(reprise_has_threads())) {
        reprise_unlock();
    }
}

static inline bool custom_is_recoverable(void)
{
    return reprise_parts.is_recoverable;
}
