#include "lib/process/glibc.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio_ext.h>
#include <sys/prctl.h>

#include "lib/base/streams.h"

static glibc_layout_t layout;
static bool is_known;

/* It is 0 if the kernel does not say. This is asked before the program can fork: from glibc 2.43
 * on, the first thread of a fork has another such word than all others. */
static ptrdiff_t exit_word_offset;

__attribute__((constructor)) static void find_exit_word(void)
{
    char *exit_word = NULL;

    if (0 == exit_word_offset && 0 == prctl(PR_GET_TID_ADDRESS, &exit_word) && NULL != exit_word) {
        exit_word_offset = exit_word - (char *) pthread_self();
    }
}

/* Debuggers get the field's offset from a symbol, which glibc exports from 2.34 on. Before that,
 * the id is always the word that the kernel zeroes. */
static bool find_tid(void)
{
    enum { OFFSET = 2 }; /* after the size in bits and the number of elements */
    const uint32_t *description = dlsym(RTLD_DEFAULT, "_thread_db_pthread_tid");

    find_exit_word(); /* another constructor may have come first */
    if (NULL == description && 0 == exit_word_offset) {
        return false;
    }
    layout.exit_word_offset = 0 == exit_word_offset ? description[OFFSET] : exit_word_offset;
    layout.tid_offset = NULL == description ? layout.exit_word_offset : description[OFFSET];
    return true;
}

static void find_rseq(void)
{
    enum { LEAST_SIZE = 32 }; /* The symbol counts only the fields that are in use. */
    const ptrdiff_t *offset = dlsym(RTLD_DEFAULT, "__rseq_offset");
    const unsigned *size = dlsym(RTLD_DEFAULT, "__rseq_size");

    if (NULL != offset && NULL != size && 0 != *size) {
        layout.rseq_offset = *offset;
        layout.rseq_size = *size < LEAST_SIZE ? LEAST_SIZE : *size;
    }
}

static void find_loader_state(void)
{
    const ElfW(Sym) *symbol = NULL;
    Dl_info object;

    layout.loader_state = dlsym(RTLD_DEFAULT, "_rtld_global");
    if (0 != dladdr1(layout.loader_state, &object, (void **) &symbol, RTLD_DL_SYMENT) &&
        NULL != symbol) {
        layout.loader_state_size = symbol->st_size;
    }
}

typedef struct {
    uintptr_t start, end;
} span_t;

static int find_libc_data(struct dl_phdr_info *object, size_t size, void *data)
{
    bool is_libc = false;

    (void) size;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        const uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        if (PT_LOAD == segment->p_type) {
            is_libc |= (uintptr_t) lock_stream_list - start < segment->p_memsz;
            if (is_libc && 0 != (segment->p_flags & PF_W)) {
                *(span_t *) data = (span_t){start, start + segment->p_memsz};
            }
        }
    }
    return is_libc;
}

static bool counts_our_locking(const volatile glibc_stream_lock_t *lock)
{
    const int count = lock->count;

    lock_stream_list();
    const bool has_counted = count + 1 == lock->count;
    unlock_stream_list();
    return has_counted && count == lock->count;
}

/* It has no symbol, so it is known by how it changes. */
__attribute__((no_sanitize_address)) static void find_stream_list_lock(void)
{
    enum { STEP = _Alignof(glibc_stream_lock_t) };
    const pthread_t self = pthread_self();
    span_t data = {0};

    (void) dl_iterate_phdr(find_libc_data, &data);
    lock_stream_list();
    for (uintptr_t at = (data.start + STEP - 1) / STEP * STEP;
         NULL == layout.stream_list_lock && at + sizeof(glibc_stream_lock_t) <= data.end;
         at += STEP) {
        glibc_stream_lock_t *lock = (glibc_stream_lock_t *) at;
        if (self == lock->owner && 0 != lock->word && counts_our_locking(lock)) {
            layout.stream_list_lock = lock;
        }
    }
    unlock_stream_list();
}

static void look_up(void)
{
    is_known = find_tid();
    find_rseq();
    find_loader_state();
    find_stream_list_lock();
    (void) dlerror();
}

const glibc_layout_t *glibc_layout(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    (void) pthread_once(&once, look_up);
    return is_known ? &layout : NULL;
}

void glibc_flush_output(void)
{
    lock_stream_list();
    for (FILE *stream = first_stream(); NULL != stream; stream = next_stream(stream)) {
        if (__fpending(stream) > 0) {
            (void) fflush(stream);
        }
    }
    unlock_stream_list();
}
