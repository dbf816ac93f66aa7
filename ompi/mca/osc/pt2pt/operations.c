/* Each call describes itself in a pt2pt_call_t, and takes the short path or the long one. */
#include "ompi/mca/osc/pt2pt/operations.h"

#include "ompi/mca/osc/pt2pt/completion.h"
#include "ompi/mca/osc/pt2pt/osc_pt2pt.h"
#include "ompi/mca/osc/pt2pt/short.h"

/* A process that does nothing but fill batches serves its own origins this often. */
enum { OPERATIONS_PER_POLL = 256 };

static inline void count_operation(void)
{
    if (++pt2pt_counters.operations - pt2pt_operations_at_poll >= OPERATIONS_PER_POLL) {
        pt2pt_operations_at_poll = pt2pt_counters.operations;
        pt2pt_poll();
    }
}

PT2PT_SPECIALIZED int issue(ompi_win_t *win, const pt2pt_call_t call)
{
    pt2pt_window_t *window = pt2pt_window_of(win);
    pt2pt_require_host_memory(call.source.address);
    pt2pt_require_host_memory(call.result.address);
    pt2pt_require_host_memory(call.expected);
    if (NULL != call.request) {
        *call.request = &ompi_request_empty;
    }

    pt2pt_enter();
    int status = OMPI_SUCCESS;
    if (OPAL_LIKELY(pt2pt_is_short(&call))) {
        status = pt2pt_issue_short(window, &call);
    } else {
        const pt2pt_call_t stored = call; /* lets the short path keep its own in registers */
        status = pt2pt_issue_long(win, &stored);
    }
    const bool is_atomic = NULL != call.op || 0 != (call.action & PT2PT_COMPARES);
    if (is_atomic && call.rank == window->rank && OMPI_SUCCESS == status) {
        pt2pt_complete_own_atomic(window->peers[call.rank]);
    }
    if (NULL != call.request && OMPI_SUCCESS == status) {
        pt2pt_origin_push(window->peers[call.rank]);
    }
    if (PT2PT_READS == call.action && pt2pt_gets_block && OMPI_SUCCESS == status &&
        !pt2pt_awaits_own_post(window->peers[call.rank])) {
        pt2pt_await_all_of(window->peers[call.rank]);
    }
    count_operation();
    return pt2pt_leave(status);
}

PT2PT_SPECIALIZED int store(pt2pt_buffer_t source, int rank, ptrdiff_t displacement,
                            reprise_count_t count, ompi_datatype_t *type, ompi_op_t *op,
                            ompi_win_t *win, ompi_request_t **request)
{
    return issue(
        win, (pt2pt_call_t){
                 PT2PT_WRITES, op, source, {0}, NULL, rank, displacement, count, type, request});
}

PT2PT_SPECIALIZED int load(pt2pt_buffer_t result, int rank, ptrdiff_t displacement,
                           reprise_count_t count, ompi_datatype_t *type, ompi_op_t *op,
                           ompi_win_t *win, ompi_request_t **request)
{
    return issue(win,
                 (pt2pt_call_t){
                     PT2PT_READS, op, {0}, result, NULL, rank, displacement, count, type, request});
}

PT2PT_SPECIALIZED int exchange(pt2pt_buffer_t source, pt2pt_buffer_t result, int rank,
                               ptrdiff_t displacement, reprise_count_t count, ompi_datatype_t *type,
                               ompi_op_t *op, ompi_win_t *win, ompi_request_t **request)
{
    if (MPI_NO_OP == op) {
        return load(result, rank, displacement, count, type, op, win, request);
    }
    return issue(win, (pt2pt_call_t){PT2PT_READS | PT2PT_WRITES, op, source, result, NULL, rank,
                                     displacement, count, type, request});
}

/* These two take the same parameters as their callers, which can therefore jump to them and need no
 * stack frame on the fast path. */
__attribute__((noinline)) static int put_apart(const void *source, reprise_count_t source_count,
                                               ompi_datatype_t *source_type, int rank,
                                               ptrdiff_t displacement, reprise_count_t count,
                                               ompi_datatype_t *type, ompi_win_t *win)
{
    return store((pt2pt_buffer_t){source, source_count, source_type}, rank, displacement, count,
                 type, NULL, win, NULL);
}

__attribute__((noinline)) static int
accumulate_apart(const void *source, reprise_count_t source_count, ompi_datatype_t *source_type,
                 int rank, ptrdiff_t displacement, reprise_count_t count, ompi_datatype_t *type,
                 ompi_op_t *op, ompi_win_t *win)
{
    return store((pt2pt_buffer_t){source, source_count, source_type}, rank, displacement, count,
                 type, op, win, NULL);
}

