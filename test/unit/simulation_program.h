/* A program for simulated jobs, with the real handshake. It passes values round a ring, and writes
 * each to a file. Every value depends on all that its sender has received, and for a fickle rank on
 * chance too. So a job that mixed two histories would end with a rank whose messages, or whose
 * file, are not those that it remembers. Each checkpoint empties the logs, so one that left a
 * message in flight would lose it. */
#pragma once

#include "test/unit/simulation.h"

extern const sim_worker_t program;

/* The rank declines one in `declines` snapshots, and stops logging at one in `gaps` messages. For
 * either, 0 means never. */
void program_open(sim_rank_t *rank, bool is_fickle, int declines, int gaps);
void program_close(sim_rank_t *rank);

/* For a job that has finished, and for one that has stopped at a checkpoint. */
void expect_one_history(const sim_t *sim);
void expect_no_step_beyond_checkpoint(const sim_t *sim);
