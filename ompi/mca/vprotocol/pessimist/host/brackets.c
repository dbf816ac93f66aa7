#include "ompi/mca/vprotocol/pessimist/host/brackets.h"

#include "ompi/mca/vprotocol/pessimist/pessimist.h"

#include <dlfcn.h>
#include <errno.h>

#include "ompi/mca/vprotocol/pessimist/engine/ending.h"
#include "ompi/mca/vprotocol/pessimist/host/rebind.h"

static __typeof__(PMPI_Abort) *host_abort;
static __typeof__(PMPI_Comm_create_group) *host_create_group;
static __typeof__(PMPI_File_open) *host_open_file;

static int abort_job(MPI_Comm comm, int code)
{
    ending_note_abort(code);
    return host_abort(comm, code);
}

static int create_group(MPI_Comm comm, MPI_Group group, int tag, MPI_Comm *created)
{
    pessimist.group_parent = comm;
    pessimist.group_tag = tag;
    pessimist.care |= CARE_GROUP;
    const int result = host_create_group(comm, group, tag, created);
    pessimist.care &= ~CARE_GROUP;
    pessimist.group_parent = NULL;
    return result;
}

/* It sends host names, and a pid or a job id that names the shared file pointer. */
static int open_file(MPI_Comm comm, const char *name, int mode, MPI_Info info, MPI_File *file)
{
    const unsigned was_opaque = pessimist.care & CARE_OPAQUE;
    pessimist.care |= CARE_OPAQUE;
    const int result = host_open_file(comm, name, mode, info, file);
    pessimist.care = (pessimist.care & ~CARE_OPAQUE) | was_opaque;
    return result;
}

/* The MPI_ name is an alias of the PMPI_ one, so this catches C, Fortran and profiling tools. */
static void wrap(const char *name, void **host, void *wrapper)
{
    *host = dlsym(RTLD_NEXT, name);
    if (NULL != *host && !rebind(*host, wrapper)) {
        reprise_fatal("cannot intercept %s, which logging needs: %s. Let this process change the "
                      "protection of its libraries' pages, or use `reprise run`.",
                      name, strerror(errno));
    }
}

void brackets_install(void)
{
    wrap("PMPI_Abort", (void **) &host_abort, abort_job);
    wrap("PMPI_Comm_create_group", (void **) &host_create_group, create_group);
    wrap("PMPI_File_open", (void **) &host_open_file, open_file);
}
