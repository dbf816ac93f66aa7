/* The log names the receive that MPI_Wait or MPI_Test completed, but not those of calls on many
 * requests. Such a call waits until all pending receives are sent or no other rank can move, and
 * then takes the earliest. */
#include "lib/trace/timeline.h"

#include "lib/log/arrays.h"
#include "lib/trace/pairing.h"

/* Short turns keep a rank that only sends from piling up messages. */
enum { ACTIONS_PER_TURN = 256 };

typedef struct {
    int rank;
    uint64_t step; /* of its next mark */
    trace_reader_t *reader;
    action_t action;

    reprise_list_t pending[POOL_COUNT]; /* receives, by number */
    size_t unsent[POOL_COUNT];          /* of those */
    pair_t *awaited;
    uint64_t awaited_unnamed;

    bool is_blocked;
    reprise_list_t in_queue;
} process_t;

typedef struct {
    process_t *processes;
    reprise_list_t ready, blocked;
    pairing_t pairing;
    timeline_visitor_t *visit;
    void *context;
} walk_t;

static pair_t *pending_at(reprise_list_t *link)
{
    return REPRISE_CONTAINER_OF(link, pair_t, in_rank);
}

static moment_t place_mark(walk_t *walk, process_t *process, mark_t mark)
{
    mark.at = (moment_t){process->rank, process->step++, process->action.call.number};
    mark.is_one_sided = POOL_PROGRAM != process->action.pool;
    walk->visit(&mark, walk->context);
    return mark.at;
}

static void complete(walk_t *walk, process_t *process, pair_t *pair)
{
    REPRISE_ASSERT(pair->is_sent);
    if (process->step <= pair->sent.step) {
        process->step = pair->sent.step + 1;
    }
    place_mark(walk, process,
               (mark_t){.kind = MARK_RECEIVE,
                        .call = pair->send,
                        .sent = pair->sent,
                        .is_wildcard = pair->is_wildcard});
    reprise_list_remove(&pair->in_rank);
    free(pair);
}

static pair_t *earliest_sent(process_t *process)
{
    enum { FARTHEST_LOOK = 64 }; /* or a wait on many receives would take quadratic time */
    reprise_list_t *pending = &process->pending[process->action.pool];
    pair_t *earliest = NULL;
    int looked = 0;

    for (reprise_list_t *link = pending->next; link != pending && looked < FARTHEST_LOOK;
         link = link->next) {
        pair_t *pair = pending_at(link);
        if (pair->is_sent) {
            looked++;
            if (NULL == earliest || pair->sent.step < earliest->sent.step) {
                earliest = pair;
            }
        }
    }
    return earliest;
}

static bool must_wait(const process_t *process)
{
    return NULL != process->awaited
               ? !process->awaited->is_sent
               : process->awaited_unnamed > 0 && process->unsent[process->action.pool] > 0;
}

/* Completes as much of what the rank waits for as has been sent. */
static void end_wait(walk_t *walk, process_t *process)
{
    pair_t *pair = process->awaited;
    if (NULL != pair && pair->is_sent) {
        complete(walk, process, pair);
    }
    for (; process->awaited_unnamed > 0 && NULL != (pair = earliest_sent(process));
         process->awaited_unnamed--) {
        complete(walk, process, pair);
    }
    process->awaited = NULL;
    process->awaited_unnamed = 0;
}

static void unblock(walk_t *walk, process_t *process)
{
    REPRISE_ASSERT(process->is_blocked);
    process->is_blocked = false;
    reprise_list_remove(&process->in_queue);
    reprise_list_append(&walk->ready, &process->in_queue);
}

static void send_message(walk_t *walk, process_t *process, const event_t *send)
{
    process_t *receiver = &walk->processes[send->peer];
    const moment_t sent = place_mark(walk, process, (mark_t){.kind = MARK_SEND, .call = *send});
    const pair_t *pair = pairing_send(&walk->pairing, sent, send);

    if (NULL != pair) {
        REPRISE_ASSERT(receiver->unsent[pair->pool] > 0);
        receiver->unsent[pair->pool]--;
        if (receiver->is_blocked && !must_wait(receiver)) {
            unblock(walk, receiver);
        }
    }
}

static void post_receive(walk_t *walk, process_t *process, const action_t *post)
{
    pair_t *pair = pairing_receive(&walk->pairing, process->rank, post->source, &post->call.event);

    pair->pool = post->pool;
    pair->number = post->number;
    pair->is_wildcard = post->call.event.peer < 0;
    reprise_list_append(&process->pending[post->pool], &pair->in_rank);
    process->unsent[post->pool] += !pair->is_sent;
}

