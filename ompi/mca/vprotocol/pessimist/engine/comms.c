#include "ompi/mca/vprotocol/pessimist/engine/comms.h"

#include "ompi/proc/proc.h"
#include "opal/class/opal_hash_table.h"

#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/sender_log.h"

/* Open MPI exports this, but declares it in no header: a communicator is being constructed. */
extern bool ompi_comm_request_progress_active;

comm_entry_t *comm_entries;

static struct {
    size_t capacity;
    /* Never read: it keeps these reachable, so that leak checkers do not report them. Each had less
     * than half the capacity of the next. */
    const comm_entry_t *old_tables[32];
    size_t old_table_count;
    size_t held;
    uint64_t checkpoint; /* the number of the latest, or 0 */
    uint64_t added;
    uint64_t next_sweep;            /* at this value of `added`, so that sweeps cost O(1) each */
    opal_hash_table_t *occurrences; /* how often each pair of id and members has occurred */
    reprise_list_t group_calls;
} comms = {.group_calls = {&comms.group_calls, &comms.group_calls}};

int comms_local_rank(const ompi_communicator_t *comm, int world_rank)
{
    const int *world_ranks = comms_entry(comm)->world_ranks;
    const int size = comm->c_remote_group->grp_proc_count;
    if (world_rank >= 0 && world_rank < size && world_ranks[world_rank] == world_rank) {
        return world_rank;
    }
    for (int rank = 0; rank < size; rank++) {
        if (world_ranks[rank] == world_rank) {
            return rank;
        }
    }
    return MPI_UNDEFINED;
}

/* The result is as comm_entry_t.world_ranks; `hash` receives a digest of it. */
static int *list_members(ompi_group_t *group, uint64_t *hash)
{
    const size_t size = (size_t) group->grp_proc_count;
    int *ranks = (int *) reprise_must_have(calloc(size + 1, sizeof *ranks)) + 1;
    ranks[MPI_ANY_SOURCE] = MPI_ANY_SOURCE;
    for (int rank = 0; rank < group->grp_proc_count; rank++) {
        const opal_process_name_t name = ompi_group_get_proc_name(group, rank);
        if (name.jobid != ompi_proc_local()->super.proc_name.jobid) {
            reprise_fatal("a communicator includes processes of another job, from MPI_Comm_spawn "
                          "or MPI_Comm_connect, and those cannot be logged. Start all ranks with "
                          "one mpirun, or use `reprise run`.");
        }
        ranks[rank] = (int) name.vpid;
    }
    *hash = XXH3_64bits(ranks, size * sizeof *ranks);
    return ranks;
}

/* Every member took part in each earlier communicator with these members and this id, one after
 * the other, so all of them count the same occurrence without a word between them. */
static uint64_t name_context(const ompi_communicator_t *comm, uint64_t members)
{
    if (NULL == comms.occurrences) {
        comms.occurrences = reprise_must_have(OBJ_NEW(opal_hash_table_t));
        opal_hash_table_init(comms.occurrences, 64);
    }
    const uint32_t id = reprise_comm_index_is_shared(comm) ? reprise_comm_index(comm) : UINT32_MAX;
    const uint64_t key = XXH3_64bits_withSeed(&id, sizeof id, members);

    void *stored = NULL;
    (void) opal_hash_table_get_value_uint64(comms.occurrences, key, &stored);
    const uint64_t occurrence = (uintptr_t) stored + 1;
    if (OPAL_SUCCESS !=
        opal_hash_table_set_value_uint64(comms.occurrences, key, (void *) (uintptr_t) occurrence)) {
        reprise_out_of_memory();
    }
    return XXH3_64bits_withSeed(&occurrence, sizeof occurrence, key + comms.checkpoint);
}

void comms_start_interval(uint64_t number)
{
    comms.checkpoint = number;
    comms.added = comms.next_sweep = 0;
    opal_hash_table_remove_all(comms.occurrences);
}

