/* Rewrites a part of this program, and its libc, and checks that the code cannot tell. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/base/syscall.h"
#include "lib/kernel/machine.h"
#include "test/unit/rewrite_machine.h"

/* No kernel has the first. */
enum { ECHOED_CALL = 500, ANSWER = 4242, READING = 77 };

bool rewrite_ignored[REWRITE_SYSCALL_LIMIT] = {[SYS_rt_sigreturn] = true, [SYS_getuid] = true};

static struct {
    rewrite_frame_t echoed;
    unsigned offers[REWRITE_SYSCALL_LIMIT];
    unsigned forks;
    bool has_child_begun;
    void *child_argument;
    uintptr_t wanted_caller;
    bool has_found_caller;
    bool is_quick;
    uint64_t quick_reading;
} seen;

static rewrite_outcome_t in_libc, own_calls, own_readings;

static void note_child(void *unused)
{
    (void) unused;
    seen.has_child_begun = true;
}

static _Unwind_Reason_Code look_for_caller(struct _Unwind_Context *caller, void *frame)
{
    const bool is_placed = NULL != machine_step_frame(frame, caller);

    seen.has_found_caller |=
        is_placed && seen.wanted_caller == ((const machine_frame_t *) frame)->address;
    return _URC_NO_REASON;
}

static bool answer(rewrite_frame_t *frame, long result)
{
    frame->number = result;
    return true;
}

bool rewrite_on_syscall(rewrite_frame_t *frame)
{
    seen.offers[frame->number % REWRITE_SYSCALL_LIMIT]++;
    spoil_registers();
    if (machine_is_fork(frame)) {
        seen.forks++;
        return answer(frame, RAW(SYS_clone, SIGCHLD));
    }
    switch (frame->number) {
    case ECHOED_CALL:
        seen.echoed = *frame;
        (void) _Unwind_Backtrace(look_for_caller, &(machine_frame_t){0});
        return answer(frame, -EDOM);
    case SYS_getppid:
        return answer(frame, ANSWER);
    case 435: /* clone3, so that libc uses clone */
        return answer(frame, -ENOSYS);
    case SYS_clone:
        if (0 == (frame->arguments[0] & CLONE_VFORK)) {
            return false;
        }
        seen.child_argument = machine_clone_argument(frame);
        return answer(frame, rewrite_clone(frame, note_child, NULL));
    default:
        return false;
    }
}

void rewrite_on_cycles(rewrite_cycles_t *cycles)
{
    spoil_registers();
    cycles->count = READING;
}

bool rewrite_on_cycles_quickly(const rewrite_cycles_t *cycles)
{
    spoil_registers();
    seen.quick_reading = cycles->count;
    return seen.is_quick;
}

static int rewrite(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void) size, (void) unused;
    if (NULL != strstr(object->dlpi_name, "/libc.so") ||
        NULL != strstr(object->dlpi_name, "/libpthread")) {
        in_libc = rewrite_object(object, REWRITE_SYSCALLS);
    }
    return NULL != in_libc.failure || 0 != in_libc.missed;
}

/* The first object is the program. Only a part of it is shown, since the rest has the handlers. */
static int rewrite_own(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void) size, (void) unused;
    const uintptr_t start = (uintptr_t) subject_start - object->dlpi_addr;
    struct dl_phdr_info part = *object;
    ElfW(Phdr) segments[2] = {0};

    for (const ElfW(Phdr) *segment = object->dlpi_phdr;
         segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (PT_LOAD == segment->p_type && start - segment->p_vaddr < segment->p_filesz) {
            segments[0] = *segment;
            segments[0].p_offset += start - segment->p_vaddr;
            segments[0].p_vaddr = start;
            segments[0].p_filesz = (uintptr_t) subject_end - (uintptr_t) subject_start;
        } else if (PT_GNU_EH_FRAME == segment->p_type) {
            segments[1] = *segment;
        }
    }
    part.dlpi_phdr = segments;
    part.dlpi_phnum = 2;
    own_calls = rewrite_object(&part, REWRITE_SYSCALLS);
    own_readings = rewrite_object(&part, REWRITE_CYCLES);
    return 1;
}

static void every_site_has_room(void **unused)
{
    (void) unused;
    assert_null(in_libc.failure);
    assert_int_equal(0, in_libc.missed);
    assert_int_equal(2, own_calls.rewritten);
    assert_true(own_readings.rewritten > 0);
}

static void calls_are_answered_made_or_ignored(void **unused)
{
    const unsigned offers = seen.offers[SYS_getpid];

    (void) unused;
    assert_int_equal(ANSWER, getppid());
    assert_int_equal(ANSWER, syscall(SYS_getppid));
    assert_int_equal(RAW(SYS_getpid, 0), getpid());
    assert_int_equal(offers + 1, seen.offers[SYS_getpid]);
    assert_int_equal(RAW(SYS_getuid, 0), getuid());
    assert_int_equal(RAW(SYS_getuid, 0), syscall(SYS_getuid));
    assert_int_equal(0, seen.offers[SYS_getuid]);
}

