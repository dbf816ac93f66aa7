/* A process that is restored on another host may have other processors. Threads that were bound to
 * the Nth of the old ones are bound to the Nth of the new. */
#include <sched.h>
#include <string.h>

#include "lib/process/stopped.h"

typedef struct {
    uint8_t bits[ATTRIBUTES_MOST_CPUS / 8];
} cpus_t;

static bool has(const uint8_t *cpus, unsigned cpu)
{
    return 0 != (cpus[cpu / 8] & 1 << cpu % 8);
}

/* The next after `cpu`, going round. There must be one. */
static unsigned next_of(const cpus_t *cpus, unsigned cpu)
{
    do {
        cpu = (cpu + 1) % ATTRIBUTES_MOST_CPUS;
    } while (!has(cpus->bits, cpu));
    return cpu;
}

static void translate(uint8_t *own, const cpus_t *old, const cpus_t *new)
{
    cpus_t result = {0};

    if (0 == memcmp(own, old, sizeof *old)) {
        result = *new;
    }
    for (unsigned cpu = 0, partner = ATTRIBUTES_MOST_CPUS - 1; cpu < ATTRIBUTES_MOST_CPUS; cpu++) {
        if (!has(old->bits, cpu)) {
            continue;
        }
        partner = next_of(new, partner);
        if (has(own, cpu)) {
            result.bits[partner / 8] |= (uint8_t) (1 << partner % 8);
        }
    }
    memcpy(own, &result, sizeof result);
}

void threads_note_cpus(threads_t *threads)
{
    (void) RAW(SYS_sched_getaffinity, 0, sizeof threads->caller.cpus, (long) threads->caller.cpus);
}

void threads_move(threads_t *threads)
{
    cpus_t old;
    cpus_t new = {0};

    if (RAW(SYS_sched_getaffinity, 0, sizeof new, (long) &new) < 0) {
        return;
    }
    memcpy(&old, threads->caller.cpus, sizeof old);
    for (stopped_t *one = threads->stopped; NULL != one && stopped_end(threads) != one;
         one = one->next) {
        for (size_t i = 0; i < sizeof old; i++) {
            old.bits[i] |= one->attributes.cpus[i];
        }
    }
    translate(threads->caller.cpus, &old, &new);
    for (stopped_t *one = threads->stopped; NULL != one && stopped_end(threads) != one;
         one = one->next) {
        translate(one->attributes.cpus, &old, &new);
    }
}

void threads_move_caller(const threads_t *threads)
{
    (void) RAW(SYS_sched_setaffinity, 0, sizeof threads->caller.cpus, (long) threads->caller.cpus);
}
