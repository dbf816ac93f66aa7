/* The table of partitioned communication, which Open MPI has from 5.0 on. */
#pragma once

#include "ompi_config.h"

#include "ompi/info/info.h"
#include "ompi/request/request.h"

typedef struct {
    int (*send_init)(const void *buffer, size_t partitions, size_t count,
                     struct ompi_datatype_t *datatype, int rank, int tag,
                     struct ompi_communicator_t *comm, ompi_info_t *info, ompi_request_t **request);
    int (*receive_init)(void *buffer, size_t partitions, size_t count,
                        struct ompi_datatype_t *datatype, int rank, int tag,
                        struct ompi_communicator_t *comm, ompi_info_t *info,
                        ompi_request_t **request);
    int (*mark_ready)(size_t first, size_t last, ompi_request_t *request);
    int (*have_arrived)(size_t first, size_t last, int *flag, ompi_request_t *request);
} reprise_partition_calls_t;

#if OMPI_MAJOR_VERSION >= 5

#include "ompi/mca/part/part.h"

static const ompi_request_type_t REPRISE_REQUEST_PARTITIONED = OMPI_REQUEST_PART;

static inline void reprise_partition_calls_set(reprise_partition_calls_t calls)
{
    mca_part.part_psend_init = calls.send_init;
    mca_part.part_precv_init = calls.receive_init;
    mca_part.part_pready = calls.mark_ready;
    mca_part.part_parrived = calls.have_arrived;
}

#else

static const ompi_request_type_t REPRISE_REQUEST_PARTITIONED = OMPI_REQUEST_MAX;

static inline void reprise_partition_calls_set(reprise_partition_calls_t calls)
{
    (void) calls;
}

#endif
