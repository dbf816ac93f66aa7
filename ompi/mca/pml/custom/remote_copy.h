/* The copy of a long one-sided operation on a node. The origin makes it within the call, in one of
 * two ways, and core/chooser.h says which.
 *
 * A staged copy goes piece by piece through the ring, with the origin at one end and the target at
 * the other. A split copy is made by the kernel, straight between the two buffers: the target may
 * take one part while the origin does the other. Whatever the target leaves (see offer.h), the
 * origin has the kernel copy. */
#pragma once

#include "ompi/mca/pml/custom/comm.h"

/* Implements reprise_pml_am_t.copy. */
bool custom_remote_copy(ompi_communicator_t *comm, int rank, reprise_copy_t copy);

/* Both pointers are into the ring. */
void custom_on_offer(custom_peer_t *peer, custom_packet_t *offer, void *payload);
