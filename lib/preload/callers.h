#pragma once

#include <stdbool.h>

/* Whether the code at `address` is the program's, or that of a library it uses, as opposed to MPI's
 * own, whose timeouts and polls must see the true time. For one thread only. */
bool caller_is_program(const void *address);
