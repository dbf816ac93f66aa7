/* The messages that a window sends, and its direct transfers. */
#pragma once

#include "ompi/mca/osc/pt2pt/request.h"
#include "ompi/mca/osc/pt2pt/window.h"

/* A batch or a reply on its way out. */
struct pt2pt_message {
    pt2pt_handle_t handle;
    pt2pt_peer_t *peer;
    pt2pt_message_t *next_spare;
    size_t length; /* of the body */
    pt2pt_header_t header;
    char body[PT2PT_BATCH_ROOM];
};

/* Contiguous data that goes from one process's memory to another's in a message of its own. */
typedef struct pt2pt_transfer pt2pt_transfer_t;
struct pt2pt_transfer {
    pt2pt_peer_t *peer;
    int tag;
    void *data;
    size_t length;
    void (*finished)(const pt2pt_transfer_t *transfer, size_t received);
    pt2pt_request_t *request;
};

void pt2pt_channel_finalize(void);

/* An empty message. Sending it gives it up. */
pt2pt_message_t *pt2pt_message_new(void);
void pt2pt_message_free(pt2pt_message_t *message);
void pt2pt_message_send(pt2pt_message_t *message, pt2pt_peer_t *peer);

/* These copy the description. */
void pt2pt_transfer_send(const pt2pt_transfer_t *transfer);
void pt2pt_transfer_receive(const pt2pt_transfer_t *transfer);

/* A condition on a window: no message of it needs this process to stay inside MPI. */
bool pt2pt_channel_is_idle(const void *window);
/* The same for its batches only, and for those to one peer. The end of an access epoch must not
 * wait for other messages, whose receivers may be computing. */
bool pt2pt_channel_has_sent_batches(const void *window);
bool pt2pt_channel_has_sent_batches_to(const void *peer);
