/* A queue of packets with one writer and one reader, in memory that starts out as zeros.
 *
 * Each packet takes one slot, a cache line that carries its own ready mark: that of the writer's
 * lap. A payload too long for the slot goes to a circular payload area. Slots hold nothing but
 * packets, so stale data can never look like a mark. There are no locks, so a process that dies at
 * any point leaves the other side sound. Only offers (../offer.h) make one side wait for the other,
 * and a protected job makes none. */
#pragma once

#include <stdbool.h>

#include "ompi/mca/pml/custom/core/wire.h"

enum {
    CUSTOM_RING_SLOTS = 512,
    CUSTOM_SLOTS_AHEAD = 4,
    CUSTOM_PAYLOAD_AHEAD = 1024,
    CUSTOM_PAYLOAD_POLLED = 256,
    CUSTOM_SLOT_PAYLOAD = CUSTOM_CACHE_LINE - sizeof(custom_packet_t),
    /* The reader returns room only after this fraction of the slots or of the payload area, so that
       it seldom writes the cache line of its cursors. No payload exceeds the same fraction, so the
       room that it holds back cannot block the writer. */
    CUSTOM_RING_PARTS = 8,
};

typedef struct {
    _Alignas(CUSTOM_CACHE_LINE) custom_packet_t packet;
    union {
        unsigned char payload[CUSTOM_SLOT_PAYLOAD];
        uint64_t payload_position;
    };
} custom_slot_t;

/* Positions count from the ring's creation, and never wrap. */
typedef struct {
    /* Two lines, because processors fetch them in pairs. */
    _Alignas(2 * CUSTOM_CACHE_LINE) uint64_t slots_read;
    uint64_t payload_read;
    _Alignas(2 * CUSTOM_CACHE_LINE) custom_slot_t slots[CUSTOM_RING_SLOTS];
    unsigned char payload_area[];
} custom_ring_t;

typedef struct {
    custom_ring_t *ring;
    uint64_t slot, slot_limit;
    uint64_t payload_next, payload_limit;
    size_t payload_polled; /* as the reader's `payload_expected` */
    size_t payload_area_size;
} custom_ring_writer_t;

typedef struct {
    custom_ring_t *ring;
    uint64_t slot;
    uint64_t payload_returned;
    uint64_t payload_next;
    size_t payload_expected; /* the latest payload's size if short and out of line, or 0 */
    size_t payload_area_size;
} custom_ring_reader_t;

/* `payload_area_size` is a power of two. */
static inline custom_ring_writer_t custom_ring_writer(custom_ring_t *ring, size_t payload_area_size)
{
    return (custom_ring_writer_t){.ring = ring, .payload_area_size = payload_area_size};
}

static inline custom_ring_reader_t custom_ring_reader(custom_ring_t *ring, size_t payload_area_size)
{
    return (custom_ring_reader_t){.ring = ring, .payload_area_size = payload_area_size};
}

static inline custom_slot_t *custom_ring_slot(custom_ring_t *ring, uint64_t position)
{
    /* Given an index, the compiler works out the address anew for each field. */
    return (custom_slot_t *) (void *) ((char *) ring->slots +
                                       position % CUSTOM_RING_SLOTS * sizeof(custom_slot_t));
}

/* Every slot is rewritten on every lap, so a mark need only differ from the last. 0 is never one.
 */
static inline uint8_t custom_ring_lap(uint64_t position)
{
    return (uint8_t) (position / CUSTOM_RING_SLOTS | 0x80);
}

/* Prefetches the next slot before a packet is composed. The reader is polling that line, and this
 * overlaps the time to get it back with the composing. */
static inline void custom_ring_expect_write(const custom_ring_writer_t *writer)
{
    custom_prefetch_to_write(custom_ring_slot(writer->ring, writer->slot));
    for (size_t offset = 0; offset < writer->payload_polled; offset += CUSTOM_CACHE_LINE) {
        custom_prefetch_to_write(writer->ring->payload_area + ((writer->payload_next + offset) &
                                                               (writer->payload_area_size - 1)));
    }
}

