#include "ompi/mca/osc/pt2pt/core/regions.h"

#include <stdlib.h>
#include <string.h>

/* How many regions begin at or below `address`. */
static size_t count_up_to(const pt2pt_regions_t *regions, uintptr_t address)
{
    size_t low = 0;
    for (size_t high = regions->count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (regions->sorted[middle].low <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* The last region among the first `count` that is not empty. Empty ones may lie inside others. */
static const pt2pt_region_t *last_filled(const pt2pt_regions_t *regions, size_t count)
{
    while (0 != count--) {
        if (regions->sorted[count].low != regions->sorted[count].high) {
            return &regions->sorted[count];
        }
    }
    return NULL;
}

bool pt2pt_regions_attach(pt2pt_regions_t *regions, uintptr_t name, uintptr_t base, size_t size)
{
    uintptr_t high = 0;
    if (__builtin_add_overflow(name, size, &high)) {
        return false;
    }
    if (0 != size) {
        const pt2pt_region_t *nearest = last_filled(regions, count_up_to(regions, high - 1));
        if (NULL != nearest && nearest->high > name) {
            return false;
        }
    }

    const size_t place = count_up_to(regions, name);
    if (regions->count == regions->capacity) {
        const size_t capacity = 2 * regions->capacity + 8;
        pt2pt_region_t *grown = reallocarray(regions->sorted, capacity, sizeof *grown);
        if (NULL == grown) {
            return false;
        }
        regions->sorted = grown;
        regions->capacity = capacity;
    }
    pt2pt_region_t *region = &regions->sorted[place];
    memmove(region + 1, region, (regions->count++ - place) * sizeof *region);
    *region = (pt2pt_region_t){name, high, base - name};
    return true;
}

static bool begins_at(const pt2pt_region_t *region, uintptr_t base)
{
    return region->low + region->shift == base;
}

bool pt2pt_regions_detach(pt2pt_regions_t *regions, uintptr_t base)
{
    size_t after = count_up_to(regions, base);
    if (0 == after || !begins_at(&regions->sorted[after - 1], base)) {
        after = regions->count; /* it may be sorted under another name */
    }
    while (0 != after && !begins_at(&regions->sorted[after - 1], base)) {
        after--;
    }
    if (0 == after) {
        return false;
    }
    pt2pt_region_t *region = &regions->sorted[after - 1];
    memmove(region, region + 1, (regions->count-- - after) * sizeof *region);
    return true;
}

typedef struct {
    const pt2pt_regions_t *regions;
    bool begun;
    pt2pt_lookup_t lookup;
} search_t;

static void search_range(search_t *search, uintptr_t low, uintptr_t high)
{
    const pt2pt_regions_t *regions = search->regions;
    while (low < high) {
        const pt2pt_region_t *region = last_filled(regions, count_up_to(regions, low));
        if (NULL == region || region->high <= low) {
            search->lookup.verdict = PT2PT_NOT_ATTACHED;
            return;
        }
        if (search->begun && search->lookup.shift != region->shift) {
            search->lookup.verdict = PT2PT_TORN_APART;
        }
        search->begun = true;
        search->lookup.shift = region->shift;
        low = region->high;
    }
}

static void search_run(const pt2pt_run_t *run, void *context)
{
    search_t *search = context;
    for (size_t i = 0; i < run->count && PT2PT_NOT_ATTACHED != search->lookup.verdict; i++) {
        const uintptr_t low = run->address + i * (uintptr_t) run->stride;
        search_range(search, low, low + run->length);
    }
}

pt2pt_lookup_t pt2pt_regions_find(const pt2pt_regions_t *regions, pt2pt_view_t view, size_t length)
{
    uintptr_t low = 0;
    uintptr_t high = 0;
    if (!pt2pt_view_bounds(view, length, &low, &high)) {
        return (pt2pt_lookup_t){.verdict = PT2PT_NOT_ATTACHED};
    }

    search_t search = {.regions = regions};
    search_range(&search, low, high);
    if (PT2PT_ATTACHED != search.lookup.verdict) {
        search = (search_t){.regions = regions};
        pt2pt_view_walk(view, 0, length, search_run, &search);
    }
    return search.lookup;
}

void pt2pt_regions_clear(pt2pt_regions_t *regions)
{
    free(regions->sorted);
    *regions = (pt2pt_regions_t){0};
}
