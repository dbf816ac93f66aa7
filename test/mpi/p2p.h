/* What the point-to-point tests share. */
#pragma once

#include "test/mpi/check.h"

#define COUNT_OF(array) ((int) (sizeof(array) / sizeof *(array)))

enum { GUARD = 0xa5 };

/* Byte `index` of the message named by `stamp`. It is never the same a few KiB further on. */
static inline unsigned char pattern_at(int stamp, size_t index)
{
    return (unsigned char) ((size_t) stamp * 31 + index + index / 251 * 7);
}

static inline unsigned char *new_pattern(int stamp, size_t length)
{
    unsigned char *bytes = malloc(length + 1);
    CHECK(NULL != bytes);
    for (size_t i = 0; i < length; i++) {
        bytes[i] = pattern_at(stamp, i);
    }
    return bytes;
}

static inline bool has_pattern(const unsigned char *bytes, int stamp, size_t length)
{
    size_t wrong = 0;
    for (size_t i = 0; i < length; i++) {
        wrong += bytes[i] != pattern_at(stamp, i);
    }
    return 0 == wrong;
}

static inline unsigned char *new_guarded(size_t length)
{
    unsigned char *bytes = malloc(length + 1);
    CHECK(NULL != bytes);
    return memset(bytes, GUARD, length + 1);
}

static inline bool is_untouched(const unsigned char *bytes, size_t length)
{
    return 0 == length || (GUARD == bytes[0] && 0 == memcmp(bytes, bytes + 1, length - 1));
}

static inline int bytes_in(const MPI_Status *status)
{
    int count = -1;
    MPI_Get_count(status, MPI_BYTE, &count);
    return count;
}

static inline int class_of(int error)
{
    int class = -1;
    MPI_Error_class(error, &class);
    return class;
}

static inline int finalize_having_used_our_pml(void)
{
    CHECK(counter("pml_custom_messages_sent") + counter("pml_custom_messages_received") > 0);
    return MPI_Finalize();
}
