#include "ompi/mca/osc/pt2pt/core/layout.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "lib/base/blocks.h"

pt2pt_layout_t *pt2pt_layout_new(size_t count)
{
    pt2pt_layout_t *layout = calloc(1, sizeof *layout + count * sizeof(pt2pt_node_t));
    if (NULL != layout) {
        atomic_init(&layout->references, 1);
        layout->count = count;
    }
    return layout;
}

pt2pt_layout_t *pt2pt_layout_retain(pt2pt_layout_t *layout)
{
    if (NULL != layout) {
        atomic_fetch_add(&layout->references, 1);
    }
    return layout;
}

void pt2pt_layout_release(pt2pt_layout_t *layout)
{
    if (NULL != layout && 1 == atomic_fetch_sub(&layout->references, 1)) {
        free(layout);
    }
}

typedef struct {
    int64_t low, high;
} bounds_t;

/* Sizes a subtree, and returns the bounds of one repetition of it. */
static bounds_t measure(pt2pt_node_t *nodes, pt2pt_node_t *node)
{
    if (0 == node->children) {
        return (bounds_t){0, (int64_t) node->size};
    }

    bounds_t all = {INT64_MAX, INT64_MIN};
    node->size = 0;
    for (uint32_t i = 0; i < node->children; i++) {
        pt2pt_node_t *child = &nodes[node->first_child + i];
        const bounds_t one = measure(nodes, child);
        child->position = node->size;
        if (0 == child->size * child->count) {
            continue;
        }
        const int64_t reach = child->stride * (int64_t) (child->count - 1);
        const int64_t low = child->offset + one.low + (reach < 0 ? reach : 0);
        const int64_t high = child->offset + one.high + (reach > 0 ? reach : 0);
        all.low = low < all.low ? low : all.low;
        all.high = high > all.high ? high : all.high;
        node->size += child->size * child->count;
    }
    return all;
}

void pt2pt_layout_seal(pt2pt_layout_t *layout)
{
    const bounds_t bounds = measure(layout->nodes, layout->nodes);
    layout->low = layout->nodes->offset + bounds.low;
    layout->high = layout->nodes->offset + bounds.high;
    layout->hash = XXH3_64bits(layout->nodes, pt2pt_layout_bytes(layout));
}

bool pt2pt_view_bounds(pt2pt_view_t view, size_t length, uintptr_t *low, uintptr_t *high)
{
    if (NULL == view.layout) {
        *low = view.base;
        return !__builtin_add_overflow(view.base, length, high);
    }

    const pt2pt_node_t *root = view.layout->nodes;
    int64_t reach = 0;
    int64_t first = 0;
    int64_t last = 0;
    return !__builtin_mul_overflow(root->stride, (length - 1) / root->size, &reach) &&
           !__builtin_add_overflow(view.layout->low, reach < 0 ? reach : 0, &first) &&
           !__builtin_add_overflow(view.layout->high, reach > 0 ? reach : 0, &last) &&
           !__builtin_add_overflow(view.base, first, low) &&
           !__builtin_add_overflow(view.base, last, high);
}

typedef struct {
    const pt2pt_node_t *nodes;
    pt2pt_visitor_t *visit;
    void *context;
} walk_t;

/* The range begins in the block at `address`, `skip` bytes in. */
static void walk_blocks(const walk_t *walk, const pt2pt_node_t *node, uintptr_t address,
                        size_t skip, size_t length)
{
    if (0 != skip || length <= node->size) {
        const size_t head = reprise_min(length, node->size - skip);
        walk->visit(&(pt2pt_run_t){address + skip, head, 1, 0}, walk->context);
        address += (uintptr_t) node->stride;
        length -= head;
    }
    if (length >= node->size) {
        const size_t whole = length / node->size;
        walk->visit(&(pt2pt_run_t){address, node->size, whole, node->stride}, walk->context);
        address += whole * (uintptr_t) node->stride;
        length -= whole * node->size;
    }
    if (0 != length) {
        walk->visit(&(pt2pt_run_t){address, length, 1, 0}, walk->context);
    }
}

static const pt2pt_node_t *child_at(const pt2pt_node_t *children, size_t count, size_t position)
{
    while (count > 1) {
        const size_t half = count / 2;
        children += children[half].position <= position ? half : 0;
        count -= half;
    }
    return children;
}

static void walk_node(const walk_t *walk, const pt2pt_node_t *node, uintptr_t address,
                      size_t position, size_t length)
{
    address += (uintptr_t) node->offset;
    if (position >= node->size) {
        address += position / node->size * (uintptr_t) node->stride;
        position %= node->size;
    }
    if (0 == node->children) {
        walk_blocks(walk, node, address, position, length);
        return;
    }

    const pt2pt_node_t *first = &walk->nodes[node->first_child];
    const pt2pt_node_t *child = 0 == position ? first : child_at(first, node->children, position);
    for (size_t skip = position - child->position; 0 != length; skip = 0) {
        const size_t share = reprise_min(length, child->size * child->count - skip);
        if (0 != share) {
            walk_node(walk, child, address, skip, share);
            length -= share;
        }
        if (++child == first + node->children) {
            child = first;
            address += (uintptr_t) node->stride;
        }
    }
}

void pt2pt_view_walk(pt2pt_view_t view, size_t position, size_t length, pt2pt_visitor_t *visit,
                     void *context)
{
    if (NULL == view.layout) {
        visit(&(pt2pt_run_t){view.base + position, length, 1, 0}, context);
    } else {
        const walk_t walk = {view.layout->nodes, visit, context};
        walk_node(&walk, walk.nodes, view.base, position, length);
    }
}

static reprise_blocks_t blocks_of(const pt2pt_run_t *run)
{
    return (reprise_blocks_t){run->address, run->stride};
}

static void pack_run(const pt2pt_run_t *run, void *context)
{
    uintptr_t *packed = context;
    reprise_blocks_copy((reprise_blocks_t){*packed, (ptrdiff_t) run->length}, blocks_of(run),
                        run->length, run->count);
    *packed += run->length * run->count;
}

static void unpack_run(const pt2pt_run_t *run, void *context)
{
    uintptr_t *packed = context;
    reprise_blocks_copy(blocks_of(run), (reprise_blocks_t){*packed, (ptrdiff_t) run->length},
                        run->length, run->count);
    *packed += run->length * run->count;
}

void pt2pt_view_pack(pt2pt_view_t view, size_t position, size_t length, void *packed)
{
    uintptr_t next = (uintptr_t) packed;
    pt2pt_view_walk(view, position, length, pack_run, &next);
}

void pt2pt_view_unpack(pt2pt_view_t view, size_t position, size_t length, const void *packed)
{
    uintptr_t next = (uintptr_t) packed;
    pt2pt_view_walk(view, position, length, unpack_run, &next);
}
