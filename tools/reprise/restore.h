#pragma once

#include "lib/log/saved.h"

/* Turns this process into its rank as of the newest saved checkpoint that is whole, once the job's
 * files have gone back. All ranks of the launch call it. If any refuses, none changes a file.
 * `claim` is the descriptor of log_claim. */
_Noreturn void restore_rank(const char *directory, saved_index_t index, int claim, bool is_forced);
