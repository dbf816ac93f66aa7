/* MPI calls that no component is told of. C programs call the MPI_ names and Fortran's bindings the
 * PMPI_ names; both lead here, and on to the library's PMPI_ function. */
#include <mpi.h>
#include <string.h>

#include "ompi/mca/vprotocol/pessimist/preload/next.h"
#include "ompi/mca/vprotocol/pessimist/preload/readings.h"

/* Weak, as Open MPI's are, so that a profiling tool's own definition comes first. */
#define ALSO_WITHOUT_P(name)                                                                       \
    REPRISE_EXPORT extern __typeof__(P##name)(name) __attribute__((weak, alias("P" #name)))

REPRISE_EXPORT double PMPI_Wtime(void)
{
    double seconds = NEXT(PMPI_Wtime)();
    uint64_t bits = 0;
    memcpy(&bits, &seconds, sizeof bits);
    bits = reading_settle(__builtin_return_address(0), EVENT_WTIME, 0, bits);
    memcpy(&seconds, &bits, sizeof bits);
    return seconds;
}
ALSO_WITHOUT_P(MPI_Wtime);

/* A replay may run on other hosts. */
REPRISE_EXPORT int PMPI_Get_processor_name(char *name, int *resultlen)
{
    const int result = NEXT(PMPI_Get_processor_name)(name, resultlen);
    if (MPI_SUCCESS != result) {
        return result;
    }
    char settled[MPI_MAX_PROCESSOR_NAME + 1] = "";
    memcpy(settled, name, (size_t) *resultlen);
    size_t done = 0;
    do {
        reading_settle_bytes(__builtin_return_address(0), EVENT_PROCESSOR_NAME, settled + done,
                             sizeof(uint64_t));
        done += sizeof(uint64_t);
    } while (done < MPI_MAX_PROCESSOR_NAME && '\0' != settled[done - 1]);

    settled[MPI_MAX_PROCESSOR_NAME - 1] = '\0';
    *resultlen = (int) (stpcpy(name, settled) - name);
    return MPI_SUCCESS;
}
ALSO_WITHOUT_P(MPI_Get_processor_name);

REPRISE_EXPORT int PMPI_Abort(MPI_Comm comm, int errorcode)
{
    if (NULL != reading_hooks()) {
        reading_hooks()->aborting(errorcode);
    }
    return NEXT(PMPI_Abort)(comm, errorcode);
}
ALSO_WITHOUT_P(MPI_Abort);

REPRISE_EXPORT int PMPI_Comm_create_group(MPI_Comm comm, MPI_Group group, int tag,
                                          MPI_Comm *newcomm)
{
    const preload_hooks_t *hooks = reading_hooks();
    if (NULL != hooks) {
        hooks->set_group_construction(comm, tag);
    }
    const int result = NEXT(PMPI_Comm_create_group)(comm, group, tag, newcomm);
    if (NULL != hooks) {
        hooks->set_group_construction(NULL, 0);
    }
    return result;
}
ALSO_WITHOUT_P(MPI_Comm_create_group);

static void set_opaque(bool is_opaque)
{
    if (NULL != reading_hooks()) {
        reading_hooks()->set_opaque(is_opaque);
    }
}

/* Its leaders exchange the job's name. */
REPRISE_EXPORT int PMPI_Intercomm_create(MPI_Comm local_comm, int local_leader,
                                         MPI_Comm bridge_comm, int remote_leader, int tag,
                                         MPI_Comm *newintercomm)
{
    set_opaque(true);
    const int result = NEXT(PMPI_Intercomm_create)(local_comm, local_leader, bridge_comm,
                                                   remote_leader, tag, newintercomm);
    set_opaque(false);
    return result;
}
ALSO_WITHOUT_P(MPI_Intercomm_create);

/* It broadcasts a pid or a job id, to name the shared file pointer. */
REPRISE_EXPORT int PMPI_File_open(MPI_Comm comm, const char *filename, int amode, MPI_Info info,
                                  MPI_File *fh)
{
    set_opaque(true);
    const int result = NEXT(PMPI_File_open)(comm, filename, amode, info, fh);
    set_opaque(false);
    return result;
}
ALSO_WITHOUT_P(MPI_File_open);
