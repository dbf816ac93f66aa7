#include "lib/kernel/rewrite.h"

#include <capstone/capstone.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

#include "lib/base/sizes.h"

enum { JUMP_SIZE = 5, LONGEST_STUB = 96, STUB_AREA_SIZE = 64 << 10, PAGE = 4096 };

/* A row of the table in .eh_frame_hdr, which lists an object's functions by address. */
typedef struct {
    int32_t start, description;
} function_row_t;

typedef struct {
    uint8_t *address;
    uint8_t size;
    uint8_t displacement_at; /* where it has an address relative to itself, or 0 */
    bool is_site;
    bool is_moved;
    bool is_target; /* control may come to it from elsewhere than the instruction before */
    const uint8_t *jumps_to;
} instruction_t;

/* A short instruction that has been decoded before. Most are, and the decoder is slow. */
typedef struct {
    uint64_t bytes;
    int32_t distance; /* from its start to where it jumps */
    uint8_t size;
    bool is_site;
    bool is_direct;
} known_t;

enum { KNOWN_BITS = 12 };

typedef struct {
    rewrite_kind_t kind;
    rewrite_outcome_t outcome;
    csh decoder, detailed_decoder;
    cs_insn *decoded;
    known_t *known; /* a hash table */

    uint8_t *text;
    size_t text_size;
    /* The same bytes from the object's file, without a debugger's breakpoints. */
    const uint8_t *original;
    bool is_writable;

    const uint8_t *table_base;
    const function_row_t *functions;
    size_t function_count;

    instruction_t *instructions; /* of one function */
    size_t count, capacity;
    const uint8_t *described_end; /* unwinders know nothing of a return address beyond this */

    uint8_t *stub_area, *stub; /* the latter is where the next byte goes */
} rewriter_t;

static const uint8_t *original_of(const rewriter_t *rewriter, const uint8_t *address)
{
    return rewriter->original + (address - rewriter->text);
}

static bool fail(rewriter_t *rewriter, const char *what)
{
    rewriter->outcome.failure = what;
    return false;
}

static bool is_site(const rewriter_t *rewriter, unsigned id)
{
    return REWRITE_SYSCALLS == rewriter->kind ? X86_INS_SYSCALL == id
                                              : X86_INS_RDTSC == id || X86_INS_RDTSCP == id;
}

static known_t *place_of(const rewriter_t *rewriter, uint64_t bytes, size_t size)
{
    return &rewriter->known[(bytes + size) * 0x9e3779b97f4a7c15U >> (64 - KNOWN_BITS)];
}

/* No instruction begins with another, so the first that matches is the one. */
static const known_t *recall(const rewriter_t *rewriter, const uint8_t *code, size_t available)
{
    uint64_t bytes = 0;

    for (size_t size = 1; size <= reprise_min(available, sizeof bytes); size++) {
        bytes |= (uint64_t) code[size - 1] << 8 * (size - 1);
        const known_t *known = place_of(rewriter, bytes, size);
        if (size == known->size && bytes == known->bytes) {
            return known;
        }
    }
    return NULL;
}

/* Its size is 0 if the decoder does not know it. */
static known_t outline(const rewriter_t *rewriter, const uint8_t *address, size_t available)
{
    const uint8_t *code = original_of(rewriter, address);
    const known_t *recalled = recall(rewriter, code, available);
    cs_insn *decoded = rewriter->decoded;

    if (NULL != recalled) {
        return *recalled;
    }
    if (!cs_disasm_iter(rewriter->decoder, &code, &available, &(uint64_t){(uintptr_t) address},
                        decoded)) {
        return (known_t){0};
    }
    /* Only a direct jump or call has a bare number for its operand, apart from a push. */
    known_t known = {.distance = (int32_t) (strtoul(decoded->op_str, NULL, 0) - decoded->address),
                     .size = (uint8_t) decoded->size,
                     .is_site = is_site(rewriter, decoded->id),
                     .is_direct = '0' == decoded->op_str[0] && X86_INS_PUSH != decoded->id};
    if (known.size <= sizeof known.bytes) {
        memcpy(&known.bytes, decoded->bytes, known.size);
        *place_of(rewriter, known.bytes, known.size) = known;
    }
    return known;
}

