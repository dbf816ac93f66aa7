/* The way from a stub into C, which must leave the registers as the instruction would have.
 *
 * A stub steps over the 128-byte red zone, pushes the address after the original instruction, and
 * calls one of these. They tell unwinders to return to that address, so backtraces, exceptions and
 * thread cancellation pass through as if there were no stub. */
#include <cpuid.h>

#include "lib/kernel/rewrite.h"

_Static_assert(64 == sizeof(rewrite_frame_t) && 512 == REWRITE_SYSCALL_LIMIT, "used below");

/* Whether xgetbv tells which registers are in use. */
__attribute__((used, visibility("hidden"))) bool rewrite_sees_use;

/* Code that is not optimized may call memcpy, and code for AVX-512 has more registers to spoil. */
#if defined(__OPTIMIZE__) && !defined(__AVX512F__)
__attribute__((constructor(101))) static void ask_processor(void)
{
    enum { XSAVE_LEAF = 13, HAS_XGETBV_1 = 1 << 2 };
    unsigned words[4] = {0};

    (void) __get_cpuid_count(XSAVE_LEAF, 1, &words[0], &words[1], &words[2], &words[3]);
    rewrite_sees_use = 0 != (words[0] & HAS_XGETBV_1);
}
#endif

__asm__(
    ".text\n"
    ".macro begin_entry name\n"
    "    .globl \\name\n"
    "    .hidden \\name\n"
    "    .type \\name, @function\n"
    "\\name:\n"
    "    .cfi_startproc\n"
    "    .cfi_def_cfa rsp, 144\n"
    "    .cfi_offset rip, -136\n"
    "    endbr64\n"
    ".endm\n"

    ".macro end_entry name\n"
    "    .cfi_endproc\n"
    "    .size \\name, . - \\name\n"
    ".endm\n"

    ".macro enter_frame\n"
    "    push %rbp\n"
    "    .cfi_def_cfa_offset 152\n"
    "    .cfi_offset rbp, -152\n"
    "    mov %rsp, %rbp\n"
    "    .cfi_def_cfa_register rbp\n"
    ".endm\n"

    ".macro leave_frame\n"
    "    leave\n"
    "    .cfi_def_cfa rsp, 144\n"
    "    .cfi_restore rbp\n"
    ".endm\n"

    /* Leaves 0 in rcx if the handler has made the call. Like the instruction, it changes r11. */
    ".macro offer_syscall\n"
    "    cmp $512, %rax\n"
    "    jae 1f\n"
    "    lea rewrite_ignored(%rip), %rcx\n"
    "    cmpb $0, (%rcx, %rax)\n"
    "    jne 2f\n"
    "1:  enter_frame\n"
    /* vfork keeps its return address here. */
    "    push %rdi\n"
    "    .cfi_offset rdi, -160\n"
    "    and $-16, %rsp\n"
    "    sub $256, %rsp\n"
    "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
    "    movaps %xmm\\n, 16 * \\n(%rsp)\n"
    "    .endr\n"
    "    .irp word, 16(%rbp), %r9, %r8, %r10, %rdx, %rsi, %rdi, %rax\n"
    "    pushq \\word\n"
    "    .endr\n"
    "    mov %rsp, %rdi\n"
    "    call rewrite_on_syscall\n"
    "    movzbl %al, %ecx\n"
    "    xor $1, %ecx\n"
    "    .irp word, %rax, %rdi, %rsi, %rdx, %r10, %r8, %r9, %r11\n"
    "    pop \\word\n"
    "    .endr\n"
    "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
    "    movaps 16 * \\n(%rsp), %xmm\\n\n"
    "    .endr\n"
    "    leave_frame\n"
    "    .cfi_restore rdi\n"
    "2:\n"
    ".endm\n"

    /* The stub goes on to the original instruction if the call is still to be made. */
    "begin_entry rewrite_enter_syscall\n"
    "    offer_syscall\n"
    "    ret\n"
    "end_entry rewrite_enter_syscall\n"

    /* The jump has replaced the original instruction. */
    "begin_entry rewrite_enter_moved_syscall\n"
    "    offer_syscall\n"
    "    jrcxz 3f\n"
    "    syscall\n"
    "3:  ret\n"
    "end_entry rewrite_enter_moved_syscall\n"

    /* Numerical code may have anything in its flags and its widest registers, and saving all of
     * those takes 150 ns. Mostly the upper parts of the first 16 are unused, as xgetbv tells. */
    ".macro cycles_entry name, instruction, keeps_rcx\n"
    "begin_entry \\name\n"
    "    enter_frame\n"
    "    pushfq\n"
    "    .irp word, %rcx, %rsi, %rdi, %r8, %r9, %r10, %r11\n"
    "    push \\word\n"
    "    .endr\n"
    "    xor %ecx, %ecx\n"
    "    \\instruction\n"
    "    shl $32, %rdx\n"
    "    or %rdx, %rax\n"
    "    push %rcx\n"
    "    push %rax\n"
    "    sub $2688, %rsp\n"
    "    and $-64, %rsp\n"
    "    cmpb $0, rewrite_sees_use(%rip)\n"
    "    je 6f\n"
    "    mov $1, %ecx\n"
    "    xgetbv\n"
    "    test $0x44, %al\n"
    "    jnz 6f\n"
    "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
    "    movaps %xmm\\n, 16 * \\n(%rsp)\n"
    "    .endr\n"
    "    lea -80(%rbp), %rdi\n"
    "    call rewrite_on_cycles_quickly\n"
    "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
    "    movaps 16 * \\n(%rsp), %xmm\\n\n"
    "    .endr\n"
    "    test %al, %al\n"
    "    jnz 7f\n"
    "6:  lea -80(%rbp), %rdi\n"
    "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7\n"
    "    movq $0, 512 + 8 * \\n(%rsp)\n"
    "    .endr\n"
    "    mov $0xe7, %eax\n"
    "    xor %edx, %edx\n"
    "    xsave (%rsp)\n"
    "    call rewrite_on_cycles\n"
    "    mov $0xe7, %eax\n"
    "    xor %edx, %edx\n"
    "    xrstor (%rsp)\n"
    "7:  lea -80(%rbp), %rsp\n"
    "    mov (%rsp), %eax\n"
    "    mov 4(%rsp), %edx\n"
    "    .if !\\keeps_rcx\n"
    "    mov 8(%rsp), %rcx\n"
    "    mov %rcx, -16(%rbp)\n"
    "    .endif\n"
    "    add $16, %rsp\n"
    "    .irp word, %r11, %r10, %r9, %r8, %rdi, %rsi, %rcx\n"
    "    pop \\word\n"
    "    .endr\n"
    "    popfq\n"
    "    leave_frame\n"
    "    ret\n"
    "end_entry \\name\n"
    ".endm\n"
    "cycles_entry rewrite_enter_rdtsc, rdtsc, 1\n"
    "cycles_entry rewrite_enter_rdtscp, rdtscp, 0\n"

    /* libc's clone keeps all that its child needs on the child's stack. */
    ".globl rewrite_clone\n"
    ".hidden rewrite_clone\n"
    ".type rewrite_clone, @function\n"
    "rewrite_clone:\n"
    "    .cfi_startproc\n"
    "    .irp word, rbx, r12, r13\n"
    "    push %\\word\n"
    "    .cfi_adjust_cfa_offset 8\n"
    "    .cfi_rel_offset \\word, 0\n"
    "    .endr\n"
    "    mov %rsi, %r12\n"
    "    mov %rdx, %r13\n"
    "    mov 56(%rdi), %rbx\n"
    "    cmpw $0x050f, (%rbx)\n"
    "    jne 5f\n"
    "    add $2, %rbx\n"
    "5:  mov (%rdi), %rax\n"
    "    mov 16(%rdi), %rsi\n"
    "    mov 24(%rdi), %rdx\n"
    "    mov 32(%rdi), %r10\n"
    "    mov 40(%rdi), %r8\n"
    "    mov 8(%rdi), %rdi\n"
    "    syscall\n"
    "    test %rax, %rax\n"
    "    jz 4f\n"
    "    .irp word, r13, r12, rbx\n"
    "    pop %\\word\n"
    "    .cfi_adjust_cfa_offset -8\n"
    "    .cfi_restore \\word\n"
    "    .endr\n"
    "    ret\n"
    "4:  .cfi_undefined rip\n"
    "    mov %r13, %rdi\n"
    "    mov %rsp, %r13\n"
    "    and $-16, %rsp\n"
    "    call *%r12\n"
    "    mov %r13, %rsp\n"
    "    xor %eax, %eax\n"
    "    notrack jmp *%rbx\n"
    "end_entry rewrite_clone\n");