int pt2pt_put(const void *source, reprise_count_t source_count, ompi_datatype_t *source_type,
              int rank, ptrdiff_t displacement, reprise_count_t count, ompi_datatype_t *type,
              ompi_win_t *win)
{
    if (pt2pt_join_at_once(win, (pt2pt_buffer_t){source, source_count, source_type}, rank,
                           displacement, count, type, NULL)) {
        return OMPI_SUCCESS;
    }
    return put_apart(source, source_count, source_type, rank, displacement, count, type, win);
}

int pt2pt_rput(const void *source, reprise_count_t source_count, ompi_datatype_t *source_type,
               int rank, ptrdiff_t displacement, reprise_count_t count, ompi_datatype_t *type,
               ompi_win_t *win, ompi_request_t **request)
{
    return store((pt2pt_buffer_t){source, source_count, source_type}, rank, displacement, count,
                 type, NULL, win, request);
}

int pt2pt_get(void *result, reprise_count_t result_count, ompi_datatype_t *result_type, int rank,
              ptrdiff_t displacement, reprise_count_t count, ompi_datatype_t *type, ompi_win_t *win)
{
    return load((pt2pt_buffer_t){result, result_count, result_type}, rank, displacement, count,
                type, NULL, win, NULL);
}

int pt2pt_rget(void *result, reprise_count_t result_count, ompi_datatype_t *result_type, int rank,
               ptrdiff_t displacement, reprise_count_t count, ompi_datatype_t *type,
               ompi_win_t *win, ompi_request_t **request)
{
    return load((pt2pt_buffer_t){result, result_count, result_type}, rank, displacement, count,
                type, NULL, win, request);
}

int pt2pt_accumulate(const void *source, reprise_count_t source_count, ompi_datatype_t *source_type,
                     int rank, ptrdiff_t displacement, reprise_count_t count, ompi_datatype_t *type,
                     ompi_op_t *op, ompi_win_t *win)
{
    if (pt2pt_join_at_once(win, (pt2pt_buffer_t){source, source_count, source_type}, rank,
                           displacement, count, type, op)) {
        return OMPI_SUCCESS;
    }
    return accumulate_apart(source, source_count, source_type, rank, displacement, count, type, op,
                            win);
}

int pt2pt_raccumulate(const void *source, reprise_count_t source_count,
                      ompi_datatype_t *source_type, int rank, ptrdiff_t displacement,
                      reprise_count_t count, ompi_datatype_t *type, ompi_op_t *op, ompi_win_t *win,
                      ompi_request_t **request)
{
    return store((pt2pt_buffer_t){source, source_count, source_type}, rank, displacement, count,
                 type, op, win, request);
}

int pt2pt_get_accumulate(const void *source, reprise_count_t source_count,
                         ompi_datatype_t *source_type, void *result, reprise_count_t result_count,
                         ompi_datatype_t *result_type, int rank, ptrdiff_t displacement,
                         reprise_count_t count, ompi_datatype_t *type, ompi_op_t *op,
                         ompi_win_t *win)
{
    return pt2pt_rget_accumulate(source, source_count, source_type, result, result_count,
                                 result_type, rank, displacement, count, type, op, win, NULL);
}

int pt2pt_rget_accumulate(const void *source, reprise_count_t source_count,
                          ompi_datatype_t *source_type, void *result, reprise_count_t result_count,
                          ompi_datatype_t *result_type, int rank, ptrdiff_t displacement,
                          reprise_count_t count, ompi_datatype_t *type, ompi_op_t *op,
                          ompi_win_t *win, ompi_request_t **request)
{
    return exchange((pt2pt_buffer_t){source, source_count, source_type},
                    (pt2pt_buffer_t){result, result_count, result_type}, rank, displacement, count,
                    type, op, win, request);
}

int pt2pt_fetch_and_op(const void *source, void *result, ompi_datatype_t *type, int rank,
                       ptrdiff_t displacement, ompi_op_t *op, ompi_win_t *win)
{
    return exchange((pt2pt_buffer_t){source, 1, type}, (pt2pt_buffer_t){result, 1, type}, rank,
                    displacement, 1, type, op, win, NULL);
}

int pt2pt_compare_and_swap(const void *source, const void *expected, void *result,
                           ompi_datatype_t *type, int rank, ptrdiff_t displacement, ompi_win_t *win)
{
    const pt2pt_call_t call = {
        .action = PT2PT_READS | PT2PT_WRITES | PT2PT_COMPARES,
        .source = {source, 1, type},
        .result = {result, 1, type},
        .expected = expected,
        .rank = rank,
        .displacement = displacement,
        .count = 1,
        .type = type,
    };
    return pt2pt_is_short(&call) ? issue(win, call) : MPI_ERR_TYPE;
}