/* Operands take most of the decoder's time, so they are decoded only for a site's neighbours. */
static bool is_movable(const rewriter_t *rewriter, instruction_t *instruction)
{
    cs_insn *decoded = NULL;

    if (1 != cs_disasm(rewriter->detailed_decoder, original_of(rewriter, instruction->address),
                       instruction->size, 0, 1, &decoded)) {
        return false;
    }
    const cs_x86 *x86 = &decoded->detail->x86;
    /* Padding and endbr64 come before places that are jumped to through a table. */
    bool is_one =
        !instruction->is_site && X86_INS_NOP != decoded->id && X86_INS_ENDBR64 != decoded->id;

    for (int i = 0; i < decoded->detail->groups_count; i++) {
        const int group = decoded->detail->groups[i];
        is_one &= CS_GRP_JUMP != group && CS_GRP_CALL != group && CS_GRP_RET != group &&
                  CS_GRP_INT != group && CS_GRP_BRANCH_RELATIVE != group;
    }
    for (int i = 0; i < x86->op_count; i++) {
        if (X86_OP_MEM == x86->operands[i].type && X86_REG_RIP == x86->operands[i].mem.base) {
            instruction->displacement_at = x86->encoding.disp_offset;
            is_one &= 0 != instruction->displacement_at &&
                      labs(x86->operands[i].mem.disp) < INT32_MAX / 4;
        }
    }
    cs_free(decoded, 1);
    return is_one;
}

static int compare_addresses(const void *address, const void *instruction)
{
    const uint8_t *other = ((const instruction_t *) instruction)->address;
    return ((const uint8_t *) address > other) - ((const uint8_t *) address < other);
}

/* Returns false if the decoder met an instruction that it does not know. */
static bool decode(rewriter_t *rewriter, const uint8_t *start, size_t size)
{
    rewriter->count = 0;
    for (known_t next; 0 != (next = outline(rewriter, start, size)).size;
         start += next.size, size -= next.size) {
        if (rewriter->count == rewriter->capacity) {
            const size_t capacity = 2 * rewriter->capacity + 1024;
            instruction_t *grown = reallocarray(rewriter->instructions, capacity, sizeof *grown);
            if (NULL == grown) {
                return fail(rewriter, "allocate memory");
            }
            rewriter->instructions = grown;
            rewriter->capacity = capacity;
        }
        rewriter->instructions[rewriter->count++] =
            (instruction_t){.address = (uint8_t *) start,
                            .size = next.size,
                            .is_site = next.is_site,
                            .jumps_to = next.is_direct ? start + next.distance : NULL};
    }
    for (size_t i = 0; i < rewriter->count; i++) {
        instruction_t *target =
            NULL == rewriter->instructions[i].jumps_to
                ? NULL
                : bsearch(rewriter->instructions[i].jumps_to, rewriter->instructions,
                          rewriter->count, sizeof *target, compare_addresses);
        if (NULL != target) {
            target->is_target = true;
        }
    }
    return 0 == size;
}

