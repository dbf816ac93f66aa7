#include "lib/log/event.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { WORLD_CONTEXT_ID = 0, ANY = -1 };

static const char *const names[EVENT_KIND_LIMIT] = {
    [EVENT_POLL] = "a test or nonblocking probe",
    [EVENT_SEND] = "a send",
    [EVENT_ISEND] = "a nonblocking send",
    [EVENT_RECV] = "a receive",
    [EVENT_IRECV] = "a nonblocking receive",
    [EVENT_PROBE] = "MPI_Probe",
    [EVENT_MPROBE] = "MPI_Mprobe",
    [EVENT_MRECV] = "a receive of a probed message",
    [EVENT_WAIT] = "MPI_Wait",
    [EVENT_CANCEL] = "MPI_Cancel",
    [EVENT_WAIT_ALL] = "MPI_Waitall",
    [EVENT_WAIT_ANY] = "MPI_Waitany",
    [EVENT_WAIT_SOME] = "MPI_Waitsome",
    [EVENT_CHOSEN] = "the outcome",
    [EVENT_IPROBE] = "MPI_Iprobe",
    [EVENT_IMPROBE] = "MPI_Improbe",
    [EVENT_TEST] = "MPI_Test",
    [EVENT_GET_STATUS] = "MPI_Request_get_status",
    [EVENT_TEST_ALL] = "MPI_Testall",
    [EVENT_TEST_ANY] = "MPI_Testany",
    [EVENT_TEST_SOME] = "MPI_Testsome",
    [EVENT_BOUNDARY] = "a one-sided call",
    [EVENT_STEP] = "one-sided progress",
    [EVENT_ADDRESS] = "MPI_Win_attach",
    [EVENT_COMM_NEW] = "a constructor",
    [EVENT_COMM_RELEASE] = "the release of a context id",
    [EVENT_FINALIZE] = "MPI_Finalize",
    [EVENT_MARK] = "a checkpoint call",
    [EVENT_LEFT_PENDING] = "a request that a failed MPI_Waitall left pending",
    [EVENT_THREAD] = "the turn of thread",
    [EVENT_COMM_ROUND] = "a round in the choice of a context id",
    [EVENT_PINNED] = "a call on",
    [EVENT_LOCK] = "a lock",
    [EVENT_MATCH] = "a wildcard match",
    [EVENT_CANCELLED] = "a cancelled receive",
    [EVENT_WTIME] = "MPI_Wtime",
    [EVENT_TIME] = "time()",
    [EVENT_GETTIMEOFDAY] = "gettimeofday()",
    [EVENT_CLOCK_GETTIME] = "clock_gettime()",
    [EVENT_GETRANDOM] = "getrandom()",
    [EVENT_PROCESSOR_NAME] = "MPI_Get_processor_name",
};

__attribute__((format(printf, 2, 3))) static void add(event_text_t *phrase, const char *format, ...)
{
    const size_t used = strlen(phrase->text);
    va_list arguments;
    va_start(arguments, format);
    (void) vsnprintf(phrase->text + used, sizeof phrase->text - used, format, arguments);
    va_end(arguments);
}

static void add_envelope(event_text_t *phrase, const char *direction, const event_t *event)
{
    if (ANY == event->peer) {
        add(phrase, " %s any rank", direction);
    } else {
        add(phrase, " %s rank %" PRId32, direction, event->peer);
    }
    if (ANY == event->tag) {
        add(phrase, " with any tag");
    } else if (event->tag <= EVENT_PARTITIONED_BASE) {
        add(phrase, " with tag %" PRId32 ", partitioned",
            (EVENT_PARTITIONED_BASE - event->tag) / EVENT_PARTITIONED_SLOTS);
    } else if (event->tag < 0) {
        add(phrase, " inside a collective (tag %" PRId32 ")", event->tag);
    } else {
        add(phrase, " with tag %" PRId32, event->tag);
    }
}

static const char *subject_of_pin(int32_t pin)
{
    switch (pin) {
    case PIN_FILE_POINTER:
    case PIN_ROMIO_FILE:
        return "a shared file pointer";
    case PIN_BUFFER_ROOM:
        return "the attached buffer";
    default:
        return "a shared window";
    }
}

static void add_arguments(event_text_t *phrase, const event_t *event)
{
    switch (event->kind) {
    case EVENT_SEND:
    case EVENT_ISEND:
    case EVENT_RECV:
    case EVENT_IRECV:
        add(phrase, " of %" PRIu64 " bytes", event->value);
        add_envelope(phrase, event_is_receive(event) ? "from" : "to", event);
        break;
    case EVENT_PROBE:
    case EVENT_MPROBE:
    case EVENT_IPROBE:
    case EVENT_IMPROBE:
        add_envelope(phrase, "from", event);
        break;
    case EVENT_WAIT:
    case EVENT_CANCEL:
    case EVENT_TEST:
    case EVENT_GET_STATUS:
        if (1 == event->value) {
            add(phrase, " on the latest receive");
        } else if (event->value > 1) {
            add(phrase, " on the receive %" PRIu64 " before the latest", event->value - 1);
        }
        break;
    case EVENT_WAIT_ALL:
    case EVENT_WAIT_ANY:
    case EVENT_WAIT_SOME:
    case EVENT_TEST_ALL:
    case EVENT_TEST_ANY:
    case EVENT_TEST_SOME:
        add(phrase, " on %" PRIu64 " request%s", event->value, 1 == event->value ? "" : "s");
        break;
    case EVENT_THREAD:
        add(phrase, " %" PRIu64, event->value);
        break;
    case EVENT_PINNED:
        add(phrase, " %s", subject_of_pin(event->tag));
        break;
    case EVENT_CHOSEN:
        add(phrase, " %" PRId32, event->peer);
        break;
    default:
        break;
    }
}

static const char *name_of(const event_t *event)
{
    static const char *const keeping_names[EVENT_KIND_LIMIT] = {
        [EVENT_TEST_ALL] = "MPI_Request_get_status_all",
        [EVENT_TEST_ANY] = "MPI_Request_get_status_any",
        [EVENT_TEST_SOME] = "MPI_Request_get_status_some",
    };
    if (event->kind >= EVENT_KIND_LIMIT) {
        return NULL;
    }
    const char *name = EVENT_KEEPS_REQUESTS == event->tag ? keeping_names[event->kind] : NULL;
    return NULL != name ? name : names[event->kind];
}

event_text_t event_describe(const event_t *event)
{
    event_text_t phrase = {""};
    const char *name = name_of(event);
    add(&phrase, "%s", NULL == name ? "an unknown event" : name);
    if (EVENT_MATCH == event->kind) {
        add(&phrase, " from rank %" PRId32, event->peer);
    } else {
        add_arguments(&phrase, event);
    }
    if (event->kind < EVENT_MATCH && WORLD_CONTEXT_ID != event->comm) {
        add(&phrase, " on communicator %" PRIu32, event->comm);
    }
    return phrase;
}
