/* Each of these fills in the error and returns false. */
#pragma once

#include "lib/image/image.h"

bool image_refuse(image_error_t *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* `what` is a phrase such as "fails its checksum". */
bool image_damaged(image_error_t *error, const char *directory, const char *name, const char *what);

/* `result` is that of a system call, which is a negated errno. */
bool image_cannot_read(image_error_t *error, const char *directory, const char *name, long result);
bool image_cannot_write(image_error_t *error, const char *directory, const char *name, long result);

bool image_out_of_memory(image_error_t *error);
