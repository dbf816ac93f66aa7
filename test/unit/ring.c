#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "ompi/mca/pml/custom/core/ring.h"
#include "test/random.h"

enum { PAYLOAD_AREA = 16 << 10, LONGEST = PAYLOAD_AREA / CUSTOM_RING_PARTS, PACKETS = 8000 };

typedef struct {
    custom_ring_writer_t writer;
    custom_ring_reader_t reader;
    uint64_t written, read;
} pair_t;

static int set_up(void **state)
{
    static pair_t pair;
    const size_t size = sizeof(custom_ring_t) + PAYLOAD_AREA;
    custom_ring_t *ring = memset(aligned_alloc(_Alignof(custom_ring_t), size), 0, size);

    pair = (pair_t){custom_ring_writer(ring, PAYLOAD_AREA), custom_ring_reader(ring, PAYLOAD_AREA),
                    0, 0};
    *state = &pair;
    return 0;
}

static int tear_down(void **state)
{
    free(((pair_t *) *state)->writer.ring);
    return 0;
}

/* Packet `number` has this size, and bytes that count up from the number. */
static size_t size_of(uint64_t number)
{
    const int most = 0 == number / 2000 % 2 ? LONGEST : 2 * CUSTOM_SLOT_PAYLOAD;
    return (size_t) random_below(&number, most + 1);
}

static bool write_next(pair_t *pair)
{
    const uint64_t number = pair->written;
    const custom_packet_t packet = {.token = number, .size = (uint32_t) size_of(number)};
    const size_t reserved = 0 == number % 7 ? LONGEST : packet.size;
    unsigned char *room = custom_ring_reserve(&pair->writer, reserved);

    if (NULL == room) {
        return false;
    }
    for (size_t i = 0; i < packet.size; i++) {
        room[i] = (unsigned char) (number + i);
    }
    custom_ring_publish(&pair->writer, &packet, reserved);
    pair->written++;
    return true;
}

static bool read_next(pair_t *pair)
{
    const custom_slot_t *slot = custom_ring_peek(&pair->reader);
    if (NULL == slot) {
        return false;
    }
    const unsigned char *payload = custom_ring_payload(&pair->reader, slot);
    size_t wrong = 0;

    assert_int_equal(slot->packet.token, pair->read);
    assert_int_equal(slot->packet.size, size_of(pair->read));
    for (size_t i = 0; i < slot->packet.size; i++) {
        wrong += payload[i] != (unsigned char) (pair->read + i);
    }
    assert_int_equal(wrong, 0);
    custom_ring_consume(&pair->reader, slot);
    pair->read++;
    return true;
}

static void a_slot_is_one_cache_line(void **state)
{
    (void) state;
    assert_int_equal(sizeof(custom_slot_t), CUSTOM_CACHE_LINE);
}

static void play_bursts(pair_t *pair, uint64_t seed, uint64_t until)
{
    while (pair->read < until) {
        for (int burst = random_below(&seed, 1000); burst > 0; burst--) {
            /* An empty ring always has room, whatever the reader has not yet given back. */
            assert_true(write_next(pair) || pair->written > pair->read);
        }
        for (int burst = random_below(&seed, 1000); burst > 0; burst--) {
            const bool waiting = pair->read < pair->written;
            assert_int_equal(read_next(pair), waiting);
        }
    }
}

static void delivers_bursts_in_order(void **state)
{
    play_bursts(*state, 1, PACKETS);
}

static void starts_afresh_after_a_reset(void **state)
{
    pair_t *pair = *state;
    for (uint64_t round = 0; round < 8; round++) {
        play_bursts(pair, round, pair->read + 300 * round);
        if (0 == round % 2) {
            custom_ring_reset_reader(&pair->reader);
            write_next(pair);
            custom_ring_reset_writer(&pair->writer);
        } else {
            custom_ring_reset_writer(&pair->writer);
            assert_false(read_next(pair));
            custom_ring_reset_reader(&pair->reader);
        }
        pair->read = pair->written;
        assert_false(read_next(pair));
    }
}

static void *write_all(void *argument)
{
    pair_t *pair = argument;
    while (pair->written < PACKETS) {
        if (!write_next(pair)) {
            sched_yield();
        }
    }
    return NULL;
}

static void delivers_between_threads(void **state)
{
    pair_t *pair = *state;
    pthread_t writer;

    assert_int_equal(pthread_create(&writer, NULL, write_all, pair), 0);
    while (pair->read < PACKETS) {
        if (!read_next(pair)) {
            sched_yield();
        }
    }
    assert_int_equal(pthread_join(writer, NULL), 0);
    assert_false(read_next(pair));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slot_is_one_cache_line),
        cmocka_unit_test_setup_teardown(delivers_bursts_in_order, set_up, tear_down),
        cmocka_unit_test_setup_teardown(starts_afresh_after_a_reset, set_up, tear_down),
        cmocka_unit_test_setup_teardown(delivers_between_threads, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
