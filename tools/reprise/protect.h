/* What the verbs that protect a job have in common. */
#pragma once

#include "tools/reprise/verb.h"

extern const option_t protect_options[];

/* Does as logging_prepare for a job whose ranks are to come back. */
void protect_prepare(void);
