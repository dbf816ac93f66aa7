/* Scattered data as a sequence of packed bytes, read or written once from start to end. */
#pragma once

#include "ompi_config.h"

#include "ompi/datatype/ompi_datatype.h"

#include "lib/base/export.h"

typedef enum { REPRISE_PACK, REPRISE_UNPACK } reprise_packing_t;

typedef struct reprise_packer reprise_packer_t;

/* For at least one byte. The datatype may be freed while the packer is open. */
REPRISE_EXPORT reprise_packer_t *reprise_packer_open(const void *address, size_t count,
                                                     ompi_datatype_t *datatype,
                                                     reprise_packing_t packing);
REPRISE_EXPORT void reprise_packer_close(reprise_packer_t *packer);
REPRISE_EXPORT void reprise_packer_rewind(reprise_packer_t *packer);

/* Moves the next `size` bytes, of which there must be that many, to or from `packed`. Returns how
 * many it moved: packing may stop short rather than split an element. */
REPRISE_EXPORT size_t reprise_packer_move(reprise_packer_t *packer, void *packed, size_t size);
