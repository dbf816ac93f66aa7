#include <malloc.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "ompi/mca/pml/custom/core/pool.h"
#include "ompi/mca/pml/custom/core/spares.h"

enum { RECORDS = 1000 };

typedef struct {
    int constructions;
    int owner;
    char padding[70];
} record_t;

static void construct(void *record)
{
    ((record_t *) record)->constructions++;
}

static void records_are_distinct_and_constructed_once(void **state)
{
    custom_pool_t pool = {.record_size = sizeof(record_t), .construct = construct};
    record_t *records[RECORDS];
    size_t capacity = 0;
    (void) state;

    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < RECORDS; i++) {
            records[i] = custom_pool_take(&pool);
            records[i]->owner = i;
        }
        for (int i = 0; i < RECORDS; i++) {
            assert_int_equal(records[i]->owner, i);
            assert_int_equal(records[i]->constructions, 1);
            custom_pool_give(&pool, records[i]);
        }
        assert_true(0 == round || pool.capacity == capacity);
        capacity = pool.capacity;
    }
    custom_pool_destroy(&pool);
    assert_int_equal(((record_t *) custom_pool_take(&pool))->constructions, 1);
    custom_pool_destroy(&pool);
}

static void spares_are_reused_up_to_their_bound(void **state)
{
    custom_spares_t spares = {0};
    char *buffers[RECORDS];
    (void) state;

    for (size_t round = 0; round < 2; round++) {
        for (size_t i = 0; i < RECORDS; i++) {
            buffers[i] = memset(custom_spares_take(&spares, 41 + 71 * i), (char) i, 41 + 71 * i);
        }
        assert_true(spares.bytes < (size_t) RECORDS * CUSTOM_SPARE_UNIT);
        for (size_t i = 0; i < RECORDS; i++) {
            assert_int_equal((char) i, buffers[i][0]);
            custom_spares_give(&spares, buffers[i], 41 + 71 * i);
        }
        assert_in_range(spares.bytes, CUSTOM_MOST_SPARE_BYTES / 2, CUSTOM_MOST_SPARE_BYTES);
    }
    custom_spares_destroy(&spares);
    assert_int_equal(0, spares.bytes);
}

static void rounding_stays_within_the_bound(void **state)
{
    enum { BUFFERS = 6000, LENGTH = CUSTOM_SPARE_UNIT + 1 };
    static void *buffers[BUFFERS];
    custom_spares_t spares = {0};
    (void) state;

    for (int round = 0; round < 2; round++) {
        size_t taken = 0;
        for (size_t i = 0; i < BUFFERS; i++) {
            buffers[i] = memset(custom_spares_take(&spares, LENGTH), round, LENGTH);
            taken += malloc_usable_size(buffers[i]);
        }
        assert_true(taken <=
                    (size_t) BUFFERS * (LENGTH + CUSTOM_SPARE_OVERHEAD) + CUSTOM_MOST_SPARE_BYTES);
        for (size_t i = 0; i < BUFFERS; i++) {
            custom_spares_give(&spares, buffers[i], LENGTH);
        }
        assert_true(spares.bytes <= CUSTOM_MOST_SPARE_BYTES);
    }
    custom_spares_destroy(&spares);
    assert_int_equal(0, spares.bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(records_are_distinct_and_constructed_once),
                                       cmocka_unit_test(spares_are_reused_up_to_their_bound),
                                       cmocka_unit_test(rounding_stays_within_the_bound)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
