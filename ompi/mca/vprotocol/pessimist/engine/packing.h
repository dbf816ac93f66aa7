/* A send's data as one run of bytes, which is how the log holds it. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

#include <string.h>

#include "ompi/mca/common/reprise/packer.h"

/* Where those bytes lie already, or NULL if they are scattered. */
static inline const void *packing_find(const transfer_t *send)
{
    const opal_datatype_t *type = &send->datatype->super;
    if (0 == transfer_length(send)) {
        return "";
    }
    const bool is_contiguous =
        opal_datatype_is_contiguous_memory_layout(type, send->count > 1 ? 2 : 1);
    return is_contiguous ? (const char *) send->buffer + type->true_lb : NULL;
}

static inline void packing_copy(const transfer_t *send, void *space)
{
    const size_t length = transfer_length(send);
    const void *bytes = packing_find(send);
    if (NULL != bytes) {
        memcpy(space, bytes, length);
        return;
    }

    reprise_packer_t *packer =
        reprise_packer_open(send->buffer, send->count, send->datatype, REPRISE_PACK);
    reprise_packer_move(packer, space, length);
    reprise_packer_close(packer);
}
