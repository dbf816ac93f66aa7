#include "lib/kernel/syscalls.h"

#include <asm/ioctls.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/times.h>
#include <sys/utsname.h>

// clang-format off
#define ROW(name, effect, ...) [SYS_##name] = {#name, SYSCALL_##effect, .arguments = __VA_ARGS__}
#define NEW_ROW(name, effect, ...) [NEW_##name] = {#name, SYSCALL_##effect, .arguments = __VA_ARGS__}
#define LOCAL(name) ROW(name, LOCAL, {ANY})
#define ANY {ARG_IGNORED, 0}
#define NUMBER {ARG_NUMBER, 0}
#define PID {ARG_PID, 0}
#define FD {ARG_FD, 0}
#define CHANGED_FD {ARG_CHANGED_FD, 0}
#define DIRECTORY {ARG_DIRECTORY, 0}
#define PATH {ARG_PATH, 0}
#define CHANGED_PATH {ARG_CHANGED_PATH, 0}
#define TEXT {ARG_TEXT, 0}
#define DATA {ARG_DATA, 0}
#define DATA_VECTOR {ARG_DATA_VECTOR, 0}
#define BUFFER {ARG_BUFFER, 0}
#define BUFFER_VECTOR {ARG_BUFFER_VECTOR, 0}
#define POLL_FDS {ARG_POLL_FDS, 0}
#define FD_BITS {ARG_FD_SET, 0}
#define OUT(type) {ARG_OUT, sizeof(type)}

