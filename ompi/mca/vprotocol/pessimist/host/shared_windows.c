/* Under `protect`, Open MPI's osc/sm makes the windows of MPI_Win_allocate_shared. Such a window
 * has its data and its locks in one segment, which lib/kernel takes back with the job. */
#include "ompi/mca/vprotocol/pessimist/host/host.h"

#include <stdatomic.h>

#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

__typeof__(PMPI_Win_allocate_shared) *shared_windows_original_allocate;
__typeof__(opal_shmem_segment_attach) *shared_windows_original_attach;

static atomic_uint being_made;
static __thread bool is_making;

bool shared_windows_are_being_made(void)
{
    return 0 != being_made;
}

/* A segment has a name only until all have attached it, so no rollback may lead to the middle of
 * this. The barrier keeps a rank from putting off checkpoints for as long as another is late. */
int shared_windows_allocate(MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, void *base,
                            MPI_Win *window)
{
    if (NULL == comm || ompi_comm_invalid(comm)) {
        return shared_windows_original_allocate(size, unit, info, comm, base, window);
    }
    (void) comm->c_coll->coll_barrier(comm, comm->c_coll->coll_barrier_module);
    being_made++;
    pessimist.observer.on_unlogged("a shared-memory window");
    is_making = true;
    const int result = shared_windows_original_allocate(size, unit, info, comm, base, window);
    is_making = false;
    being_made--;
    return result;
}

void *shared_windows_attach(opal_shmem_ds_t *segment)
{
    void *address = shared_windows_original_attach(segment);

    if (is_making && NULL != address) {
        pessimist.kernel->add_window(address);
    }
    return address;
}
