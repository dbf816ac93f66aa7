/* Loads and stores on a shared window cannot be logged, but a program that synchronizes them has no
 * race except over who gets a lock, or makes an atomic call, first. So each of those takes a ticket
 * from a counter that its target has in the window's segment. The ticket is logged, and a replay
 * waits until the counter has reached it. */
#include "ompi/mca/vprotocol/pessimist/host/host.h"

#include <sched.h>
#include <stdatomic.h>

#include "ompi/mca/osc/osc.h"
#include "ompi/op/op.h"
#include "ompi/win/win.h"

#include "lib/base/list.h"
#include "lib/base/sizes.h"
#include "ompi/mca/common/reprise/compat_counts.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/comms.h"

enum { INTERVAL_SHIFT = 36 };

typedef struct {
    _Alignas(64) _Atomic uint64_t issued;
    atomic_bool is_busy; /* an atomic call is between its ticket and its effect */
} counter_t;

typedef struct {
    const ompi_win_t *win;
    counter_t *counters; /* by target */
    counter_t sole;      /* a window of one rank has no segment */
    reprise_list_t link;
} window_t;

typedef struct {
    counter_t *counter;
    event_t event;
    bool is_recorded;
} ticket_t;

static reprise_list_t windows = {&windows, &windows};
/* osc/sm's, which are the same for all its windows. */
static ompi_osc_base_module_t original;

size_t tickets_room(int ranks)
{
    return ((size_t) ranks + 1) * sizeof(counter_t);
}

static window_t *window_of(const ompi_win_t *win)
{
    reprise_list_t *link = windows.next;

    while (win != REPRISE_CONTAINER_OF(link, window_t, link)->win) {
        link = link->next;
    }
    return REPRISE_CONTAINER_OF(link, window_t, link);
}

/* Tickets jump ahead at each checkpoint of the program's, so that a run which starts from there,
 * with new counters, issues the same ones. */
static uint64_t next_ticket(uint64_t issued)
{
    return reprise_max(issued, comms_interval() << INTERVAL_SHIFT);
}

static uint64_t issue(counter_t *counter)
{
    uint64_t issued = counter->issued;

    while (!atomic_compare_exchange_weak(&counter->issued, &issued, next_ticket(issued) + 1)) {
    }
    return next_ticket(issued);
}

/* These two run under the serializer, so that a rank logs its tickets in their order. */
static ticket_t await_ticket(const ompi_win_t *win, int target)
{
    ticket_t ticket = {&window_of(win)->counters[target],
                       .event = {EVENT_PINNED, .peer = target, .tag = PIN_TICKET}};

    ticket.is_recorded = call_log_recall(&ticket.event);
    while (ticket.is_recorded && next_ticket(ticket.counter->issued) < ticket.event.value) {
        serializer_wait_turn();
    }
    return ticket;
}

static void log_ticket(const ticket_t *ticket)
{
    if (!ticket->is_recorded) {
        call_log_pin(ticket->event);
    }
}

static int lock(int type, int target, int assertion, ompi_win_t *win)
{
    serializer_enter();
    ticket_t ticket = await_ticket(win, target);
    serializer_leave();

    const int status = original.osc_lock(type, target, assertion, win);
    serializer_enter();
    /* A replay from a saved checkpoint may have begun in that wait. */
    if (!ticket.is_recorded) {
        ticket = await_ticket(win, target);
    }
    ticket.event.value = issue(ticket.counter);
    log_ticket(&ticket);
    serializer_leave();
    return status;
}

/* osc/sm does the same, but by no table. */
static int lock_all(int assertion, ompi_win_t *win)
{
    int status = OMPI_SUCCESS;

    for (int target = 0; OMPI_SUCCESS == status && target < win->w_group->grp_proc_count;
         target++) {
        status = lock(MPI_LOCK_SHARED, target, assertion, win);
    }
    return status;
}

static ticket_t begin_atomic(const ompi_win_t *win, int target)
{
    serializer_enter();
    const ticket_t ticket = await_ticket(win, target);
    while (atomic_exchange(&ticket.counter->is_busy, true)) {
        (void) sched_yield();
    }
    return ticket;
}

static int end_atomic(ticket_t ticket, int status)
{
    ticket.event.value = issue(ticket.counter);
    ticket.counter->is_busy = false;
    log_ticket(&ticket);
    serializer_leave();
    return status;
}

