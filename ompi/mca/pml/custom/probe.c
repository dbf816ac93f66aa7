#include "ompi/mca/pml/custom/pml_custom.h"

#include "ompi/mca/pml/custom/inbound.h"
#include "ompi/mca/pml/custom/progress.h"

static ompi_message_t *new_handle(custom_message_t *message, ompi_communicator_t *comm)
{
    /* Open MPI's free list for these needs compiler flags that its wrapper does not give. */
    ompi_message_t *handle = reprise_must_have(OBJ_NEW(ompi_message_t));

    OBJ_RETAIN(comm);
    handle->comm = comm;
    handle->req_ptr = message;
    handle->peer = custom_message_source(message);
    handle->count = message->length;
    return handle;
}

void custom_probe_release(ompi_message_t *handle)
{
    if (MPI_UNDEFINED != handle->m_f_to_c_index) {
        opal_pointer_array_set_item(&ompi_message_f_to_c_table, handle->m_f_to_c_index, NULL);
        handle->m_f_to_c_index = MPI_UNDEFINED;
    }
    OBJ_RELEASE(handle->comm);
    OBJ_RELEASE(handle);
}

/* With a `handle`, also takes the message out of matching. */
static bool look(int source, int tag, ompi_communicator_t *comm, ompi_message_t **handle,
                 ompi_status_public_t *status)
{
    custom_matcher_t *matcher = &comm->c_pml_comm->matcher;

    custom_lock();
    custom_unexpected_t *found =
        custom_match_find(matcher, custom_match_prepare(matcher, source, tag));
    if (NULL != found) {
        custom_message_t *message = custom_message_at(found);
        if (MPI_STATUS_IGNORE != status) {
            status->MPI_SOURCE = custom_message_source(message);
            status->MPI_TAG = custom_message_tag(message);
            status->_ucount = message->length;
            status->_cancelled = 0;
        }
        if (NULL != handle) {
            custom_match_remove(matcher, found);
            *handle = new_handle(message, comm);
        }
    }
    custom_unlock();
    return NULL != found;
}

int custom_improbe(int source, int tag, ompi_communicator_t *comm, int *matched,
                   ompi_message_t **message, ompi_status_public_t *status)
{
    if (NULL != message) {
        *message = MPI_MESSAGE_NULL;
    }
    *matched = look(source, tag, comm, message, status);
    if (0 != *matched) {
        custom_serve_rma();
    } else {
        opal_progress();
        *matched = look(source, tag, comm, message, status);
    }
    return OMPI_SUCCESS;
}

int custom_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                  ompi_status_public_t *status)
{
    ompi_communicator_t *held = custom_comm_hold(comm);
    while (!look(source, tag, comm, message, status)) {
        custom_wait_turn();
    }
    custom_comm_let_go(held);
    custom_serve_rma();
    return OMPI_SUCCESS;
}

int custom_iprobe(int source, int tag, ompi_communicator_t *comm, int *matched,
                  ompi_status_public_t *status)
{
    return custom_improbe(source, tag, comm, matched, NULL, status);
}

int custom_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
    return custom_mprobe(source, tag, comm, NULL, status);
}
