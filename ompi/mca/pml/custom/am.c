#include "ompi/mca/pml/custom/am.h"

#include "ompi/mca/pml/custom/outbound.h"

void custom_am_set_handler(ompi_request_t *handle, reprise_am_handler_t *handler, void *owner)
{
    const custom_receive_t *receive = &((custom_request_t *) handle)->receive;
    custom_lock();
    receive->context->am = (custom_am_t){NULL != handler ? receive : NULL, handler, owner};
    custom_unlock();
}

__attribute__((noinline)) static bool send_longer(custom_peer_t *peer, custom_envelope_t envelope,
                                                  const void *data, size_t length)
{
    return custom_send_at_once(peer, envelope, &(custom_buffer_t){(char *) data, length, NULL});
}

bool custom_sendi(ompi_communicator_t *comm, int destination, int tag, const void *data,
                  size_t length)
{
    custom_peer_t *peer = reprise_has_threads() ? NULL : comm->c_pml_comm->peers[destination];
    if (OPAL_UNLIKELY(NULL == peer)) {
        return false;
    }
    if (!custom_send_shortcut(peer, custom_envelope(comm, tag),
                              &(custom_buffer_t){(char *) data, length, NULL}, CUSTOM_TINY)) {
        return send_longer(peer, custom_envelope(comm, tag), data, length);
    }
    custom_shm_notify(&peer->shm);
    return true;
}
