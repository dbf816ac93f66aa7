#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* libc has pointers into the vDSO of the kernel that saved it. This makes the functions in `saved`,
 * a copy of that one, go on in `live`, which will be moved to `place`. With no `live`, they make
 * system calls. False if `saved` is not laid out as expected. */
bool image_vdso_forward(unsigned char *saved, size_t saved_size, const unsigned char *live,
                        size_t live_size, uintptr_t place);
