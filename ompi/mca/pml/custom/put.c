#include "ompi/mca/pml/custom/put.h"

#include "ompi/mca/bml/base/base.h"

#include "ompi/mca/pml/custom/network.h"
#include "ompi/mca/pml/custom/outbound.h"

/* btl/tcp counts a put's bytes in 32 bits. */
enum { LONGEST_PART = 1 << 30 };

struct custom_put {
    uint64_t address;
    custom_registration_t *registration;
    _Alignas(max_align_t) unsigned char key[CUSTOM_LONGEST_KEY];
};

/* PUT_DONE must not overtake the data, so the put has to use the BTL that carries our packets. A
 * key is good for one BTL module only, so with keys there must be no doubt which the peer uses. */
static bool can_put(const custom_peer_t *peer)
{
    if (CUSTOM_ROUTE_BTL != peer->route) {
        return false;
    }
    const mca_btl_base_module_t *btl = peer->btl.btl->btl;
    return 0 != (peer->btl.btl->btl_flags & MCA_BTL_FLAGS_PUT) && NULL != btl->btl_put &&
           btl->btl_put_alignment <= 1 && btl->btl_registration_handle_size <= CUSTOM_LONGEST_KEY &&
           (NULL == btl->btl_register_mem ||
            1 == mca_bml_base_btl_array_get_size(&mca_bml_base_get_endpoint(peer->proc)->btl_send));
}

static bool register_memory(custom_peer_t *peer, void *buffer, size_t length, uint32_t access,
                            custom_registration_t **registration)
{
    *registration = NULL;
    if (NULL == peer->btl.btl->btl->btl_register_mem) {
        return true;
    }
    mca_bml_base_register_mem(peer->btl.btl, buffer, length, access, registration);
    return NULL != *registration;
}

static size_t key_size_of(const custom_peer_t *peer)
{
    const mca_btl_base_module_t *btl = peer->btl.btl->btl;
    return NULL == btl->btl_register_mem ? 0 : btl->btl_registration_handle_size;
}

bool custom_put_expose(custom_peer_t *peer, void *buffer, size_t length,
                       custom_registration_t **registration, size_t *key_size)
{
    if (length <= peer->piece || !can_put(peer) ||
        !register_memory(peer, buffer, length, MCA_BTL_REG_FLAG_REMOTE_WRITE, registration)) {
        return false;
    }
    *key_size = key_size_of(peer);
    return true;
}

void custom_put_withdraw(custom_peer_t *peer, custom_registration_t *registration)
{
    if (NULL != registration) {
        mca_bml_base_deregister_mem(peer->btl.btl, registration);
    }
}

void custom_put_prepare(custom_request_t *request, uint64_t address, const void *key,
                        size_t key_size)
{
    custom_send_t *send = &request->send;
    custom_registration_t *registration = NULL;

    if (!can_put(send->peer) || key_size != key_size_of(send->peer) ||
        !register_memory(send->peer, request->buffer.bytes, send->end, 0, &registration)) {
        return;
    }
    send->put = reprise_must_have(malloc(sizeof *send->put));
    send->offset = CUSTOM_PUT_HEAD;
    send->put->address = address;
    send->put->registration = registration;
    memcpy(send->put->key, key, key_size);
    custom.counters.puts++;
}

static void on_part_done(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                         void *address, custom_registration_t *registration, void *context,
                         void *data, int status)
{
    custom_request_t *request = data;
    (void) btl, (void) endpoint, (void) address, (void) registration, (void) context;

    if (OMPI_SUCCESS != status) {
        custom_btl_report_loss(&request->send.peer->proc->super, opal_strerror(status));
    }
    custom_lock();
    custom_move_send(request, &request->send.peer->streams);
    custom_mark_busy(request->send.peer);
    custom_unlock();
}

bool custom_put_continue(custom_request_t *request)
{
    custom_send_t *send = &request->send;
    mca_bml_base_btl_t *btl = send->peer->btl.btl;
    const size_t limit = reprise_min(btl->btl->btl_put_limit, LONGEST_PART);
    const size_t size = reprise_min(send->end - send->offset, limit);

    custom_move_send(request, &send->peer->waiting);
    custom_traffic.inside_call = true;
    const int status = mca_bml_base_put(btl, request->buffer.bytes + send->offset,
                                        send->put->address + send->offset, send->put->registration,
                                        (custom_registration_t *) send->put->key, size, 0,
                                        MCA_BTL_NO_ORDER, on_part_done, request);
    custom_traffic.inside_call = false;

    if (OMPI_ERR_OUT_OF_RESOURCE == status || OMPI_ERR_TEMP_OUT_OF_RESOURCE == status ||
        OMPI_ERR_RESOURCE_BUSY == status) {
        custom_move_send(request, &send->peer->streams);
        return false;
    }
    if (status < 0) {
        custom_btl_report_loss(&send->peer->proc->super, opal_strerror(status));
    }
    send->offset += size;
    return true;
}

void custom_put_release(custom_request_t *request)
{
    custom_put_withdraw(request->send.peer, request->send.put->registration);
    free(request->send.put);
    request->send.put = NULL;
}
