/* Each call describes itself in a call_t. A short one on predefined types is written straight into
 * the target's open batch; the rest become sendreqs. */
#include "ompi/mca/osc/pt2pt/operations.h"

#include "ompi/mca/osc/pt2pt/completion.h"
#include "ompi/mca/osc/pt2pt/component.h"
#include "ompi/mca/osc/pt2pt/datatype.h"
#include "ompi/mca/osc/pt2pt/errors.h"
#include "ompi/mca/osc/pt2pt/origin.h"
#include "ompi/mca/osc/pt2pt/passive.h"
#include "ompi/mca/osc/pt2pt/reduce.h"
#include "ompi/mca/osc/pt2pt/sendreq.h"

/* The short path is compiled into each call, where most of its tests are constant. */
#define SPECIALIZED static inline __attribute__((always_inline))

/* A process that does nothing but fill batches serves its own origins this often. */
enum { OPERATIONS_PER_POLL = 256 };

typedef struct {
    const void *address;
    int count;
    ompi_datatype_t *type;
} buffer_t;

typedef struct {
    unsigned action;
    ompi_op_t *op; /* NULL for a put or a get, which need not be atomic */
    buffer_t source, result;
    const void *expected;
    int rank;
    ptrdiff_t displacement;
    int count;
    ompi_datatype_t *type;
    ompi_request_t **request; /* NULL unless the call is request-based */
} call_t;

static inline size_t bytes_in(int count, const ompi_datatype_t *type)
{
    return (size_t) count * type->super.size;
}

/* NULL if no epoch allows an access to that rank. */
static pt2pt_peer_t *accessible_peer(pt2pt_window_t *window, int rank)
{
    if (!pt2pt_epoch_operate(&window->epoch)) {
        return NULL;
    }
    pt2pt_peer_t *peer = pt2pt_peer(window, rank);
    if (PT2PT_ACCESS_FENCE == window->epoch.access || pt2pt_is_listed(&peer->origin.in_members)) {
        return peer;
    }
    if (PT2PT_ACCESS_LOCK_ALL == window->epoch.access) {
        pt2pt_lock_all_include(peer);
        return peer;
    }
    return NULL;
}

static inline bool offset_of(const pt2pt_peer_t *peer, ptrdiff_t displacement, uint64_t *offset)
{
    return !__builtin_mul_overflow((uint64_t) displacement, peer->shape.unit, offset);
}

/* How many bytes move. As with a message, the receiving side may be the longer. */
static int measure(const call_t *call, size_t *total)
{
    const size_t target = bytes_in(call->count, call->type);
    const bool writes = 0 != (call->action & PT2PT_WRITES);
    *total = writes ? bytes_in(call->source.count, call->source.type) : target;
    if (*total > target || (0 != (call->action & PT2PT_READS) &&
                            *total > bytes_in(call->result.count, call->result.type))) {
        return MPI_ERR_TRUNCATE;
    }
    return OMPI_SUCCESS;
}

static bool locate(const pt2pt_peer_t *peer, const call_t *call, pt2pt_sendreq_t *sendreq)
{
    uint64_t offset = 0;
    if (!offset_of(peer, call->displacement, &offset)) {
        return false;
    }
    sendreq->target = pt2pt_datatype_view(offset, call->count, call->type);

    uintptr_t low = 0;
    uintptr_t high = 0;
    return pt2pt_view_bounds(sendreq->target, sendreq->total, &low, &high) &&
           high <= peer->shape.size;
}

static pt2pt_view_t view_of(buffer_t buffer)
{
    return pt2pt_datatype_view((uintptr_t) buffer.address, buffer.count, buffer.type);
}

static int describe(const pt2pt_peer_t *peer, const call_t *call, pt2pt_sendreq_t *sendreq)
{
    if (!locate(peer, call, sendreq)) {
        return pt2pt_outside_window(peer, call->displacement, sendreq->total);
    }
    if (0 != (call->action & PT2PT_WRITES)) {
        sendreq->source = view_of(call->source);
    }
    if (0 != (call->action & PT2PT_READS)) {
        sendreq->result = view_of(call->result);
    }

    if (NULL != call->op) {
        const ompi_datatype_t *element =
            ompi_datatype_get_single_predefined_type_from_args(call->type);
        if (!pt2pt_reduction_name(&sendreq->record, call->op, element)) {
            return MPI_ERR_OP;
        }
        sendreq->grain = NULL != element ? element->super.size : 1;
        return 0 == sendreq->total % sendreq->grain ? OMPI_SUCCESS : MPI_ERR_TYPE;
    }
    if (sendreq->total > PT2PT_LONGEST_BATCHED && NULL == sendreq->source.layout &&
        NULL == sendreq->result.layout && NULL == sendreq->target.layout) {
        sendreq->record.action |= PT2PT_DIRECT;
    }
    return OMPI_SUCCESS;
}

