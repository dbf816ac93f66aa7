/* The buffers in which Open MPI packs what its runtime knows: OPAL's in 4.1, and PMIx's in 5.0. */
#pragma once

#include "ompi_config.h"

#include "ompi/proc/proc.h"

#if OMPI_MAJOR_VERSION >= 5

#include "opal/mca/pmix/pmix-internal.h"

typedef pmix_data_buffer_t reprise_buffer_t;

static inline bool reprise_buffer_put(reprise_buffer_t *buffer, uint32_t number)
{
    return PMIX_SUCCESS == PMIx_Data_pack(NULL, buffer, &number, 1, PMIX_UINT32);
}

static inline bool reprise_buffer_take(reprise_buffer_t *buffer, uint32_t *number)
{
    return PMIX_SUCCESS == PMIx_Data_unpack(NULL, buffer, number, &(int32_t){1}, PMIX_UINT32);
}

#else

#include "opal/dss/dss.h"

typedef opal_buffer_t reprise_buffer_t;

static inline bool reprise_buffer_put(reprise_buffer_t *buffer, uint32_t number)
{
    return OPAL_SUCCESS == opal_dss.pack(buffer, &number, 1, OPAL_UINT32);
}

static inline bool reprise_buffer_take(reprise_buffer_t *buffer, uint32_t *number)
{
    return OPAL_SUCCESS == opal_dss.unpack(buffer, number, &(int32_t){1}, OPAL_UINT32);
}

#endif
