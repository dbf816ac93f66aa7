/* The record of a rank's failures, DIRECTORY/rank-N/failures. It is tab-separated text whose first
 * line names the columns; "-" stands for an unknown value, and readers skip unknown columns. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FAILURE_UNKNOWN UINT64_MAX

typedef struct {
    uint64_t time_us; /* from MPI_Init until the keeper noticed */
    uint64_t signal;
    uint64_t event;          /* the replay clock at the rank's death */
    uint64_t snapshot_event; /* and where it restarted */
    uint64_t snapshots;      /* taken until then */
    uint64_t detect_us;      /* from the kill until the keeper noticed; known if it was injected */
    uint64_t restart_us;     /* from then until the rank ran again */
    uint64_t recover_us;     /* from then until it had caught up; unknown if it died first */
    uint64_t events_replayed;
    uint64_t bytes_resent;
} failure_t;

/* Replaces the record in one step. Returns false, with errno set, if it cannot. */
bool failures_write(const char *directory, int rank, const failure_t *failures, size_t count);

/* The caller frees `*failures`. A rank with no record has none. Returns false, with errno set, if
 * the record is unreadable or damaged. */
bool failures_read(const char *directory, int rank, failure_t **failures, size_t *count);
