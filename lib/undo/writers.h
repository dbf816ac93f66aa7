/* Which files more than one rank has written. Ranks leave notes in a directory, so they learn only
 * of those that share it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void writers_open(const char *directory, int rank, uint64_t job);

void writers_add_self(const char *path);
void writers_add_all(const char *path);
bool writers_are_any(const char *path);
bool writers_are_several(const char *path);

/* Whether this rank reads a file that it writes. */
void writers_note_reading_back(const char *path);
bool writers_self_reads(const char *path);