static inline void *custom_ring_reserve_out_of_line(custom_ring_writer_t *writer, size_t size)
{
    const size_t mask = writer->payload_area_size - 1;
    uint64_t start = writer->payload_next;
    REPRISE_ASSERT(size <= writer->payload_area_size / CUSTOM_RING_PARTS);
    if ((start & mask) + size > writer->payload_area_size) {
        start = reprise_round_up(start, writer->payload_area_size);
    }
    if (start + size > writer->payload_limit) {
        /* Pairs with the release in custom_ring_consume: the reader is done with those bytes. */
        writer->payload_limit = __atomic_load_n(&writer->ring->payload_read, __ATOMIC_ACQUIRE) +
                                writer->payload_area_size;
        if (start + size > writer->payload_limit) {
            return NULL;
        }
    }
    writer->payload_next = start;
    return writer->ring->payload_area + (start & mask);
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
        return custom_ring_reserve_out_of_line(writer, size);
    }
    return custom_ring_slot(writer->ring, writer->slot)->payload;
}

/* Called after a short payload was written out of line. It prefetches as many lines again, a little
 * further on, so that later payloads find their lines in this core's cache. */
static inline void custom_ring_prefetch_payload(const custom_ring_writer_t *writer, size_t size)
{
    const uint64_t end =
        reprise_min(writer->payload_next + CUSTOM_PAYLOAD_AHEAD, writer->payload_limit);
    for (uint64_t at =
             writer->payload_next + CUSTOM_PAYLOAD_AHEAD - reprise_min(size, CUSTOM_PAYLOAD_AHEAD);
         at < end; at += CUSTOM_CACHE_LINE) {
        custom_prefetch_to_write(writer->ring->payload_area +
                                 (at & (writer->payload_area_size - 1)));
    }
}

/* Hands over the packet whose payload was written to the room of `reserved` bytes. */
static inline void custom_ring_publish(custom_ring_writer_t *writer, const custom_packet_t *packet,
                                       size_t reserved)
{
    const uint64_t position = writer->slot++;
    custom_slot_t *slot = custom_ring_slot(writer->ring, position);
    const bool out_of_line = reserved > CUSTOM_SLOT_PAYLOAD;

    REPRISE_ASSERT(position < writer->slot_limit);
    REPRISE_ASSERT(packet->size <= reserved);
    writer->payload_polled =
        out_of_line && packet->size <= CUSTOM_PAYLOAD_POLLED ? packet->size : 0;
    if (out_of_line) {
        slot->payload_position = writer->payload_next;
        writer->payload_next += reprise_round_up(packet->size, CUSTOM_CACHE_LINE);
    }
    slot->packet.envelope = packet->envelope;
    slot->packet.size = packet->size;
    slot->packet.kind = packet->kind;
    slot->packet.out_of_line = out_of_line;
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

/* Called when a poll has found nothing. It prefetches the lines that a payload like the last would
 * take, so that they arrive together with its slot and not after it. */
static inline void custom_ring_expect_read(const custom_ring_reader_t *reader)
{
    for (size_t offset = 0; offset < reader->payload_expected; offset += CUSTOM_CACHE_LINE) {
        __builtin_prefetch(reader->ring->payload_area +
                           ((reader->payload_next + offset) & (reader->payload_area_size - 1)));
    }
}

static inline const void *custom_ring_payload(const custom_ring_reader_t *reader,
                                              const custom_slot_t *slot)
{
    if (slot->packet.out_of_line) {
        return reader->ring->payload_area +
               (slot->payload_position & (reader->payload_area_size - 1));
    }
    return slot->payload;
}

static inline void custom_ring_consume(custom_ring_reader_t *reader, const custom_slot_t *slot)
{
    reader->payload_expected = 0;
    if (slot->packet.out_of_line) {
        const uint64_t end = slot->payload_position + slot->packet.size;
        reader->payload_next = reprise_round_up(end, CUSTOM_CACHE_LINE);
        reader->payload_expected =
            slot->packet.size <= CUSTOM_PAYLOAD_POLLED ? slot->packet.size : 0;
        if (end - reader->payload_returned >= reader->payload_area_size / CUSTOM_RING_PARTS) {
            reader->payload_returned = end;
            __atomic_store_n(&reader->ring->payload_read, end, __ATOMIC_RELEASE);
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
    *writer = custom_ring_writer(writer->ring, writer->payload_area_size);
}

static inline void custom_ring_reset_reader(custom_ring_reader_t *reader)
{
    __atomic_store_n(&reader->ring->slots_read, 0, __ATOMIC_RELEASE);
    __atomic_store_n(&reader->ring->payload_read, 0, __ATOMIC_RELEASE);
    *reader = custom_ring_reader(reader->ring, reader->payload_area_size);
}
