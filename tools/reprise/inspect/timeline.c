/* The log names the receive that MPI_Wait or MPI_Test completed, but not those of calls on many
 * requests. Such a call waits until all pending receives are sent or no other rank can move, and
 * then takes the earliest. */
#include "tools/reprise/inspect/timeline.h"

#include "tools/reprise/inspect/memory.h"
#include "tools/reprise/inspect/pairing.h"

/* Short turns keep a rank that only sends from piling up messages. */
enum { ACTIONS_PER_TURN = 256 };

typedef struct {
    int rank;
    uint64_t step; /* of its next mark */
    script_t *script;
    action_t action;

    reprise_list_t pending[POOL_COUNT]; /* receives, by number */
    size_t unsent[POOL_COUNT];          /* of those */
    transfer_t *awaited;
    uint64_t awaited_unnamed;

    bool is_blocked;
    reprise_list_t in_queue;
} lane_t;

typedef struct {
    lane_t *lanes;
    reprise_list_t ready, blocked;
    pairing_t pairing;
    timeline_visitor_t *visit;
    void *context;
} walk_t;

static transfer_t *pending_at(reprise_list_t *link)
{
    return REPRISE_CONTAINER_OF(link, transfer_t, in_rank);
}

static moment_t place_mark(walk_t *walk, lane_t *lane, mark_t mark)
{
    mark.at = (moment_t){lane->rank, lane->step++, lane->action.call.number};
    mark.is_one_sided = POOL_PROGRAM != lane->action.pool;
    walk->visit(&mark, walk->context);
    return mark.at;
}

static void complete(walk_t *walk, lane_t *lane, transfer_t *transfer)
{
    if (lane->step <= transfer->sent.step) {
        lane->step = transfer->sent.step + 1;
    }
    place_mark(walk, lane,
               (mark_t){.kind = MARK_RECEIVE,
                        .call = transfer->send,
                        .sent = transfer->sent,
                        .is_wildcard = transfer->is_wildcard});
    reprise_list_remove(&transfer->in_rank);
    free(transfer);
}

static transfer_t *earliest_sent(lane_t *lane)
{
    enum { FARTHEST_LOOK = 64 }; /* or a wait on many receives would take quadratic time */
    reprise_list_t *pending = &lane->pending[lane->action.pool];
    transfer_t *earliest = NULL;
    int looked = 0;

    for (reprise_list_t *link = pending->next; link != pending && looked < FARTHEST_LOOK;
         link = link->next) {
        transfer_t *transfer = pending_at(link);
        if (transfer->is_sent) {
            looked++;
            if (NULL == earliest || transfer->sent.step < earliest->sent.step) {
                earliest = transfer;
            }
        }
    }
    return earliest;
}

static bool must_wait(const lane_t *lane)
{
    return NULL != lane->awaited ? !lane->awaited->is_sent
                                 : lane->awaited_unnamed > 0 && lane->unsent[lane->action.pool] > 0;
}

/* Completes as much of what the rank waits for as has been sent. */
static void end_wait(walk_t *walk, lane_t *lane)
{
    transfer_t *transfer = lane->awaited;
    if (NULL != transfer && transfer->is_sent) {
        complete(walk, lane, transfer);
    }
    for (; lane->awaited_unnamed > 0 && NULL != (transfer = earliest_sent(lane));
         lane->awaited_unnamed--) {
        complete(walk, lane, transfer);
    }
    lane->awaited = NULL;
    lane->awaited_unnamed = 0;
}

static void unblock(walk_t *walk, lane_t *lane)
{
    lane->is_blocked = false;
    reprise_list_remove(&lane->in_queue);
    reprise_list_append(&walk->ready, &lane->in_queue);
}

static void send_message(walk_t *walk, lane_t *lane, const event_t *send)
{
    lane_t *receiver = &walk->lanes[send->peer];
    const moment_t sent = place_mark(walk, lane, (mark_t){.kind = MARK_SEND, .call = *send});
    const transfer_t *transfer = pairing_send(&walk->pairing, sent, send);

    if (NULL != transfer) {
        receiver->unsent[transfer->pool]--;
        if (receiver->is_blocked && !must_wait(receiver)) {
            unblock(walk, receiver);
        }
    }
}

static void post_receive(walk_t *walk, lane_t *lane, const action_t *post)
{
    transfer_t *transfer =
        pairing_receive(&walk->pairing, lane->rank, post->source, &post->call.event);

    transfer->pool = post->pool;
    transfer->number = post->number;
    transfer->is_wildcard = post->call.event.peer < 0;
    reprise_list_append(&lane->pending[post->pool], &transfer->in_rank);
    lane->unsent[post->pool] += !transfer->is_sent;
}

