/* The log names the receive that MPI_Wait or MPI_Test completed, but not those of calls on many
 * requests. Such a call waits until all pending receives are sent or no other rank can move, and
 * then takes the earliest. */
#include "tools/reprise/inspect/timeline.h"

#include "ompi/mca/vprotocol/pessimist/checkpoint/core/position.h"
#include "tools/reprise/inspect/calls.h"
#include "tools/reprise/inspect/memory.h"
#include "tools/reprise/inspect/pairing.h"

/* Short turns keep a rank that only sends from piling up messages. */
enum { CALLS_PER_TURN = 256 };

/* An outcome is one of these, or a source plus 1. */
enum { NO_OUTCOME = 0, CANCELLED = -1 };

typedef struct {
    int rank;
    uint64_t step; /* of its next mark */
    event_reader_t calls;
    call_t call;
    event_t chooser; /* the latest call that was not a CHOSEN */
    int *outcomes;   /* by receive number */
    uint64_t outcome_count;

    reprise_list_t pending; /* receives, by number */
    size_t unsent;          /* of those */
    transfer_t *awaited;
    uint64_t awaited_unnamed;

    bool is_blocked;
    reprise_list_t in_queue;
} lane_t;

typedef struct {
    int size;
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
    mark.at = (moment_t){lane->rank, lane->step++, lane->call.number};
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
    transfer_t *earliest = NULL;
    int looked = 0;

    for (reprise_list_t *link = lane->pending.next;
         link != &lane->pending && looked < FARTHEST_LOOK; link = link->next) {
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
                                 : lane->awaited_unnamed > 0 && lane->unsent > 0;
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
    if (send->peer < 0 || send->peer >= walk->size) {
        return;
    }
    lane_t *receiver = &walk->lanes[send->peer];
    const moment_t sent = place_mark(walk, lane, (mark_t){.kind = MARK_SEND, .call = *send});
    if (NULL != pairing_send(&walk->pairing, sent, send)) {
        receiver->unsent--;
        if (receiver->is_blocked && !must_wait(receiver)) {
            unblock(walk, receiver);
        }
    }
}

/* NULL if the receive never got a message. */
static transfer_t *post(walk_t *walk, lane_t *lane, int source, const event_t *receive)
{
    if (source < 0 || source >= walk->size) {
        return NULL;
    }
    transfer_t *transfer = pairing_receive(&walk->pairing, lane->rank, source, receive);
    transfer->number = lane->calls.base;
    transfer->is_wildcard = receive->peer < 0;
    reprise_list_append(&lane->pending, &transfer->in_rank);
    lane->unsent += !transfer->is_sent;
    return transfer;
}

static transfer_t *post_receive(walk_t *walk, lane_t *lane, const event_t *receive)
{
    const uint64_t number = lane->calls.base;
    const int outcome = number < lane->outcome_count ? lane->outcomes[number] : NO_OUTCOME;
    return post(walk, lane, NO_OUTCOME == outcome ? receive->peer : outcome - 1, receive);
}

static transfer_t *find_pending(lane_t *lane, uint64_t number)
{
    /* Programs wait for the oldest or the newest, so look from both ends. */
    reprise_list_t *low = lane->pending.next;
    reprise_list_t *high = lane->pending.prev;
    for (; low != &lane->pending; low = low->next, high = high->prev) {
        if (pending_at(low)->number > number || pending_at(high)->number < number) {
            break;
        }
        if (pending_at(low)->number == number || pending_at(high)->number == number) {
            return pending_at(pending_at(low)->number == number ? low : high);
        }
    }
    return NULL;
}

static void take_call(walk_t *walk, lane_t *lane, const event_t *call)
{
    switch (call->kind) {
    case EVENT_SEND:
    case EVENT_ISEND:
        send_message(walk, lane, call);
        break;
    case EVENT_RECV:
        lane->awaited = post_receive(walk, lane, call);
        break;
    case EVENT_IRECV:
        post_receive(walk, lane, call);
        break;
    case EVENT_MPROBE:
    case EVENT_IMPROBE:
        lane->awaited = post(walk, lane, call->peer, call);
        break;
    case EVENT_WAIT:
    case EVENT_TEST:
    case EVENT_GET_STATUS:
        lane->awaited = find_pending(lane, lane->calls.base + 1 - call->value);
        break;
    case EVENT_WAIT_ALL:
    case EVENT_TEST_ALL:
        lane->awaited_unnamed = call->value;
        break;
    case EVENT_TEST_ANY:
    case EVENT_TEST_SOME:
    case EVENT_STEP:
        lane->awaited_unnamed = call->peer >= 0;
        break;
    case EVENT_CHOSEN:
        if (EVENT_MPROBE == lane->chooser.kind) {
            lane->awaited = post(walk, lane, call->peer, &lane->chooser);
        } else if (EVENT_PROBE != lane->chooser.kind) {
            lane->awaited_unnamed = call->peer >= 0;
        }
        return;
    case EVENT_MARK:
        if (MARK_TAG_CHECKPOINT == call->tag) {
            place_mark(walk, lane, (mark_t){.kind = MARK_CHECKPOINT, .call = *call});
        }
        break;
    default:
        break;
    }
    lane->chooser = *call;
}

static void take_turn(walk_t *walk, lane_t *lane)
{
    reprise_list_remove(&lane->in_queue);
    for (int turn = 0; turn < CALLS_PER_TURN; turn++) {
        end_wait(walk, lane);
        if (!call_next(&lane->calls, &lane->call)) {
            place_mark(walk, lane, (mark_t){.kind = MARK_END});
            return;
        }
        take_call(walk, lane, &lane->call.event);
        if (must_wait(lane)) {
            lane->is_blocked = true;
            reprise_list_append(&walk->blocked, &lane->in_queue);
            return;
        }
    }
    reprise_list_append(&walk->ready, &lane->in_queue);
}

/* Best is a rank that may have what it really waited for. One that waits for a named receive gives
 * up only if the send is in no log. */
static lane_t *choose_to_release(walk_t *walk)
{
    lane_t *best = NULL;
    int best_merit = -1;

    REPRISE_LIST_FOREACH (link, &walk->blocked) {
        lane_t *lane = REPRISE_CONTAINER_OF(link, lane_t, in_queue);
        const int merit = NULL != lane->awaited ? 0 : 1 + (NULL != earliest_sent(lane));
        if (NULL == best || merit > best_merit ||
            (merit == best_merit && lane->step < best->step)) {
            best = lane;
            best_merit = merit;
        }
    }
    return best;
}

static void open_lane(walk_t *walk, lane_t *lane, const rank_survey_t *rank)
{
    call_t match;

    lane->outcome_count = rank->receives + 1;
    lane->outcomes = allocate_zeroed(lane->outcome_count, sizeof *lane->outcomes);
    event_reader_open(&lane->calls, &rank->info.place, LOG_MATCHES, 0);
    while (call_next(&lane->calls, &match)) {
        const int source = match.event.peer;
        const bool is_match = EVENT_MATCH == match.event.kind && source >= 0 && source < walk->size;
        if (lane->calls.base < lane->outcome_count) {
            lane->outcomes[lane->calls.base] = is_match ? source + 1 : CANCELLED;
        }
    }
    event_reader_close(&lane->calls);

    event_reader_open(&lane->calls, &rank->info.place, LOG_CALLS, 0);
    reprise_list_append(&walk->ready, &lane->in_queue);
}

static void close_lane(lane_t *lane)
{
    REPRISE_LIST_FOREACH (link, &lane->pending) {
        free(pending_at(link));
    }
    event_reader_close(&lane->calls);
    free(lane->outcomes);
}

void timeline_walk(const survey_t *survey, timeline_visitor_t *visit, void *context)
{
    walk_t walk = {.size = survey->size,
                   .lanes = allocate_zeroed((size_t) survey->size, sizeof *walk.lanes),
                   .visit = visit,
                   .context = context};

    reprise_list_init(&walk.ready);
    reprise_list_init(&walk.blocked);
    for (int rank = 0; rank < walk.size; rank++) {
        walk.lanes[rank].rank = rank;
        reprise_list_init(&walk.lanes[rank].pending);
        if (survey->ranks[rank].has_info) {
            open_lane(&walk, &walk.lanes[rank], &survey->ranks[rank]);
        }
    }

    while (!reprise_list_is_empty(&walk.ready) || !reprise_list_is_empty(&walk.blocked)) {
        if (reprise_list_is_empty(&walk.ready)) {
            unblock(&walk, choose_to_release(&walk));
        }
        take_turn(&walk, REPRISE_CONTAINER_OF(walk.ready.next, lane_t, in_queue));
    }

    pairing_end(&walk.pairing);
    for (int rank = 0; rank < walk.size; rank++) {
        close_lane(&walk.lanes[rank]);
    }
    free(walk.lanes);
}