/* Stubs must be within a 32-bit jump of the code. */
static bool map_stub_area(rewriter_t *rewriter)
{
    const intptr_t step = 16 << 20;
    const intptr_t text = (intptr_t) rewriter->text;
    for (intptr_t distance = step; distance < 64 * step; distance += step) {
        const intptr_t hint = (text > 64 * step ? text - distance : text + distance) & -PAGE;
        void *area = mmap((void *) hint, STUB_AREA_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (MAP_FAILED == area) {
            break;
        }
        if (labs((intptr_t) area - text) + (long) rewriter->text_size < INT32_MAX - step) {
            rewriter->stub_area = rewriter->stub = area;
            return true;
        }
        (void) munmap(area, STUB_AREA_SIZE);
    }
    return fail(rewriter, "map executable memory near it");
}

static void seal_stub_area(const rewriter_t *rewriter)
{
    if (NULL != rewriter->stub_area) {
        (void) mprotect(rewriter->stub_area, STUB_AREA_SIZE, PROT_READ | PROT_EXEC);
    }
}

static int protect_text(const rewriter_t *rewriter, int access)
{
    const uintptr_t start = (uintptr_t) rewriter->text & -(uintptr_t) PAGE;
    return mprotect((void *) start, (uintptr_t) rewriter->text + rewriter->text_size - start,
                    PROT_READ | PROT_EXEC | access);
}

static bool prepare_to_write(rewriter_t *rewriter)
{
    if (!rewriter->is_writable && 0 != protect_text(rewriter, PROT_WRITE)) {
        return fail(rewriter, "make its code writable");
    }
    rewriter->is_writable = true;
    if (NULL != rewriter->stub_area &&
        rewriter->stub + LONGEST_STUB <= rewriter->stub_area + STUB_AREA_SIZE) {
        return true;
    }
    seal_stub_area(rewriter);
    return map_stub_area(rewriter);
}

static void emit(rewriter_t *rewriter, const void *bytes, size_t size)
{
    rewriter->stub = mempcpy(rewriter->stub, bytes, size);
}

/* Copies the instructions that lie between the two addresses. */
static void emit_moved(rewriter_t *rewriter, const uint8_t *start, const uint8_t *end)
{
    for (const instruction_t *moved = rewriter->instructions;
         moved < rewriter->instructions + rewriter->count; moved++) {
        uint8_t *copy = rewriter->stub;
        int32_t displacement = 0;
        if (moved->address < start || moved->address >= end) {
            continue;
        }
        emit(rewriter, moved->address, moved->size);
        if (0 != moved->displacement_at) {
            memcpy(&displacement, copy + moved->displacement_at, sizeof displacement);
            displacement += (int32_t) (moved->address - copy);
            memcpy(copy + moved->displacement_at, &displacement, sizeof displacement);
        }
    }
}

/* An instruction that ends in the distance to `target`. */
static void emit_relative(rewriter_t *rewriter, const char *opcode, const void *target)
{
    emit(rewriter, opcode, strlen(opcode));
    const int32_t distance = (int32_t) ((const uint8_t *) target - (rewriter->stub + 4));
    emit(rewriter, &distance, sizeof distance);
}

static void (*entry_for(const rewriter_t *rewriter, const instruction_t *site, bool stays))(void)
{
    if (REWRITE_CYCLES == rewriter->kind) {
        return 2 == site->size ? rewrite_enter_rdtsc : rewrite_enter_rdtscp;
    }
    return stays ? rewrite_enter_syscall : rewrite_enter_moved_syscall;
}

/* Puts a jump to a new stub over the bytes from `start` to `end`, which end at or hold the site. */
static void divert(rewriter_t *rewriter, const instruction_t *site, uint8_t *start, uint8_t *end)
{
    const uint8_t *after = site->address + site->size;
    const bool stays = end == site->address;
    const bool is_syscall = REWRITE_SYSCALLS == rewriter->kind;
    void (*entry)(void) = entry_for(rewriter, site, stays);
    const uint8_t *entry_slot = rewriter->stub;

    emit(rewriter, (const void *) &entry, sizeof entry);
    const uint8_t *stub = rewriter->stub;
    emit_moved(rewriter, start, site->address);
    emit(rewriter, "\x48\x8d\x64\x24\x80", 5); /* lea -128(%rsp), %rsp */
    /* lea after(%rip) and push, by a register that the site changes anyway: rcx or rax */
    emit_relative(rewriter, is_syscall ? "\x48\x8d\x0d" : "\x48\x8d\x05",
                  after < rewriter->described_end ? after : rewriter->described_end);
    emit(rewriter, is_syscall ? "\x51" : "\x50", 1);
    emit_relative(rewriter, "\xff\x15", entry_slot);       /* call *entry_slot(%rip) */
    emit(rewriter, "\x48\x8d\xa4\x24\x88\x00\x00\x00", 8); /* lea 136(%rsp), %rsp */
    if (stays) {
        emit(rewriter, "\xe3\x05", 2); /* jrcxz over the next jump */
        emit_relative(rewriter, "\xe9", site->address);
        emit_relative(rewriter, "\xe9", after);
    } else {
        emit_moved(rewriter, after, end);
        emit_relative(rewriter, "\xe9", end);
    }

    /* One store, since another thread may be running this code. */
    typedef uint64_t word_t __attribute__((aligned(1), may_alias));
    volatile word_t *word = (volatile word_t *) start;
    const uint64_t distance = (uint32_t) (stub - (start + JUMP_SIZE));
    *word = (*word & UINT64_MAX << (8 * JUMP_SIZE)) | distance << 8 | 0xe9;
    VALGRIND_DISCARD_TRANSLATIONS(start, end - start);
}

static bool can_move(const rewriter_t *rewriter, instruction_t *instruction)
{
    return !instruction->is_moved && is_movable(rewriter, instruction) &&
           0 == memcmp(instruction->address, original_of(rewriter, instruction->address),
                       instruction->size);
}

/* Whether the instruction before the site names a call that no handler wants. */
static bool is_ignored(const rewriter_t *rewriter, const instruction_t *site)
{
    uint32_t number = 0;
    if (REWRITE_SYSCALLS != rewriter->kind || site == rewriter->instructions || site->is_target) {
        return false;
    }
    /* The description of a handler's return starts a byte early, so it decodes as nonsense. */
    static const char load_sigreturn[7] = {0x48, (char) 0xc7, (char) 0xc0, SYS_rt_sigreturn};
    if (site->address - rewriter->text >= 7 &&
        0 == memcmp(original_of(rewriter, site->address) - 7, load_sigreturn, 7)) {
        return true;
    }
    const instruction_t *before = site - 1;
    const uint8_t *bytes = original_of(rewriter, before->address);
    const bool loads_rax = (5 == before->size && 0xb8 == bytes[0]) ||
                           (7 == before->size && 0 == memcmp(bytes, "\x48\xc7\xc0", 3));
    if (loads_rax) {
        memcpy(&number, bytes + before->size - sizeof number, sizeof number);
    }
    return loads_rax && number < REWRITE_SYSCALL_LIMIT && rewrite_ignored[number];
}

/* Only the first instruction under the jump may be a target. A system call stays in place if it
 * can, since libc tells by the address whether a thread is blocked in it. */
static void rewrite_site(rewriter_t *rewriter, instruction_t *site)
{
    const instruction_t *limit = rewriter->instructions + rewriter->count;
    instruction_t *first = site;
    instruction_t *next = site + 1;
    uint8_t *end = site->address;

    while (end - first->address < JUMP_SIZE && first > rewriter->instructions &&
           !first->is_target && can_move(rewriter, first - 1)) {
        first--;
    }
    if (REWRITE_SYSCALLS != rewriter->kind || end - first->address < JUMP_SIZE) {
        end += site->size;
        while (end - first->address < JUMP_SIZE && next < limit && !next->is_target &&
               can_move(rewriter, next)) {
            end += next->size;
            next++->is_moved = true;
        }
    }
    if (end - first->address < JUMP_SIZE) {
        rewriter->outcome.missed++;
    } else if (prepare_to_write(rewriter)) {
        divert(rewriter, site, first->address, end);
        rewriter->outcome.rewritten++;
    }
}

/* Rewrites the function around `address`, and returns where to look on from. */
static const uint8_t *rewrite_function(rewriter_t *rewriter, const uint8_t *address)
{
    size_t low = 0;
    for (size_t high = rewriter->function_count; high - low > 1;) {
        const size_t middle = (low + high) / 2;
        *(rewriter->table_base + rewriter->functions[middle].start <= address ? &low : &high) =
            middle;
    }
    const function_row_t *row = &rewriter->functions[low];
    const uint8_t *start = rewriter->table_base + row->start;
    uint32_t size = 0;
    /* A description has its length, a link, the start and then the size, in four bytes each. */
    memcpy(&size, rewriter->table_base + row->description + 12, sizeof size);

    rewriter->described_end = start + size;
    /* libc ends the description of clone just before the call, which two threads return from. */
    if (REWRITE_SYSCALLS == rewriter->kind && address == start + size) {
        size += 2;
    }
    if (start < rewriter->text || address < start || address >= start + size ||
        start + size > rewriter->text + rewriter->text_size) {
        return address + 1;
    }
    /* After an unknown instruction there may be a jump to any of those before it. */
    if (!decode(rewriter, start, size) && REWRITE_CYCLES == rewriter->kind) {
        rewriter->outcome.missed++;
        return start + size;
    }
    for (size_t i = 0; i < rewriter->count && NULL == rewriter->outcome.failure; i++) {
        instruction_t *instruction = &rewriter->instructions[i];
        if (instruction->is_site && is_ignored(rewriter, instruction)) {
            rewriter->outcome.ignored++;
        } else if (instruction->is_site) {
            rewrite_site(rewriter, instruction);
        }
    }
    return start + size;
}

/* Any two bytes turn up by chance in a large program. A true reading of the counter is followed by
 * a shift that joins its halves, which spares decoding thousands of functions. */
static bool looks_like_cycles(const uint8_t *bytes, size_t available)
{
    const size_t reach = reprise_min(available, 40);
    for (size_t i = 2; i + 4 <= reach; i++) {
        if (0x48 == (bytes[i] & 0xfe) && 0xc1 == bytes[i + 1] && 0xe0 == (bytes[i + 2] & 0xf8) &&
            32 == bytes[i + 3]) {
            return true;
        }
    }
    return false;
}

static bool may_be_site(const rewriter_t *rewriter, const uint8_t *bytes, size_t available)
{
    if (available < 3) {
        return false;
    }
    if (REWRITE_SYSCALLS == rewriter->kind) {
        return 0x05 == bytes[1];
    }
    return (0x31 == bytes[1] || (0x01 == bytes[1] && 0xf9 == bytes[2])) &&
           looks_like_cycles(bytes, available);
}

/* Looks at 16 places at once, since a program may have 100 MiB of code. */
static size_t skip_plain_code(const rewriter_t *rewriter, size_t at)
{
    typedef uint8_t bytes_t __attribute__((vector_size(16), aligned(1)));
    typedef uint64_t words_t __attribute__((vector_size(16)));
    const uint8_t one = REWRITE_SYSCALLS == rewriter->kind ? 0x05 : 0x31;
    const uint8_t other = REWRITE_SYSCALLS == rewriter->kind ? 0x05 : 0x01;

    for (; at + sizeof(bytes_t) < rewriter->text_size; at += sizeof(bytes_t)) {
        const bytes_t first = *(const bytes_t *) (rewriter->original + at);
        const bytes_t second = *(const bytes_t *) (rewriter->original + at + 1);
        const words_t hits = (words_t) ((0x0f == first) & ((one == second) | (other == second)));
        if (0 != (hits[0] | hits[1])) {
            return at +
                   (0 != hits[0] ? __builtin_ctzll(hits[0]) : 64 + __builtin_ctzll(hits[1])) / 8;
        }
    }
    return at;
}

static void rewrite_text(rewriter_t *rewriter)
{
    size_t at = 0;
    while ((at = skip_plain_code(rewriter, at)) < rewriter->text_size &&
           NULL == rewriter->outcome.failure) {
        const uint8_t *bytes = rewriter->original + at;
        at = 0x0f == *bytes && may_be_site(rewriter, bytes, rewriter->text_size - at)
                 ? (size_t) (rewrite_function(rewriter, rewriter->text + at) - rewriter->text)
                 : at + 1;
    }
}

static void rewrite_segment(rewriter_t *rewriter, const struct dl_phdr_info *object,
                            const ElfW(Phdr) * segment)
{
    const char *path = '\0' == object->dlpi_name[0] ? "/proc/self/exe" : object->dlpi_name;
    const size_t size = segment->p_offset + segment->p_filesz;
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    uint8_t *file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);

    (void) close(fd);
    if (MAP_FAILED == file) {
        (void) fail(rewriter, "read its file");
        return;
    }
    rewriter->text = (uint8_t *) (object->dlpi_addr + segment->p_vaddr);
    rewriter->text_size = segment->p_filesz;
    rewriter->original = file + segment->p_offset;
    rewriter->is_writable = false;
    rewrite_text(rewriter);

    const int cause = errno;
    if (rewriter->is_writable) {
        (void) protect_text(rewriter, 0);
    }
    (void) munmap(file, size);
    errno = cause;
}