static const syscall_t table[REWRITE_SYSCALL_LIMIT] = {
    /* The contents of files. */
    ROW(read, POSITIONAL, {FD, BUFFER, NUMBER}),
    ROW(readv, POSITIONAL, {FD, BUFFER_VECTOR, NUMBER}),
    ROW(pread64, QUERY, {FD, BUFFER, NUMBER, NUMBER}),
    ROW(preadv, QUERY, {FD, BUFFER_VECTOR, NUMBER, NUMBER}),
    ROW(preadv2, POSITIONAL, {FD, BUFFER_VECTOR, NUMBER, NUMBER}),
    ROW(write, POSITIONAL, {CHANGED_FD, DATA}),
    ROW(writev, POSITIONAL, {CHANGED_FD, DATA_VECTOR}),
    ROW(pwrite64, IDEMPOTENT, {CHANGED_FD, DATA, ANY, NUMBER}),
    ROW(pwritev, IDEMPOTENT, {CHANGED_FD, DATA_VECTOR, ANY, NUMBER}),
    ROW(pwritev2, ONCE, {CHANGED_FD, DATA_VECTOR, ANY, NUMBER, ANY, NUMBER}),
    ROW(lseek, POSITIONAL, {FD, NUMBER, NUMBER}),
    ROW(sendfile, ONCE, {CHANGED_FD, FD, OUT(off_t), NUMBER}),
    ROW(copy_file_range, ONCE, {FD, OUT(off_t), CHANGED_FD, OUT(off_t), NUMBER}),
    ROW(splice, ONCE, {FD, OUT(off_t), CHANGED_FD, OUT(off_t), NUMBER}),
    ROW(ftruncate, ONCE, {CHANGED_FD, NUMBER}),
    ROW(truncate, ONCE, {CHANGED_PATH, NUMBER}),
    ROW(fallocate, ONCE, {CHANGED_FD, NUMBER, NUMBER, NUMBER}),
    ROW(fsync, QUERY, {FD}),
    ROW(fdatasync, QUERY, {FD}),
    ROW(sync_file_range, QUERY, {FD}),
    ROW(syncfs, QUERY, {FD}),
    ROW(fadvise64, QUERY, {FD}),
    ROW(readahead, QUERY, {FD}),
    ROW(flock, IDEMPOTENT, {FD, NUMBER}, .may_block = true),

    /* Descriptors. */
    ROW(openat, IDEMPOTENT, {DIRECTORY, PATH, NUMBER}, FDS_OPENS),
    ROW(memfd_create, IDEMPOTENT, {TEXT, NUMBER}, FDS_OPENS),
    ROW(pipe2, ONCE, {OUT(int[2]), NUMBER}, FDS_PAIR),
    ROW(dup, ONCE, {FD}, FDS_COPIES),
    ROW(dup3, IDEMPOTENT, {FD, FD, NUMBER}, FDS_COPIES),
    ROW(close, IDEMPOTENT, {FD}, FDS_CLOSES),
    NEW_ROW(close_range, IDEMPOTENT, {NUMBER, NUMBER, NUMBER}),
    ROW(ppoll, QUERY, {POLL_FDS, NUMBER}, .may_block = true),
    ROW(pselect6, QUERY, {NUMBER, FD_BITS, FD_BITS, FD_BITS, OUT(struct timespec)}, .may_block = true),

    /* Names. */
    ROW(mkdirat, ONCE, {DIRECTORY, CHANGED_PATH}),
    ROW(mknodat, ONCE, {DIRECTORY, CHANGED_PATH}),
    ROW(unlinkat, ONCE, {DIRECTORY, CHANGED_PATH, NUMBER}),
    ROW(renameat, ONCE, {DIRECTORY, CHANGED_PATH, DIRECTORY, CHANGED_PATH}),
    ROW(renameat2, ONCE, {DIRECTORY, CHANGED_PATH, DIRECTORY, CHANGED_PATH, NUMBER}),
    ROW(linkat, ONCE, {DIRECTORY, CHANGED_PATH, DIRECTORY, CHANGED_PATH, NUMBER}),
    ROW(symlinkat, ONCE, {TEXT, DIRECTORY, CHANGED_PATH}),
    ROW(readlinkat, QUERY, {DIRECTORY, PATH, BUFFER, NUMBER}),
    ROW(getdents64, POSITIONAL, {FD, BUFFER, NUMBER}),
    ROW(getcwd, QUERY, {BUFFER, NUMBER}),
    ROW(chdir, ONCE, {PATH}),
    ROW(fchdir, IDEMPOTENT, {FD}),
    ROW(umask, ONCE, {NUMBER}),

    /* Attributes. */
    ROW(fstat, QUERY, {FD, OUT(struct stat)}),
    ROW(newfstatat, QUERY, {DIRECTORY, PATH, OUT(struct stat), NUMBER}),
    ROW(statx, QUERY, {DIRECTORY, PATH, NUMBER, NUMBER, OUT(struct statx)}),
    ROW(statfs, QUERY, {PATH, OUT(struct statfs)}),
    ROW(fstatfs, QUERY, {FD, OUT(struct statfs)}),
    ROW(faccessat, QUERY, {DIRECTORY, PATH, NUMBER}),
    NEW_ROW(faccessat2, QUERY, {DIRECTORY, PATH, NUMBER, NUMBER}),
    ROW(fchmod, IDEMPOTENT, {CHANGED_FD, NUMBER}),
    ROW(fchmodat, IDEMPOTENT, {DIRECTORY, CHANGED_PATH, NUMBER}),
    NEW_ROW(fchmodat2, IDEMPOTENT, {DIRECTORY, CHANGED_PATH, NUMBER, NUMBER}),
    ROW(fchown, IDEMPOTENT, {CHANGED_FD, NUMBER, NUMBER}),
    ROW(fchownat, IDEMPOTENT, {DIRECTORY, CHANGED_PATH, NUMBER, NUMBER, NUMBER}),
    ROW(utimensat, IDEMPOTENT, {DIRECTORY, CHANGED_PATH}),
    ROW(getxattr, QUERY, {PATH, TEXT, BUFFER, NUMBER}),
    ROW(lgetxattr, QUERY, {PATH, TEXT, BUFFER, NUMBER}),
    ROW(fgetxattr, QUERY, {FD, TEXT, BUFFER, NUMBER}),
    ROW(listxattr, QUERY, {PATH, BUFFER, NUMBER}),
    ROW(llistxattr, QUERY, {PATH, BUFFER, NUMBER}),
    ROW(flistxattr, QUERY, {FD, BUFFER, NUMBER}),
    ROW(setxattr, ONCE, {CHANGED_PATH, TEXT}),
    ROW(lsetxattr, ONCE, {CHANGED_PATH, TEXT}),
    ROW(fsetxattr, ONCE, {CHANGED_FD, TEXT}),
    ROW(removexattr, ONCE, {CHANGED_PATH, TEXT}),
    ROW(lremovexattr, ONCE, {CHANGED_PATH, TEXT}),
    ROW(fremovexattr, ONCE, {CHANGED_FD, TEXT}),

#if defined(__x86_64__)
    /* Older forms of those. */
    ROW(pipe, ONCE, {OUT(int[2])}, FDS_PAIR),
    ROW(dup2, IDEMPOTENT, {FD, FD}, FDS_COPIES),
    ROW(poll, QUERY, {POLL_FDS, NUMBER}, .may_block = true),
    ROW(select, QUERY, {NUMBER, FD_BITS, FD_BITS, FD_BITS, OUT(struct timeval)}, .may_block = true),
    ROW(mkdir, ONCE, {CHANGED_PATH}),
    ROW(mknod, ONCE, {CHANGED_PATH}),
    ROW(rmdir, ONCE, {CHANGED_PATH}),
    ROW(unlink, ONCE, {CHANGED_PATH}),
    ROW(rename, ONCE, {CHANGED_PATH, CHANGED_PATH}),
    ROW(link, ONCE, {CHANGED_PATH, CHANGED_PATH}),
    ROW(symlink, ONCE, {TEXT, CHANGED_PATH}),
    ROW(readlink, QUERY, {PATH, BUFFER, NUMBER}),
    ROW(getdents, POSITIONAL, {FD, BUFFER, NUMBER}),
    ROW(stat, QUERY, {PATH, OUT(struct stat)}),
    ROW(lstat, QUERY, {PATH, OUT(struct stat)}),
    ROW(access, QUERY, {PATH, NUMBER}),
    ROW(chmod, IDEMPOTENT, {CHANGED_PATH, NUMBER}),
    ROW(chown, IDEMPOTENT, {CHANGED_PATH, NUMBER, NUMBER}),
    ROW(lchown, IDEMPOTENT, {CHANGED_PATH, NUMBER, NUMBER}),
    ROW(utime, IDEMPOTENT, {CHANGED_PATH}),
    ROW(utimes, IDEMPOTENT, {CHANGED_PATH}),
#endif

    /* The machine, time and chance. */
    ROW(getrandom, QUERY, {BUFFER, NUMBER}),
    ROW(uname, TIMING, {OUT(struct utsname)}),
    ROW(sysinfo, TIMING, {OUT(struct sysinfo)}),
    ROW(getpid, TIMING, {ANY}),
    ROW(getppid, TIMING, {ANY}),
    ROW(getrusage, TIMING, {NUMBER, OUT(struct rusage)}),
    ROW(times, TIMING, {OUT(struct tms)}),
    ROW(clock_gettime, TIMING, {NUMBER, OUT(struct timespec)}),
    ROW(gettimeofday, TIMING, {OUT(struct timeval)}),
    ROW(nanosleep, TIMING, {ANY, OUT(struct timespec)}, .may_block = true),
    ROW(clock_nanosleep, TIMING, {NUMBER, NUMBER, ANY, OUT(struct timespec)}, .may_block = true),

    /* Signals and timers; see signals.c. */
    ROW(rt_sigaction, IDEMPOTENT, {NUMBER}),
    ROW(rt_sigsuspend, QUERY, {ANY}, .may_block = true),
    ROW(setitimer, IDEMPOTENT, {NUMBER, ANY, OUT(struct itimerval)}),
    ROW(getitimer, QUERY, {NUMBER, OUT(struct itimerval)}),
    ROW(kill, ONCE, {PID, NUMBER}),
    ROW(tgkill, LOCAL, {PID}),
    ROW(rt_sigqueueinfo, LOCAL, {PID}),
    ROW(rt_tgsigqueueinfo, LOCAL, {PID}),

    /* Processes; see clones.c and children.c. */
    ROW(clone, ONCE, {ANY}),
    NEW_ROW(clone3, ONCE, {ANY}),
    ROW(wait4, QUERY, {NUMBER, OUT(int), NUMBER, OUT(struct rusage)}, .may_block = true),
    ROW(exit_group, IDEMPOTENT, {ANY}),

    /* Memory; see mappings.c. */
    ROW(mmap, QUERY, {ANY, NUMBER, NUMBER, NUMBER, FD, NUMBER}),
    ROW(mremap, QUERY, {ANY}),
    ROW(munmap, QUERY, {ANY}),

    ROW(socket, UNLOGGED_SOURCE, {ANY}, FDS_OPENS),
    ROW(socketpair, UNLOGGED_SOURCE, {ANY, ANY, ANY, OUT(int[2])}, FDS_PAIR),
    ROW(epoll_create1, UNLOGGED_SOURCE, {ANY}, FDS_OPENS),
    ROW(eventfd2, UNLOGGED_SOURCE, {ANY}, FDS_OPENS),
    ROW(timerfd_create, UNLOGGED_SOURCE, {ANY}, FDS_OPENS),
    ROW(inotify_init1, UNLOGGED_SOURCE, {ANY}, FDS_OPENS),

    /* These cannot be logged, but their descriptor tells quickly whose they are. */
    ROW(accept, UNKNOWN, {FD}, FDS_OPENS),
    ROW(accept4, UNKNOWN, {FD}, FDS_OPENS),
    ROW(bind, UNKNOWN, {FD}),
    ROW(listen, UNKNOWN, {FD}),
    ROW(connect, UNKNOWN, {FD}),
    ROW(shutdown, UNKNOWN, {FD}),
    ROW(sendto, UNKNOWN, {FD}),
    ROW(sendmsg, UNKNOWN, {FD}),
    ROW(sendmmsg, UNKNOWN, {FD}),
    ROW(recvfrom, UNKNOWN, {FD}),
    ROW(recvmsg, UNKNOWN, {FD}),
    ROW(recvmmsg, UNKNOWN, {FD}),
    ROW(setsockopt, UNKNOWN, {FD}),
    ROW(epoll_ctl, UNKNOWN, {FD}),
    ROW(epoll_pwait, UNKNOWN, {FD}),
    ROW(timerfd_settime, UNKNOWN, {FD}),
    ROW(fcntl, UNKNOWN, {FD}),
    ROW(ioctl, UNKNOWN, {FD}),

    /* These cannot be logged either, and are here for their names. */
    ROW(execve, UNKNOWN, {PATH}),
    ROW(waitid, UNKNOWN, {ANY}),
    ROW(shmget, UNKNOWN, {ANY}),
    ROW(shmat, UNKNOWN, {ANY}),
    ROW(shmdt, UNKNOWN, {ANY}),
    ROW(shmctl, UNKNOWN, {ANY}),
    ROW(semget, UNKNOWN, {ANY}),
    ROW(semop, UNKNOWN, {ANY}),
    ROW(semtimedop, UNKNOWN, {ANY}),
    ROW(semctl, UNKNOWN, {ANY}),
    ROW(io_setup, UNKNOWN, {ANY}),
    ROW(io_submit, UNKNOWN, {ANY}),
    ROW(timer_create, UNKNOWN, {ANY}),
    ROW(timer_settime, UNKNOWN, {ANY}),
    ROW(timer_gettime, UNKNOWN, {ANY}),
    ROW(timer_getoverrun, UNKNOWN, {ANY}),
    ROW(timer_delete, UNKNOWN, {ANY}),
    ROW(rt_sigtimedwait, UNKNOWN, {ANY}),
    [425] = {"io_uring_setup", SYSCALL_UNKNOWN, .arguments = {ANY}},
    [426] = {"io_uring_enter", SYSCALL_UNKNOWN, .arguments = {ANY}},
    NEW_ROW(openat2, UNKNOWN, {ANY}),

    /* These take a process id, which may be the one that the program has in place of its own. */
    ROW(sched_getaffinity, LOCAL, {PID}),
    ROW(sched_setaffinity, LOCAL, {PID}),
    ROW(sched_getparam, LOCAL, {PID}),
    ROW(sched_setparam, LOCAL, {PID}),
    ROW(sched_getscheduler, LOCAL, {PID}),
    ROW(sched_setscheduler, LOCAL, {PID}),
    ROW(sched_getattr, LOCAL, {PID}),
    ROW(sched_setattr, LOCAL, {PID}),
    ROW(sched_rr_get_interval, LOCAL, {PID}),
    ROW(move_pages, LOCAL, {PID}),
    ROW(migrate_pages, LOCAL, {PID}),
    ROW(get_robust_list, LOCAL, {PID}),
    ROW(getpgid, LOCAL, {PID}),
    ROW(getsid, LOCAL, {PID}),
    ROW(prlimit64, LOCAL, {PID}),
    ROW(getpriority, LOCAL, {ANY, PID}),
    ROW(setpriority, LOCAL, {ANY, PID}),
    ROW(process_vm_readv, UNKNOWN, {PID}),
    ROW(process_vm_writev, UNKNOWN, {PID}),
    ROW(perf_event_open, UNKNOWN, {ANY, PID}),
    ROW(ioprio_get, UNKNOWN, {ANY, PID}),
    ROW(ioprio_set, UNKNOWN, {ANY, PID}),
    NEW_ROW(pidfd_open, UNKNOWN, {PID}),

    LOCAL(brk), LOCAL(mprotect), LOCAL(madvise), LOCAL(msync), LOCAL(mincore), LOCAL(mlock),
    LOCAL(mlock2), LOCAL(munlock), LOCAL(mlockall), LOCAL(munlockall), LOCAL(mbind),
    LOCAL(get_mempolicy), LOCAL(set_mempolicy),
    LOCAL(membarrier), LOCAL(futex), LOCAL(set_robust_list),
    LOCAL(set_tid_address), NEW_ROW(rseq, LOCAL, {ANY}), LOCAL(prctl),
    LOCAL(personality), LOCAL(exit), LOCAL(gettid), LOCAL(getcpu), LOCAL(sched_yield),
    LOCAL(sched_get_priority_max), LOCAL(sched_get_priority_min),
    LOCAL(rt_sigprocmask), LOCAL(rt_sigreturn), LOCAL(rt_sigpending),
    LOCAL(sigaltstack), LOCAL(restart_syscall), LOCAL(clock_getres), LOCAL(getrlimit),
    LOCAL(setrlimit), LOCAL(getuid), LOCAL(geteuid), LOCAL(getgid),
    LOCAL(getegid), LOCAL(getresuid), LOCAL(getresgid), LOCAL(getgroups),
    LOCAL(capget), LOCAL(getsockopt), LOCAL(getsockname),
    LOCAL(getpeername), LOCAL(sync),

#if defined(__x86_64__)
    /* More that newer processors lack. */
    ROW(time, TIMING, {OUT(time_t)}),
    ROW(pause, QUERY, {ANY}, .may_block = true),
    ROW(alarm, IDEMPOTENT, {NUMBER}),
    ROW(epoll_create, UNLOGGED_SOURCE, {ANY}, FDS_OPENS),
    ROW(eventfd, UNLOGGED_SOURCE, {ANY}, FDS_OPENS),
    ROW(inotify_init, UNLOGGED_SOURCE, {ANY}, FDS_OPENS),
    ROW(epoll_wait, UNKNOWN, {FD}),
    LOCAL(arch_prctl), LOCAL(getpgrp),
#endif
};

