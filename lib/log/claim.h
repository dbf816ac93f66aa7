/* Keeps two jobs from writing to one log directory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Marks the directory as the job's until this process and its forks have ended. False if another
 * job's process has it. The mark is a lock, so only this host is sure to see it. */
bool log_claim(const char *directory, uint64_t job);
