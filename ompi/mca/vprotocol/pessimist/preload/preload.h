/* Between the library that `reprise` preloads and the component, which loads much later. */
#pragma once

#include "ompi/mca/common/reprise/export.h"
#include "ompi/mca/vprotocol/pessimist/core/event.h"

typedef struct {
    /* Logs a reading that the program is about to get, or replaces its value by the logged one. */
    void (*settle)(event_t *reading);
    void (*aborting)(int code);
    /* Brackets a call in which Open MPI exchanges facts that differ from run to run. */
    void (*set_opaque)(bool is_opaque);
    /* Brackets MPI_Comm_create_group; `parent` is NULL at its end. */
    void (*set_group_construction)(const void *parent, int tag);
} preload_hooks_t;

/* The `comm` of a reading from before MPI_Init. */
enum { READING_IS_EARLY = 1 };

/* From now on the calling thread's readings go to `hooks`. Returns the early ones. */
typedef const event_t *preload_attach_t(const preload_hooks_t *hooks, size_t *early_count);
REPRISE_EXPORT preload_attach_t reprise_preload_attach;