static int issue_sendreq(ompi_win_t *win, const call_t *call)
{
    pt2pt_window_t *window = pt2pt_window_of(win);
    pt2pt_peer_t *peer = accessible_peer(window, call->rank);
    if (NULL == peer) {
        return pt2pt_wrong_epoch(window);
    }

    pt2pt_sendreq_t sendreq = {.record.action = (uint8_t) call->action, .grain = 1};
    int status = measure(call, &sendreq.total);
    if (OMPI_SUCCESS != status || 0 == sendreq.total) {
        return status;
    }
    status = describe(peer, call, &sendreq);
    if (OMPI_SUCCESS != status) {
        return status;
    }

    if (NULL != call->request) {
        sendreq.request = pt2pt_request_new(win);
        *call->request = &sendreq.request->super;
    }
    pt2pt_sendreq_start(peer, &sendreq);
    return OMPI_SUCCESS;
}

SPECIALIZED bool is_short(const call_t *call)
{
    const bool reads = 0 != (call->action & PT2PT_READS);
    const bool writes = 0 != (call->action & PT2PT_WRITES);
    return (!writes || (call->source.type == call->type && call->source.count == call->count)) &&
           (!reads || (call->result.type == call->type && call->result.count == call->count &&
                       NULL == call->request)) &&
           ompi_datatype_is_predefined(call->type) && pt2pt_datatype_is_plain(call->type) &&
           bytes_in(call->count, call->type) - 1 < PT2PT_LONGEST_BATCHED;
}

/* Returns the peer with that much room in its open batch, or NULL as accessible_peer does. */
static inline pt2pt_peer_t *await_room(pt2pt_window_t *window, int rank, size_t length,
                                       size_t reply_length)
{
    pt2pt_peer_t *peer = accessible_peer(window, rank);
    while (NULL != peer &&
           (NULL != peer->origin.pending || !pt2pt_origin_make_room(peer, length, reply_length))) {
        pt2pt_wait_until(pt2pt_origin_has_credit, peer);
    }
    return peer;
}

/* A series' entry: an offset, and a number padded to as much again. */
enum { ENTRY_SIZE = 2 * sizeof(uint64_t) };

SPECIALIZED void offer_series(pt2pt_peer_t *peer, const call_t *call, pt2pt_record_t *record)
{
    pt2pt_origin_t *origin = &peer->origin;
    origin->series.type = NULL;
    if (PT2PT_WRITES == call->action && 1 == call->count && !pt2pt_has_accelerator &&
        (8 == record->length || 4 == record->length)) {
        const size_t entries = (size_t) (origin->end - origin->next) / ENTRY_SIZE;
        origin->series = (pt2pt_series_t){
            .type = call->type,
            .op = call->op,
            .record = record,
            .end = origin->next + pt2pt_smaller(entries, UINT8_MAX) * ENTRY_SIZE,
            .last_offset = peer->shape.size - record->length,
        };
    }
}

/* That the series is open proves that the epoch allows the access and that the reduction exists. */
SPECIALIZED bool join_series(const pt2pt_window_t *window, buffer_t source, int rank,
                             ptrdiff_t displacement, int count, const ompi_datatype_t *type,
                             const ompi_op_t *op)
{
    pt2pt_peer_t *peer = window->peers[rank];
    if (NULL == peer) {
        return false;
    }
    const pt2pt_series_t *series = &peer->origin.series;
    uint64_t *entry = (uint64_t *) peer->origin.next;
    uint64_t offset = 0;
    if (type != series->type || type != source.type || op != series->op || 1 != count ||
        1 != source.count || (char *) entry == series->end ||
        !offset_of(peer, displacement, &offset) || offset > series->last_offset) {
        return false;
    }

    entry[0] = offset;
    if (8 == series->record->length) {
        memcpy(&entry[1], source.address, 8);
    } else {
        entry[1] = 0;
        memcpy(&entry[1], source.address, 4);
    }
    peer->origin.next += ENTRY_SIZE;
    series->record->more++;
    return true;
}

