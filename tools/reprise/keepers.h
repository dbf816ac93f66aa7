/* Calling the keepers of a running job, which leave their endpoints in its log directory. */
#pragma once

#include <stdbool.h>

/* A connection on which the keeper takes control messages. Dies if there is no such keeper. */
int keeper_call(const char *directory, int rank);

bool keeper_answers(const char *directory, int rank);
