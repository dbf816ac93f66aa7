/* The log names the receive that MPI_Wait or MPI_Test completed, but not those of calls on many
 * requests. In logical time, such a call waits until all pending receives are sent or no other rank
 * can move, and then takes the earliest. With times, it takes those that were sent before it ended.
 */
#include "lib/trace/timeline.h"

#include "lib/log/arrays.h"
#include "lib/trace/agenda.h"
#include "lib/trace/pairing.h"
#include "lib/trace/times.h"

enum {
    /* In logical time, short turns keep a rank that only sends from piling up messages. One that
     * has piled up that many goes last. */
    ACTIONS_PER_TURN = 256,
    MOST_UNRECEIVED = 4096,

    MOST_PENDING = 1 << 16, /* beyond this, the oldest receive is taken for one that was freed */
    SLACK_NS = 1000000,     /* by which a sampled time may be wrong */
};

typedef struct {
    int rank;
    uint64_t step; /* of its next mark */
    trace_reader_t *reader;
    action_t action;
    bool has_acted;
    trace_region_t region;

    reprise_list_t pending[POOL_COUNT]; /* receives, by number */
    size_t count[POOL_COUNT], unsent[POOL_COUNT];
    reprise_list_t arrived; /* loose receives that have their sends */
    size_t unreceived;      /* of its sends */
    pair_t *awaited;
    uint64_t awaited_unnamed;

    bool is_blocked;
} process_t;

typedef struct {
    int size;
    process_t *processes;
    bool is_full, is_timed;
    bool is_aligned; /* the logs begin together, and say what was unmatched then */
    agenda_t agenda;
    uint64_t turns, messages;
    pairing_t pairing;
    timeline_visitor_t *visit;
    void *context;
} walk_t;

static pair_t *pending_at(reprise_list_t *link)
{
    return REPRISE_CONTAINER_OF(link, pair_t, in_rank);
}

static uint64_t now_of(const walk_t *walk, const process_t *process)
{
    return walk->is_timed ? reprise_max(process->step, process->action.time) : process->step;
}

static moment_t place_mark(walk_t *walk, process_t *process, mark_t mark)
{
    mark.at = (moment_t){process->rank, now_of(walk, process), process->action.call.number};
    mark.region = process->region;
    process->step = mark.at.step + 1;
    walk->visit(&mark, walk->context);
    return mark.at;
}

static moment_t place_message(walk_t *walk, process_t *process, mark_t mark)
{
    if (!walk->is_full || REGION_NONE != process->region) {
        return place_mark(walk, process, mark);
    }
    process->region = REGION_PROGRESS;
    place_mark(walk, process, (mark_t){.kind = MARK_ENTER});
    const moment_t moment = place_mark(walk, process, mark);
    place_mark(walk, process, (mark_t){.kind = MARK_LEAVE});
    process->region = REGION_NONE;
    return moment;
}

static void complete(walk_t *walk, process_t *process, pair_t *pair)
{
    mark_t mark = pair->send;

    REPRISE_ASSERT(pair->is_sent);
    mark.kind = MARK_RECEIVE;
    mark.sent = pair->send.at;
    mark.is_wildcard = pair->is_wildcard;
    if (0 != mark.message) {
        process->step = reprise_max(process->step, mark.sent.step + 1);
        walk->processes[mark.sent.rank].unreceived--;
    }
    place_message(walk, process, mark);
    process->count[pair->pool]--;
    reprise_list_remove(&pair->in_rank);
    free(pair);
}

static void complete_arrived(walk_t *walk, process_t *process)
{
    REPRISE_LIST_FOREACH (link, &process->arrived) {
        if (walk->is_timed && pending_at(link)->send.at.step > now_of(walk, process)) {
            return;
        }
        complete(walk, process, pending_at(link));
    }
}

/* No wait will take the receive, so it ends once it has been sent. */
static void loosen(process_t *process, pair_t *pair)
{
    process->count[pair->pool]--;
    process->unsent[pair->pool] -= !pair->is_sent;
    pair->pool = POOL_LOOSE;
    process->count[POOL_LOOSE]++;
    process->unsent[POOL_LOOSE] += !pair->is_sent;
    reprise_list_remove(&pair->in_rank);
    reprise_list_append(pair->is_sent ? &process->arrived : &process->pending[POOL_LOOSE],
                        &pair->in_rank);
}

