/* Each call first chooses its requests, by the recording or by looking, and logs them. It then has
 * the PML collect exactly those, which may run the program's callbacks. */
#include "ompi/mca/vprotocol/pessimist/calls/calls.h"

#include "ompi/request/grequest.h"

#include "ompi/mca/common/reprise/request.h"
#include "ompi/mca/vprotocol/pessimist/calls/requests.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log_polls.h"

enum { NONE_ACTIVE = -1 };

typedef struct {
    event_t outcome; /* logged once for each request chosen, with its index as the peer */
    size_t count;
    ompi_request_t **requests;
    int *indices; /* receives those, or else NONE_ACTIVE once */
    size_t most;
} choice_t;

static bool any_is_pending(size_t count, ompi_request_t **requests)
{
    for (size_t i = 0; i < count; i++) {
        if (reprise_is_pending(requests[i])) {
            return true;
        }
    }
    return false;
}

/* A poll of inactive requests always succeeds, even one more than the recording has. */
static bool any_is_active(size_t count, ompi_request_t **requests)
{
    for (size_t i = 0; i < count; i++) {
        if (reprise_is_active(requests[i])) {
            return true;
        }
    }
    return false;
}

static void follow_outcome(const event_t *recorded, event_t called)
{
    if (!event_equals(recorded, &called)) {
        call_log_diverged(called);
    }
    call_log_advance();
}

/* Other threads may have posted receives since the caller worked out the request's age. */
static event_t as_of_now(event_t outcome, ompi_request_t *const *requests)
{
    if (turns_are_taken() && EVENT_TEST_ALL != outcome.kind) {
        outcome.value = request_age(*requests);
    }
    return outcome;
}

/* Starts a poll that succeeds if all the requests are complete. */
static bool poll_all(event_t outcome, size_t count, ompi_request_t **requests)
{
    bool is_dictated = false;
    const event_t *recorded = call_log_poll(&is_dictated);
    if (NULL != recorded) {
        follow_outcome(recorded, as_of_now(outcome, requests));
        for (size_t i = 0; i < count; i++) {
            call_log_await(requests[i]);
        }
    }
    if (is_dictated) {
        return NULL != recorded || !any_is_active(count, requests);
    }

    if (any_is_pending(count, requests)) {
        opal_progress();
        if (any_is_pending(count, requests)) {
            return false;
        }
    }
    call_log_note(as_of_now(outcome, requests));
    return true;
}

static size_t choose_by_looking(choice_t *choice)
{
    size_t chosen = 0;
    bool has_active = false;
    for (size_t i = 0; i < choice->count && chosen < choice->most; i++) {
        if (reprise_is_active(choice->requests[i])) {
            has_active = true;
            if (REQUEST_COMPLETE(choice->requests[i])) {
                choice->indices[chosen++] = (int) i;
            }
        }
    }
    if (!has_active) {
        choice->indices[chosen++] = NONE_ACTIVE;
    }
    for (size_t i = 0; i < chosen; i++) {
        choice->outcome.peer = choice->indices[i];
        call_log_note(choice->outcome);
    }
    return chosen;
}

static bool can_be_chosen(const choice_t *choice, int index)
{
    if (NONE_ACTIVE == index) {
        return !any_is_pending(choice->count, choice->requests);
    }
    return (size_t) index < choice->count && reprise_is_active(choice->requests[index]);
}

static size_t choose_as_recorded(choice_t *choice, const event_t *recorded, event_t call)
{
    size_t chosen = 0;
    do {
        choice->outcome.peer = recorded->peer;
        if (!event_equals(recorded, &choice->outcome) || !can_be_chosen(choice, recorded->peer)) {
            call_log_diverged(call);
        }
        choice->indices[chosen++] = recorded->peer;
        call_log_advance();
    } while (chosen < choice->most && NULL != (recorded = call_log_peek()) &&
             recorded->kind == choice->outcome.kind);
    return chosen;
}

static size_t poll_for_choice(choice_t *choice)
{
    bool is_dictated = false;
    const event_t *recorded = call_log_poll(&is_dictated);
    if (NULL != recorded) {
        return choose_as_recorded(choice, recorded, choice->outcome);
    }
    if (is_dictated) {
        if (any_is_active(choice->count, choice->requests)) {
            return 0;
        }
        choice->indices[0] = NONE_ACTIVE;
        return 1;
    }
    const size_t chosen = choose_by_looking(choice);
    if (chosen > 0) {
        return chosen;
    }
    opal_progress();
    return choose_by_looking(choice);
}

static size_t wait_for_choice(event_kind_t kind, choice_t *choice)
{
    const event_t call = {.kind = kind, .value = choice->count};
    call_log_enter(call);
    for (;; call_log_wait_turn()) {
        const event_t *recorded = call_log_peek();
        const size_t chosen = NULL == recorded ? choose_by_looking(choice)
                                               : choose_as_recorded(choice, recorded, call);
        if (chosen > 0) {
            return chosen;
        }
    }
}

