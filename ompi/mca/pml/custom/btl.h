/* Packets over Open MPI's BTLs. Several share a fragment, and fragments are numbered, because a BTL
 * need not keep their order. */
#pragma once

#include "ompi/mca/pml/custom/peer.h"

/* Has the BTLs hand their fragments and errors to us. */
int custom_btl_listen(void);

bool custom_btl_connect(custom_peer_t *peer);
void custom_btl_forget(custom_peer_t *peer);
_Noreturn void custom_btl_report_loss(const opal_proc_t *proc, const char *detail);

/* As the functions of network.h. */
void *custom_btl_reserve(custom_peer_t *peer, size_t least, size_t *size, size_t following);
void custom_btl_commit(custom_peer_t *peer, const custom_packet_t *packet);
bool custom_btl_flush(custom_peer_t *peer);

/* Does what callbacks had to leave undone, and returns how many fragments moved since last time. */
int custom_btl_poll(void);
