/* Rewrites libc, and prints its path and how many system calls were found in it. */
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/kernel/rewrite.h"

enum { ANSWER = 4242 };

bool rewrite_ignored[REWRITE_SYSCALL_LIMIT] = {[SYS_rt_sigreturn] = true};

bool rewrite_on_syscall(rewrite_frame_t *frame)
{
    const bool is_answered = SYS_getppid == frame->number;
    frame->number = is_answered ? ANSWER : frame->number;
    return is_answered;
}

void rewrite_on_cycles(rewrite_cycles_t *cycles)
{
    (void) cycles;
}

bool rewrite_on_cycles_quickly(const rewrite_cycles_t *cycles)
{
    (void) cycles;
    return true;
}

static int rewrite(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void) size, (void) unused;
    if (NULL != strstr(object->dlpi_name, "/libc.so")) {
        const rewrite_outcome_t outcome = rewrite_object(object, REWRITE_SYSCALLS);
        printf("%s %u\n", object->dlpi_name, outcome.rewritten + outcome.ignored);
    }
    return 0;
}

int main(void)
{
    (void) dl_iterate_phdr(rewrite, NULL);
    return ANSWER != getppid() || ANSWER != syscall(SYS_getppid);
}
