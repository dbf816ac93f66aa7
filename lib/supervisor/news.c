/* The news of new workers, which goes along the tree so that no keeper talks to every other.
 *
 * That of a rank which has restarted alone spreads from its keeper to all workers, since any may
 * have sent it a first message. After a rollback, each keeper tells its parent once all ranks of
 * its subtree have had a worker again, and the root then tells them all. Neither is a round, so
 * both go on whatever the root orders meanwhile. */
#include "lib/supervisor/protocol.h"

static void pass_on(protocol_t *protocol, const control_message_t *news, int to,
                    control_kind_t kind)
{
    const control_message_t message = {.kind = kind,
                                       .from = protocol->self->rank,
                                       .to = to,
                                       .from_incarnation = news->from_incarnation,
                                       .value = news->value};
    if (to != news->from) {
        protocol->ops->send(protocol->context, &message);
    }
}

void news_spread_restart(protocol_t *protocol, const control_message_t *news)
{
    const protected_rank_t *self = protocol->self;

    if (page_is_ending(self->page)) {
        return;
    }
    if (!protocol_is_root(protocol)) {
        pass_on(protocol, news, tree_parent(self->rank), CONTROL_RESTARTED);
    }
    for (int branch = 0; branch < tree_child_count(self); branch++) {
        pass_on(protocol, news, tree_child(self->rank, branch), CONTROL_RESTARTED);
    }
    pass_on(protocol, news, self->rank, CONTROL_PEER_RESTARTED);
}

void news_await_workers(protocol_t *protocol)
{
    protocol->awaits_own_worker = true;
    protocol->awaited_workers = 1 + tree_child_count(protocol->self);
}

void news_note_running(protocol_t *protocol)
{
    if (protocol->awaits_own_worker) {
        protocol->awaits_own_worker = false;
        news_note_resumed(protocol, protocol->self->page->rollbacks);
    }
}

void news_note_resumed(protocol_t *protocol, uint64_t rollback)
{
    if (rollback != protocol->self->page->rollbacks || 0 != --protocol->awaited_workers) {
        return;
    }
    if (protocol_is_root(protocol)) {
        news_spread_all_resumed(protocol, rollback);
    } else {
        round_tell_parent(protocol, CONTROL_SUBTREE_RESUMED, rollback, NULL, 0);
    }
}

void news_spread_all_resumed(protocol_t *protocol, uint64_t rollback)
{
    protocol->self->page->resumed_rollback = (unsigned) rollback;
    round_tell_children(protocol, CONTROL_ALL_RESUMED, rollback, NULL, 0);
}
