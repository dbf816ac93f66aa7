/* A communicator's matching state. It is found by the name on the wire and made on first use, so
 * messages that come before add_comm simply wait in it as unexpected. */
#pragma once

#include "ompi/mca/pml/custom/state.h"

#include "ompi/communicator/communicator.h"

#include "ompi/mca/pml/custom/core/match.h"
#include "ompi/mca/pml/custom/peer.h"

typedef struct {
    const struct custom_receive *receive; /* NULL if there is no handler */
    reprise_am_handler_t *handler;
    void *owner;
} custom_am_t;

typedef struct mca_pml_comm_t {
    uint64_t id;
    custom_peer_t **peers;     /* by rank, each NULL until it is sent to */
    ompi_communicator_t *comm; /* NULL before add_comm */
    custom_am_t am;
    custom_matcher_t matcher;
    reprise_list_t all;
} custom_context_t;

enum { CUSTOM_RECENT_CONTEXTS = 64 };

/* By the low bits of the id. */
CUSTOM_HIDDEN extern custom_context_t *custom_recent_contexts[CUSTOM_RECENT_CONTEXTS];

void custom_contexts_init(void);
void custom_contexts_finalize(void);
/* Linked through `all`. */
reprise_list_t *custom_contexts(void);

int custom_add_comm(ompi_communicator_t *comm);
int custom_del_comm(ompi_communicator_t *comm);

/* The slow halves of the inline functions below. */
custom_context_t *custom_context_look_up(uint64_t id);
custom_peer_t *custom_context_add_peer(custom_context_t *context, int rank);

static inline custom_context_t *custom_context_named(uint64_t id)
{
    custom_context_t *context = custom_recent_contexts[id % CUSTOM_RECENT_CONTEXTS];
    return OPAL_LIKELY(NULL != context && context->id == id) ? context : custom_context_look_up(id);
}

static inline custom_peer_t *custom_context_peer(custom_context_t *context, int rank)
{
    custom_peer_t *peer = context->peers[rank];
    return OPAL_LIKELY(NULL != peer) ? peer : custom_context_add_peer(context, rank);
}

/* Around a blocking call, whose communicator another thread may free meanwhile. The first returns
 * what to give the second, since a logger may turn threads on in between. */
static inline ompi_communicator_t *custom_comm_hold(ompi_communicator_t *comm)
{
    if (OPAL_LIKELY(!reprise_has_threads())) {
        return NULL;
    }
    OBJ_RETAIN(comm);
    return comm;
}

static inline void custom_comm_let_go(ompi_communicator_t *held)
{
    if (OPAL_UNLIKELY(NULL != held)) {
        OBJ_RELEASE(held);
    }
}

static inline custom_envelope_t custom_envelope(const ompi_communicator_t *comm, int tag)
{
    return (custom_envelope_t){
        .context = comm->c_pml_comm->id, .source = comm->c_my_rank, .tag = tag};
}
