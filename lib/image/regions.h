#pragma once

#include "lib/image/reader.h"

/* Makes the mapping that a region stands for, but at `place`, over what is there. `pages` are the
 * region's. That of a vDSO is left writable. */
bool image_region_build(image_reader_t *reader, const image_region_t *region, uintptr_t place,
                        const image_page_t *pages, size_t count);
