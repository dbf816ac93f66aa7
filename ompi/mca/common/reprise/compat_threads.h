/* Whether several threads may be inside our components at once. */
#pragma once

#include "ompi_config.h"

#include "ompi/runtime/mpiruntime.h"

static inline bool reprise_has_threads(void)
{
#if OMPI_MAJOR_VERSION >= 5
    return opal_using_threads();
#else
    /* Here OPAL's flag is also set for MPI_THREAD_FUNNELED and MPI_THREAD_SERIALIZED. */
    return ompi_mpi_thread_multiple;
#endif
}

/* For a progress thread, whatever level the program asked for. */
static inline void reprise_allow_threads(void)
{
    opal_set_using_threads(true);
    ompi_mpi_thread_multiple = true;
}