uint64_t comms_interval(void)
{
    return comms.checkpoint;
}

void comms_begin_create_group(comms_group_call_t *call)
{
    call_log_hold();
    reprise_list_append(&comms.group_calls, &call->link);
    slow_path_add(SLOW_GROUP);
    call_log_release();
}

void comms_end_create_group(comms_group_call_t *call)
{
    call_log_hold();
    reprise_list_remove(&call->link);
    if (reprise_list_is_empty(&comms.group_calls)) {
        slow_path_remove(SLOW_GROUP);
    }
    call_log_release();
}

bool comms_is_creating_group_with(const transfer_t *transfer)
{
    bool is_found = false;

    serializer_enter();
    REPRISE_LIST_FOREACH (link, &comms.group_calls) {
        const comms_group_call_t *call = REPRISE_CONTAINER_OF(link, comms_group_call_t, link);
        is_found |= call->parent == transfer->comm && call->tag == transfer->tag;
    }
    serializer_leave();
    return is_found;
}

const position_comm_t *comms_save(size_t *count)
{
    static position_comm_t *saved;
    saved = reprise_must_have(reallocarray(saved, comms.capacity, sizeof *saved));
    *count = 0;
    for (uint32_t id = 0; id < comms.capacity; id++) {
        const comm_entry_t *entry = &comm_entries[id];
        if (NULL != entry->comm) {
            saved[(*count)++] = (position_comm_t){entry->context, id, entry->comm->c_nbc_tag};
        }
    }
    return saved;
}

void comms_restore(const position_comm_t *saved, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        REPRISE_ASSERT(saved[i].context == comm_entries[saved[i].id].context);
        comm_entries[saved[i].id].comm->c_nbc_tag = saved[i].collective_tag;
    }
}

size_t comms_id_limit(void)
{
    return comms.capacity;
}

static comm_entry_t *make_entry(size_t index)
{
    if (index >= comms.capacity) {
        const size_t capacity = 2 * index + 8;
        comm_entry_t *entries = reprise_must_have(calloc(capacity, sizeof *entries));
        for (size_t i = 0; i < comms.capacity; i++) {
            entries[i] = comm_entries[i];
        }
        /* Other threads read the table without the lock, so the old one must stay. */
        comms.old_tables[comms.old_table_count++] = comm_entries;
        __atomic_store_n(&comm_entries, entries, __ATOMIC_RELEASE);
        comms.capacity = capacity;
    }
    return &comm_entries[index];
}

static bool is_held(const ompi_communicator_t *comm)
{
    return NULL != comm && !OMPI_COMM_IS_INTRINSIC(comm);
}

static void hold(ompi_communicator_t *comm)
{
    OBJ_RETAIN(comm);
    comms.held++;
    if (++comms.added >= comms.next_sweep) {
        slow_path_add(SLOW_SWEEP);
    }
}

void comms_add_foreign(ompi_communicator_t *comm)
{
    *make_entry(reprise_comm_index(comm)) = (comm_entry_t){.comm = comm};
    hold(comm);
}

void comms_add(ompi_communicator_t *comm)
{
    uint64_t members = 0;
    int *world_ranks = list_members(comm->c_remote_group, &members);
    if (OMPI_COMM_IS_INTER(comm)) {
        uint64_t own_side = 0;
        free(list_members(comm->c_local_group, &own_side) - 1);
        members += own_side;
    }
    *make_entry(reprise_comm_index(comm)) =
        (comm_entry_t){name_context(comm, members), world_ranks, comm, false};
    names_note_comm(comm);

    if (is_held(comm)) {
        hold(comm);
    }
}

uint64_t comms_context_of(ompi_communicator_t *comm)
{
    return comms_entry(comm)->context;
}

void comms_note_window(ompi_communicator_t *comm)
{
    comm_entries[reprise_comm_index(comm)].is_window = true;
    names_note_comm(comm);
}

