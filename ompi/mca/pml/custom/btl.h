/* Packets over Open MPI's BTLs. Several share a fragment, and fragments are numbered, because a BTL
 * need not keep their order. */
#pragma once

#include "ompi/mca/pml/custom/peer.h"

typedef struct {
    bool in_use;            /* some traffic has gone through a BTL */
    bool inside_call;       /* a BTL may call back, while our queues are half updated */
    bool left_undone;       /* such a callback has left fragments for the next poll */
    uint64_t moved;         /* fragments, either way */
    uint64_t moved_at_poll; /* `moved` at the last poll */
} custom_btl_traffic_t;

CUSTOM_HIDDEN extern custom_btl_traffic_t custom_btl_traffic;

/* Has the BTLs hand their fragments and errors to us. */
int custom_btl_listen(void);

bool custom_btl_connect(custom_peer_t *peer);
/* Closes the connection, so that the next packet opens a new one. */
void custom_btl_reset(custom_peer_t *peer);
void custom_btl_forget(custom_peer_t *peer);
_Noreturn void custom_btl_report_loss(const opal_proc_t *proc, const char *detail);

/* Room for a payload of `least` to `*size` bytes, and sets `*size`; or NULL if there is none. A new
 * fragment gets `following` more bytes for the packets that come next. */
void *custom_btl_reserve(custom_peer_t *peer, size_t least, size_t *size, size_t following);
void custom_btl_commit(custom_peer_t *peer, const custom_packet_t *packet);
/* Sends the open fragment. False if the BTL cannot take it yet. */
bool custom_btl_flush(custom_peer_t *peer);

/* Delivers the fragments that came early and whose turn it is now. */
void custom_btl_catch_up(custom_peer_t *peer);
/* Does what callbacks had to leave undone, and returns how many fragments moved since last time. */
int custom_btl_poll(void);
