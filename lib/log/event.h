/* What a rank's event streams say. The numbers are part of the log format. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Fields that a kind does not mention are 0. `comm` is a context id, which the members share and a
 * replay repeats. `peer` is a rank in MPI_COMM_WORLD, or -1 for any source. */
typedef enum {
    /* LOG_CALLS: each call of the program and of Open MPI's blocking collectives, in order. */
    EVENT_POLL = 0, /* any test or nonblocking probe; it found nothing unless an outcome follows */

    /* comm, peer, tag, value: bytes. Starting a persistent request counts as ISEND or IRECV.
     * Receives are numbered from 1 in this order. */
    EVENT_SEND = 1,
    EVENT_ISEND = 2,
    EVENT_RECV = 3,
    EVENT_IRECV = 4,

    /* comm, peer, tag. With any source, a CHOSEN follows. */
    EVENT_PROBE = 5,
    EVENT_MPROBE = 6,
    EVENT_MRECV = 7,

    /* value: for a receive, 1 if it is the latest, 2 if the one before, and so on. */
    EVENT_WAIT = 8,
    EVENT_CANCEL = 9,

    /* value: the number of requests. One CHOSEN follows WAIT_ANY, and one or more WAIT_SOME. If a
     * failure ended WAIT_ALL early, a LEFT_PENDING follows for each request that it left. */
    EVENT_WAIT_ALL = 10,
    EVENT_WAIT_ANY = 11,
    EVENT_WAIT_SOME = 12,
    EVENT_CHOSEN = 13, /* peer: a source, or a request's index, or -1 if none was active */

    /* The outcomes of a POLL that found something. */
    EVENT_IPROBE = 14,     /* comm, peer: the source found, tag: as asked */
    EVENT_IMPROBE = 15,    /* likewise */
    EVENT_TEST = 16,       /* as WAIT */
    EVENT_GET_STATUS = 17, /* as WAIT */
    EVENT_TEST_ALL = 18,   /* as WAIT_ALL */
    EVENT_TEST_ANY = 19,   /* as WAIT_ALL, and peer as in CHOSEN */
    EVENT_TEST_SOME = 20,  /* likewise, once for each request */

    EVENT_BOUNDARY = 21, /* a one-sided call, or a wait inside one, began or ended */
    EVENT_STEP = 22,     /* one-sided work was done. peer: the step, tag: how many calls deep */
    EVENT_ADDRESS = 23,  /* value: an address that other ranks were told */

    EVENT_COMM_NEW = 24,     /* comm: made by a blocking call */
    EVENT_COMM_RELEASE = 25, /* comm: freed earlier, and from now on its id may be used again */
    EVENT_FINALIZE = 26,
    EVENT_MARK = 27,         /* tag, value: for checkpoints */
    EVENT_LEFT_PENDING = 28, /* peer: a request's index, value: 1 if more of these follow */

    /* tag: how many calls deep the thread stays whose turn it has been. */
    EVENT_THREAD = 29,     /* value: the thread whose turn it is now */
    EVENT_COMM_ROUND = 30, /* of choosing an id. comm: the parent, peer and value: which choice */
    EVENT_PINNED = 31,     /* tag: an event_pin_t, value: what a replay is given */

    /* LOG_MATCHES. value: the receive's number, less that of the event before. */
    EVENT_MATCH = 32, /* peer: the source that a receive from any source got */
    EVENT_CANCELLED = 33,
    EVENT_LOCK = 34, /* no match: the program took a lock. comm: the thread, peer: the result */

    /* LOG_CLOCK. tag: the low bits of the number of calls before it; comm: 1 before MPI_Init. */
    EVENT_WTIME = 40,          /* value: the bits of a double */
    EVENT_TIME = 41,           /* value: nanoseconds */
    EVENT_GETTIMEOFDAY = 42,   /* value: nanoseconds */
    EVENT_CLOCK_GETTIME = 43,  /* value: nanoseconds, peer: the clock */
    EVENT_GETRANDOM = 44,      /* value: up to 8 bytes, peer: how many */
    EVENT_PROCESSOR_NAME = 45, /* likewise, until one holds a zero byte */

    /* LOG_NAMES and LOG_TIMES: see notes.h. */
    EVENT_FIRST_NOTE = 48,
    EVENT_FIRST_DETAIL = 56,

    EVENT_KIND_LIMIT = 64
} event_kind_t;

/* The tag of TEST_ALL, TEST_ANY and TEST_SOME for MPI_Request_get_status_all, _any and _some. */
enum { EVENT_KEEPS_REQUESTS = 1 };

typedef struct {
    uint32_t kind;
    uint32_t comm;
    int32_t peer;
    int32_t tag;
    uint64_t value;
} event_t;

typedef enum {
    PIN_FILE_POINTER = 0,  /* where a shared file pointer was */
    PIN_SHARED_WINDOW = 1, /* one was made; 1 if it has tickets */
    PIN_TICKET = 2,      /* how many locks and atomic calls came before at `peer` of that window */
    PIN_WINDOW_TEST = 3, /* the outcome of MPI_Win_test on it */
    PIN_ROMIO_FILE = 4,  /* ROMIO opened one; 1 if its shared pointer is logged */
    PIN_BUFFER_ROOM = 5, /* 1 if a long buffered send found room */
} event_pin_t;

/* In the name of a step: a window's receive had matched but not finished, and was set aside. */
enum { EVENT_STEP_STALLED = 1 << 30 };

/* A partitioned message has a tag of ours, made of the program's and the request's number. */
enum {
    EVENT_PARTITIONED_BASE = -(1 << 30) - 2048,
    EVENT_PARTITIONED_TAGS = 1 << 20,
    EVENT_PARTITIONED_SLOTS = 1000,
};

static inline int32_t event_partitioned_tag(int32_t tag, uint64_t number)
{
    return EVENT_PARTITIONED_BASE - tag * EVENT_PARTITIONED_SLOTS -
           (int32_t) (number % EVENT_PARTITIONED_SLOTS);
}

/* With && the compiler would build a fresh event on the stack to compare it in words. That load
 * cannot be forwarded, so it would wait for every earlier store, a message in a ring among them. */
static inline bool event_equals(const event_t *left, const event_t *right)
{
    return 0 == ((left->kind ^ right->kind) | (left->comm ^ right->comm) |
                 (uint32_t) (left->peer ^ right->peer) | (uint32_t) (left->tag ^ right->tag) |
                 (left->value ^ right->value));
}

static inline bool event_is_receive(const event_t *event)
{
    return EVENT_RECV == event->kind || EVENT_IRECV == event->kind;
}

/* What an event adds to its stream's base; see event_writer_t. */
static inline uint64_t event_base_step(const event_t *event)
{
    if (EVENT_MATCH == event->kind || EVENT_CANCELLED == event->kind ||
        (event->kind >= EVENT_FIRST_NOTE && event->kind < EVENT_FIRST_DETAIL)) {
        return event->value;
    }
    return event_is_receive(event);
}

typedef struct {
    char text[160];
} event_text_t;

/* A phrase for the user, such as "a send of 8 bytes to rank 1 with tag 7". */
event_text_t event_describe(const event_t *event);
