/* The list of all stdio streams. libc exports these functions, but declares them in no header. */
#pragma once

#include <stdio.h>

void lock_stream_list(void) __asm__("_IO_list_lock");
void unlock_stream_list(void) __asm__("_IO_list_unlock");
FILE *first_stream(void) __asm__("_IO_iter_begin");
FILE *next_stream(FILE *stream) __asm__("_IO_iter_next");
