/* The files that an image maps again by path. What counts is their content, so a copy on another
 * host serves. */
#pragma once

#include "lib/image/manifest.h"
#include "lib/image/proc.h"

/* Finds or adds the mapping's file in a manifest that is being made. `index` is -1 if the path no
 * longer leads to the file that is mapped, or that cannot be read. False if there is no memory. */
bool image_files_add(image_manifest_t *manifest, const image_manifest_t *previous,
                     const image_map_t *map, long *index);

/* Whether those that are mapped privately are as they were. */
bool image_files_check(const image_manifest_t *manifest, image_error_t *error);
