/* The runtime's heap. It lies in a range of addresses of its own, so a pointer tells which heap it
 * is from. Blocks come in sizes a quarter apart, and a freed one waits for the next of its size. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/base/sizes.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/state.h"

static const uintptr_t START = 0x400000000000;
static const uintptr_t SPAN = (uintptr_t) 1 << 43;

enum {
    CLASSES = 4 * 64,
    GROWTH = 4 << 20,
    /* A freed block this large gives its pages back, once as much as MOST_IDLE is lying idle. */
    LARGE = 256 << 10,
    MOST_IDLE = 128 << 20,
    /* The classes from 64 to 1,024 bytes. */
    FIRST_CACHED = 16,
    CACHED_CLASSES = 17,
};

/* It comes just before the bytes that the caller gets. */
typedef struct {
    uint32_t class;
    uint32_t padding; /* between the start of the block and this header */
    uint64_t unused;  /* makes it as large as malloc's alignment */
} header_t;

typedef struct free_block {
    struct free_block *next;
    size_t resident;
} free_block_t;

static struct {
    pthread_mutex_t lock;
    uintptr_t next, mapped;
    size_t idle;
    free_block_t *free_blocks[CLASSES];
} side = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* A collective takes a small block and gives it back, which would cost four atomic instructions. So
 * the main thread keeps one of each size. Others would lose theirs as they end. */
static __thread free_block_t *cache[CACHED_CLASSES] __attribute__((tls_model("initial-exec")));

static free_block_t **cache_for(unsigned class)
{
    return thread.is_main && class - FIRST_CACHED < CACHED_CLASSES ? &cache[class - FIRST_CACHED]
                                                                   : NULL;
}

static size_t size_of(unsigned class)
{
    return (size_t) (4 + class % 4) << (class / 4);
}

static unsigned class_of(size_t size)
{
    const size_t last = (size < 64 ? 64 : size) - 1;
    const unsigned shift = 61 - (unsigned) __builtin_clzl(last);
    return 4 * shift + (unsigned) (last >> shift) - 3;
}

/* Some kernels for small aarch64 machines have 39 or 42 bits. stdio would allocate. */
static void require_wide_addresses(void)
{
    static const char text[] =
        "reprise: logging needs a kernel with virtual addresses of at least 47 bits, and this one "
        "has fewer. Use another kernel, or `reprise run`.\n";

    if ((uintptr_t) __builtin_frame_address(0) < START / 2 && START == side.mapped) {
        (void) RAW(SYS_write, STDERR_FILENO, (long) text, sizeof text - 1);
        (void) RAW(SYS_exit_group, 1);
    }
}

static void *carve(size_t size)
{
    if (0 == side.next) {
        side.next = side.mapped = START;
    }
    if (size > side.mapped - side.next) {
        const size_t growth = reprise_round_up(size, GROWTH);
        if (growth > START + SPAN - side.mapped) {
            return NULL;
        }
        const long address = RAW(SYS_mmap, (long) side.mapped, (long) growth,
                                 PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
        if (address != (long) side.mapped) {
            (void) RAW(SYS_munmap, address, (long) growth);
            require_wide_addresses();
            return NULL;
        }
        side.mapped += growth;
    }
    side.next += size;
    return (void *) (side.next - size);
}

static void lock(void)
{
    (void) pthread_mutex_lock(&side.lock);
}

static void unlock(void)
{
    (void) pthread_mutex_unlock(&side.lock);
}

static free_block_t *take(unsigned class)
{
    free_block_t **cached = cache_for(class);
    free_block_t *block = NULL == cached ? NULL : *cached;

    if (NULL != block) {
        *cached = NULL;
        return block;
    }
    lock();
    block = side.free_blocks[class];
    if (NULL != block) {
        side.free_blocks[class] = block->next;
        side.idle -= block->resident;
    } else {
        block = carve(size_of(class));
    }
    unlock();
    return block;
}

void *side_heap_allocate(size_t size, size_t alignment)
{
    alignment = alignment < sizeof(header_t) ? sizeof(header_t) : alignment;
    if (size > SPAN || alignment > UINT32_MAX) {
        errno = ENOMEM;
        return NULL;
    }
    const unsigned class = class_of(size + alignment);
    const free_block_t *block = take(class);

    if (NULL == block) {
        errno = ENOMEM;
        return NULL;
    }
    header_t *header =
        (header_t *) reprise_round_up((uintptr_t) block + sizeof *header, alignment) - 1;
    *header = (header_t){class, (uint32_t) ((uintptr_t) header - (uintptr_t) block), 0};
    return header + 1;
}

size_t side_heap_size(const void *block)
{
    const header_t *header = (const header_t *) block - 1;
    return size_of(header->class) - header->padding - sizeof *header;
}

__attribute__((noinline)) void side_heap_free(void *block)
{
    const header_t header = ((const header_t *) block)[-1];
    const uintptr_t start = (uintptr_t) block - sizeof header - header.padding;
    const size_t size = size_of(header.class);
    size_t resident = size >= LARGE ? size : 0;
    free_block_t **cached = cache_for(header.class);

    if (NULL != cached && NULL == *cached) {
        *cached = (free_block_t *) start;
        return;
    }
    lock();
    if (side.idle + resident > MOST_IDLE && resident > 0) {
        const uintptr_t first = reprise_round_up(start, getpagesize());
        (void) RAW(SYS_madvise, (long) first, (long) (start + size - first) & -getpagesize(),
                   MADV_DONTNEED);
        resident = 0;
    }
    *(free_block_t *) start = (free_block_t){side.free_blocks[header.class], resident};
    side.free_blocks[header.class] = (free_block_t *) start;
    side.idle += resident;
    unlock();
}

bool side_heap_holds(const void *block)
{
    return (uintptr_t) block - START < SPAN && (uintptr_t) block < side.mapped;
}

void side_heap_start(void)
{
    (void) pthread_atfork(lock, unlock, unlock);
}
