#include "lib/process/attributes.h"

#include <linux/rseq.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "lib/process/glibc.h"
#include "lib/process/machine.h"

void attributes_save_own(attributes_t *attributes)
{
    const glibc_layout_t *layout = glibc_layout();
    char *self = (char *) pthread_self();
    struct rseq *rseq = (struct rseq *) (machine_thread_pointer() + layout->rseq_offset);
    size_t size = 0;

    *attributes = (attributes_t){
        .tid = (pid_t) RAW(SYS_gettid, 0),
        .tid_field = (pid_t *) (void *) (self + layout->tid_offset),
        .exit_word = (pid_t *) (void *) (self + layout->exit_word_offset),
        .thread_pointer = machine_thread_pointer(),
        .rseq = 0 != layout->rseq_size && (int32_t) rseq->cpu_id >= 0 ? rseq : NULL,
    };
    (void) RAW(SYS_get_robust_list, 0, (long) &attributes->robust_list, (long) &size);
}

void attributes_save_shared(attributes_t *attributes)
{
    const pid_t tid = attributes->tid;

    task_name(tid, attributes->name);
    (void) task_pending_signals(tid, &attributes->pending_signals);
    (void) RAW(SYS_sched_getattr, tid, (long) attributes->scheduling,
               sizeof attributes->scheduling);
    (void) RAW(SYS_sched_getaffinity, tid, sizeof attributes->cpus, (long) attributes->cpus);
}

void attributes_release(const attributes_t *attributes)
{
    if (NULL != attributes->rseq) {
        (void) RAW(SYS_rseq, (long) attributes->rseq, glibc_layout()->rseq_size,
                   RSEQ_FLAG_UNREGISTER, machine_rseq_signature());
    }
}

void attributes_restore(const attributes_t *attributes)
{
    (void) RAW(SYS_set_robust_list, (long) attributes->robust_list,
               sizeof *attributes->robust_list);
    if (NULL != attributes->rseq) {
        (void) RAW(SYS_rseq, (long) attributes->rseq, glibc_layout()->rseq_size, 0,
                   machine_rseq_signature());
    }
    (void) RAW(SYS_prctl, PR_SET_NAME, (long) attributes->name);
    (void) RAW(SYS_sched_setattr, 0, (long) attributes->scheduling);
    /* If none of those processors is ours any more, the thread keeps its creator's. */
    (void) RAW(SYS_sched_setaffinity, 0, sizeof attributes->cpus, (long) attributes->cpus);
    for (int signal = 1; signal < NSIG; signal++) {
        if (0 != (attributes->pending_signals & task_signal_bit(signal))) {
            (void) RAW(SYS_tkill, RAW(SYS_gettid, 0), signal);
        }
    }
}