static int accumulate(const void *source, reprise_count_t source_count,
                      ompi_datatype_t *source_type, int target, ptrdiff_t displacement,
                      reprise_count_t count, ompi_datatype_t *type, ompi_op_t *op, ompi_win_t *win)
{
    const ticket_t ticket = begin_atomic(win, target);
    return end_atomic(ticket, original.osc_accumulate(source, source_count, source_type, target,
                                                      displacement, count, type, op, win));
}

static int get_accumulate(const void *source, reprise_count_t source_count,
                          ompi_datatype_t *source_type, void *result, reprise_count_t result_count,
                          ompi_datatype_t *result_type, int target, ptrdiff_t displacement,
                          reprise_count_t count, ompi_datatype_t *type, ompi_op_t *op,
                          ompi_win_t *win)
{
    const ticket_t ticket = begin_atomic(win, target);
    return end_atomic(ticket, original.osc_get_accumulate(source, source_count, source_type, result,
                                                          result_count, result_type, target,
                                                          displacement, count, type, op, win));
}

/* Like osc/sm's own, these two are done when they return. */
static int raccumulate(const void *source, reprise_count_t source_count,
                       ompi_datatype_t *source_type, int target, ptrdiff_t displacement,
                       reprise_count_t count, ompi_datatype_t *type, ompi_op_t *op, ompi_win_t *win,
                       ompi_request_t **request)
{
    *request = &ompi_request_empty;
    return accumulate(source, source_count, source_type, target, displacement, count, type, op,
                      win);
}

static int rget_accumulate(const void *source, reprise_count_t source_count,
                           ompi_datatype_t *source_type, void *result, reprise_count_t result_count,
                           ompi_datatype_t *result_type, int target, ptrdiff_t displacement,
                           reprise_count_t count, ompi_datatype_t *type, ompi_op_t *op,
                           ompi_win_t *win, ompi_request_t **request)
{
    *request = &ompi_request_empty;
    return get_accumulate(source, source_count, source_type, result, result_count, result_type,
                          target, displacement, count, type, op, win);
}

static int fetch_and_op(const void *source, void *result, ompi_datatype_t *type, int target,
                        ptrdiff_t displacement, ompi_op_t *op, ompi_win_t *win)
{
    const ticket_t ticket = begin_atomic(win, target);
    return end_atomic(
        ticket, original.osc_fetch_and_op(source, result, type, target, displacement, op, win));
}

static int compare_and_swap(const void *source, const void *expected, void *result,
                            ompi_datatype_t *type, int target, ptrdiff_t displacement,
                            ompi_win_t *win)
{
    const ticket_t ticket = begin_atomic(win, target);
    return end_atomic(ticket, original.osc_compare_and_swap(source, expected, result, type, target,
                                                            displacement, win));
}

static int test(ompi_win_t *win, int *flag)
{
    event_t outcome = {EVENT_PINNED, .tag = PIN_WINDOW_TEST};

    if (call_log_recall(&outcome)) {
        *flag = 0 != outcome.value;
        return *flag ? original.osc_wait(win) : OMPI_SUCCESS;
    }
    const int status = original.osc_test(win, flag);
    outcome.value = OMPI_SUCCESS != status || *flag;
    call_log_pin(outcome);
    return status;
}

static int free_window(ompi_win_t *win)
{
    serializer_enter();
    window_t *window = window_of(win);
    reprise_list_remove(&window->link);
    serializer_leave();
    free(window);
    return original.osc_free(win);
}

void tickets_attach(MPI_Win win, void *segment_end)
{
    window_t *window = reprise_must_have(aligned_alloc(_Alignof(window_t), sizeof *window));
    counter_t *end = (counter_t *) ((uintptr_t) segment_end & -sizeof(counter_t));
    ompi_osc_base_module_t *module = win->w_osc_module;

    *window = (window_t){.win = win};
    window->counters = NULL == end ? &window->sole : end - win->w_group->grp_proc_count;
    serializer_enter();
    reprise_list_append(&windows, &window->link);
    original = *module;
    serializer_leave();

    module->osc_lock = lock;
    module->osc_lock_all = lock_all;
    module->osc_accumulate = accumulate;
    module->osc_raccumulate = raccumulate;
    module->osc_get_accumulate = get_accumulate;
    module->osc_rget_accumulate = rget_accumulate;
    module->osc_fetch_and_op = fetch_and_op;
    module->osc_compare_and_swap = compare_and_swap;
    module->osc_test = test;
    module->osc_free = free_window;
}
