#include "ompi/mca/osc/pt2pt/core/catalog.h"

#include <string.h>

static bool same_layout(const pt2pt_layout_t *a, const pt2pt_layout_t *b)
{
    return a == b || (a->hash == b->hash && a->count == b->count &&
                      0 == memcmp(a->nodes, b->nodes, pt2pt_layout_bytes(a)));
}

int pt2pt_catalog_find(const pt2pt_catalog_t *catalog, const pt2pt_layout_t *layout)
{
    int slot = catalog->count - 1;
    while (slot >= 0 && !same_layout(catalog->slots[slot], layout)) {
        slot--;
    }
    return slot;
}

int pt2pt_catalog_add(pt2pt_catalog_t *catalog, pt2pt_layout_t *layout)
{
    if (PT2PT_CATALOG_SLOTS == catalog->count || catalog->bytes > PT2PT_CATALOG_BYTES) {
        pt2pt_catalog_clear(catalog);
    }
    catalog->bytes += pt2pt_layout_bytes(layout);
    catalog->slots[catalog->count] = pt2pt_layout_retain(layout);
    return catalog->count++;
}

void pt2pt_catalog_clear(pt2pt_catalog_t *catalog)
{
    for (int slot = 0; slot < catalog->count; slot++) {
        pt2pt_layout_release(catalog->slots[slot]);
    }
    catalog->count = 0;
    catalog->bytes = 0;
}
