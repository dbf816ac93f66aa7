#include "ompi/mca/common/reprise/packer.h"

#include "lib/base/blocks.h"
#include "lib/base/report.h"
#include "lib/base/sizes.h"
#include "ompi/mca/common/reprise/compat_convertor.h"

typedef enum {
    BY_STRIDE,    /* a vector, which we copy faster than the convertor does */
    BY_CONVERTOR, /* any other layout that it gets right */
    BY_BLOCKS,    /* it only tells where they lie, and we copy them */
} method_t;

/* Rows of evenly spaced blocks, each row one item of the datatype. */
typedef struct {
    uintptr_t first;
    size_t block_size, row_blocks;
    ptrdiff_t block_stride, row_stride;
    size_t position;
} vector_t;

struct reprise_packer {
    method_t method;
    reprise_packing_t packing;
    union {
        vector_t vector;
        struct {
            opal_convertor_t convertor;
            struct iovec block; /* what is left of the latest */
        };
    };
};

static bool find_vector(vector_t *vector, const void *address, size_t count,
                        const opal_datatype_t *type)
{
    const ptrdiff_t extent = type->ub - type->lb;

    if (0 != (type->flags & OPAL_DATATYPE_FLAG_CONTIGUOUS)) {
        *vector = (vector_t){.first = (uintptr_t) address + (uintptr_t) type->true_lb,
                             .block_size = type->size,
                             .row_blocks = count,
                             .block_stride = extent};
        return true;
    }
    if (1 != type->opt_desc.used) {
        return false;
    }
    const ddt_elem_desc_t *run = &type->opt_desc.desc->elem;
    *vector = (vector_t){.first = (uintptr_t) address + (uintptr_t) run->disp,
                         .block_size = type->size / run->count,
                         .row_blocks = run->count,
                         .block_stride = run->extent,
                         .row_stride = extent};
    return true;
}

static void open_convertor(reprise_packer_t *packer, const void *address, size_t count,
                           ompi_datatype_t *datatype)
{
    opal_convertor_t *convertor = &packer->convertor;

    OBJ_CONSTRUCT(convertor, opal_convertor_t);
    OBJ_RETAIN(datatype);
    if (REPRISE_PACK == packer->packing) {
        opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &datatype->super, count,
                                                 address, 0, convertor);
    } else {
        opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, &datatype->super, count,
                                                 address, 0, convertor);
    }
    packer->method = reprise_convertor_is_faulty(convertor) ? BY_BLOCKS : BY_CONVERTOR;
    packer->block.iov_len = 0;
}

reprise_packer_t *reprise_packer_open(const void *address, size_t count, ompi_datatype_t *datatype,
                                      reprise_packing_t packing)
{
    reprise_packer_t *packer = reprise_must_have(malloc(sizeof *packer));

    packer->method = BY_STRIDE;
    packer->packing = packing;
    if (!find_vector(&packer->vector, address, count, &datatype->super)) {
        open_convertor(packer, address, count, datatype);
    }
    return packer;
}

void reprise_packer_close(reprise_packer_t *packer)
{
    if (BY_STRIDE != packer->method) {
        opal_datatype_t *datatype = (opal_datatype_t *) packer->convertor.pDesc;
        OBJ_DESTRUCT(&packer->convertor);
        OBJ_RELEASE(datatype);
    }
    free(packer);
}

void reprise_packer_rewind(reprise_packer_t *packer)
{
    size_t start = 0;
    if (BY_STRIDE == packer->method) {
        packer->vector.position = 0;
    } else {
        opal_convertor_set_position(&packer->convertor, &start);
        packer->block.iov_len = 0;
    }
}

static size_t move_blocks(const reprise_packer_t *packer, reprise_blocks_t scattered,
                          uintptr_t packed, size_t length, size_t count)
{
    const reprise_blocks_t dense = {packed, (ptrdiff_t) length};
    const bool packs = REPRISE_PACK == packer->packing;

    reprise_blocks_copy(packs ? dense : scattered, packs ? scattered : dense, length, count);
    return length * count;
}

static void move_by_stride(reprise_packer_t *packer, uintptr_t packed, size_t size)
{
    vector_t *vector = &packer->vector;
    const size_t block_size = vector->block_size;
    size_t skip = vector->position % block_size;
    size_t block = vector->position / block_size % vector->row_blocks;
    size_t row = vector->position / block_size / vector->row_blocks;

    for (size_t done = 0; done < size; skip = 0) {
        const reprise_blocks_t scattered = {vector->first + row * (uintptr_t) vector->row_stride +
                                                block * (uintptr_t) vector->block_stride + skip,
                                            vector->block_stride};
        const size_t length = reprise_min(block_size - skip, size - done);
        size_t count = length < block_size ? 1 : vector->row_blocks - block;
        if (count * length > size - done) {
            count = (size - done) / length;
        }
        done += move_blocks(packer, scattered, packed + done, length, count);
        block += count;
        if (block == vector->row_blocks) {
            block = 0;
            row++;
        }
    }
    vector->position += size;
}

static void move_by_blocks(reprise_packer_t *packer, uintptr_t packed, size_t size)
{
    struct iovec *block = &packer->block;

    for (size_t done = 0; done < size;) {
        if (0 == block->iov_len) {
            uint32_t blocks = 1;
            size_t length = 0;
            opal_convertor_raw(&packer->convertor, block, &blocks, &length);
        }
        const size_t length = reprise_min(size - done, block->iov_len);
        done += move_blocks(packer, (reprise_blocks_t){.address = (uintptr_t) block->iov_base},
                            packed + done, length, 1);
        block->iov_base = (char *) block->iov_base + length;
        block->iov_len -= length;
    }
}

size_t reprise_packer_move(reprise_packer_t *packer, void *packed, size_t size)
{
    struct iovec piece = {.iov_base = packed, .iov_len = size};
    uint32_t pieces = 1;

    if (BY_STRIDE == packer->method) {
        move_by_stride(packer, (uintptr_t) packed, size);
    } else if (BY_BLOCKS == packer->method) {
        move_by_blocks(packer, (uintptr_t) packed, size);
    } else if (REPRISE_PACK == packer->packing) {
        opal_convertor_pack(&packer->convertor, &piece, &pieces, &size);
    } else {
        opal_convertor_unpack(&packer->convertor, &piece, &pieces, &size);
    }
    return size;
}
