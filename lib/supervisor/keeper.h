/* The keeper: the process that the launcher knows. It never runs the program, so the launcher sees
 * no death. It restarts the worker, and passes on its letters, output, signals and exit status. */
#pragma once

#include "lib/supervisor/card.h"
#include "lib/supervisor/family.h"

typedef struct {
    const char *directory;
    const char *host, *process_name; /* as Open MPI prints them */
    int listener;
    card_t *cards;
    double snapshot_seconds; /* 0 for no timed snapshots */
    double failure_seconds;  /* the job's mean time between injected faults; 0 for none */
    uint64_t seed;
    unsigned most_restarts;
    /* Called last, if the worker got through MPI_Finalize. */
    void (*take_leave)(void);
} keeper_settings_t;

/* Makes this process a keeper, and returns in its first worker with `family` filled in but for the
 * rank and size, which the caller gives. No other thread may be running. */
void keeper_split(family_t *family, const keeper_settings_t *settings);