static bool find_functions(rewriter_t *rewriter, const struct dl_phdr_info *object)
{
    /* Version 1, with the encodings that every linker uses. */
    static const uint8_t head[] = {1, 0x1b, 0x03, 0x3b};
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const uint8_t *table = (const uint8_t *) (object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
        if (PT_GNU_EH_FRAME == object->dlpi_phdr[i].p_type &&
            0 == memcmp(table, head, sizeof head)) {
            rewriter->table_base = table;
            rewriter->function_count = *(const uint32_t *) (const void *) (table + 8);
            rewriter->functions = (const function_row_t *) (const void *) (table + 12);
        }
    }
    errno = ENOEXEC;
    return rewriter->function_count > 0 || fail(rewriter, "find its table of functions");
}

rewrite_outcome_t rewrite_object(const struct dl_phdr_info *object, rewrite_kind_t kind)
{
    rewriter_t rewriter = {.kind = kind};

    if (!find_functions(&rewriter, object)) {
        return rewriter.outcome;
    }
    if (CS_ERR_OK != cs_open(CS_ARCH_X86, CS_MODE_64, &rewriter.decoder) ||
        CS_ERR_OK != cs_open(CS_ARCH_X86, CS_MODE_64, &rewriter.detailed_decoder) ||
        CS_ERR_OK != cs_option(rewriter.detailed_decoder, CS_OPT_DETAIL, CS_OPT_ON) ||
        NULL == (rewriter.decoded = cs_malloc(rewriter.decoder)) ||
        NULL == (rewriter.known = calloc(1 << KNOWN_BITS, sizeof *rewriter.known))) {
        return (rewrite_outcome_t){.failure = "start Capstone"};
    }
    for (int i = 0; i < object->dlpi_phnum && NULL == rewriter.outcome.failure; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (PT_LOAD == segment->p_type && 0 != (segment->p_flags & PF_X)) {
            rewrite_segment(&rewriter, object, segment);
        }
    }
    const int cause = errno;
    seal_stub_area(&rewriter);
    free(rewriter.instructions);
    free(rewriter.known);
    cs_free(rewriter.decoded, 1);
    (void) cs_close(&rewriter.decoder);
    (void) cs_close(&rewriter.detailed_decoder);
    errno = cause;
    return rewriter.outcome;
}
