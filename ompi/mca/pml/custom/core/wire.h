/* The packets that two processes exchange, in order, over a ring or the network.
 *
 *   small message    EAGER, or one entry of a BATCH
 *   medium message   RTS, DATA...                        <- FIN, if synchronous
 *   large message    RTS(rendezvous), then on its match  <- FIN, after a single copy
 *                                                     or <- CTS; DATA..., or a put and PUT_DONE
 *
 * An RTS (request to send) carries the envelope and the length. Only with the rendezvous flag does
 * the data wait for a CTS (clear to send). A FIN tells the sender that the message was matched and
 * that the receiver wants nothing more.
 *
 * Small and medium messages spend credit, which CREDIT returns once they are received. A sender
 * without credit uses a rendezvous, which makes the receiver hold only the envelope.
 *
 * A token is the address of a record in the process that issued it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "ompi/mca/pml/custom/core/core.h"

typedef enum {
    CUSTOM_EAGER,    /* payload: the message */
    CUSTOM_BATCH,    /* payload: custom_batch_entry_t and data, for each message */
    CUSTOM_RTS,      /* payload: custom_rts_t */
    CUSTOM_DATA,     /* token: the receiver's, or 0 for the last RTS; payload: the next piece */
    CUSTOM_CTS,      /* token: the sender's; payload: custom_cts_t and the BTL's memory key */
    CUSTOM_FIN,      /* token: the sender's */
    CUSTOM_PUT_DONE, /* token: the receiver's; payload: the first CUSTOM_PUT_HEAD bytes */
    CUSTOM_CREDIT,   /* token: the bytes returned */
    CUSTOM_FLUSH,    /* token: any number, which the receiver sends back in a FLUSHED */
    CUSTOM_FLUSHED,
    /* These are offers, and only for a ring; see offer.h. */
    CUSTOM_HELP,  /* payload: a part of a copy for the kernel to make */
    CUSTOM_STORE, /* token: an address of the receiver's; payload: the bytes to store there */
    CUSTOM_LOAD,  /* the same, but it fills the payload from there, and the token with its stores */
} custom_packet_kind_t;

typedef struct {
    uint64_t context;
    int32_t source;
    int32_t tag;
} custom_envelope_t;

typedef struct {
    union {
        custom_envelope_t envelope;
        struct {
            uint64_t token;
            uint32_t offer; /* its state, which both sides change in the ring's slot */
        };
    };
    uint32_t size; /* of the payload */
    uint16_t kind;
    uint8_t out_of_line; /* the payload did not fit in the ring's slot, or is lent to TCP */
    uint8_t lap;         /* the ring's: the ready mark */
} custom_packet_t;

typedef struct {
    int32_t tag;
    uint32_t length;
} custom_batch_entry_t;

enum {
    CUSTOM_SYNCHRONOUS = 1 << 0,
    CUSTOM_RENDEZVOUS = 1 << 1,
    CUSTOM_CONTIGUOUS = 1 << 2, /* the data is in one piece, so a put could send it */
    CUSTOM_RESENT = 1 << 3,     /* the receiver has this envelope from before a reconnect */
};

typedef struct {
    uint64_t length;
    uint64_t token;
    uint64_t address; /* where a single copy may read it, or 0 */
    uint64_t number;
    uint64_t flags;
} custom_rts_t;

typedef struct {
    uint64_t token;
    uint64_t length;  /* less than the message's if the receive truncates it */
    uint64_t address; /* where a put may write it, or 0 */
} custom_cts_t;

/* A put leaves out this many bytes at the start, and PUT_DONE carries them. Otherwise btl/tcp would
 * have the kernel copy a page-aligned buffer to a few bytes past the same offset in another page,
 * which is ten times slower on some AMD processors. They must fit in any route's packet. */
enum { CUSTOM_PUT_HEAD = 512 };

enum {
    /* What an unexpected message takes beside its data. spares.h accounts for any rounding. */
    CUSTOM_MESSAGE_CHARGE = 416,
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
