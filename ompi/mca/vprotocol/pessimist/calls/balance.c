/* Counts messages for a PML that does not. Over such a one every call takes the slow path, and so
 * reaches it through one of the three functions here, with the call log held. */
#include "ompi/mca/vprotocol/pessimist/calls/calls.h"

#include "ompi/message/message.h"
#include "opal/class/opal_hash_table.h"

#include "ompi/mca/vprotocol/pessimist/engine/comms.h"

static struct {
    mca_pml_base_module_t pml;
    uint32_t sent, posted;
    /* Every request that was ever a pending receive. The PML reuses them, and frees none. */
    opal_hash_table_t *receives;
} balance;

/* A window's engine always has receives posted, and sees to its own messages. */
static bool counts(const ompi_communicator_t *comm)
{
    return !comms_entry(comm)->is_window;
}

static void note_receive(ompi_request_t *request)
{
    balance.posted++;
    if (!REQUEST_COMPLETE(request) &&
        OPAL_SUCCESS !=
            opal_hash_table_set_value_uint64(balance.receives, (uintptr_t) request, request)) {
        reprise_out_of_memory();
    }
}

static int count_isend(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank,
                       int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                       ompi_request_t **request)
{
    const int status =
        balance.pml.pml_isend(buffer, count, datatype, rank, tag, mode, comm, request);
    balance.sent += OMPI_SUCCESS == status && counts(comm);
    return status;
}

static int count_irecv(void *buffer, size_t count, ompi_datatype_t *datatype, int source, int tag,
                       ompi_communicator_t *comm, ompi_request_t **request)
{
    const int status = balance.pml.pml_irecv(buffer, count, datatype, source, tag, comm, request);
    if (OMPI_SUCCESS == status && counts(comm)) {
        note_receive(*request);
    }
    return status;
}

static int count_imrecv(void *buffer, size_t count, ompi_datatype_t *datatype,
                        ompi_message_t **message, ompi_request_t **request)
{
    const bool is_counted = counts((*message)->comm);
    const int status = balance.pml.pml_imrecv(buffer, count, datatype, message, request);
    if (OMPI_SUCCESS == status && is_counted) {
        note_receive(*request);
    }
    return status;
}

void balance_interpose(void)
{
    /* An earlier session's requests have gone with its PML. */
    if (NULL != balance.receives) {
        OBJ_RELEASE(balance.receives);
    }
    balance.receives = reprise_must_have(OBJ_NEW(opal_hash_table_t));
    opal_hash_table_init(balance.receives, 64);
    balance.sent = balance.posted = 0;
    balance.pml = pessimist.pml;
    pessimist.pml.pml_isend = count_isend;
    pessimist.pml.pml_irecv = count_irecv;
    pessimist.pml.pml_imrecv = count_imrecv;
}

void balance_note_cancelled(const ompi_communicator_t *comm)
{
    balance.posted -= counts(comm);
}

/* A persistent request only stands for its proxy. */
static bool is_pending(const ompi_request_t *receive)
{
    return OMPI_REQUEST_ACTIVE == receive->req_state && !REQUEST_COMPLETE(receive) &&
           !receive->req_persistent && counts(receive->req_mpi_object.comm);
}

uint32_t balance_tell(void)
{
    uint32_t received = balance.posted;
    ompi_request_t *request = NULL;
    uint64_t key = 0;

    OPAL_HASH_TABLE_FOREACH(key, uint64, request, balance.receives)
    {
        received -= is_pending(request);
    }
    return balance.sent - received;
}
