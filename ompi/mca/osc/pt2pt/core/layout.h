/* Where a datatype's bytes lie, as a tree of strided repetitions. It holds no pointers, so it is
 * sent as it is, and any range of the packed data can be found without walking what precedes it.
 *
 * Addresses are integers here, because with MPI_BOTTOM the base is 0 and the offsets are not. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lib/base/sizes.h"

/* `count` repetitions, `stride` apart, of a block of bytes or of the node's children. */
typedef struct {
    int64_t offset; /* of the first, within one repetition of the parent */
    int64_t stride;
    uint64_t count;
    uint64_t size;     /* the packed bytes in one repetition */
    uint64_t position; /* the packed bytes of the siblings before this one */
    uint32_t first_child, children;
} pt2pt_node_t;

/* Children follow their parent. Node 0 is the datatype, and repeats as often as is needed. */
typedef struct {
    atomic_size_t references;
    uint64_t hash;
    int64_t low, high; /* the bounds of one repetition of node 0 */
    size_t count;
    pt2pt_node_t nodes[];
} pt2pt_layout_t;

/* Data in memory. With no layout it is contiguous. */
typedef struct {
    uintptr_t base;
    pt2pt_layout_t *layout;
} pt2pt_view_t;

/* Returns zeroed nodes with one reference, or NULL. */
pt2pt_layout_t *pt2pt_layout_new(size_t count);

/* Works out the positions, the sizes of parents, the bounds and the hash from the rest. */
void pt2pt_layout_seal(pt2pt_layout_t *layout);

/* Both accept NULL. */
pt2pt_layout_t *pt2pt_layout_retain(pt2pt_layout_t *layout);
void pt2pt_layout_release(pt2pt_layout_t *layout);

static inline size_t pt2pt_layout_bytes(const pt2pt_layout_t *layout)
{
    return layout->count * sizeof(pt2pt_node_t);
}

/* The addresses [low, high) of the whole repetitions that hold the first `length` packed bytes.
 * False if those would leave the address space. */
bool pt2pt_view_bounds(pt2pt_view_t view, size_t length, uintptr_t *low, uintptr_t *high);

/* `count` blocks of `length` bytes, `stride` apart. */
typedef struct {
    uintptr_t address;
    size_t length, count;
    ptrdiff_t stride;
} pt2pt_run_t;

typedef void pt2pt_visitor_t(const pt2pt_run_t *run, void *context);

/* Visits, in order, the memory of `length` packed bytes from `position`. */
void pt2pt_view_walk(pt2pt_view_t view, size_t position, size_t length, pt2pt_visitor_t *visit,
                     void *context);

void pt2pt_view_pack(pt2pt_view_t view, size_t position, size_t length, void *packed);
void pt2pt_view_unpack(pt2pt_view_t view, size_t position, size_t length, const void *packed);