/* With no threads and no logger, nothing can come between, so there is no need to enter the agent.
 */
SPECIALIZED bool join_at_once(const ompi_win_t *win, buffer_t source, int rank,
                              ptrdiff_t displacement, int count, const ompi_datatype_t *type,
                              const ompi_op_t *op)
{
    if (opal_using_threads() || NULL != reprise_parts.logger ||
        !join_series(pt2pt_window_of(win), source, rank, displacement, count, type, op)) {
        return false;
    }
    pt2pt_counters.operations++;
    return true;
}

SPECIALIZED int issue_short(pt2pt_window_t *window, const call_t *call)
{
    if (PT2PT_WRITES == call->action &&
        join_series(window, call->source, call->rank, call->displacement, call->count, call->type,
                    call->op)) {
        return OMPI_SUCCESS;
    }

    const size_t length = bytes_in(call->count, call->type);
    const size_t payload_length = pt2pt_payload_length(call->action, length);
    const size_t footprint = sizeof(pt2pt_record_t) + pt2pt_padded(payload_length);
    const size_t reply_length = 0 != (call->action & PT2PT_READS) ? length : 0;
    pt2pt_peer_t *peer = await_room(window, call->rank, footprint, reply_length);
    if (NULL == peer) {
        return pt2pt_wrong_epoch(window);
    }

    pt2pt_record_t *record = (pt2pt_record_t *) peer->origin.next;
    *record = (pt2pt_record_t){.action = (uint8_t) call->action, .length = (uint32_t) length};
    if (NULL != call->op && !pt2pt_reduction_name(record, call->op, call->type)) {
        return MPI_ERR_OP;
    }
    if (!offset_of(peer, call->displacement, &record->offset) || length > peer->shape.size ||
        record->offset > peer->shape.size - length) {
        return pt2pt_outside_window(peer, call->displacement, length);
    }

    char *payload = (char *) (record + 1);
    if (0 != (call->action & PT2PT_WRITES)) {
        pt2pt_pad(payload, payload_length);
        pt2pt_copy(payload, call->source.address, length);
    }
    if (0 != (call->action & PT2PT_COMPARES)) {
        pt2pt_copy(payload + length, call->expected, length);
    }
    if (0 != (call->action & PT2PT_READS)) {
        pt2pt_origin_expect(
            &peer->origin,
            (pt2pt_fetch_t){.view.base = (uintptr_t) call->result.address, .length = length});
    }
    peer->origin.next += footprint;
    offer_series(peer, call, record);
    return OMPI_SUCCESS;
}

static inline void count_operation(void)
{
    static reprise_counter_t at_last_poll;
    if (++pt2pt_counters.operations - at_last_poll >= OPERATIONS_PER_POLL) {
        at_last_poll = pt2pt_counters.operations;
        pt2pt_poll();
    }
}

SPECIALIZED int issue(ompi_win_t *win, const call_t call)
{
    pt2pt_window_t *window = pt2pt_window_of(win);
    pt2pt_require_host_memory(call.source.address);
    pt2pt_require_host_memory(call.result.address);
    if (NULL != call.request) {
        *call.request = &ompi_request_empty;
    }

    pt2pt_enter();
    int status = OMPI_SUCCESS;
    if (OPAL_LIKELY(is_short(&call))) {
        status = issue_short(window, &call);
    } else {
        const call_t stored = call; /* lets the short path keep its own in registers */
        status = issue_sendreq(win, &stored);
    }
    if (NULL != call.request && OMPI_SUCCESS == status) {
        pt2pt_origin_push(window->peers[call.rank]);
    }
    if (PT2PT_READS == call.action && pt2pt_parameters.blocking_get && OMPI_SUCCESS == status) {
        pt2pt_await_all_of(window->peers[call.rank]);
    }
    count_operation();
    return pt2pt_leave(status);
}

SPECIALIZED int store(buffer_t source, int rank, ptrdiff_t displacement, int count,
                      ompi_datatype_t *type, ompi_op_t *op, ompi_win_t *win,
                      ompi_request_t **request)
{
    return issue(
        win,
        (call_t){PT2PT_WRITES, op, source, {0}, NULL, rank, displacement, count, type, request});
}

