/* The two sides of a new intercommunicator tell each other their members. Open MPI names those by
 * job and host, so the messages, and with their length the broadcast's algorithm, would differ from
 * run to run. These stand in for ompi_proc_pack and ompi_proc_unpack, and send only ranks. */
#pragma once

#include "ompi/mca/common/reprise/compat_buffer.h"

int members_pack(ompi_proc_t **members, int count, reprise_buffer_t *buffer);
int members_unpack(reprise_buffer_t *buffer, int count, ompi_proc_t ***members, int *new_count,
                   ompi_proc_t ***new_members);
