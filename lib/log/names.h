/* Reading the names of a recording's files, such as "rank-3". */
#pragma once

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* N if the name is `prefix` followed by the number N, or else -1. */
static inline int log_number_after(const char *prefix, const char *name)
{
    const size_t length = strlen(prefix);
    if (0 != strncmp(name, prefix, length) || name[length] < '0' || name[length] > '9') {
        return -1;
    }
    char *end = NULL;
    const long number = strtol(name + length, &end, 10);
    return '\0' == *end && number < INT_MAX ? (int) number : -1;
}