static const syscall_t *describe_fcntl(int command)
{
    static const syscall_t copy = {"fcntl", SYSCALL_ONCE, .arguments = {FD, NUMBER, NUMBER}, FDS_COPIES};
    static const syscall_t get = {"fcntl", SYSCALL_QUERY, .arguments = {FD, NUMBER}};
    static const syscall_t set = {"fcntl", SYSCALL_IDEMPOTENT, .arguments = {FD, NUMBER, NUMBER}};
    static const syscall_t test_lock = {"fcntl", SYSCALL_QUERY, .arguments = {FD, NUMBER, OUT(struct flock)}};
    static const syscall_t lock = {"fcntl", SYSCALL_IDEMPOTENT, .arguments = {FD, NUMBER}, .may_block = true};

    switch (command) {
    case F_DUPFD: case F_DUPFD_CLOEXEC:
        return &copy;
    case F_GETFD: case F_GETFL: case F_GETPIPE_SZ: case F_GET_SEALS:
        return &get;
    case F_SETFD: case F_SETFL: case F_SETPIPE_SZ: case F_ADD_SEALS:
        return &set;
    case F_GETLK: case F_OFD_GETLK:
        return &test_lock;
    case F_SETLK: case F_SETLKW: case F_OFD_SETLK: case F_OFD_SETLKW:
        return &lock;
    default:
        return &table[SYS_fcntl];
    }
}

