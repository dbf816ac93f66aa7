#include "test/unit/rewrite_machine.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <sys/auxv.h>

typedef struct {
    uint64_t general[32];
    uint64_t vectors[32][2];
} registers_t;

/* Each loads the registers, runs its instruction, and stores them. */
typedef void subject_t(registers_t *registers);
subject_t subject_call, subject_target, subject_reading;

#define MACROS                                                                                     \
    ".text\n"                                                                                      \
    ".macro label name\n"                                                                          \
    "    .globl \\name\n"                                                                          \
    "    .hidden \\name\n"                                                                         \
    "\\name:\n"                                                                                    \
    ".endm\n"

#if defined(__x86_64__)

enum { NUMBER = 0, RESULT = 0 };

/* Loads a register of AVX before a reading, and stores it afterwards. */
void subject_wide_reading(const uint8_t before[32], uint8_t after[32]);

__asm__(MACROS ".macro move_one to_memory, register, place\n"
               "    .if \\to_memory\n"
               "    mov %\\register, 8 * \\place(%rbx)\n"
               "    .else\n"
               "    mov 8 * \\place(%rbx), %\\register\n"
               "    .endif\n"
               ".endm\n"
               ".macro move_general to_memory\n"
               "    move_one \\to_memory, rsi, 1\n"
               "    move_one \\to_memory, rdi, 2\n"
               "    move_one \\to_memory, r8, 3\n"
               "    move_one \\to_memory, r9, 4\n"
               "    move_one \\to_memory, r10, 5\n"
               "    move_one \\to_memory, rax, 0\n"
               ".endm\n"
               ".macro begin name\n"
               "    label \\name\n"
               "    .cfi_startproc\n"
               "    push %rbx\n"
               "    .cfi_def_cfa_offset 16\n"
               "    mov %rdi, %rbx\n"
               "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
               "    movups 256 + 16 * \\n(%rbx), %xmm\\n\n"
               "    .endr\n"
               "    move_general 0\n"
               ".endm\n"
               ".macro end\n"
               "    move_general 1\n"
               "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
               "    movups %xmm\\n, 256 + 16 * \\n(%rbx)\n"
               "    .endr\n"
               "    pop %rbx\n"
               "    ret\n"
               "    .cfi_endproc\n"
               ".endm\n"
               "label subject_start\n"
               "begin subject_call; syscall; end\n"
               "begin subject_target; jmp 1f; 1: syscall; end\n"
               "begin subject_reading; rdtsc; shl $32, %rdx; or %rdx, %rax; end\n"
               "label subject_wide_reading\n"
               "    .cfi_startproc\n"
               "    vmovups (%rdi), %ymm0\n"
               "    rdtsc; shl $32, %rdx; or %rdx, %rax\n"
               "    vmovups %ymm0, (%rsi)\n"
               "    vzeroupper\n"
               "    ret\n"
               "    .cfi_endproc\n"
               "label subject_end\n");

void spoil_registers(void)
{
    __asm__ volatile("pcmpeqd %%xmm0, %%xmm0; pcmpeqd %%xmm15, %%xmm15; mov $-1, %%r9"
                     :
                     :
                     : "xmm0", "xmm15", "r9");
    if (__builtin_cpu_supports("avx")) {
        __asm__ volatile("vzeroupper");
    }
}

static void check_wide_registers(void)
{
    const uint8_t before[32] = {[0] = 1, [16] = 2, [31] = 3};
    uint8_t after[32] = {0};

    if (__builtin_cpu_supports("avx")) {
        subject_wide_reading(before, after);
        assert_memory_equal(before, after, sizeof before);
    }
}

#elif defined(__aarch64__)

enum { NUMBER = 8, RESULT = 0, HAS_SVE = 1 << 22 };

/* Stores a vector and a predicate, from before a reading and from after it. */
void subject_wide_reading(uint8_t before[512], uint8_t after[512]);

/* The flags take the place of x19, which points to the registers. */
__asm__(MACROS ".arch_extension sve\n"
               ".macro move_all move\n"
               "    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,30\n"
               "    \\move x\\n, [x19, #8 * \\n]\n"
               "    .endr\n"
               ".endm\n"
               ".macro move_vectors move\n"
               "    .irp n, 0,1,2,3,4,5,6,7,8,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
               "    \\move q\\n, [x19, #256 + 16 * \\n]\n"
               "    .endr\n"
               ".endm\n"
               ".macro begin name\n"
               "    label \\name\n"
               "    .cfi_startproc\n"
               "    hint #34\n"
               "    stp x19, x30, [sp, #-32]!\n"
               "    str d8, [sp, #16]\n"
               "    mov x19, x0\n"
               "    ldr x0, [x19, #8 * 19]\n"
               "    msr nzcv, x0\n"
               "    move_vectors ldr\n"
               "    move_all ldr\n"
               ".endm\n"
               ".macro end\n"
               "    move_all str\n"
               "    move_vectors str\n"
               "    mrs x0, nzcv\n"
               "    str x0, [x19, #8 * 19]\n"
               "    ldr d8, [sp, #16]\n"
               "    ldp x19, x30, [sp], #32\n"
               "    ret\n"
               "    .cfi_endproc\n"
               ".endm\n"
               ".balign 4\n"
               "label subject_start\n"
               "begin subject_call; svc #0; end\n"
               "begin subject_target; b 1f; nop; 1: svc #0; end\n"
               "begin subject_reading; mrs x0, cntvct_el0; end\n"
               "label subject_wide_reading\n"
               "    .cfi_startproc\n"
               "    index z31.b, #1, #3\n"
               "    ptrue p15.h, vl7\n"
               "    str z31, [x0]\n"
               "    str p15, [x0, #8, mul vl]\n"
               "    mrs x16, cntvct_el0\n"
               "    str z31, [x1]\n"
               "    str p15, [x1, #8, mul vl]\n"
               "    ret\n"
               "    .cfi_endproc\n"
               "label subject_end\n");

void spoil_registers(void)
{
    __asm__ volatile("movi v0.16b, #1; movi v8.16b, #1; movi v31.16b, #1; mov x15, #1; cmp x15, #0"
                     :
                     :
                     : "v0", "v8", "v31", "x15", "cc");
    if (0 != (getauxval(AT_HWCAP) & HAS_SVE)) {
        __asm__ volatile(".inst 0x2518e40f"); /* pfalse p15.b */
    }
}

static void check_wide_registers(void)
{
    uint8_t before[512] = {0};
    uint8_t after[512] = {0};

    if (0 != (getauxval(AT_HWCAP) & HAS_SVE)) {
        subject_wide_reading(before, after);
        assert_memory_equal(before, after, sizeof before);
    }
}

#endif

static long run(subject_t *subject, long number)
{
    enum { FLAGS = 19 };
    registers_t before;

    for (size_t i = 0; i < 32; i++) {
        before.general[i] = 0x0101010101010101U * (i + 1);
        before.vectors[i][0] = ~before.general[i];
        before.vectors[i][1] = before.general[i] * 3;
    }
    before.general[FLAGS] = 0x90000000;
    before.general[NUMBER] = (uint64_t) number;

    registers_t after = before;
    subject(&after);
    before.general[RESULT] = after.general[RESULT];
    assert_memory_equal(&before, &after, sizeof before);
    return (long) after.general[RESULT];
}

long call_among_registers(long number, bool is_target)
{
    return run(is_target ? subject_target : subject_call, number);
}

long read_among_registers(void)
{
    check_wide_registers();
    return run(subject_reading, 0);
}
