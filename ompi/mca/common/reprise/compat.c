#include "ompi/mca/common/reprise/compat.h"

#include "ompi/mca/common/reprise/compat_threads.h"

#include "ompi/proc/proc.h"

int reprise_world_rank(void)
{
    return NULL == ompi_proc_local_proc ? -1 : (int) ompi_proc_local_proc->super.proc_name.vpid;
}

bool reprise_threads_are_on;
