/* The packets that two processes exchange, in order, over a ring or a BTL.
 *
 *   small message    EAGER, or one entry of a BATCH
 *   medium message   BEGIN, DATA...                        <- TAKEN, if synchronous
 *   large message    BEGIN(rendezvous), then on its match  <- TAKEN, after a single copy
 *                                                       or <- CLEAR; DATA..., or a put and PUT_DONE
 *
 * Small and medium messages spend credit, which CREDIT returns once they are received. A sender
 * without credit uses a rendezvous, which makes the receiver hold only the envelope.
 *
 * A token is the address of a record in the process that issued it. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "lib/base/sizes.h"

typedef enum {
    CUSTOM_EAGER,    /* payload: the message */
    CUSTOM_BATCH,    /* payload: custom_batch_entry_t and data, for each message */
    CUSTOM_BEGIN,    /* payload: custom_begin_t */
    CUSTOM_DATA,     /* token: the receiver's, or 0 for the last BEGIN; payload: the next piece */
    CUSTOM_CLEAR,    /* token: the sender's; payload: custom_clear_t and the BTL's memory key */
    CUSTOM_TAKEN,    /* token: the sender's */
    CUSTOM_PUT_DONE, /* token: the receiver's; payload: the first CUSTOM_PUT_HEAD bytes */
    CUSTOM_CREDIT,   /* token: the bytes returned */
} custom_packet_kind_t;

typedef struct {
    uint64_t context;
    int32_t source;
    int32_t tag;
} custom_envelope_t;

typedef struct {
    union {
        custom_envelope_t envelope;
        uint64_t token;
    };
    uint32_t size; /* of the payload */
    uint16_t kind;
    uint8_t spilled; /* the ring's: the payload did not fit in the slot */
    uint8_t lap;     /* the ring's: the ready mark */
} custom_packet_t;

typedef struct {
    int32_t tag;
    uint32_t length;
} custom_batch_entry_t;

enum {
    CUSTOM_SYNCHRONOUS = 1 << 0,
    CUSTOM_RENDEZVOUS = 1 << 1,
    CUSTOM_CONTIGUOUS = 1 << 2, /* the sender could put it */
    CUSTOM_REPEAT = 1 << 3,     /* the receiver has the envelope from before a reset */
};

typedef struct {
    uint64_t length;
    uint64_t token;
    uint64_t address; /* where a single copy may read it, or 0 */
    uint64_t number;
    uint64_t flags;
} custom_begin_t;

typedef struct {
    uint64_t token;
    uint64_t length;  /* less than the message's if the receive truncates it */
    uint64_t address; /* where a put may write it, or 0 */
} custom_clear_t;

/* A put leaves these out. Behind a few headers, btl/tcp would otherwise have the kernel copy a
 * page-aligned buffer to just above the same offset in a page, which is ten times slower on some
 * AMD processors. It must fit in any route's packet. */
enum { CUSTOM_PUT_HEAD = 512 };

enum {
    /* About what the receiver's record of an unexpected message takes. */
    CUSTOM_MESSAGE_CHARGE = 320,
    /* Credit goes back in lumps of at least this size. */
    CUSTOM_CREDIT_LUMP = 128 << 10,
};

static inline size_t custom_charge(size_t length)
{
    return length + CUSTOM_MESSAGE_CHARGE;
}

static inline size_t custom_batch_entry_size(size_t length)
{
    return sizeof(custom_batch_entry_t) + reprise_round_up(length, sizeof(uint64_t));
}

static inline uint64_t custom_token_of(const void *record)
{
    return (uintptr_t) record;
}

static inline void *custom_token_record(uint64_t token)
{
    return (void *) (uintptr_t) token;
}

enum { CUSTOM_TINY = 40 };

/* Copies from `chunk` to twice as many bytes, with two moves that may overlap. */
static inline void custom_copy_ends(char *to, const char *from, size_t length, size_t chunk)
{
    memcpy(to, from, chunk);
    memcpy(to + length - chunk, from + length - chunk, chunk);
}

/* Up to CUSTOM_TINY bytes, without a call. */
__attribute__((always_inline)) static inline void custom_copy_tiny(char *to, const char *from,
                                                                   size_t length)
{
    if (length - 8 <= 8) {
        custom_copy_ends(to, from, length, 8);
    } else if (length > 16) {
        custom_copy_ends(to, from, length, 16);
        memcpy(to + length / 2 - 4, from + length / 2 - 4, 8);
    } else if (length >= 4) {
        custom_copy_ends(to, from, length, 4);
    } else if (0 != length) {
        custom_copy_ends(to, from, length, 1);
        to[length / 2] = from[length / 2];
    }
}

/* memcpy that is quick for a few words, and accepts NULL with a length of 0. */
static inline void custom_copy(void *to, const void *from, size_t length)
{
    if (length <= CUSTOM_TINY) {
        custom_copy_tiny(to, from, length);
    } else {
        memcpy(to, from, length);
    }
}
