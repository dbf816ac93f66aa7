/* Questions to the launcher, which Open MPI 4.1 asks through opal_pmix and 5.0 through PMIx. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "lib/base/export.h"

typedef enum { REPRISE_ABOUT_RANK, REPRISE_ABOUT_JOB } reprise_subject_t;

/* What the launcher said at start-up under a PMIx key, or NULL. The caller frees it. */
REPRISE_EXPORT char *reprise_runtime_text(reprise_subject_t subject, const char *key);

/* The same for a key of type uint32_t. */
bool reprise_runtime_number(reprise_subject_t subject, const char *key, uint32_t *number);
