/* The choice between the ring and the kernel, on a model of what each costs. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "ompi/mca/pml/custom/core/chooser.h"
#include "test/random.h"

enum { LENGTH = 1 << 16, COPIES = 20000, INTERRUPT_NS = 200000 };

typedef struct {
    int64_t times[2];
    int interrupt_period; /* in copies on average, or 0 */
    int at_once;          /* copies that begin before the first is timed */
} machine_t;

/* The time that the copies have taken, in thousandths of the least possible. */
static int64_t run(custom_chooser_t *chooser, machine_t machine, uint64_t *random)
{
    const int64_t best = machine.times[machine.times[1] < machine.times[0]];
    int64_t total = 0;

    for (int i = 0; i < COPIES; i += machine.at_once) {
        const custom_way_t way = chooser->way;
        for (int j = 0; j < machine.at_once; j++) {
            const int64_t noise = machine.times[way] * (random_below(random, 21) - 10) / 100;
            const bool is_interrupted = 0 != machine.interrupt_period &&
                                        0 == random_below(random, machine.interrupt_period);
            custom_chooser_note(chooser, way, LENGTH,
                                machine.times[way] + noise + (is_interrupted ? INTERRUPT_NS : 0));
            total += machine.times[way];
        }
    }
    return 1000 * total / (best * COPIES);
}

static void follows_the_faster_way(void **state)
{
    static const machine_t phases[] = {
        {{2000, 5000}, 0, 1},    {{9000, 5000}, 0, 1},  {{2000, 20000}, 0, 1},
        {{4000, 3000}, 0, 1},    {{3000, 3100}, 0, 1},  {{2000, 5000}, 1000, 1},
        {{9000, 4000}, 1000, 1}, {{2000, 4000}, 0, 50}, {{4000, 2000}, 0, 50},
    };
    custom_chooser_t chooser = {0};

    (void) state;
    for (uint64_t seed = 1; seed <= 20; seed++) {
        uint64_t random = seed;
        for (size_t i = 0; i < sizeof phases / sizeof *phases; i++) {
            /* The first run has to notice the change. */
            assert_in_range(run(&chooser, phases[i], &random), 1000, 1600);
            assert_in_range(run(&chooser, phases[i], &random), 1000, 1050);
        }
    }
}

static void bears_a_clock_that_stands_still(void **state)
{
    custom_chooser_t chooser = {0};
    uint64_t random = 1;

    (void) state;
    for (int i = 0; i < COPIES; i++) {
        custom_chooser_note(&chooser, chooser.way, LENGTH, 0);
    }
    assert_in_range(run(&chooser, (machine_t){{5000, 2000}, 0, 1}, &random), 1000, 1050);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(follows_the_faster_way),
        cmocka_unit_test(bears_a_clock_that_stands_still),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
