/* A pattern is a way of using MPI between two ranks, timed at a range of sizes or depths. */
#pragma once

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

enum { LARGEST_MESSAGE = 64 << 20, WINDOW = 64 };

typedef struct {
    const char *name;
    /* Returns the number of operations that `laps` laps came to. */
    long (*run)(long laps, long size);
    /* Sizes go from `first` to `last`, each `factor` times the one before; 1 follows 0. */
    long first, last, factor;
} pattern_t;

/* Each ends with an entry that has no name. */
extern const pattern_t size_patterns[], thread_patterns[], small_patterns[], matching_patterns[],
    one_sided_patterns[], logging_patterns[];

extern int rank, peer;
extern unsigned char *outgoing, *incoming;
/* Over `incoming`, and only while a one-sided pattern runs. */
extern MPI_Win window;

/* Writes and checks a byte in each cache line, as a program that uses its data would. */
void stamp_lines(unsigned char *buffer, long size, long lap);
void check_lines(const unsigned char *buffer, long size, long lap);
void check_equal(int64_t found, int64_t expected);
