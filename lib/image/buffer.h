/* Growing arrays, in place of malloc. Each is a mapping marked MADV_DONTFORK, which keeps it out of
 * the image, and keeps the kernel from joining it to a mapping of the program's. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* All zero is an empty one. One with bytes and no capacity is a view of another. */
typedef struct {
    void *bytes;
    size_t size, capacity;
} image_buffer_t;

/* These return false if there is no memory. They may move the bytes. New ones are zero. */
bool image_buffer_reserve(image_buffer_t *buffer, size_t more);
bool image_buffer_add(image_buffer_t *buffer, const void *bytes, size_t size);

/* Adds the rest of a file, with a zero after it that the size leaves out. Returns 0 or a negated
 * errno. */
long image_buffer_read(image_buffer_t *buffer, int file);

void image_buffer_free(image_buffer_t *buffer);