static const syscall_t *describe_ioctl(unsigned command)
{
    /* The kernel's termios is shorter than libc's. */
    static const syscall_t terminal = {"ioctl", SYSCALL_QUERY, .arguments = {FD, NUMBER, OUT(char[36])}};
    static const syscall_t terminal2 = {"ioctl", SYSCALL_QUERY, .arguments = {FD, NUMBER, OUT(char[44])}};
    static const syscall_t window = {"ioctl", SYSCALL_QUERY, .arguments = {FD, NUMBER, OUT(short[4])}};
    static const syscall_t get = {"ioctl", SYSCALL_QUERY, .arguments = {FD, NUMBER, OUT(int)}};
    static const syscall_t set = {"ioctl", SYSCALL_IDEMPOTENT, .arguments = {FD, NUMBER}};

    switch (command) {
    case TCGETS:
        return &terminal;
    case _IOR('T', 0x2a, char[44]): /* TCGETS2 */
        return &terminal2;
    case TIOCGWINSZ:
        return &window;
    case FIONREAD: case TIOCGPGRP:
        return &get;
    case FIOCLEX: case FIONCLEX: case FIONBIO:
        return &set;
    default:
        return &table[SYS_ioctl];
    }
}

const syscall_t *syscall_describe(long number, const long arguments[6])
{
    static const syscall_t unknown = {NULL, SYSCALL_UNKNOWN, .arguments = {ANY}};
    static const syscall_t create =
        {"openat", SYSCALL_ONCE, .arguments = {DIRECTORY, CHANGED_PATH, NUMBER}, FDS_OPENS};
    static const syscall_t open_to_write =
        {"openat", SYSCALL_IDEMPOTENT, .arguments = {DIRECTORY, CHANGED_PATH, NUMBER}, FDS_OPENS};
    static const syscall_t futimens = {"utimensat", SYSCALL_IDEMPOTENT, .arguments = {CHANGED_FD}};
    // clang-format on

    switch (number) {
    case SYS_fcntl:
        return describe_fcntl((int) arguments[1]);
    case SYS_ioctl:
        return describe_ioctl((unsigned) arguments[1]);
    case SYS_utimensat:
        return 0 == arguments[1] ? &futimens : &table[number];
    case SYS_openat:
        if (0 != (arguments[2] & (O_EXCL | O_TRUNC))) {
            return &create;
        }
        return 0 != (arguments[2] & (O_ACCMODE | O_CREAT)) ? &open_to_write : &table[number];
    default:
        return (unsigned long) number < REWRITE_SYSCALL_LIMIT ? &table[number] : &unknown;
    }
}

