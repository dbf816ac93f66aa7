#pragma once

#include "lib/log/info.h"

/* Reads the info of the lowest rank that has a sound one in `directory`. That need not be rank 0,
 * whose log may be on another host. */
bool any_info_read(log_info_t *info, const char *directory, log_error_t *error);
