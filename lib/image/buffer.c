#include "lib/image/buffer.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "lib/base/sizes.h"
#include "lib/base/syscall.h"

enum { STEP = 64 << 10 };

bool image_buffer_reserve(image_buffer_t *buffer, size_t more)
{
    if (buffer->size + more <= buffer->capacity) {
        return true;
    }
    const long capacity =
        (long) reprise_round_up(reprise_max(buffer->size + more, 2 * buffer->capacity), STEP);
    const long address =
        0 == buffer->capacity
            ? RAW(SYS_mmap, 0, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1)
            : RAW(SYS_mremap, (long) buffer->bytes, (long) buffer->capacity, capacity,
                  MREMAP_MAYMOVE);
    if (address < 0) {
        return false;
    }
    buffer->bytes = (void *) address;
    buffer->capacity = (size_t) capacity;
    return 0 == RAW(SYS_madvise, address, capacity, MADV_DONTFORK);
}

bool image_buffer_add(image_buffer_t *buffer, const void *bytes, size_t size)
{
    if (0 == size) {
        return true;
    }
    if (!image_buffer_reserve(buffer, size)) {
        return false;
    }
    memcpy((char *) buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
    return true;
}

long image_buffer_read(image_buffer_t *buffer, int file)
{
    for (;;) {
        if (!image_buffer_reserve(buffer, STEP / 2)) {
            return -ENOMEM;
        }
        const long length = RAW(SYS_read, file, (long) buffer->bytes + (long) buffer->size,
                                (long) (buffer->capacity - buffer->size));
        if (length > 0) {
            buffer->size += (size_t) length;
        } else if (-EINTR != length) {
            return length;
        }
    }
}

void image_buffer_free(image_buffer_t *buffer)
{
    if (0 != buffer->capacity) {
        (void) RAW(SYS_munmap, (long) buffer->bytes, (long) buffer->capacity);
    }
    *buffer = (image_buffer_t){0};
}
