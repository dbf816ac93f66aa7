/* A queue of packets with one writer and one reader, in memory that starts out as zeros.
 *
 * Each packet takes one slot, a cache line that carries its own ready mark: that of the writer's
 * lap. A payload too long for the slot goes to a circular spill area. Slots hold nothing but
 * packets, so stale data can never look like a mark. There are no locks and no read-modify-writes,
 * so a process that dies at any point leaves the other side sound. */
#pragma once

#include <stdbool.h>

#include "ompi/mca/pml/custom/core/wire.h"

enum {
    CUSTOM_CACHE_LINE = 64,
    CUSTOM_RING_SLOTS = 512,
    CUSTOM_SLOTS_AHEAD = 4,
    CUSTOM_SPILL_AHEAD = 1024,
    CUSTOM_SPILL_POLLED = 256,
    CUSTOM_SLOT_PAYLOAD = CUSTOM_CACHE_LINE - sizeof(custom_packet_t),
    /* The reader gives room back after this fraction of either area, which keeps its cursors' cache
     * line still. No payload exceeds the same fraction, so what is held back blocks nobody. */
    CUSTOM_RING_PARTS = 8,
};

typedef struct {
    _Alignas(CUSTOM_CACHE_LINE) custom_packet_t packet;
    union {
        unsigned char payload[CUSTOM_SLOT_PAYLOAD];
        uint64_t spill_position;
    };
} custom_slot_t;

/* Positions count from the ring's creation, and never wrap. */
typedef struct {
    /* Two lines, because processors fetch them in pairs. */
    _Alignas(2 * CUSTOM_CACHE_LINE) uint64_t slots_read;
    uint64_t spill_read;
    _Alignas(2 * CUSTOM_CACHE_LINE) custom_slot_t slots[CUSTOM_RING_SLOTS];
    unsigned char spill[];
} custom_ring_t;

typedef struct {
    custom_ring_t *ring;
    uint64_t slot, slot_limit;
    uint64_t spill, spill_limit;
    size_t spill_size;
} custom_ring_writer_t;

typedef struct {
    custom_ring_t *ring;
    uint64_t slot;
    uint64_t spill_returned;
    uint64_t spill_next;
    size_t spill_expected; /* the latest payload's size, if it was spilled and short; or 0 */
    size_t spill_size;
} custom_ring_reader_t;

/* `spill_size` is a power of two. */
static inline custom_ring_writer_t custom_ring_writer(custom_ring_t *ring, size_t spill_size)
{
    return (custom_ring_writer_t){.ring = ring, .spill_size = spill_size};
}

static inline custom_ring_reader_t custom_ring_reader(custom_ring_t *ring, size_t spill_size)
{
    return (custom_ring_reader_t){.ring = ring, .spill_size = spill_size};
}

static inline custom_slot_t *custom_ring_slot(custom_ring_t *ring, uint64_t position)
{
    return &ring->slots[position % CUSTOM_RING_SLOTS];
}

/* Every slot is rewritten on every lap, so two marks are enough. 0 is never one. */
static inline uint8_t custom_ring_lap(uint64_t position)
{
    return (uint8_t) (position / CUSTOM_RING_SLOTS % 2 + 1);
}

static inline void custom_prefetch_to_write(const void *line)
{
#if defined(__x86_64__)
    /* The builtin gives only a prefetch to read, unless the whole build is for newer processors. */
    __asm__("prefetchw %0" : : "m"(*(const char *) line));
#else
    __builtin_prefetch(line, 1);
#endif
}

/* For when a packet is about to be composed. The reader is polling its slot, and the time that it
 * takes to get that line back need not come on top. */
static inline void custom_ring_expect_write(const custom_ring_writer_t *writer)
{
    custom_prefetch_to_write(custom_ring_slot(writer->ring, writer->slot));
}

static inline void *custom_ring_reserve_spill(custom_ring_writer_t *writer, size_t size)
{
    const size_t mask = writer->spill_size - 1;
    uint64_t start = writer->spill;
    if ((start & mask) + size > writer->spill_size) {
        start = reprise_round_up(start, writer->spill_size);
    }
    if (start + size > writer->spill_limit) {
        /* Pairs with the release in custom_ring_consume: the reader is done with those bytes. */
        writer->spill_limit =
            __atomic_load_n(&writer->ring->spill_read, __ATOMIC_ACQUIRE) + writer->spill_size;
        if (start + size > writer->spill_limit) {
            return NULL;
        }
    }
    writer->spill = start;
    return writer->ring->spill + (start & mask);
}

/* Room for a payload of up to `size` bytes, or NULL while the ring is full. */
static inline void *custom_ring_reserve(custom_ring_writer_t *writer, size_t size)
{
    if (__builtin_expect(writer->slot >= writer->slot_limit, false)) {
        /* Pairs with the release in custom_ring_consume: the reader is done with those slots. */
        writer->slot_limit =
            __atomic_load_n(&writer->ring->slots_read, __ATOMIC_ACQUIRE) + CUSTOM_RING_SLOTS;
        if (writer->slot >= writer->slot_limit) {
            return NULL;
        }
    }
    if (size > CUSTOM_SLOT_PAYLOAD) {
        return custom_ring_reserve_spill(writer, size);
    }
    return custom_ring_slot(writer->ring, writer->slot)->payload;
}

