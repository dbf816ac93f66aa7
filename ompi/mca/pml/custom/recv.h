/* The PML's receive calls. */
#pragma once

#include "ompi/mca/pml/custom/inbound.h"

#include "ompi/message/message.h"

int custom_recv(void *address, size_t count, ompi_datatype_t *datatype, int source, int tag,
                ompi_communicator_t *comm, ompi_status_public_t *status);
int custom_irecv(void *address, size_t count, ompi_datatype_t *datatype, int source, int tag,
                 ompi_communicator_t *comm, ompi_request_t **handle);
int custom_irecv_init(void *address, size_t count, ompi_datatype_t *datatype, int source, int tag,
                      ompi_communicator_t *comm, ompi_request_t **handle);
int custom_mrecv(void *address, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
                 ompi_status_public_t *status);
int custom_imrecv(void *address, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
                  ompi_request_t **handle);

typedef struct {
    custom_request_t **requests; /* the caller frees this */
    size_t count;
} custom_posted_list_t;

/* The posted receives of all communicators, each one's in the order of their posting. */
custom_posted_list_t custom_list_posted(void);

/* An active receive takes its unexpected message, or joins the posted queue. */
__attribute__((always_inline)) static inline void custom_receive_post(custom_request_t *request)
{
    custom_receive_t *receive = &request->receive;
    custom_matcher_t *matcher = &receive->context->matcher;
    custom_unexpected_t *found = custom_match_find(matcher, receive->key);

    receive->watch_token = custom.watch_token;
    custom.watch_token = 0;
    if (NULL != found) {
        custom_match_remove(matcher, found);
        custom_message_deliver(custom_message_at(found), request);
    } else {
        receive->is_posted = true;
        receive->posted.entry.key = receive->key;
        custom_match_post(matcher, &receive->posted);
    }
}
