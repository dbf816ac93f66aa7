#include "ompi/mca/pml/custom/buffer.h"

#include "ompi/mca/common/reprise/compat_pml.h"
#include "ompi/mca/common/reprise/report.h"

/* What a buffer's `convertor` points to. */
typedef struct {
    opal_convertor_t convertor;
    struct iovec block; /* what unpack_by_blocks has yet to fill of the latest */
} layout_t;

static layout_t *layout_of(const custom_buffer_t *buffer)
{
    return REPRISE_CONTAINER_OF(buffer->convertor, layout_t, convertor);
}

void custom_buffers_init(void)
{
    custom.plain_datatype_flag = reprise_accelerator_is_on() ? 0 : OPAL_DATATYPE_FLAG_NO_GAPS;
}

void custom_buffer_examine(custom_buffer_t *buffer, const void *address, size_t count,
                           ompi_datatype_t *datatype, custom_direction_t direction)
{
    const uint16_t flags = datatype->super.flags;

    if (0 == buffer->length) {
        return;
    }
    if (0 == custom.plain_datatype_flag && reprise_is_device_memory(buffer->bytes)) {
        reprise_fatal("the buffer at %p is in GPU memory, which pml/custom cannot reach. Copy it "
                      "to host memory first, or run without Reprise.",
                      address);
    }
    if (0 != (flags & OPAL_DATATYPE_FLAG_NO_GAPS) ||
        (1 == count && 0 != (flags & OPAL_DATATYPE_FLAG_CONTIGUOUS))) {
        return;
    }

    layout_t *layout = reprise_must_have(malloc(sizeof *layout));
    opal_convertor_t *convertor = &layout->convertor;

    layout->block.iov_len = 0;
    OBJ_CONSTRUCT(convertor, opal_convertor_t);
    OBJ_RETAIN(datatype);
    if (CUSTOM_FOR_SEND == direction) {
        opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &datatype->super, count,
                                                 address, 0, convertor);
    } else {
        opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, &datatype->super, count,
                                                 address, 0, convertor);
    }
    buffer->convertor = convertor;
}

void custom_buffer_drop_convertor(custom_buffer_t *buffer)
{
    opal_datatype_t *datatype = (opal_datatype_t *) buffer->convertor->pDesc;
    OBJ_DESTRUCT(buffer->convertor);
    free(layout_of(buffer));
    OBJ_RELEASE(datatype);
    buffer->convertor = NULL;
}

void custom_buffer_rewind_convertor(custom_buffer_t *buffer)
{
    size_t start = 0;
    opal_convertor_set_position(buffer->convertor, &start);
    layout_of(buffer)->block.iov_len = 0;
}

size_t custom_buffer_pack(custom_buffer_t *buffer, void *to, size_t size)
{
    struct iovec piece = {.iov_base = to, .iov_len = size};
    uint32_t pieces = 1;
    opal_convertor_pack(buffer->convertor, &piece, &pieces, &size);
    return size;
}

static void unpack_by_blocks(layout_t *layout, const char *from, size_t size)
{
    struct iovec *block = &layout->block;

    while (0 != size) {
        if (0 == block->iov_len) {
            uint32_t blocks = 1;
            size_t length = 0;
            opal_convertor_raw(&layout->convertor, block, &blocks, &length);
        }
        const size_t part = custom_min(size, block->iov_len);
        block->iov_base = mempcpy(block->iov_base, from, part);
        block->iov_len -= part;
        from += part;
        size -= part;
    }
}

static void unpack(custom_buffer_t *buffer, const void *from, size_t size)
{
    /* Open MPI mends an element that two pieces share in 16 bytes of stack, which these overrun. */
    if (0 != (buffer->convertor->pDesc->bdt_used & opal_datatype_long_double_complex.bdt_used)) {
        unpack_by_blocks(layout_of(buffer), from, size);
        return;
    }
    struct iovec piece = {.iov_base = (void *) from, .iov_len = size};
    uint32_t pieces = 1;
    opal_convertor_unpack(buffer->convertor, &piece, &pieces, &size);
}

void custom_buffer_write_long(custom_buffer_t *buffer, size_t offset, const void *from, size_t size)
{
    if (offset >= buffer->length || 0 == size) {
        return;
    }
    size = custom_min(size, buffer->length - offset);
    if (NULL != buffer->convertor) {
        unpack(buffer, from, size);
    } else if (size >= CUSTOM_COURIER_MIN) {
        custom_courier_read(buffer->bytes + offset, from, size);
    } else {
        memcpy(buffer->bytes + offset, from, size);
    }
}
