#include "ompi/mca/vprotocol/pessimist/calls/calls.h"

#include "ompi/mca/common/reprise/request.h"
#include "ompi/mca/vprotocol/pessimist/calls/requests.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"

/* A flag for each request: whether the call leaves it pending. */
static bool *new_flags(size_t count)
{
    return reprise_must_have(calloc(count + 1, sizeof(bool)));
}

static void note_left(const bool *is_left, size_t first, size_t count)
{
    size_t end = count;
    while (end > first && !is_left[end - 1]) {
        end--;
    }
    for (size_t i = first; i < end; i++) {
        if (is_left[i]) {
            call_log_note(
                (event_t){.kind = EVENT_LEFT_PENDING, .peer = (int32_t) i, .value = i + 1 < end});
        }
    }
}

static bool next_is_left_pending(void)
{
    const event_t *recorded = call_log_peek();
    return NULL != recorded && EVENT_LEFT_PENDING == recorded->kind;
}

/* False if a failure ends the wait, as it must: it may be why the rest never complete. */
static bool await_all(size_t count, ompi_request_t **requests)
{
    const size_t turns_per_scan = 1024 + count;
    size_t done = 0;
    for (size_t turns = 1; !next_is_left_pending(); turns++) {
        while (done < count && !reprise_is_pending(requests[done])) {
            done++;
        }
        if (done == count) {
            return true;
        }
        if (0 == turns % turns_per_scan && !mode_is_replaying() &&
            reprise_any_has_failed(count, requests)) {
            break;
        }
        call_log_bulk_wait_turn();
    }
    return false;
}

/* Reads as much of the recorded list as there is. True if that was all of it. */
static bool follow_list(bool *is_left, size_t count, size_t *latest)
{
    bool is_last = false;
    while (!is_last && next_is_left_pending()) {
        is_last = 0 == call_log_next()->value;
        *latest = (size_t) call_log_next()->peer;
        if (*latest >= count) {
            call_log_diverged(call_log_latest_call);
        }
        is_left[*latest] = true;
        call_log_advance();
    }
    return is_last;
}

/* Goes by the recording, and by looking from where that ends. If a kill cut its list short, the
 * last request in it is noted again, so that the list gets an end. */
static void choose_left(bool *is_left, size_t count, ompi_request_t **requests)
{
    size_t latest = 0;
    do {
        if (follow_list(is_left, count, &latest)) {
            return;
        }
        if (mode_is_replaying()) {
            call_log_diverged(call_log_latest_call);
        }
        if (is_left[latest]) {
            (void) await_all(count, requests);
        }
    } while (mode_is_replaying());

    for (size_t i = latest; i < count; i++) {
        is_left[i] |= reprise_is_pending(requests[i]);
    }
    note_left(is_left, latest, count);
}

/* `is_left` may be NULL. One of the requests has failed. */
static int collect_each(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses,
                        const bool *is_left)
{
    const bool is_ignored = MPI_STATUSES_IGNORE == statuses;
    for (size_t i = 0; i < count; i++) {
        const int error =
            NULL != is_left && is_left[i]
                ? MPI_ERR_PENDING
                : request_collect(&requests[i], is_ignored ? MPI_STATUS_IGNORE : &statuses[i]);
        if (!is_ignored) {
            statuses[i].MPI_ERROR = error;
        }
    }
    return reprise_failure(MPI_ERR_IN_STATUS, count, requests);
}

static int collect_after_failure(size_t count, ompi_request_t **requests,
                                 ompi_status_public_t *statuses)
{
    bool *is_left = new_flags(count);
    choose_left(is_left, count, requests);
    const int result = collect_each(count, requests, statuses, is_left);
    free(is_left);
    return result;
}

int wait_all_collect(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses)
{
    /* Open MPI's own calls, which ob1 uses, can overlook the error of a persistent request. */
    if (NULL == reprise_parts.pml && reprise_any_has_failed(count, requests)) {
        return collect_each(count, requests, statuses, NULL);
    }
    return pessimist.completion.req_wait_all(count, requests, statuses);
}

/* Of the requests that are still active, the PML has collected those that failed. */
__attribute__((cold)) static void note_left_by_pml(size_t count, ompi_request_t **requests)
{
    bool *is_left = new_flags(count);
    for (size_t i = 0; i < count; i++) {
        is_left[i] = reprise_is_active(requests[i]) && !reprise_has_failed(requests[i]);
    }
    note_left(is_left, 0, count);
    free(is_left);
}

int pessimist_wait_all(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses)
{
    const event_t call = {.kind = EVENT_WAIT_ALL, .value = count};
    if (slow_path_is_needed()) {
        call_log_enter(call);
        const int result = await_all(count, requests)
                               ? wait_all_collect(count, requests, statuses)
                               : collect_after_failure(count, requests, statuses);
        call_log_leave();
        return result;
    }
    call_log_record(call);
    const int result = pessimist.completion.req_wait_all(count, requests, statuses);
    if (OPAL_UNLIKELY(OMPI_SUCCESS != result)) {
        note_left_by_pml(count, requests);
    }
    return result;
}
