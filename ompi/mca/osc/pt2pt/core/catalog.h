/* The layouts that one origin has sent to one target, by slot. Each side keeps a copy. Layouts are
 * told apart by content, so a datatype that is freed and built again is not sent again. */
#pragma once

#include "ompi/mca/osc/pt2pt/core/layout.h"

enum { PT2PT_CATALOG_SLOTS = 64, PT2PT_CATALOG_BYTES = 4 << 20 };

/* Begins zeroed. */
typedef struct {
    int count;
    size_t bytes;
    pt2pt_layout_t *slots[PT2PT_CATALOG_SLOTS];
} pt2pt_catalog_t;

/* Returns the slot, or -1. */
int pt2pt_catalog_find(const pt2pt_catalog_t *catalog, const pt2pt_layout_t *layout);

/* Retains the layout and returns its slot. A full catalog is emptied first, so two
 * copies that are given the same layouts stay alike. */
int pt2pt_catalog_add(pt2pt_catalog_t *catalog, pt2pt_layout_t *layout);

void pt2pt_catalog_clear(pt2pt_catalog_t *catalog);
