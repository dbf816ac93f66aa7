#include "ompi/mca/vprotocol/pessimist/host/host.h"

#include "lib/base/report.h"

int proc_pack_ranks(ompi_proc_t **members, int count, reprise_buffer_t *buffer)
{
    for (int i = 0; i < count; i++) {
        const opal_process_name_t name = ompi_proc_is_sentinel(members[i])
                                             ? ompi_proc_sentinel_to_name((uintptr_t) members[i])
                                             : members[i]->super.proc_name;
        if (!reprise_buffer_put(buffer, name.vpid)) {
            return OMPI_ERR_OUT_OF_RESOURCE;
        }
    }
    return OMPI_SUCCESS;
}

/* All are of this job, since no other can be reached, so none is new. */
int proc_unpack_ranks(reprise_buffer_t *buffer, int count, ompi_proc_t ***members, int *new_count,
                      ompi_proc_t ***new_members)
{
    ompi_proc_t **found = reprise_must_have(calloc((size_t) count, sizeof(ompi_proc_t *)));
    opal_process_name_t name = ompi_proc_local()->super.proc_name;
    for (int i = 0; i < count; i++) {
        if (!reprise_buffer_take(buffer, &name.vpid)) {
            free((void *) found);
            return OMPI_ERR_UNPACK_FAILURE;
        }
        found[i] = reprise_must_have(ompi_proc_for_name(name));
    }
    *members = found;
    if (NULL != new_count) {
        *new_count = 0;
    }
    if (NULL != new_members) {
        *new_members = NULL;
    }
    return OMPI_SUCCESS;
}