/* Programs wait for the oldest or the newest, so this looks from both ends. */
static pair_t *find_pending(reprise_list_t *pending, uint64_t number)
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

static void act(walk_t *walk, process_t *process, const action_t *action)
{
    reprise_list_t *pending = &process->pending[action->pool];

    switch (action->kind) {
    case ACTION_SEND:
        send_message(walk, process, &action->call.event);
        break;
    case ACTION_POST:
        post_receive(walk, process, action);
        break;
    case ACTION_AWAIT:
        process->awaited = find_pending(pending, action->number);
        break;
    case ACTION_AWAIT_OLDEST:
        process->awaited = reprise_list_is_empty(pending) ? NULL : pending_at(pending->next);
        break;
    case ACTION_AWAIT_UNNAMED:
        process->awaited_unnamed = action->number;
        break;
    case ACTION_CHECKPOINT:
        place_mark(walk, process, (mark_t){.kind = MARK_CHECKPOINT, .call = action->call.event});
        break;
    case ACTION_END:
        place_mark(walk, process, (mark_t){.kind = MARK_END});
        break;
    }
}

static void take_turn(walk_t *walk, process_t *process)
{
    reprise_list_remove(&process->in_queue);
    for (int turn = 0; turn < ACTIONS_PER_TURN; turn++) {
        end_wait(walk, process);
        process->action = trace_reader_next(process->reader);
        act(walk, process, &process->action);
        if (ACTION_END == process->action.kind) {
            return;
        }
        if (must_wait(process)) {
            process->is_blocked = true;
            reprise_list_append(&walk->blocked, &process->in_queue);
            return;
        }
    }
    reprise_list_append(&walk->ready, &process->in_queue);
}

/* When every rank is blocked, one must go on without all that it seems to wait for. This says how
 * safe that is for a rank. It is safest after a one-sided step, which may have ended a send and not
 * a receive. It is least safe in a wait for a named receive, whose send must then be in no log. */
static int merit_of(process_t *process)
{
    if (NULL != process->awaited) {
        return 0;
    }
    return 1 + (NULL != earliest_sent(process)) + 2 * (POOL_WINDOW_DATA == process->action.pool);
}

static process_t *choose_to_release(walk_t *walk)
{
    process_t *best = REPRISE_CONTAINER_OF(walk->blocked.next, process_t, in_queue);
    int best_merit = -1;

    REPRISE_LIST_FOREACH (link, &walk->blocked) {
        process_t *process = REPRISE_CONTAINER_OF(link, process_t, in_queue);
        const int merit = merit_of(process);
        if (merit > best_merit || (merit == best_merit && process->step < best->step)) {
            best = process;
            best_merit = merit;
        }
    }
    return best;
}

static void open_process(walk_t *walk, const trace_t *trace, int rank)
{
    process_t *process = &walk->processes[rank];

    *process = (process_t){.rank = rank};
    for (pool_t pool = 0; pool < POOL_COUNT; pool++) {
        reprise_list_init(&process->pending[pool]);
    }
    if (NULL != trace->ranks[rank].place) {
        process->reader = trace_reader_open(&trace->ranks[rank], trace->size);
        reprise_list_append(&walk->ready, &process->in_queue);
    }
}

static void close_process(process_t *process)
{
    for (pool_t pool = 0; pool < POOL_COUNT; pool++) {
        REPRISE_LIST_FOREACH (link, &process->pending[pool]) {
            free(pending_at(link));
        }
    }
    if (NULL != process->reader) {
        trace_reader_close(process->reader);
    }
}

void timeline_walk(const trace_t *trace, timeline_visitor_t *visit, void *context)
{
    walk_t walk = {.processes =
                       log_must_have(reallocarray(NULL, trace->size, sizeof *walk.processes)),
                   .visit = visit,
                   .context = context};

    reprise_list_init(&walk.ready);
    reprise_list_init(&walk.blocked);
    for (int rank = 0; rank < trace->size; rank++) {
        open_process(&walk, trace, rank);
    }

    while (!reprise_list_is_empty(&walk.ready) || !reprise_list_is_empty(&walk.blocked)) {
        if (reprise_list_is_empty(&walk.ready)) {
            unblock(&walk, choose_to_release(&walk));
        }
        take_turn(&walk, REPRISE_CONTAINER_OF(walk.ready.next, process_t, in_queue));
    }

    pairing_end(&walk.pairing);
    for (int rank = 0; rank < trace->size; rank++) {
        close_process(&walk.processes[rank]);
    }
    free(walk.processes);
}
