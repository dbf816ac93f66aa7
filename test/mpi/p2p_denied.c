/* p2p_denied CALL RANK: messages arrive although that rank's kernel refuses it a system call, as
 * containers and full memory do. The filter binds only this process. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "test/mpi/p2p.h"

typedef struct {
    const char *name;
    unsigned call, error;
    bool before_init;
    bool rings, single_copy; /* what the refused rank can still use to reach the other */
} refusal_t;

static const refusal_t refusals[] = {
    {"nothing", SYS_reboot, EPERM, true, true, true},
    {"process_vm_readv", SYS_process_vm_readv, EPERM, true, true, false},
    {"memfd_create", SYS_memfd_create, ENOSYS, true, false, false},
    {"fallocate", SYS_fallocate, ENOSPC, false, false, false},
};

static void refuse(const refusal_t *refusal)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, refusal->call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | refusal->error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {COUNT_OF(steps), steps};
    CHECK(0 == prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(0 == prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

int main(int argc, char **argv)
{
    const char *rank = getenv("PMIX_RANK");
    CHECK(3 == argc && NULL != rank);
    const bool refused = 0 == strcmp(rank, argv[2]);
    const refusal_t *refusal = refusals;
    while (0 != strcmp(refusal->name, argv[1])) {
        CHECK(++refusal < refusals + COUNT_OF(refusals));
    }

    if (refused && refusal->before_init) {
        refuse(refusal);
    }
    MPI_Init(&argc, &argv);
    if (refused && !refusal->before_init) {
        refuse(refusal);
    }

    const int other = 1 - world_rank();
    for (int size = 1; size <= 1 << 22; size *= 4) {
        unsigned char *out = new_pattern(size + world_rank(), size);
        unsigned char *in = new_guarded(size);
        MPI_Request requests[2];
        MPI_Isend(out, size, MPI_BYTE, other, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(in, size, MPI_BYTE, other, 0, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(has_pattern(in, size + other, size));
        free(out);
        free(in);
    }
    if (refused && !is_logged()) {
        CHECK(refusal->rings == (counter("pml_custom_shm_peers") > 0));
        CHECK(refusal->single_copy || 0 == counter("pml_custom_single_copies"));
    }
    return finalize_having_used_our_pml();
}
