#pragma once

/* A system call that goes round libc, so it sets no errno and lib/kernel does not see it. An error
 * is returned as a negative number. */
static inline long reprise_syscall(long number, const long arguments[6])
{
    register long fourth __asm__("r10") = arguments[3];
    register long fifth __asm__("r8") = arguments[4];
    register long sixth __asm__("r9") = arguments[5];
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(fourth),
                       "r"(fifth), "r"(sixth)
                     : "rcx", "r11", "cc", "memory");
    return number;
}

#define RAW(number, ...) reprise_syscall(number, (const long[6]){__VA_ARGS__})