/* Programs wait for the oldest or the newest, so this looks from both ends. */
static transfer_t *find_pending(reprise_list_t *pending, uint64_t number)
{
    reprise_list_t *low = pending->next;
    reprise_list_t *high = pending->prev;

    for (; low != pending && pending_at(high)->number >= number;
         low = low->next, high = high->prev) {
        if (pending_at(high)->number == number || pending_at(low)->number == number) {
            return pending_at(pending_at(high)->number == number ? high : low);
        }
    }
    return NULL;
}

static void act(walk_t *walk, lane_t *lane, const action_t *action)
{
    reprise_list_t *pending = &lane->pending[action->pool];

    switch (action->kind) {
    case ACTION_SEND:
        send_message(walk, lane, &action->call.event);
        break;
    case ACTION_POST:
        post_receive(walk, lane, action);
        break;
    case ACTION_AWAIT:
        lane->awaited = find_pending(pending, action->number);
        break;
    case ACTION_AWAIT_OLDEST:
        lane->awaited = reprise_list_is_empty(pending) ? NULL : pending_at(pending->next);
        break;
    case ACTION_AWAIT_UNNAMED:
        lane->awaited_unnamed = action->number;
        break;
    case ACTION_CHECKPOINT:
        place_mark(walk, lane, (mark_t){.kind = MARK_CHECKPOINT, .call = action->call.event});
        break;
    case ACTION_END:
        place_mark(walk, lane, (mark_t){.kind = MARK_END});
        break;
    }
}

static void take_turn(walk_t *walk, lane_t *lane)
{
    reprise_list_remove(&lane->in_queue);
    for (int turn = 0; turn < ACTIONS_PER_TURN; turn++) {
        end_wait(walk, lane);
        lane->action = script_next(lane->script);
        act(walk, lane, &lane->action);
        if (ACTION_END == lane->action.kind) {
            return;
        }
        if (must_wait(lane)) {
            lane->is_blocked = true;
            reprise_list_append(&walk->blocked, &lane->in_queue);
            return;
        }
    }
    reprise_list_append(&walk->ready, &lane->in_queue);
}

/* How likely it is that a blocked rank has all that it really waited for. A step may have been
 * about a send, and a wait for a named receive gives up only if the send is in no log. */
static int merit_of(lane_t *lane)
{
    if (NULL != lane->awaited) {
        return 0;
    }
    return 1 + (NULL != earliest_sent(lane)) + 2 * (POOL_WINDOW_DATA == lane->action.pool);
}

static lane_t *choose_to_release(walk_t *walk)
{
    lane_t *best = REPRISE_CONTAINER_OF(walk->blocked.next, lane_t, in_queue);
    int best_merit = -1;

    REPRISE_LIST_FOREACH (link, &walk->blocked) {
        lane_t *lane = REPRISE_CONTAINER_OF(link, lane_t, in_queue);
        const int merit = merit_of(lane);
        if (merit > best_merit || (merit == best_merit && lane->step < best->step)) {
            best = lane;
            best_merit = merit;
        }
    }
    return best;
}

static void open_lane(walk_t *walk, const survey_t *survey, int rank)
{
    lane_t *lane = &walk->lanes[rank];

    *lane = (lane_t){.rank = rank};
    for (pool_t pool = 0; pool < POOL_COUNT; pool++) {
        reprise_list_init(&lane->pending[pool]);
    }
    if (survey->ranks[rank].has_info) {
        lane->script = script_open(&survey->ranks[rank], survey->size);
        reprise_list_append(&walk->ready, &lane->in_queue);
    }
}

static void close_lane(lane_t *lane)
{
    for (pool_t pool = 0; pool < POOL_COUNT; pool++) {
        REPRISE_LIST_FOREACH (link, &lane->pending[pool]) {
            free(pending_at(link));
        }
    }
    if (NULL != lane->script) {
        script_close(lane->script);
    }
}

void timeline_walk(const survey_t *survey, timeline_visitor_t *visit, void *context)
{
    walk_t walk = {.lanes = must_have(reallocarray(NULL, survey->size, sizeof *walk.lanes)),
                   .visit = visit,
                   .context = context};

    reprise_list_init(&walk.ready);
    reprise_list_init(&walk.blocked);
    for (int rank = 0; rank < survey->size; rank++) {
        open_lane(&walk, survey, rank);
    }

    while (!reprise_list_is_empty(&walk.ready) || !reprise_list_is_empty(&walk.blocked)) {
        if (reprise_list_is_empty(&walk.ready)) {
            unblock(&walk, choose_to_release(&walk));
        }
        take_turn(&walk, REPRISE_CONTAINER_OF(walk.ready.next, lane_t, in_queue));
    }

    pairing_end(&walk.pairing);
    for (int rank = 0; rank < survey->size; rank++) {
        close_lane(&walk.lanes[rank]);
    }
    free(walk.lanes);
}