__attribute__((noinline)) static int echo(void)
{
    seen.wanted_caller = (uintptr_t) __builtin_return_address(0);
    return -1 == syscall(ECHOED_CALL, 11L, 12L, 13L, 14L, 15L, 16L) ? errno : 0;
}

static void the_handler_sees_the_arguments_and_the_callers(void **unused)
{
    (void) unused;
    assert_int_equal(EDOM, echo());
    assert_memory_equal(((long[]){11, 12, 13, 14, 15, 16}), seen.echoed.arguments,
                        sizeof seen.echoed.arguments);
    assert_true(seen.has_found_caller);
}

static void registers_survive_a_call(void **unused)
{
    const unsigned offers = seen.offers[SYS_getpid];

    (void) unused;
    for (int is_target = 0; is_target < 2; is_target++) {
        assert_int_equal(ANSWER, call_among_registers(SYS_getppid, is_target));
        assert_int_equal(RAW(SYS_getpid, 0), call_among_registers(SYS_getpid, is_target));
        assert_int_equal(RAW(SYS_getuid, 0), call_among_registers(SYS_getuid, is_target));
    }
    assert_int_equal(offers + 2, seen.offers[SYS_getpid]);
}

static void registers_survive_a_reading(void **unused)
{
    (void) unused;
    assert_int_equal(READING, read_among_registers());

    /* Not every processor has the quick way. */
    seen.is_quick = true;
    seen.quick_reading = READING;
    const long reading = read_among_registers();
    seen.is_quick = false;
    assert_int_equal(seen.quick_reading, reading);
}

static int status_of(pid_t child)
{
    int status = 0;
    assert_int_equal(child, waitpid(child, &status, 0));
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static void vfork_is_told_from_clone(void **unused)
{
    (void) unused;
    const pid_t child = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
    if (0 == child) {
        _exit(3);
    }
    assert_int_equal(3, status_of(child));
    assert_int_equal(1, seen.forks);
}

static int end_with(void *status)
{
    return seen.has_child_begun ? *(const int *) status : 1;
}

static void a_child_with_its_own_stack_goes_on_in_libc(void **unused)
{
    static _Alignas(16) char stack[64 << 10];
    int status = 5;

    (void) unused;
    assert_int_equal(status, status_of(clone(end_with, stack + sizeof stack,
                                             CLONE_VM | CLONE_VFORK | SIGCHLD, &status)));
    assert_ptr_equal(&status, seen.child_argument);
}

static void post(void *semaphore)
{
    (void) sem_post(semaphore);
}

static void *block(void *cleaned)
{
    int ends[2];
    char byte = 0;

    pthread_cleanup_push(post, cleaned);
    (void) (0 == pipe(ends) && 0 == read(ends[0], &byte, 1));
    pthread_cleanup_pop(false);
    return NULL;
}

static void a_blocked_thread_can_be_cancelled(void **unused)
{
    const unsigned reads = seen.offers[SYS_read];
    pthread_t thread;
    sem_t cleaned;
    void *result = NULL;

    (void) unused;
    assert_int_equal(0, sem_init(&cleaned, 0, 0) | pthread_create(&thread, NULL, block, &cleaned));
    while (reads == *(volatile unsigned *) &seen.offers[SYS_read]) {
        (void) usleep(1000);
    }
    (void) usleep(20000);
    assert_int_equal(0, pthread_cancel(thread));
    assert_int_equal(0, pthread_join(thread, &result));
    assert_ptr_equal(PTHREAD_CANCELED, result);
    assert_int_equal(0, sem_trywait(&cleaned));
}

static volatile sig_atomic_t answered_in_handler;

static void ask(int signal)
{
    (void) signal;
    answered_in_handler = getppid();
}

static void a_handler_returns(void **unused)
{
    (void) unused;
    assert_true(SIG_ERR != signal(SIGUSR1, ask) && 0 == raise(SIGUSR1));
    assert_int_equal(ANSWER, answered_in_handler);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_site_has_room),
        cmocka_unit_test(calls_are_answered_made_or_ignored),
        cmocka_unit_test(the_handler_sees_the_arguments_and_the_callers),
        cmocka_unit_test(registers_survive_a_call),
        cmocka_unit_test(registers_survive_a_reading),
        cmocka_unit_test(vfork_is_told_from_clone),
        cmocka_unit_test(a_child_with_its_own_stack_goes_on_in_libc),
        cmocka_unit_test(a_blocked_thread_can_be_cancelled),
        cmocka_unit_test(a_handler_returns),
    };

    (void) dl_iterate_phdr(rewrite, NULL);
    (void) dl_iterate_phdr(rewrite_own, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
