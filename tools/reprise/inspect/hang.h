/* Who waits for whom, in a job that has not finished. */
#pragma once

#include "lib/trace/deadlock.h"
#include "tools/reprise/inspect/formatting.h"

typedef enum {
    HANG_NONE,      /* no rank has been waiting for long */
    HANG_WAITING,   /* some have, and others may yet release them */
    HANG_SUSPECTED, /* there is a cycle, but the log cannot show that nothing will end it */
    HANG_DEADLOCK,
} hang_state_t;

typedef struct {
    hang_state_t state;
    const char *doubt; /* for HANG_SUSPECTED: it follows "unless" */
    uint64_t as_of;    /* the latest time at which a rank was seen waiting */
    int size;
    wait_t *waits;
    verdict_t *verdicts;
} hang_t;

hang_t hang_of(const summary_t *summary);
void hang_free(hang_t *hang);

/* Such as "MPI_Allreduce on communicator 3". */
phrase_t phrase_wait(const wait_t *wait);
/* Completes "waiting for rank 2 ...". For AWAITED_OUTSIDE it takes the place of the rank too. */
phrase_t phrase_need(const need_t *need);

/* The report's section. It prints nothing for HANG_NONE. */
void hang_print(const summary_t *summary);
