/* Finds what glibc keeps in private structures, by asking it or the kernel and never by a fixed
 * offset. */
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <sys/types.h>

/* A recursive lock of stdio's. */
typedef struct {
    int word, count;
    pthread_t owner;
} glibc_stream_lock_t;

typedef struct {
    /* These two are from a thread's pthread_t. The kernel zeroes the second when it ends. */
    ptrdiff_t tid_offset, exit_word_offset;
    ptrdiff_t rseq_offset; /* This is from its thread pointer. */
    unsigned rseq_size;    /* It is 0 if glibc registers no restartable sequences. */
    void *loader_state;    /* It holds the loader's locks. */
    size_t loader_state_size;
    glibc_stream_lock_t *stream_list_lock; /* It is NULL if it has not been found. */
} glibc_layout_t;

/* The first call takes locks of the loader and of stdio, and later ones take none. NULL if neither
 * glibc nor the kernel says where a thread's id is. */
const glibc_layout_t *glibc_layout(void);

/* As fflush(NULL), which would also wait for each stream that a thread is blocked in reading. */
void glibc_flush_output(void);
