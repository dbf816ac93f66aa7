/* Where and how a rank was launched. These facts steer Open MPI's choice of messages, so a rank
 * that is replayed alone must be told the same ones.
 *
 * A placement is a run of strings NAME=VALUE, each ended by a zero byte. A name is either a PMIx
 * key or an environment variable. Readers skip names that they do not know. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "lib/base/text.h"

#define REPRISE_PLACEMENT_HOST "pmix.hname"
#define REPRISE_PLACEMENT_NODE "pmix.nodeid"
#define REPRISE_PLACEMENT_LOCALITY "pmix.locstr"
#define REPRISE_PLACEMENT_APP "pmix.appnum"
#define REPRISE_PLACEMENT_UNIVERSE "pmix.univ.size"
#define REPRISE_PLACEMENT_MAPPING "pmix.mapby"
/* The job's id is made from this, and travels in MPI_File_open's messages. */
#define REPRISE_PLACEMENT_JOB "PMIX_NAMESPACE"

/* Whether the environment variable in NAME=VALUE is part of a placement. */
static inline bool reprise_placement_keeps(const char *assignment)
{
    static const char *const prefixes[] = {
        "PMIX_NAMESPACE=",
        "OMPI_COMM_WORLD_",
        "OMPI_UNIVERSE_SIZE=",
        "OMPI_MCA_orte_launch=",
        "OMPI_MCA_coll",
        "OMPI_MCA_fcoll",
        "OMPI_MCA_io=",
        "OMPI_MCA_io_",
        "OMPI_MCA_op=",
        "OMPI_MCA_op_",
        "OMPI_MCA_osc_pt2pt_",
        "OMPI_MCA_topo",
        NULL,
    };
    return reprise_starts_with_any(assignment, prefixes);
}
