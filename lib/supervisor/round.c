#include <inttypes.h>
#include <string.h>

#include "lib/base/invariant.h"
#include "lib/base/sizes.h"
#include "lib/supervisor/protocol.h"

static void tell(protocol_t *protocol, int rank, control_kind_t kind, uint64_t value,
                 const void *details, size_t size)
{
    control_message_t message = {
        .kind = kind, .from = protocol->self->rank, .to = rank, .value = value};

    if (NULL != details) {
        control_put_details(&message, details, size);
    }
    protocol->ops->send(protocol->context, &message);
}

void round_tell_parent(protocol_t *protocol, control_kind_t kind, uint64_t value,
                       const void *details, size_t size)
{
    REPRISE_ASSERT(!protocol_is_root(protocol));
    tell(protocol, tree_parent(protocol->self->rank), kind, value, details, size);
}

void round_tell_children(protocol_t *protocol, control_kind_t kind, uint64_t value,
                         const void *details, size_t size)
{
    for (int branch = 0; branch < tree_child_count(protocol->self); branch++) {
        tell(protocol, tree_child(protocol->self->rank, branch), kind, value, details, size);
    }
}

static void obey(protocol_t *protocol, const order_t *order)
{
    static const char *const names[] = {
        [STEP_RESUME] = "resume",     [STEP_COMMIT] = "commit",
        [STEP_ABORT] = "abort",       [STEP_MUSTER] = "muster",
        [STEP_SNAPSHOT] = "snapshot", [STEP_LAST_SNAPSHOT] = "last snapshot",
        [STEP_STOP] = "stop",         [STEP_CHECK] = "check",
        [STEP_RESTORE] = "restore",   [STEP_DRAIN] = "drain",
        [STEP_LEAVE] = "leave"};
    const protected_rank_t *self = protocol->self;
    const step_t previous = round_step(protocol);

    REPRISE_ASSERT(order->round == protocol->round.order.round + 1 && !self->page->released);
    supervisor_trace(self, TRACE_STEPS, "keeper: round %" PRIu64 " is %s", order->round,
                     names[order->step]);
    protocol->round = (round_t){.order = *order, .awaited = 1 + tree_child_count(self)};
    round_tell_children(protocol, CONTROL_ORDER, order->round, order, sizeof *order);
    if (STEP_LEAVE == order->step) {
        protocol->ops->leave(protocol->context);
    } else if (round_rolls_back(protocol) || STEP_RESUME == order->step) {
        rollback_obey(protocol);
    } else {
        checkpoint_obey(protocol, previous);
    }
}

void round_begin(protocol_t *protocol, step_t step)
{
    order_t order = protocol->round.order;

    REPRISE_ASSERT(protocol_is_root(protocol));
    order.round++;
    order.step = step;
    obey(protocol, &order);
}

void round_receive_order(protocol_t *protocol, const control_message_t *message)
{
    order_t order;

    memcpy(&order, message->numbers, sizeof order);
    obey(protocol, &order);
}

cost_t round_cost(const protocol_t *protocol)
{
    const round_t *round = &protocol->round;
    const uint64_t now = protocol->ops->now(protocol->context);

    return (cost_t){0 == round->first_stop ? 0 : now - round->first_stop, round->most_copy_us};
}

static void count_report(protocol_t *protocol)
{
    REPRISE_ASSERT(round_is_open(protocol) && protocol->round.awaited > 0);
    if (0 != --protocol->round.awaited) {
        return;
    }
    if (!protocol_is_root(protocol)) {
        const cost_t cost = round_cost(protocol);
        round_tell_parent(protocol, CONTROL_REPORT, protocol->round.order.round, &cost,
                          sizeof cost);
    } else if (round_rolls_back(protocol)) {
        rollback_conclude(protocol);
    } else {
        checkpoint_conclude(protocol);
    }
}

void round_do_own_part(protocol_t *protocol)
{
    if (!protocol->round.is_done) {
        protocol->round.is_done = true;
        count_report(protocol);
    }
}

void round_receive_report(protocol_t *protocol, const control_message_t *message)
{
    round_t *round = &protocol->round;
    cost_t cost;

    if (message->value != round->order.round) {
        return;
    }
    /* Hosts share no clock, so a report says how long ago the first worker stopped. */
    memcpy(&cost, message->numbers, sizeof cost);
    if (cost.pause_us > round_cost(protocol).pause_us) {
        round->first_stop = protocol->ops->now(protocol->context) - cost.pause_us;
    }
    round->most_copy_us = reprise_max(round->most_copy_us, cost.copy_us);
    count_report(protocol);
}
