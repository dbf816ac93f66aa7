/* Pieces of a program's memory that it wants in its checkpoints. Programs pass these to the logger
 * through lib/api/service.h, so their layout must never change. */
#pragma once

#include <stddef.h>

typedef struct {
    int id;
    void *address;
    size_t size;
} region_t;

typedef struct {
    region_t *items; /* by ascending id */
    size_t count;
} regions_t;