static bool is_unused(const ompi_communicator_t *comm)
{
    return 1 == ((const opal_object_t *) comm)->obj_reference_count;
}

static void release(size_t index)
{
    ompi_communicator_t *comm = comm_entries[index].comm;

    /* The PML, which reports the others' end, does not know a foreign one. */
    if (NULL == comm_entries[index].world_ranks) {
        comms.held--;
        comm_entries[index] = (comm_entry_t){0};
    }
    OBJ_RELEASE(comm);
}

/* MPI_Finalize is about to drop one reference from every communicator, even if that one belongs to
 * a freed request that the PML will still finish. So those in use are kept for good. */
static void prepare_for_finalize(void)
{
    for (size_t index = 0; index < comms.capacity; index++) {
        ompi_communicator_t *comm = comm_entries[index].comm;
        if (is_held(comm) && is_unused(comm)) {
            release(index);
        } else if (is_held(comm)) {
            OBJ_RETAIN(comm);
        }
    }
}

static void forget(size_t index)
{
    if (NULL != comm_entries[index].world_ranks) {
        free(comm_entries[index].world_ranks - 1);
    }
    comm_entries[index] = (comm_entry_t){0};
}

void comms_remove(ompi_communicator_t *comm)
{
    const size_t index = reprise_comm_index(comm);
    if (index < comms.capacity && comm == comm_entries[index].comm) {
        comms.held -= is_held(comm);
        forget(index);
    }
    if (&ompi_mpi_comm_self.comm == comm) {
        prepare_for_finalize();
    }
}

void comms_forget_all(void)
{
    comms.held = 0;
    for (size_t index = 0; index < comms.capacity; index++) {
        if (NULL != comm_entries[index].comm) {
            forget(index);
        }
    }
}

bool comms_are_under_construction(void)
{
    return ompi_comm_request_progress_active;
}

/* Among threads, the log also says where each round of a construction lies. */
static bool ids_may_be_freed(void)
{
    return turns_are_taken() || !comms_are_under_construction();
}

/* Another thread may have yet to free the communicator. */
static void wait_for_release(void)
{
    if (turns_are_taken()) {
        call_log_release();
        serializer_wait_turn();
        call_log_hold();
    } else {
        reprise_wait_turn();
    }
}

static void replay_releases(void)
{
    while (mode_is_replaying() && EVENT_COMM_RELEASE == call_log_next()->kind) {
        const size_t index = call_log_next()->comm;
        if (index >= comms.capacity || !is_held(comm_entries[index].comm)) {
            call_log_diverged(call_log_latest_call);
        }
        while (!ids_may_be_freed() || !is_unused(comm_entries[index].comm)) {
            wait_for_release();
        }
        call_log_advance();
        release(index);
    }
}

static void release_unused(void)
{
    for (size_t index = 0; index < comms.capacity; index++) {
        if (is_held(comm_entries[index].comm) && is_unused(comm_entries[index].comm)) {
            call_log_note((event_t){.kind = EVENT_COMM_RELEASE, .comm = (uint32_t) index});
            release(index);
        }
    }
    comms.next_sweep = comms.added + 1 + comms.held / 4;
    slow_path_remove(SLOW_SWEEP);
}

/* While messages are left to repeat, the dead incarnation is known to have run on past its last
 * event without releasing a communicator. One of those messages may propose the lowest free id for
 * a new communicator. If we released one now, we would propose another id than the peers received.
 */
static bool must_keep_ids(void)
{
    return mode_policy()->is_recoverable && sender_logs_expect_duplicates();
}

void comms_sweep(void)
{
    call_log_hold();
    if (mode_is_replaying()) {
        replay_releases();
    } else if (slow_path_has(SLOW_SWEEP) && ids_may_be_freed() && !must_keep_ids() &&
               !call_log_must_stand_still()) {
        release_unused();
    }
    call_log_release();
}
