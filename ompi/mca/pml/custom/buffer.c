#include "ompi/mca/pml/custom/buffer.h"

#include "lib/base/report.h"
#include "ompi/mca/common/reprise/compat_pml.h"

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
    buffer->packer = reprise_packer_open(
        address, count, datatype, CUSTOM_FOR_SEND == direction ? REPRISE_PACK : REPRISE_UNPACK);
}

void custom_buffer_write_long(custom_buffer_t *buffer, size_t offset, const void *from, size_t size)
{
    if (offset >= buffer->length || 0 == size) {
        return;
    }
    size = reprise_min(size, buffer->length - offset);
    if (NULL != buffer->packer) {
        reprise_packer_move(buffer->packer, (void *) from, size);
    } else if (size >= CUSTOM_ADAPTIVE_COPY_MIN) {
        custom_adaptive_copy_read(buffer->bytes + offset, from, size);
    } else {
        memcpy(buffer->bytes + offset, from, size);
    }
}
