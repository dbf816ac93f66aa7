/* An entry in a framework's list of linked-in components. Open MPI 6.0 adds an indirection. */
#pragma once

#include "ompi_config.h"

#include "opal/mca/mca.h"

#if OMPI_MAJOR_VERSION >= 6
typedef const mca_base_component_t **reprise_static_entry_t;
#else
typedef const mca_base_component_t *reprise_static_entry_t;
#endif

static inline const mca_base_component_t *reprise_static_component(reprise_static_entry_t entry)
{
#if OMPI_MAJOR_VERSION >= 6
    return *entry;
#else
    return entry;
#endif
}
