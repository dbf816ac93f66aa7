/* What checkpoints ask of file_pointer.c, which calls.h describes. */
#pragma once

#include <stdbool.h>

/* Whether this rank has moved an open file's shared pointer since the last collective call on it.
 */
bool file_pointers_have_moved(void);