/* After a short spilled payload: takes over as many lines again, a little further on. */
static inline void custom_ring_prefetch_spill(const custom_ring_writer_t *writer, size_t size)
{
    const uint64_t end = reprise_min(writer->spill + CUSTOM_SPILL_AHEAD, writer->spill_limit);
    for (uint64_t at = writer->spill + CUSTOM_SPILL_AHEAD - reprise_min(size, CUSTOM_SPILL_AHEAD);
         at < end; at += CUSTOM_CACHE_LINE) {
        custom_prefetch_to_write(writer->ring->spill + (at & (writer->spill_size - 1)));
    }
}

/* Hands over the packet whose payload was written to the room of `reserved` bytes. */
static inline void custom_ring_publish(custom_ring_writer_t *writer, const custom_packet_t *packet,
                                       size_t reserved)
{
    const uint64_t position = writer->slot++;
    custom_slot_t *slot = custom_ring_slot(writer->ring, position);
    const bool spilled = reserved > CUSTOM_SLOT_PAYLOAD;

    if (spilled) {
        slot->spill_position = writer->spill;
        writer->spill += reprise_round_up(packet->size, CUSTOM_CACHE_LINE);
    }
    slot->packet.envelope = packet->envelope;
    slot->packet.size = packet->size;
    slot->packet.kind = packet->kind;
    slot->packet.spilled = spilled;
    /* Pairs with the acquire in custom_ring_peek: whoever sees the mark sees the packet. */
    __atomic_store_n(&slot->packet.lap, custom_ring_lap(position), __ATOMIC_RELEASE);
    /* Otherwise every later store waits while a slot's line is taken from the reader. */
    custom_prefetch_to_write(custom_ring_slot(writer->ring, position + CUSTOM_SLOTS_AHEAD));
}

/* The next slot, or NULL if it is not ready. It stays valid until it is consumed. */
static inline const custom_slot_t *custom_ring_peek(const custom_ring_reader_t *reader)
{
    const custom_slot_t *slot = custom_ring_slot(reader->ring, reader->slot);
    const uint8_t lap = __atomic_load_n(&slot->packet.lap, __ATOMIC_ACQUIRE);
    return lap == custom_ring_lap(reader->slot) ? slot : NULL;
}

/* For a poll that found nothing. If the next payload is like the last, its lines then come together
 * with its slot, and not after it. */
static inline void custom_ring_expect_read(const custom_ring_reader_t *reader)
{
    for (size_t offset = 0; offset < reader->spill_expected; offset += CUSTOM_CACHE_LINE) {
        __builtin_prefetch(reader->ring->spill +
                           ((reader->spill_next + offset) & (reader->spill_size - 1)));
    }
}

static inline const void *custom_ring_payload(const custom_ring_reader_t *reader,
                                              const custom_slot_t *slot)
{
    if (slot->packet.spilled) {
        return reader->ring->spill + (slot->spill_position & (reader->spill_size - 1));
    }
    return slot->payload;
}

static inline void custom_ring_consume(custom_ring_reader_t *reader, const custom_slot_t *slot)
{
    reader->spill_expected = 0;
    if (slot->packet.spilled) {
        const uint64_t end = slot->spill_position + slot->packet.size;
        reader->spill_next = reprise_round_up(end, CUSTOM_CACHE_LINE);
        reader->spill_expected = slot->packet.size <= CUSTOM_SPILL_POLLED ? slot->packet.size : 0;
        if (end - reader->spill_returned >= reader->spill_size / CUSTOM_RING_PARTS) {
            reader->spill_returned = end;
            __atomic_store_n(&reader->ring->spill_read, end, __ATOMIC_RELEASE);
        }
    }
    if (0 == ++reader->slot % (CUSTOM_RING_SLOTS / CUSTOM_RING_PARTS)) {
        __atomic_store_n(&reader->ring->slots_read, reader->slot, __ATOMIC_RELEASE);
    }
}

/* To start a ring afresh, each side resets its half, in either order and at any time, and then
 * leaves the ring alone until it knows that the other has done the same. */
static inline void custom_ring_reset_writer(custom_ring_writer_t *writer)
{
    for (size_t i = 0; i < CUSTOM_RING_SLOTS; i++) {
        __atomic_store_n(&writer->ring->slots[i].packet.lap, 0, __ATOMIC_RELEASE);
    }
    *writer = custom_ring_writer(writer->ring, writer->spill_size);
}

static inline void custom_ring_reset_reader(custom_ring_reader_t *reader)
{
    __atomic_store_n(&reader->ring->slots_read, 0, __ATOMIC_RELEASE);
    __atomic_store_n(&reader->ring->spill_read, 0, __ATOMIC_RELEASE);
    *reader = custom_ring_reader(reader->ring, reader->spill_size);
}
