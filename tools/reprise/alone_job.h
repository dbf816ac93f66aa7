/* A recorded job's layout in the terms of PMIx, and the server that presents it. */
#pragma once

#include <pmix.h>

#include "tools/reprise/alone.h"

typedef struct {
    int rank; /* the only one that runs */
    int size;
    const placement_blob_t *placements;
} alone_job_t;

/* The NAME=VALUE after `previous`, or the first if that is NULL. NULL after the last. */
const char *placement_next(const placement_blob_t *placement, const char *previous);

pmix_proc_t alone_job_process(const alone_job_t *job);
const char *alone_job_host(const alone_job_t *job, int rank);

/* What PMIx_server_register_nspace takes. The ranks' own files go under `scratch`. */
pmix_data_array_t alone_job_describe(const alone_job_t *job, const char *scratch);

/* Runs a PMIx server that presents the whole job to the one rank of it that runs.
 *
 * It writes the variables that the rank needs to the socket `lifeline`, each NAME=VALUE ended by a
 * zero byte and the whole by an empty one. Then it serves until every holder of the socket's other
 * end has closed it. On failure, it says why and writes nothing. */
void alone_server_run(const alone_job_t *job, int lifeline);
