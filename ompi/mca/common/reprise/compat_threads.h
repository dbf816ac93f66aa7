/* Whether several threads may be inside our components at once. */
#pragma once

#include "ompi_config.h"

#include "ompi/runtime/mpiruntime.h"

#include "lib/base/export.h"

/* 4.1 has no flag that will do. It sets OPAL's for MPI_THREAD_FUNNELED and MPI_THREAD_SERIALIZED
 * too, and MPI_T_init_thread overwrites its own. */
REPRISE_EXPORT extern bool reprise_threads_are_on;

static inline bool reprise_has_threads(void)
{
#if OMPI_MAJOR_VERSION >= 5
    return opal_using_threads();
#else
    return reprise_threads_are_on;
#endif
}

/* Each component calls this as MPI starts. */
static inline void reprise_note_thread_level(void)
{
    reprise_threads_are_on |= ompi_mpi_thread_multiple;
}

/* Turns on our locks and Open MPI's, whatever level the program asked for. */
static inline void reprise_use_locks(void)
{
    opal_set_using_threads(true);
    reprise_threads_are_on = true;
}

/* For a progress thread. */
static inline void reprise_allow_threads(void)
{
    reprise_use_locks();
    ompi_mpi_thread_multiple = true;
}
