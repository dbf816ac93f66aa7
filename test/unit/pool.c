#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "ompi/mca/pml/custom/core/pool.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(records_are_distinct_and_constructed_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
