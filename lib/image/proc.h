/* What /proc says about the calling process. */
#pragma once

#include "lib/image/buffer.h"
#include "lib/image/format.h"

typedef struct {
    image_mapping_t mapping;
    image_region_t region; /* as if it had no file */
    uint64_t inode;
    uint64_t own_size; /* the bytes of the pages that are no file's */
    bool is_left_out;  /* A fork does not have it, or the kernel makes it for each process. */
} image_map_t;

typedef struct {
    image_buffer_t text, maps;
} image_maps_t;

bool image_maps_read(image_maps_t *maps, image_error_t *error);
void image_maps_free(image_maps_t *maps);

static inline size_t image_maps_count(const image_maps_t *maps)
{
    return maps->maps.size / sizeof(image_map_t);
}

static inline const image_map_t *image_map_at(const image_maps_t *maps, size_t index)
{
    return (const image_map_t *) maps->maps.bytes + index;
}

/* The fields of /proc/self/stat, numbered as in proc(5). */
enum {
    STAT_THREADS = 20,
    STAT_START_CODE = 26,
    STAT_END_CODE,
    STAT_START_STACK,
    STAT_START_DATA = 45,
    STAT_END_DATA,
    STAT_START_BRK,
    STAT_ARGUMENTS_START,
    STAT_ARGUMENTS_END,
    STAT_ENVIRONMENT_START,
    STAT_ENVIRONMENT_END,
    STAT_FIELDS
};

/* Fails if the process has more than one thread. */
bool image_stat_read(uint64_t fields[STAT_FIELDS], image_error_t *error);

/* Returns a descriptor, or -1. */
int image_proc_open(const char *path, image_error_t *error);
bool image_proc_read(const char *path, image_buffer_t *text, image_error_t *error);
/* Reports the failure of a call on such a file, and returns false. */
bool image_proc_failed(const char *path, long result, image_error_t *error);