static pair_t *earliest_sent(process_t *process)
{
    enum { FARTHEST_LOOK = 64 }; /* or a wait on many receives would take quadratic time */
    const pool_t pool = process->action.pool;
    reprise_list_t *pending = &process->pending[pool];
    size_t left = reprise_min(FARTHEST_LOOK, process->count[pool] - process->unsent[pool]);
    pair_t *earliest = NULL;

    for (reprise_list_t *link = pending->next; link != pending && left > 0; link = link->next) {
        pair_t *pair = pending_at(link);
        if (pair->is_sent) {
            left--;
            if (NULL == earliest || pair->send.at.step < earliest->send.at.step) {
                earliest = pair;
            }
        }
    }
    return earliest;
}

static bool must_wait(const walk_t *walk, const process_t *process)
{
    const pool_t pool = process->action.pool;

    if (NULL != process->awaited) {
        return !process->awaited->is_sent;
    }
    return process->awaited_unnamed > 0 && process->unsent[pool] > 0 &&
           (!walk->is_timed ||
            process->count[pool] - process->unsent[pool] < process->action.least);
}

/* Completes as much of what the rank waits for as has been sent. */
static void end_wait(walk_t *walk, process_t *process)
{
    pair_t *pair = process->awaited;

    if (NULL != pair || process->awaited_unnamed > 0) {
        complete_arrived(walk, process);
    }
    if (NULL != pair && pair->is_sent) {
        complete(walk, process, pair);
    } else if (NULL != pair) {
        loosen(process, pair);
    }
    for (uint64_t taken = 0;
         taken < process->awaited_unnamed && NULL != (pair = earliest_sent(process)); taken++) {
        if (walk->is_timed && taken >= process->action.least &&
            pair->send.at.step > now_of(walk, process)) {
            break;
        }
        complete(walk, process, pair);
    }
    process->awaited = NULL;
    process->awaited_unnamed = 0;
}

static void schedule(walk_t *walk, process_t *process)
{
    uint64_t due = now_of(walk, process);

    if (!walk->is_timed) {
        due =
            process->unreceived > MOST_UNRECEIVED ? INT64_MAX + process->unreceived : walk->turns++;
    }
    process->is_blocked = false;
    agenda_add(&walk->agenda, process->rank, due);
}

/* Whether the rank's log is missing, or begins too late to have a message from that time. */
static bool is_out_of_reach(const walk_t *walk, int rank, uint64_t time)
{
    const trace_reader_t *reader = walk->processes[rank].reader;
    return NULL == reader || (!walk->is_aligned && trace_reader_is_trimmed(reader) &&
                              time < trace_reader_start(reader));
}

static void deliver(walk_t *walk, process_t *receiver, const mark_t *send)
{
    pair_t *pair = pairing_send(&walk->pairing, receiver->rank, send);

    if (NULL == pair) {
        return;
    }
    REPRISE_ASSERT(receiver->unsent[pair->pool] > 0);
    receiver->unsent[pair->pool]--;
    if (POOL_LOOSE == pair->pool) {
        loosen(receiver, pair);
    } else if (receiver->is_blocked && !must_wait(walk, receiver)) {
        schedule(walk, receiver);
    }
}

static void send_message(walk_t *walk, process_t *process, const action_t *send)
{
    process_t *receiver = &walk->processes[send->call.event.peer];
    mark_t mark = {.kind = MARK_SEND,
                   .call = send->call.event,
                   .comm = send->comm,
                   .is_one_sided = POOL_WINDOW_DATA == send->pool,
                   .message = ++walk->messages};

    mark.at = place_message(walk, process, mark);
    if (is_out_of_reach(walk, receiver->rank, send->time)) {
        return;
    }
    process->unreceived++;
    if (ACTION_SEND == send->kind) {
        deliver(walk, receiver, &mark);
        return;
    }
    pair_t *pair = log_must_have(malloc(sizeof *pair));
    *pair = (pair_t){.is_sent = true, .send = mark, .pool = POOL_LOOSE};
    receiver->count[POOL_LOOSE]++;
    reprise_list_append(&receiver->arrived, &pair->in_rank);
}

