/* What windows send each other.
 *
 * An origin sends its target batches: a header, then records. A batch that reads, or that asks for
 * one, gets one reply: a header, then all the bytes that it read. A target runs each origin's
 * batches in order, so a reply also shows that every earlier batch is complete.
 *
 * A record is a pt2pt_record_t, a pt2pt_part_t if it has PT2PT_PART, and the bytes that it writes,
 * padded with zeros to a multiple of 8. An operation that is too long for a batch is cut into
 * parts, which no other operation comes between. Writes of one number that differ only in their
 * place and their data form a series: one record, then the offset and the padded bytes of each of
 * the rest. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "ompi/mca/osc/pt2pt/core/core.h"

enum { PT2PT_TAG_BATCH, PT2PT_TAG_PUT_DATA, PT2PT_TAG_GET_DATA };

enum { PT2PT_BATCH_SIZE = 32 * 1024 };

/* A header's flags. */
enum {
    /* What the target waits for before it runs the records. */
    PT2PT_LOCK_SHARED = 1 << 0,
    PT2PT_LOCK_EXCLUSIVE = 1 << 1,
    PT2PT_LOCK_OVERTAKING = 1 << 2, /* see lock.h */
    PT2PT_NEEDS_POST = 1 << 3,

    /* What it does once they and all earlier ones are complete. */
    PT2PT_UNLOCK = 1 << 4,
    PT2PT_COMPLETE = 1 << 5,
    PT2PT_BARRIER = 1 << 6, /* one round of a fence's barrier */
    PT2PT_WANTS_REPLY = 1 << 7,

    PT2PT_REPLY = 1 << 8,
    PT2PT_REJECTED = 1 << 9,       /* an access since the last reply was out of range */
    PT2PT_REJECTED_LAST = 1 << 10, /* the latest one was */
    PT2PT_OVERTOOK = 1 << 11,
    PT2PT_TELLS_BASE = 1 << 12, /* the reply ends with the window's address; never under a logger */

    PT2PT_LOCK_ANY = PT2PT_LOCK_SHARED | PT2PT_LOCK_EXCLUSIVE | PT2PT_LOCK_OVERTAKING,
    PT2PT_ENDINGS = PT2PT_UNLOCK | PT2PT_COMPLETE | PT2PT_BARRIER | PT2PT_WANTS_REPLY,
};

typedef struct {
    uint16_t flags;
    uint16_t fences; /* how many the origin has finished; the target catches up before it acts */
    uint32_t seq;    /* the total cost of the origin's batches so far; a reply repeats it */
} pt2pt_header_t;

enum { PT2PT_BATCH_ROOM = PT2PT_BATCH_SIZE - sizeof(pt2pt_header_t) };

/* A record's action. */
enum {
    PT2PT_READS = 1 << 0, /* before it writes, if it does both */
    PT2PT_WRITES = 1 << 1,
    PT2PT_COMPARES = 1 << 2, /* a second value follows; it writes only where it finds that one */
    PT2PT_DIRECT = 1 << 3,   /* the bytes travel in a message of their own */
    PT2PT_PART = 1 << 4,
    PT2PT_DEFINES = 1 << 5, /* the bytes are a layout's nodes, for the catalog's next slot */
};

enum { PT2PT_REPLACE = 0 };

typedef struct {
    uint8_t action;
    uint8_t op;      /* PT2PT_REPLACE, or the reduction */
    uint8_t type;    /* the reduction's predefined datatype */
    uint8_t more;    /* further operations in the series */
    uint32_t length; /* of the packed data in this record */
    uint64_t offset; /* in bytes from the window's base */
} pt2pt_record_t;

enum { PT2PT_CONTIGUOUS = -1 };

typedef struct {
    uint64_t position; /* of this record's data among the operation's */
    uint64_t total;
    int64_t slot; /* of the target's layout, or PT2PT_CONTIGUOUS */
} pt2pt_part_t;

static inline size_t pt2pt_padded(size_t length)
{
    return reprise_round_up(length, sizeof(uint64_t));
}

/* How many bytes follow a record and its part, without the padding. */
static inline size_t pt2pt_payload_length(unsigned action, size_t length)
{
    if (0 == (action & (PT2PT_WRITES | PT2PT_DEFINES)) || 0 != (action & PT2PT_DIRECT)) {
        return 0;
    }
    return 0 != (action & PT2PT_COMPARES) ? 2 * length : length;
}

/* Writes the padding of a payload of `length` bytes, before those are written. */
static inline void pt2pt_pad(char *payload, size_t length)
{
    if (0 != length % 8) {
        memset(payload + pt2pt_padded(length) - 8, 0, 8);
    }
}
