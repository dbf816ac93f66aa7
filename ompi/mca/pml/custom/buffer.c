#include "ompi/mca/pml/custom/buffer.h"

#include "ompi/mca/common/reprise/compat_convertor.h"
#include "ompi/mca/common/reprise/compat_pml.h"
#include "ompi/mca/common/reprise/report.h"

/* What a buffer's `convertor` points to. */
typedef struct {
    opal_convertor_t convertor;
    bool by_blocks;     /* the convertor only tells where they lie, and we copy them */
    struct iovec block; /* what is left of the latest */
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
    layout->by_blocks = reprise_convertor_is_faulty(convertor);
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

/* The place of the next bytes, no more than `most`. */
static struct iovec next_part(layout_t *layout, size_t most)
{
    struct iovec *block = &layout->block;

    if (0 == block->iov_len) {
        uint32_t blocks = 1;
        size_t length = 0;
        opal_convertor_raw(&layout->convertor, block, &blocks, &length);
    }
    const struct iovec part = {block->iov_base, custom_min(most, block->iov_len)};
    block->iov_base = (char *) block->iov_base + part.iov_len;
    block->iov_len -= part.iov_len;
    return part;
}

size_t custom_buffer_pack(custom_buffer_t *buffer, void *to, size_t size)
{
    if (!layout_of(buffer)->by_blocks) {
        struct iovec piece = {.iov_base = to, .iov_len = size};
        uint32_t pieces = 1;
        opal_convertor_pack(buffer->convertor, &piece, &pieces, &size);
        return size;
    }
    for (size_t done = 0; done < size;) {
        const struct iovec part = next_part(layout_of(buffer), size - done);
        custom_copy((char *) to + done, part.iov_base, part.iov_len);
        done += part.iov_len;
    }
    return size;
}

static void unpack(custom_buffer_t *buffer, const void *from, size_t size)
{
    if (!layout_of(buffer)->by_blocks) {
        struct iovec piece = {.iov_base = (void *) from, .iov_len = size};
        uint32_t pieces = 1;
        opal_convertor_unpack(buffer->convertor, &piece, &pieces, &size);
        return;
    }
    for (size_t done = 0; done < size;) {
        const struct iovec part = next_part(layout_of(buffer), size - done);
        custom_copy(part.iov_base, (const char *) from + done, part.iov_len);
        done += part.iov_len;
    }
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
