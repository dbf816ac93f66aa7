/* A dynamic window's regions against a map of every byte. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "ompi/mca/osc/pt2pt/core/regions.h"

enum { SPACE = 200, LONGEST = 12 };

static bool attached[SPACE + 4 * LONGEST];

static bool all_are(bool wanted, size_t low, size_t length)
{
    return NULL == memchr(&attached[low], !wanted, length);
}

static pt2pt_layout_t *two_blocks(size_t length, int64_t apart)
{
    pt2pt_layout_t *layout = pt2pt_layout_new(1);
    layout->nodes[0] = (pt2pt_node_t){.size = length, .stride = apart};
    pt2pt_layout_seal(layout);
    return layout;
}

static void agrees_with_a_map(void **state)
{
    unsigned short random_state[3] = {0};
    size_t sizes[SPACE] = {0};
    pt2pt_regions_t regions = {0};
    (void) state;

    for (int round = 0; round < 100000; round++) {
        const size_t base = nrand48(random_state) % SPACE;
        const size_t size = 1 + nrand48(random_state) % LONGEST;

        const pt2pt_view_t view = {base, two_blocks(size, LONGEST + 2)};
        const bool inside = all_are(true, base, size) && all_are(true, base + LONGEST + 2, size);
        assert_int_equal(pt2pt_regions_find(&regions, view, 2 * size).verdict,
                         inside ? PT2PT_ATTACHED : PT2PT_NOT_ATTACHED);
        pt2pt_layout_release(view.layout);

        if (0 == round % 4) {
            assert_int_equal(pt2pt_regions_detach(&regions, base), 0 != sizes[base]);
            memset(&attached[base], false, sizes[base]);
            sizes[base] = 0;
        } else if (all_are(false, base, size)) {
            assert_true(pt2pt_regions_attach(&regions, base, base, size));
            memset(&attached[base], true, size);
            sizes[base] = size;
        } else {
            assert_false(pt2pt_regions_attach(&regions, base, base, size));
        }
    }
    pt2pt_regions_clear(&regions);
}

static pt2pt_lookup_t find(const pt2pt_regions_t *regions, uintptr_t base, size_t length)
{
    return pt2pt_regions_find(regions, (pt2pt_view_t){base, NULL}, length);
}

static void empty_regions_hide_nothing(void **state)
{
    pt2pt_regions_t regions = {0};
    (void) state;
    assert_true(pt2pt_regions_attach(&regions, 10, 10, 20));
    assert_true(pt2pt_regions_attach(&regions, 15, 15, 0));
    assert_int_equal(find(&regions, 16, 14).verdict, PT2PT_ATTACHED);
    assert_int_equal(find(&regions, UINTPTR_MAX, 14).verdict, PT2PT_NOT_ATTACHED);
    assert_false(pt2pt_regions_attach(&regions, 16, 16, 1));
    assert_true(pt2pt_regions_detach(&regions, 15));
    pt2pt_regions_clear(&regions);
}

static void regions_are_found_by_name(void **state)
{
    pt2pt_regions_t regions = {0};
    (void) state;
    assert_true(pt2pt_regions_attach(&regions, 100, 9000, 10));
    assert_true(pt2pt_regions_attach(&regions, 110, 50, 10));
    assert_int_equal(104 + find(&regions, 104, 6).shift, 9004);
    assert_int_equal(111 + find(&regions, 111, 2).shift, 51);
    assert_int_equal(find(&regions, 104, 7).verdict, PT2PT_TORN_APART);
    assert_false(pt2pt_regions_detach(&regions, 100));
    assert_true(pt2pt_regions_detach(&regions, 9000));
    assert_int_equal(find(&regions, 104, 6).verdict, PT2PT_NOT_ATTACHED);
    pt2pt_regions_clear(&regions);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_a_map),
        cmocka_unit_test(empty_regions_hide_nothing),
        cmocka_unit_test(regions_are_found_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
