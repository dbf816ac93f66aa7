/* Faults injected for experiments. A rank's plan follows from the settings and its number alone. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Moments that have no event number. */
#define FAULT_NEVER UINT64_MAX
#define FAULT_IN_SNAPSHOT (UINT64_MAX - 1)
#define FAULT_IN_FINALIZE (UINT64_MAX - 2)
#define FAULT_AFTER_FINALIZE (UINT64_MAX - 3)

typedef struct {
    /* Such as "2:500,2:finalize,0:snapshot", or NULL. Each rank meets its own in the given order,
     * once each, so "2:500,2:400" kills rank 2 again while it replays. */
    const char *list;
    uint64_t mean_events; /* between two further faults of one rank; 0 for none */
    uint64_t seed;
} faults_t;

/* Whether `list` is well formed and names only ranks below `size`. */
bool faults_list_is_valid(const char *list, int size);

/* When the rank's next fault is due, after it has `passed` that many. */
uint64_t faults_next(const faults_t *faults, int rank, uint64_t passed);

/* The rank's `index`th draw from an exponential distribution of mean 1. */
double faults_draw(uint64_t seed, int rank, uint64_t index);
