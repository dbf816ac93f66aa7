/* A send's data as one run of bytes, which is how the log holds it. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/pessimist.h"

#include <string.h>

#include "ompi/mca/common/reprise/compat_convertor.h"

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

static inline void packing_copy_blocks(opal_convertor_t *convertor, char *space)
{
    enum { BLOCKS = 32 };
    for (int is_done = 0; 0 == is_done;) {
        struct iovec blocks[BLOCKS];
        uint32_t count = BLOCKS;
        size_t length = 0;
        is_done = opal_convertor_raw(convertor, blocks, &count, &length);
        for (uint32_t i = 0; i < count; i++) {
            space = mempcpy(space, blocks[i].iov_base, blocks[i].iov_len);
        }
    }
}

static inline void packing_copy(const transfer_t *send, void *space)
{
    size_t length = transfer_length(send);
    const void *bytes = packing_find(send);
    if (NULL != bytes) {
        memcpy(space, bytes, length);
        return;
    }

    opal_convertor_t convertor;
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &send->datatype->super,
                                             send->count, send->buffer, 0, &convertor);
    if (reprise_convertor_is_faulty(&convertor)) {
        packing_copy_blocks(&convertor, space);
    } else {
        struct iovec piece = {space, length};
        uint32_t pieces = 1;
        opal_convertor_pack(&convertor, &piece, &pieces, &length);
    }
    OBJ_DESTRUCT(&convertor);
}