static int collect_any(size_t count, ompi_request_t **requests, int *index,
                       ompi_status_public_t *status)
{
    if (NONE_ACTIVE != *index) {
        const int result = request_collect(&requests[*index], status);
        return reprise_failure_of_any(result, count, requests, *index);
    }
    *index = MPI_UNDEFINED;
    if (MPI_STATUS_IGNORE != status) {
        *status = ompi_status_empty;
    }
    return OMPI_SUCCESS;
}

static int collect_some(const choice_t *choice, size_t chosen, int *done,
                        ompi_status_public_t *statuses)
{
    *done = chosen > 0 && NONE_ACTIVE == choice->indices[0] ? MPI_UNDEFINED : (int) chosen;
    int result = OMPI_SUCCESS;
    for (int i = 0; i < *done; i++) {
        const bool is_ignored = MPI_STATUSES_IGNORE == statuses;
        const int error = request_collect(&choice->requests[choice->indices[i]],
                                          is_ignored ? MPI_STATUS_IGNORE : &statuses[i]);
        if (!is_ignored) {
            statuses[i].MPI_ERROR = error;
        }
        result = OMPI_SUCCESS == error ? result : MPI_ERR_IN_STATUS;
    }
    return reprise_failure(result, choice->count, choice->requests);
}

static int leave_with(int result)
{
    call_log_leave();
    return result;
}

static int test_one(ompi_request_t **request, int *flag, ompi_status_public_t *status)
{
    *flag = poll_all((event_t){.kind = EVENT_TEST, .value = request_age(*request)}, 1, request);
    const int result = *flag ? pessimist.completion.req_test(request, flag, status) : OMPI_SUCCESS;
    return leave_with(reprise_failure(result, 1, request));
}

static int test_all(size_t count, ompi_request_t **requests, int *flag,
                    ompi_status_public_t *statuses)
{
    *flag = poll_all((event_t){.kind = EVENT_TEST_ALL, .value = count}, count, requests);
    return leave_with(*flag ? wait_all_collect(count, requests, statuses) : OMPI_SUCCESS);
}

static int test_any(size_t count, ompi_request_t **requests, int *index, int *flag,
                    ompi_status_public_t *status)
{
    choice_t choice = {{.kind = EVENT_TEST_ANY, .value = count}, count, requests, index, 1};
    *index = MPI_UNDEFINED;
    *flag = poll_for_choice(&choice) > 0;
    return leave_with(*flag ? collect_any(count, requests, index, status) : OMPI_SUCCESS);
}

static int test_some(size_t count, ompi_request_t **requests, int *done, int *indices,
                     ompi_status_public_t *statuses)
{
    if (0 == count) {
        return pessimist.completion.req_test_some(count, requests, done, indices, statuses);
    }
    choice_t choice = {{.kind = EVENT_TEST_SOME, .value = count}, count, requests, indices, count};
    return leave_with(collect_some(&choice, poll_for_choice(&choice), done, statuses));
}

__attribute__((noinline)) static int wait_one_slowly(ompi_request_t **request,
                                                     ompi_status_public_t *status)
{
    call_log_take_turn(EVENT_WAIT);
    const event_t call = {.kind = EVENT_WAIT, .value = request_age(*request)};

    if (!mode_is_replaying() || !call_log_make_up_for_test(call, *request)) {
        call_log_enter(call);
    }
    call_log_end_turn();
    const int result = request_collect(request, status);
    return leave_with(OMPI_SUCCESS == result ? result : reprise_failure(result, 1, request));
}

/* A request of another kind may run the program's callbacks as it is collected. */
__attribute__((noinline)) static int wait_one_quickly(ompi_request_t **request,
                                                      ompi_status_public_t *status)
{
    if ((&ompi_request_empty != *request && OMPI_REQUEST_PML != (*request)->req_type) ||
        (!call_log_pass_quickly() && !call_log_pass_amid_rma())) {
        return wait_one_slowly(request, status);
    }
    const event_t call = {.kind = EVENT_WAIT, .value = request_age(*request)};

    call_log_record(call);
    if (reprise_is_complete(*request) && !slow_path_has(SLOW_RMA)) {
        return pessimist.completion.req_wait(request, status);
    }
    call_log_enter_pml(call);
    const int result = pessimist.completion.req_wait(request, status);
    call_log_leave_pml();
    return result;
}

static int wait_one(ompi_request_t **request, ompi_status_public_t *status)
{
    if (slow_path_is_needed()) {
        return slow_path_has_at_most(SLOW_PROTECTED | SLOW_RMA) ? wait_one_quickly(request, status)
                                                                : wait_one_slowly(request, status);
    }
    call_log_record((event_t){.kind = EVENT_WAIT, .value = request_age(*request)});
    return pessimist.completion.req_wait(request, status);
}

static int wait_any(size_t count, ompi_request_t **requests, int *index,
                    ompi_status_public_t *status)
{
    choice_t choice = {{.kind = EVENT_CHOSEN}, count, requests, index, 1};
    (void) wait_for_choice(EVENT_WAIT_ANY, &choice);
    return leave_with(collect_any(count, requests, index, status));
}

