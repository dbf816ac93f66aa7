/* The memory attached to a dynamic window. */
#pragma once

#include "ompi/mca/osc/pt2pt/core/layout.h"

typedef struct {
    uintptr_t low, high; /* as origins name it */
    uintptr_t shift;     /* from there to the memory; 0 except in a replay */
} pt2pt_region_t;

typedef struct {
    pt2pt_region_t *sorted;
    size_t count, capacity;
} pt2pt_regions_t;

/* Origins call `base` by `name`. False if the region overlaps another, or for lack of memory. */
bool pt2pt_regions_attach(pt2pt_regions_t *regions, uintptr_t name, uintptr_t base, size_t size);

/* False if no region begins at `base`. */
bool pt2pt_regions_detach(pt2pt_regions_t *regions, uintptr_t base);

typedef struct {
    enum {
        PT2PT_ATTACHED,
        PT2PT_NOT_ATTACHED,
        PT2PT_TORN_APART, /* attached, in regions with different shifts */
    } verdict;
    uintptr_t shift;
} pt2pt_lookup_t;

/* Looks for the first `length` packed bytes of the view. Its gaps need not be attached. */
pt2pt_lookup_t pt2pt_regions_find(const pt2pt_regions_t *regions, pt2pt_view_t view, size_t length);

void pt2pt_regions_clear(pt2pt_regions_t *regions);
