#include "ompi/mca/pml/custom/comm.h"

#include "opal/class/opal_hash_table.h"

#include "lib/base/report.h"
#include "ompi/mca/common/reprise/compat_pml.h"
#include "ompi/mca/pml/custom/inbound.h"

enum { EXPECTED_CONTEXTS = 64 };

custom_context_t *custom_recent_contexts[CUSTOM_RECENT_CONTEXTS];

static opal_hash_table_t by_id;
static reprise_list_t contexts;

void custom_contexts_init(void)
{
    OBJ_CONSTRUCT(&by_id, opal_hash_table_t);
    opal_hash_table_init(&by_id, EXPECTED_CONTEXTS);
    reprise_list_init(&contexts);
}

reprise_list_t *custom_contexts(void)
{
    return &contexts;
}

custom_context_t *custom_context_look_up(uint64_t id)
{
    void *found = NULL;
    if (OPAL_SUCCESS != opal_hash_table_get_value_uint64(&by_id, id, &found)) {
        custom_context_t *context = reprise_must_have(calloc(1, sizeof *context));
        context->id = id;
        custom_match_init(&context->matcher);
        reprise_list_append(&contexts, &context->all);
        if (OPAL_SUCCESS != opal_hash_table_set_value_uint64(&by_id, id, context)) {
            reprise_out_of_memory();
        }
        found = context;
    }
    custom_recent_contexts[id % CUSTOM_RECENT_CONTEXTS] = found;
    return found;
}

static void destroy(custom_context_t *context)
{
    REPRISE_LIST_FOREACH (link, &context->matcher.arrivals) {
        custom_message_abandon(REPRISE_CONTAINER_OF(link, custom_message_t, match.arrival));
    }
    custom_recent_contexts[context->id % CUSTOM_RECENT_CONTEXTS] = NULL;
    opal_hash_table_remove_value_uint64(&by_id, context->id);
    reprise_list_remove(&context->all);
    custom_match_destroy(&context->matcher);
    if (NULL != context->comm) {
        context->comm->c_pml_comm = NULL;
    }
    free(context->peers);
    free(context);
}

void custom_contexts_finalize(void)
{
    REPRISE_LIST_FOREACH (link, &contexts) {
        destroy(REPRISE_CONTAINER_OF(link, custom_context_t, all));
    }
    OBJ_DESTRUCT(&by_id);
}

custom_peer_t *custom_context_add_peer(custom_context_t *context, int rank)
{
    context->peers[rank] = custom_peer_of(ompi_comm_peer_lookup(context->comm, rank));
    return context->peers[rank];
}

int custom_add_comm(ompi_communicator_t *comm)
{
    const reprise_logger_t *logger = reprise_parts.logger;
    const uint64_t id = NULL != logger ? logger->context_of(comm) : reprise_comm_wire_id(comm);
    const int size = comm->c_remote_group->grp_proc_count;

    /* One more, because calloc may refuse the empty group's size. */
    custom_peer_t **peers = calloc((size_t) size + 1, sizeof(custom_peer_t *));
    if (NULL == peers) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }

    custom_lock();
    custom_context_t *context = custom_context_named(id);
    if (NULL != context->comm) {
        reprise_fatal("two communicators got the same context id %#" PRIx64 ", so their messages "
                      "would mix. Please report this.",
                      id);
    }
    context->comm = comm;
    context->peers = peers;
    comm->c_pml_comm = context;

    if (custom_is_recoverable() && &ompi_mpi_comm_world.comm == comm) {
        custom_peers_route_world();
    }
    custom_unlock();
    return OMPI_SUCCESS;
}

int custom_del_comm(ompi_communicator_t *comm)
{
    custom_lock();
    if (NULL != comm->c_pml_comm) {
        destroy(comm->c_pml_comm);
    }
    custom_unlock();
    return OMPI_SUCCESS;
}