/* A poll of no descriptors is a sleep, which a rank may repeat more or less often. Returns its
 * length, or NULL for any other call. */
static const struct timespec *sleep_of(const call_t *call)
{
    enum { PER_SECOND = 1000, NANOSECONDS_EACH = 1000000 };
    static _Thread_local struct timespec length __attribute__((tls_model("initial-exec")));
    const long *given = call->arguments;
    const int milliseconds = (int) given[2];

    if (OLD_poll == call->number && 0 == (unsigned) given[1] && milliseconds > 0) {
        length = (struct timespec){milliseconds / PER_SECOND,
                                   (long) (milliseconds % PER_SECOND) * NANOSECONDS_EACH};
        return &length;
    }
    return SYS_ppoll == call->number && 0 == (unsigned) given[1] && 0 == given[3]
               ? (const struct timespec *) given[2]
               : NULL;
}

void syscall_normalize(call_t *call)
{
    const long *given = call->arguments;
    const rewrite_frame_t *frame = call->frame;
    const struct timespec *nap = sleep_of(call);

    if (NULL != nap) {
        *call = (call_t){SYS_nanosleep, {(long) nap}, .frame = frame};
    } else if (OLD_open == call->number) {
        *call = (call_t){SYS_openat, {AT_FDCWD, given[0], given[1], given[2]}, .frame = frame};
    } else if (OLD_creat == call->number) {
        const long flags = O_WRONLY | O_CREAT | O_TRUNC;
        *call = (call_t){SYS_openat, {AT_FDCWD, given[0], flags, given[1]}, .frame = frame};
    } else if (NULL != frame && machine_is_fork(frame)) {
        /* A child of vfork would return through our frames, and ruin them for its parent. */
        *call = (call_t){SYS_clone, {SIGCHLD}, .frame = frame};
    }
    call->syscall = syscall_describe(call->number, call->arguments);
}

void syscall_ignore_local_ones(void)
{
    for (int number = 0; number < REWRITE_SYSCALL_LIMIT; number++) {
        const call_t call = {.syscall = &table[number]};
        rewrite_ignored[number] =
            SYSCALL_LOCAL == table[number].effect && call_find(&call, ARG_PID) < 0;
    }
}