SPECIALIZED int load(buffer_t result, int rank, ptrdiff_t displacement, int count,
                     ompi_datatype_t *type, ompi_op_t *op, ompi_win_t *win,
                     ompi_request_t **request)
{
    return issue(
        win,
        (call_t){PT2PT_READS, op, {0}, result, NULL, rank, displacement, count, type, request});
}

SPECIALIZED int exchange(buffer_t source, buffer_t result, int rank, ptrdiff_t displacement,
                         int count, ompi_datatype_t *type, ompi_op_t *op, ompi_win_t *win,
                         ompi_request_t **request)
{
    if (MPI_NO_OP == op) {
        return load(result, rank, displacement, count, type, op, win, request);
    }
    return issue(win, (call_t){PT2PT_READS | PT2PT_WRITES, op, source, result, NULL, rank,
                               displacement, count, type, request});
}

int pt2pt_put(const void *source, int source_count, ompi_datatype_t *source_type, int rank,
              ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_win_t *win)
{
    if (join_at_once(win, (buffer_t){source, source_count, source_type}, rank, displacement, count,
                     type, NULL)) {
        return OMPI_SUCCESS;
    }
    return pt2pt_rput(source, source_count, source_type, rank, displacement, count, type, win,
                      NULL);
}

int pt2pt_rput(const void *source, int source_count, ompi_datatype_t *source_type, int rank,
               ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_win_t *win,
               ompi_request_t **request)
{
    return store((buffer_t){source, source_count, source_type}, rank, displacement, count, type,
                 NULL, win, request);
}

int pt2pt_get(void *result, int result_count, ompi_datatype_t *result_type, int rank,
              ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_win_t *win)
{
    return load((buffer_t){result, result_count, result_type}, rank, displacement, count, type,
                NULL, win, NULL);
}

int pt2pt_rget(void *result, int result_count, ompi_datatype_t *result_type, int rank,
               ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_win_t *win,
               ompi_request_t **request)
{
    return load((buffer_t){result, result_count, result_type}, rank, displacement, count, type,
                NULL, win, request);
}

int pt2pt_accumulate(const void *source, int source_count, ompi_datatype_t *source_type, int rank,
                     ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_op_t *op,
                     ompi_win_t *win)
{
    if (join_at_once(win, (buffer_t){source, source_count, source_type}, rank, displacement, count,
                     type, op)) {
        return OMPI_SUCCESS;
    }
    return pt2pt_raccumulate(source, source_count, source_type, rank, displacement, count, type, op,
                             win, NULL);
}

int pt2pt_raccumulate(const void *source, int source_count, ompi_datatype_t *source_type, int rank,
                      ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_op_t *op,
                      ompi_win_t *win, ompi_request_t **request)
{
    return store((buffer_t){source, source_count, source_type}, rank, displacement, count, type, op,
                 win, request);
}

int pt2pt_get_accumulate(const void *source, int source_count, ompi_datatype_t *source_type,
                         void *result, int result_count, ompi_datatype_t *result_type, int rank,
                         ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_op_t *op,
                         ompi_win_t *win)
{
    return pt2pt_rget_accumulate(source, source_count, source_type, result, result_count,
                                 result_type, rank, displacement, count, type, op, win, NULL);
}

int pt2pt_rget_accumulate(const void *source, int source_count, ompi_datatype_t *source_type,
                          void *result, int result_count, ompi_datatype_t *result_type, int rank,
                          ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_op_t *op,
                          ompi_win_t *win, ompi_request_t **request)
{
    return exchange((buffer_t){source, source_count, source_type},
                    (buffer_t){result, result_count, result_type}, rank, displacement, count, type,
                    op, win, request);
}

int pt2pt_fetch_and_op(const void *source, void *result, ompi_datatype_t *type, int rank,
                       ptrdiff_t displacement, ompi_op_t *op, ompi_win_t *win)
{
    return exchange((buffer_t){source, 1, type}, (buffer_t){result, 1, type}, rank, displacement, 1,
                    type, op, win, NULL);
}

int pt2pt_compare_and_swap(const void *source, const void *expected, void *result,
                           ompi_datatype_t *type, int rank, ptrdiff_t displacement, ompi_win_t *win)
{
    const call_t call = {
        .action = PT2PT_READS | PT2PT_WRITES | PT2PT_COMPARES,
        .source = {source, 1, type},
        .result = {result, 1, type},
        .expected = expected,
        .rank = rank,
        .displacement = displacement,
        .count = 1,
        .type = type,
    };
    return is_short(&call) ? issue(win, call) : MPI_ERR_TYPE;
}
