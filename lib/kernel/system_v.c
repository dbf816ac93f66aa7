/* System V's shared memory, for a rollback of all ranks. A segment outlives its attachments, so the
 * rank that made it attaches it to each snapshot, and segments.c then copies it like any other. One
 * that was made since the checkpoint is removed. */
#include <stdlib.h>
#include <sys/shm.h>

#include "lib/kernel/memory.h"
#include "lib/kernel/state.h"

static const char phrase[] = "a System V segment";

typedef struct {
    int id;
    unsigned checkpoint;  /* the latest when it was made */
    bool is_removal_void; /* the history that removed it has been undone */
    void *held;           /* during a snapshot */
} made_t;

static struct {
    made_t *items;
    size_t count;
} made;

/* One more than its number, so that 0 stands for the time before MPI_Init. */
static unsigned latest_checkpoint;

static made_t *find_made(int id)
{
    for (made_t *one = made.items; one < made.items + made.count; one++) {
        if (id == one->id) {
            return one;
        }
    }
    return NULL;
}

static bool is_jobs(const struct shmid_ds *status)
{
    return status->shm_ctime >= kernel.started / REPRISE_NANOSECONDS;
}

static bool note_got(int id)
{
    shared_t *shared = kernel.shared;
    struct shmid_ds status = {0};

    shared->shares_memory = true;
    if (0 != shmctl(id, IPC_STAT, &status) || kernel_real_pid() != status.shm_cpid ||
        NULL != find_made(id)) {
        return true;
    }
    made.items = log_must_have(reallocarray(made.items, made.count + 1, sizeof *made.items));
    made.items[made.count++] = (made_t){.id = id, .checkpoint = latest_checkpoint};
    if (!kernel_is_protected()) {
        return true;
    }
    if (latest_checkpoint != shared->new_segments.checkpoint) {
        shared->new_segments.count = 0;
        shared->new_segments.checkpoint = latest_checkpoint;
    }
    if (MOST_NEW_SEGMENTS == shared->new_segments.count) {
        return false;
    }
    shared->new_segments.ids[shared->new_segments.count] = id;
    shared->new_segments.count++;
    return true;
}

static void note_attached(int id, uintptr_t address)
{
    struct shmid_ds status = {0};

    (void) shmctl(id, IPC_STAT, &status);
    regions_add_segment(address, status.shm_segsz, phrase);
    if (!is_jobs(&status)) {
        regions_note_lasting("a System V segment that is older than the job");
    }
}

/* A removed segment lasts as long as a snapshot has it attached, but it loses its key. */
bool system_v_is_reversible(const call_t *call)
{
    const int id = (int) call->arguments[0];
    struct shmid_ds status = {0};

    if (SYS_shmctl != call->number || IPC_RMID != (int) call->arguments[1]) {
        return SYS_shmget == call->number || SYS_shmat == call->number ||
               SYS_shmdt == call->number || SYS_shmctl == call->number;
    }
    const made_t *own = find_made(id);
    return (NULL != own && latest_checkpoint == own->checkpoint) ||
           (0 == shmctl(id, IPC_STAT, &status) && IPC_PRIVATE == status.shm_perm.__key &&
            is_jobs(&status));
}

bool system_v_note(const call_t *call, long result)
{
    made_t *own = find_made((int) call->arguments[0]);

    if (SYS_shmat == call->number) {
        note_attached((int) call->arguments[0], (uintptr_t) result);
    } else if (SYS_shmdt == call->number) {
        regions_remove_segment((uintptr_t) call->arguments[0]);
    } else if (SYS_shmctl == call->number && IPC_RMID == (int) call->arguments[1] && NULL != own) {
        own->is_removal_void = false;
    }
    return SYS_shmget != call->number || note_got((int) result);
}

void system_v_begin_interval(unsigned checkpoint)
{
    latest_checkpoint = checkpoint + 1;
}

void system_v_hold(void)
{
    size_t kept = 0;

    for (made_t *one = made.items; one < made.items + made.count; one++) {
        struct shmid_ds status = {0};
        if (0 != shmctl(one->id, IPC_STAT, &status) ||
            (0 != (status.shm_perm.mode & SHM_DEST) && !one->is_removal_void)) {
            continue;
        }
        one->held = shmat(one->id, NULL, 0);
        if (syscall_failed((long) one->held)) {
            one->held = NULL;
        } else {
            regions_add_segment((uintptr_t) one->held, status.shm_segsz, NULL);
        }
        made.items[kept++] = *one;
    }
    made.count = kept;
}

void system_v_let_go(void)
{
    for (made_t *one = made.items; one < made.items + made.count; one++) {
        if (NULL != one->held) {
            regions_remove_segment((uintptr_t) one->held);
            (void) shmdt(one->held);
            one->held = NULL;
        }
    }
}

void system_v_roll_back(unsigned checkpoint)
{
    shared_t *shared = kernel.shared;

    for (; checkpoint + 1 == shared->new_segments.checkpoint && shared->new_segments.count > 0;
         shared->new_segments.count--) {
        (void) shmctl(shared->new_segments.ids[shared->new_segments.count - 1], IPC_RMID, NULL);
    }
    for (made_t *one = made.items; one < made.items + made.count; one++) {
        struct shmid_ds status = {0};
        one->is_removal_void =
            0 == shmctl(one->id, IPC_STAT, &status) && 0 != (status.shm_perm.mode & SHM_DEST);
    }
}

/* Those ids may be someone else's now. */
void system_v_arrive(void)
{
    made.count = 0;
    kernel.shared->new_segments.count = 0;
}