static void post_receive(walk_t *walk, process_t *process, const action_t *post)
{
    reprise_list_t *pending = &process->pending[post->pool];

    if (is_out_of_reach(walk, post->source, post->time)) {
        return;
    }
    pair_t *pair = pairing_receive(&walk->pairing, process->rank, post->source, &post->call.event);
    pair->pool = post->pool;
    pair->number = post->number;
    pair->is_wildcard = post->call.event.peer < 0;
    reprise_list_append(pending, &pair->in_rank);
    process->count[post->pool]++;
    process->unsent[post->pool] += !pair->is_sent;
    if (POOL_LOOSE == post->pool) {
        loosen(process, pair);
    } else if (process->count[post->pool] > MOST_PENDING) {
        loosen(process, pending_at(pending->next));
    }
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

static void mark_region(walk_t *walk, process_t *process, const action_t *action)
{
    const bool is_entry = ACTION_ENTER == action->kind;

    if (!is_entry) {
        complete_arrived(walk, process);
    }
    if (walk->is_full) {
        process->region = action->region;
        place_mark(walk, process,
                   (mark_t){.kind = is_entry ? MARK_ENTER : MARK_LEAVE,
                            .call = action->call.event,
                            .comm = action->comm});
    }
    process->region = is_entry ? action->region : REGION_NONE;
}

static void act(walk_t *walk, process_t *process, const action_t *action)
{
    reprise_list_t *pending = &process->pending[action->pool];

    if (ACTION_SEND == action->kind || (ACTION_SEND_BACKGROUND == action->kind && walk->is_full)) {
        send_message(walk, process, action);
    } else if (ACTION_POST == action->kind) {
        post_receive(walk, process, action);
    } else if (ACTION_AWAIT == action->kind) {
        process->awaited = find_pending(pending, action->number);
    } else if (ACTION_AWAIT_OLDEST == action->kind && !walk->is_timed) {
        process->awaited = reprise_list_is_empty(pending) ? NULL : pending_at(pending->next);
    } else if (ACTION_AWAIT_OLDEST == action->kind || ACTION_AWAIT_UNNAMED == action->kind) {
        process->awaited_unnamed = action->number;
    } else if (ACTION_ENTER == action->kind || ACTION_LEAVE == action->kind) {
        mark_region(walk, process, action);
    } else if (ACTION_CHECKPOINT == action->kind && !walk->is_full) {
        place_mark(walk, process, (mark_t){.kind = MARK_CHECKPOINT, .call = action->call.event});
    }
}

/* With times, a rank acts only once no other has anything earlier to do. */
static void take_turn(walk_t *walk, process_t *process)
{
    process->is_blocked = false;
    for (int turn = 0; walk->is_timed || turn < ACTIONS_PER_TURN; turn++) {
        if (process->has_acted) {
            end_wait(walk, process);
            process->action = trace_reader_next(process->reader);
            process->has_acted = false;
        }
        if (ACTION_END == process->action.kind) {
            return;
        }
        if (walk->is_timed && agenda_has_before(&walk->agenda, now_of(walk, process))) {
            break;
        }
        act(walk, process, &process->action);
        process->has_acted = true;
        if (must_wait(walk, process)) {
            process->is_blocked = true;
            if (walk->is_timed && NULL == process->awaited) {
                agenda_add(&walk->agenda, process->rank,
                           reprise_max(process->step, process->action.limit) + SLACK_NS);
            }
            return;
        }
    }
    schedule(walk, process);
}

/* When every rank is blocked, one must go on without all that it seems to wait for. This says how
 * safe that is for a rank. It is safest after a one-sided step, which may have ended a send and not
 * a receive. It is least safe in a wait for a named receive, whose send must then be in no log, or
 * wait for another thread of this rank. */
static int merit_of(process_t *process)
{
    if (NULL != process->awaited) {
        return 0;
    }
    return 1 + (NULL != earliest_sent(process)) + 2 * (POOL_WINDOW_DATA == process->action.pool);
}

/* NULL if every rank has ended. */
static process_t *choose_to_release(walk_t *walk)
{
    process_t *best = NULL;
    int best_merit = -1;

    for (process_t *process = walk->processes; process < walk->processes + walk->size; process++) {
        const int merit = process->is_blocked ? merit_of(process) : -1;
        if (merit > best_merit ||
            (merit == best_merit && NULL != best && now_of(walk, process) < now_of(walk, best))) {
            best = process;
            best_merit = merit;
        }
    }
    return best;
}

/* Returns whether the log is whole, or says what was unmatched as it begins. */
static bool inherit(walk_t *walk, process_t *process)
{
    for (;;) {
        const action_t *action = &process->action;
        process->action = trace_reader_next(process->reader);
        if (ACTION_INHERIT_POST == action->kind) {
            post_receive(walk, process, action);
        } else if (ACTION_INHERIT_MESSAGE == action->kind) {
            deliver(walk, process,
                    &(mark_t){.at.rank = action->call.event.peer,
                              .call = action->call.event,
                              .comm = action->comm});
        } else if (ACTION_ENTER == action->kind && trace_reader_is_trimmed(process->reader) &&
                   REGION_NONE == process->region) {
            mark_region(walk, process, action);
        } else {
            return ACTION_INHERITED_ALL == action->kind ||
                   !trace_reader_is_trimmed(process->reader);
        }
    }
}

static void open_processes(walk_t *walk, const trace_t *trace)
{
    bool is_aligned = true;

    for (int rank = 0; rank < trace->size; rank++) {
        process_t *process = &walk->processes[rank];
        process->rank = rank;
        for (pool_t pool = 0; pool < POOL_COUNT; pool++) {
            reprise_list_init(&process->pending[pool]);
        }
        reprise_list_init(&process->arrived);
        process->reader = NULL == trace->ranks[rank].place ? NULL : trace_reader_open(trace, rank);
    }
    for (process_t *process = walk->processes; process < walk->processes + walk->size; process++) {
        if (NULL != process->reader) {
            is_aligned &= inherit(walk, process);
            schedule(walk, process);
        }
    }
    walk->is_aligned = is_aligned;
}

/* A rank that reached MPI_Finalize has had all that was sent to its receives. */
static void end_process(walk_t *walk, process_t *process, bool has_finished)
{
    for (pool_t pool = 0; walk->is_full && has_finished && pool < POOL_LOOSE; pool++) {
        REPRISE_LIST_FOREACH (link, &process->pending[pool]) {
            loosen(process, pending_at(link));
        }
    }
    REPRISE_LIST_FOREACH (link, &process->arrived) {
        complete(walk, process, pending_at(link));
    }
    place_mark(walk, process, (mark_t){.kind = MARK_END});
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

void timeline_walk(const trace_t *trace, timeline_detail_t detail, timeline_visitor_t *visit,
                   void *context)
{
    walk_t walk = {.size = trace->size,
                   .processes = allocate_zeroed((size_t) trace->size, sizeof *walk.processes),
                   .is_full = TIMELINE_FULL == detail,
                   .is_timed = TIMELINE_FULL == detail && 0 != timeline_start(trace),
                   .is_aligned = true,
                   .agenda = agenda_open(trace->size),
                   .visit = visit,
                   .context = context};

    open_processes(&walk, trace);
    for (;;) {
        process_t *next = walk.agenda.count > 0 ? &walk.processes[agenda_take(&walk.agenda).rank]
                                                : choose_to_release(&walk);
        if (NULL == next) {
            break;
        }
        take_turn(&walk, next);
    }

    for (int rank = 0; rank < trace->size; rank++) {
        if (NULL != trace->ranks[rank].place) {
            end_process(&walk, &walk.processes[rank],
                        EVENT_FINALIZE == trace->ranks[rank].latest.event.kind);
        }
    }
    pairing_end(&walk.pairing);
    for (int rank = 0; rank < trace->size; rank++) {
        close_process(&walk.processes[rank]);
    }
    agenda_close(&walk.agenda);
    free(walk.processes);
}

uint64_t timeline_start(const trace_t *trace)
{
    time_reader_t *times = log_must_have(malloc(sizeof *times));
    uint64_t start = 0;

    for (const trace_rank_t *rank = trace->ranks; rank < trace->ranks + trace->size; rank++) {
        if (NULL != rank->place) {
            time_reader_open(times, rank->place);
            start = 0 != times->time && (0 == start || times->time < start) ? times->time : start;
            time_reader_close(times);
        }
    }
    free(times);
    return start;
}
