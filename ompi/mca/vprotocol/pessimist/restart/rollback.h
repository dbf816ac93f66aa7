/* What recovery asks of the logger.
 *
 * A snapshot is a fork at a safe point. All of the logger's state is in memory or in the log, so a
 * process that comes from a snapshot knows where it was, and the log says what happened next. */
#pragma once

#include <stdbool.h>

#include "ompi/mca/vprotocol/pessimist/restart/restart.h"

/* Ends the logger's own thread, which a fork would lose. */
void rollback_prepare_fork(void);

/* Whether any logged call, reading or message has yet to be repeated. No snapshot may be taken. */
bool rollback_is_replaying(void);