static int wait_some(size_t count, ompi_request_t **requests, int *done, int *indices,
                     ompi_status_public_t *statuses)
{
    if (0 == count) {
        return pessimist.completion.req_wait_some(count, requests, done, indices, statuses);
    }
    choice_t choice = {{.kind = EVENT_CHOSEN}, count, requests, indices, count};
    return leave_with(
        collect_some(&choice, wait_for_choice(EVENT_WAIT_SOME, &choice), done, statuses));
}

const ompi_request_fns_t completion_functions = {
    .req_test = test_one,
    .req_test_any = test_any,
    .req_test_all = test_all,
    .req_test_some = test_some,
    .req_wait = wait_one,
    .req_wait_any = wait_any,
    .req_wait_all = pessimist_wait_all,
    .req_wait_some = wait_some,
};

static int raise_error(int error)
{
    PMPI_Comm_call_errhandler(MPI_COMM_WORLD, error);
    return error;
}

/* For a request that is complete or inactive, and stays as it is. */
static void read_status(MPI_Request request, MPI_Status *statuses, int index)
{
    const bool is_active = reprise_is_active(request);

    if (is_active && OMPI_REQUEST_GEN == request->req_type) {
        ompi_grequest_invoke_query(request, &request->req_status);
    }
    if (MPI_STATUSES_IGNORE == statuses) {
        return;
    }
    if (is_active) {
        OMPI_COPY_STATUS(&statuses[index], request->req_status, false)
    } else {
        statuses[index] = ompi_status_empty;
    }
}

int completion_get_status(MPI_Request request, int *flag, MPI_Status *status)
{
    if (NULL == request || NULL == flag) {
        return raise_error(NULL == flag ? MPI_ERR_ARG : MPI_ERR_REQUEST);
    }
    *flag =
        poll_all((event_t){.kind = EVENT_GET_STATUS, .value = request_age(request)}, 1, &request);
    if (*flag) {
        read_status(request, status, 0);
    }
    return leave_with(MPI_SUCCESS);
}

static bool are_requests(int count, const MPI_Request *requests)
{
    for (int i = 0; i < count; i++) {
        if (NULL == requests || NULL == requests[i]) {
            return false;
        }
    }
    return true;
}

static event_t keeping_requests(event_kind_t kind, int count)
{
    return (event_t){.kind = kind, .tag = EVENT_KEEPS_REQUESTS, .value = (uint64_t) count};
}

int completion_get_status_all(int count, MPI_Request *requests, int *flag, MPI_Status *statuses)
{
    if (count < 0 || NULL == flag) {
        return raise_error(MPI_ERR_ARG);
    }
    if (!are_requests(count, requests)) {
        return raise_error(MPI_ERR_REQUEST);
    }
    *flag = poll_all(keeping_requests(EVENT_TEST_ALL, count), count, requests);
    for (int i = 0; *flag && i < count; i++) {
        read_status(requests[i], statuses, i);
    }
    return leave_with(MPI_SUCCESS);
}

/* Polls for the choice, and returns how many active requests it has. -1 if none is active. */
static int choose_and_keep(choice_t *choice, MPI_Status *statuses)
{
    const int chosen = (int) poll_for_choice(choice);

    if (chosen > 0 && NONE_ACTIVE == choice->indices[0]) {
        return NONE_ACTIVE;
    }
    for (int i = 0; i < chosen; i++) {
        call_log_await(choice->requests[choice->indices[i]]);
        read_status(choice->requests[choice->indices[i]], statuses, i);
    }
    return chosen;
}

int completion_get_status_any(int count, MPI_Request *requests, int *index, int *flag,
                              MPI_Status *status)
{
    if (count < 0 || NULL == index || NULL == flag) {
        return raise_error(MPI_ERR_ARG);
    }
    if (!are_requests(count, requests)) {
        return raise_error(MPI_ERR_REQUEST);
    }
    choice_t choice = {keeping_requests(EVENT_TEST_ANY, count), count, requests, index, 1};
    const int chosen = choose_and_keep(&choice, status);
    *flag = 0 != chosen;
    *index = chosen > 0 ? *index : MPI_UNDEFINED;
    if (NONE_ACTIVE == chosen) {
        read_status(MPI_REQUEST_NULL, status, 0);
    }
    return leave_with(MPI_SUCCESS);
}

int completion_get_status_some(int count, MPI_Request *requests, int *done, int *indices,
                               MPI_Status *statuses)
{
    if (count < 0 || NULL == done || (count > 0 && NULL == indices)) {
        return raise_error(MPI_ERR_ARG);
    }
    if (!are_requests(count, requests)) {
        return raise_error(MPI_ERR_REQUEST);
    }
    *done = MPI_UNDEFINED;
    if (0 == count) {
        return MPI_SUCCESS;
    }
    choice_t choice = {keeping_requests(EVENT_TEST_SOME, count), count, requests, indices, count};
    const int chosen = choose_and_keep(&choice, statuses);
    *done = NONE_ACTIVE == chosen ? MPI_UNDEFINED : chosen;
    return leave_with(MPI_SUCCESS);
}
