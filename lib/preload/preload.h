/* Between the library that `reprise` preloads and the component, which loads much later. */
#pragma once

#include "lib/base/export.h"
#include "lib/log/event.h"

/* Logs a reading that the program is about to get, or replaces its value by the logged one. */
typedef void preload_settle_t(event_t *reading);

/* The `comm` of a reading from before MPI_Init. */
enum { READING_IS_EARLY = 1 };

/* From now on the calling thread's readings go to `settle`. Returns the early ones. */
typedef const event_t *preload_attach_t(preload_settle_t *settle, size_t *early_count);
REPRISE_EXPORT preload_attach_t reprise_preload_attach;
