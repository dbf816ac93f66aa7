/* Readings of clocks, and other values that the program gets without a system call. */
#pragma once

#include "lib/kernel/state.h"

#pragma GCC visibility push(hidden)

/* readings.c */

/* The value that the caller gets in place of `live`. Only the program's own calls are logged, and
 * only those of the thread that starts MPI. */
uint64_t reading_settle(const void *caller, event_kind_t kind, int detail, uint64_t live);
/* The same for bytes, in place. */
void reading_settle_bytes(const void *caller, event_kind_t kind, char *bytes, size_t length);
void readings_load_early(const log_place_t *place);
const event_t *readings_attach(kernel_settle_t *settle, size_t *early_count);

/* seeds.c */

/* What a KERNEL_READING is of. The numbers are part of the log format. */
enum { SOURCE_CYCLES, SOURCE_RANDOM, SOURCE_CPU_CLOCK, SOURCE_REAL_CLOCK };

/* Keeps the CPU times in a call's outputs from going back after a restart. */
void seeds_note_cpu_time(const call_t *call, long result, bool is_live);

/* usage.c */

enum { USAGE_LONGEST = 180 };

/* Whether the call's payload is its output as these two pack it. */
static inline bool usage_is_packed(const call_t *call, long result)
{
    return SYS_getrusage == call->number && 0 == result;
}

size_t usage_pack(const struct rusage *usage, uint8_t packed[USAGE_LONGEST]);
void usage_unpack(struct rusage *usage, const uint8_t *packed, size_t length);

/* steady.c */

void steady_shift(clockid_t clock, struct timespec *time);
/* The time by the kernel's clock. It lasts until the thread's next call. */
const struct timespec *steady_deadline(clockid_t clock, const struct timespec *time);
void steady_save(void);
/* A new process has used no processor time. */
void steady_restart(void);
/* Returns how far the kernel's monotonic clock has leapt. */
int64_t steady_arrive(void);
void steady_on_revival(void);

#pragma GCC visibility pop
