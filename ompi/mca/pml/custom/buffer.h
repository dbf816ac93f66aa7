/* A user's buffer as a sequence of packed bytes, read or written once from start to end. */
#pragma once

#include "ompi/mca/pml/custom/state.h"

#include "ompi/mca/common/reprise/packer.h"
#include "ompi/mca/pml/custom/core/adaptive_copy.h"

typedef struct {
    char *bytes; /* where the data lies, if there is no packer */
    size_t length;
    reprise_packer_t *packer; /* only for scattered layouts */
} custom_buffer_t;

typedef enum { CUSTOM_FOR_SEND, CUSTOM_FOR_RECEIVE } custom_direction_t;

void custom_buffers_init(void);

/* The slow halves of the inline functions below. */
void custom_buffer_examine(custom_buffer_t *buffer, const void *address, size_t count,
                           ompi_datatype_t *datatype, custom_direction_t direction);
void custom_buffer_write_long(custom_buffer_t *buffer, size_t offset, const void *from,
                              size_t size);

/* Sets `bytes` and `length`, and returns whether they are all there is to know. */
static inline bool custom_buffer_describe(custom_buffer_t *buffer, const void *address,
                                          size_t count, const ompi_datatype_t *datatype)
{
    const opal_datatype_t *type = &datatype->super;

    buffer->bytes = (char *) ((uintptr_t) address + (uintptr_t) type->true_lb);
    buffer->length = count * type->size;
    buffer->packer = NULL;
    return 0 != (type->flags & custom.plain_datatype_flag);
}

static inline void custom_buffer_open(custom_buffer_t *buffer, const void *address, size_t count,
                                      ompi_datatype_t *datatype, custom_direction_t direction)
{
    if (OPAL_UNLIKELY(!custom_buffer_describe(buffer, address, count, datatype))) {
        custom_buffer_examine(buffer, address, count, datatype, direction);
    }
}

static inline void custom_buffer_close(custom_buffer_t *buffer)
{
    if (OPAL_UNLIKELY(NULL != buffer->packer)) {
        reprise_packer_close(buffer->packer);
        buffer->packer = NULL;
    }
}

static inline void custom_buffer_rewind(custom_buffer_t *buffer)
{
    if (OPAL_UNLIKELY(NULL != buffer->packer)) {
        reprise_packer_rewind(buffer->packer);
    }
}

/* Copies out up to `size` bytes, of which `offset` were read before, and returns how many. It may
 * stop short rather than split an element. */
static inline size_t custom_buffer_read(custom_buffer_t *buffer, size_t offset, void *to,
                                        size_t size)
{
    if (OPAL_UNLIKELY(NULL != buffer->packer)) {
        return reprise_packer_move(buffer->packer, to, size);
    }
    custom_copy(to, buffer->bytes + offset, size);
    return size;
}

/* Copies in the bytes that follow the first `offset`, and drops those that do not fit. */
__attribute__((always_inline)) static inline void
custom_buffer_write(custom_buffer_t *buffer, size_t offset, const void *from, size_t size)
{
    if (OPAL_LIKELY(size <= CUSTOM_TINY && offset + size <= buffer->length &&
                    NULL == buffer->packer)) {
        custom_copy_tiny(buffer->bytes + offset, from, size);
    } else {
        custom_buffer_write_long(buffer, offset, from, size);
    }
}
