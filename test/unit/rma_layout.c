/* Seeded random layouts against a list of every byte, and the catalog that keeps them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "ompi/mca/osc/pt2pt/core/catalog.h"

enum { MOST_NODES = 12, MOST_BYTES = 1 << 20, REACH = 1 << 12, REPEATS = 3 };

static unsigned short random_state[3];
static int64_t offsets[MOST_BYTES];
static size_t offset_count;

static int random_below(size_t limit)
{
    return (int) ((size_t) nrand48(random_state) % limit);
}

/* Some nodes are empty, but never the last, which is a leaf. */
static pt2pt_layout_t *random_layout(void)
{
    pt2pt_layout_t *layout = pt2pt_layout_new(MOST_NODES);
    uint32_t used = 1;
    for (uint32_t i = 0; i < used; i++) {
        pt2pt_node_t *node = &layout->nodes[i];
        node->offset = random_below(100) - 50;
        node->stride = random_below(100) - 50;
        node->count = 1 + random_below(3);
        if (used + 3 <= MOST_NODES && (0 == i || 0 == random_below(3))) {
            node->first_child = used;
            node->children = 1 + random_below(3);
            used += node->children;
        } else {
            node->size = random_below(18) + (i + 1 == used);
        }
    }
    layout->count = used;
    pt2pt_layout_seal(layout);
    return layout;
}

static void list_bytes(const pt2pt_layout_t *layout, size_t index, int64_t base, uint64_t count)
{
    const pt2pt_node_t *node = &layout->nodes[index];
    for (int64_t repeat = 0; repeat < (int64_t) count; repeat++) {
        const int64_t start = base + node->offset + repeat * node->stride;
        for (uint32_t child = node->first_child; child < node->first_child + node->children;
             child++) {
            list_bytes(layout, child, start, layout->nodes[child].count);
        }
        for (int64_t byte = 0; 0 == node->children && byte < (int64_t) node->size; byte++) {
            offsets[offset_count++] = start + byte;
        }
    }
}

static void check_bounds(pt2pt_view_t view)
{
    int64_t least = INT64_MAX;
    int64_t most = INT64_MIN;
    for (size_t i = 0; i < offset_count; i++) {
        least = offsets[i] < least ? offsets[i] : least;
        most = offsets[i] > most ? offsets[i] : most;
    }
    uintptr_t low = 0;
    uintptr_t high = 0;
    assert_true(pt2pt_view_bounds(view, offset_count, &low, &high));
    assert_int_equal(low, view.base + least);
    assert_int_equal(high, view.base + most + 1);

    view.base = -least - 1;
    assert_true(least >= 0 || !pt2pt_view_bounds(view, offset_count, &low, &high));
}

static void any_stretch_is_found(void **state)
{
    static unsigned char memory[2 * REACH];
    static unsigned char expected[2 * REACH];
    static unsigned char packed[MOST_BYTES];
    (void) state;

    for (int round = 0; round < 2000; round++) {
        const pt2pt_view_t view = {(uintptr_t) &memory[REACH], random_layout()};
        offset_count = 0;
        list_bytes(view.layout, 0, 0, REPEATS);
        assert_int_equal(offset_count, REPEATS * view.layout->nodes[0].size);
        check_bounds(view);

        const size_t position = random_below(offset_count);
        const size_t length = 1 + random_below(offset_count - position);
        pt2pt_view_pack(view, position, length, packed);
        for (size_t i = 0; i < length; i++) {
            assert_int_equal(packed[i], memory[REACH + offsets[position + i]]);
            packed[i] = (unsigned char) random_below(256);
            expected[REACH + offsets[position + i]] = packed[i];
        }
        pt2pt_view_unpack(view, position, length, packed);
        assert_int_equal(0, memcmp(memory, expected, sizeof memory));
        pt2pt_layout_release(view.layout);
    }
}

static pt2pt_layout_t *numbered_layout(int number, size_t nodes)
{
    pt2pt_layout_t *layout = pt2pt_layout_new(nodes);
    layout->nodes[0] = (pt2pt_node_t){.size = 1, .stride = number};
    pt2pt_layout_seal(layout);
    return layout;
}

static void a_catalog_goes_by_content_and_stays_small(void **state)
{
    pt2pt_catalog_t catalog = {0};
    (void) state;

    for (int number = 0; number < 300; number++) {
        const size_t nodes = number < 290 ? 1 : PT2PT_CATALOG_BYTES / sizeof(pt2pt_node_t) / 2;
        pt2pt_layout_t *layout = numbered_layout(number, nodes);
        pt2pt_layout_t *twin = numbered_layout(number, nodes);
        assert_int_equal(-1, pt2pt_catalog_find(&catalog, layout));
        const int slot = pt2pt_catalog_add(&catalog, layout);
        pt2pt_layout_release(layout);
        assert_int_equal(slot, pt2pt_catalog_find(&catalog, twin));
        assert_true(catalog.bytes <= PT2PT_CATALOG_BYTES + pt2pt_layout_bytes(twin));
        pt2pt_layout_release(twin);
    }
    pt2pt_catalog_clear(&catalog);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_stretch_is_found),
        cmocka_unit_test(a_catalog_goes_by_content_and_stays_small),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
