#include "ompi/mca/pml/custom/buffer.h"

#include "ompi/mca/common/reprise/compat_pml.h"
#include "ompi/mca/common/reprise/report.h"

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

    opal_convertor_t *convertor = reprise_must_have(OBJ_NEW(opal_convertor_t));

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
    OBJ_RELEASE(buffer->convertor);
    OBJ_RELEASE(datatype);
    buffer->convertor = NULL;
}

size_t custom_buffer_pack(custom_buffer_t *buffer, void *to, size_t size)
{
    struct iovec piece = {.iov_base = to, .iov_len = size};
    uint32_t pieces = 1;
    opal_convertor_pack(buffer->convertor, &piece, &pieces, &size);
    return size;
}

void custom_buffer_write_long(custom_buffer_t *buffer, size_t offset, const void *from, size_t size)
{
    if (offset >= buffer->length || 0 == size) {
        return;
    }
    size = custom_min(size, buffer->length - offset);
    if (NULL != buffer->convertor) {
        struct iovec piece = {.iov_base = (void *) from, .iov_len = size};
        uint32_t pieces = 1;
        opal_convertor_unpack(buffer->convertor, &piece, &pieces, &size);
    } else if (size >= CUSTOM_COURIER_MIN) {
        custom_courier_read(buffer->bytes + offset, from, size);
    } else {
        memcpy(buffer->bytes + offset, from, size);
    }
}
