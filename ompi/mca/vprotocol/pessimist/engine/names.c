/* The names of the program's calls, and the members of its communicators. The calls of only the
 * thread that started MPI are noted, so that they never overlap. */
#include "ompi/mca/vprotocol/pessimist/engine/notes.h"

#include "ompi/mca/common/reprise/lock.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/comms.h"

static __thread named_call_t own_call;

/* This bypasses the serializer, since a replay writes no notes and must take the same turns. */
static bool lock_if_needed(void)
{
    const bool is_needed = serializer_is_needed();
    if (is_needed) {
        reprise_lock();
    }
    return is_needed;
}

static void unlock_if(bool is_locked)
{
    if (is_locked) {
        reprise_unlock();
    }
}

__attribute__((always_inline)) static inline void note_main_call(uint32_t kind)
{
    note_append(&notes.names, call_log_events(),
                (event_t){kind, notes.main_call.comm, notes.main_call.rank,
                          (int32_t) notes.main_call.call, 0});
}

bool names_enter_slowly(mpi_call_t call, uint32_t comm, int rank, const void *frame)
{
    named_call_t *current = notes_is_main_thread() ? &notes.main_call : &own_call;

    if (CALL_NONE != current->call) {
        if ((uintptr_t) frame < (uintptr_t) current->frame) {
            return false;
        }
        /* An error handler has thrown or jumped out of that call. */
        names_leave_if(true);
    }
    *current = (named_call_t){call, comm, rank, frame};
    notes.named_calls += &notes.main_call == current;
    if (&notes.main_call == current && notes_are_on()) {
        const bool is_locked = lock_if_needed();
        if (call_log_events() >= times_due && mpi_call_may_lack_events(call)) {
            times_sample(NOTE_ENTERED);
        }
        note_main_call(NOTE_ENTER);
        notes.is_main_call_noted = true;
        unlock_if(is_locked);
    }
    return true;
}

void names_leave_slowly(void)
{
    if (!notes_is_main_thread()) {
        own_call.call = CALL_NONE;
        return;
    }
    const bool is_locked = lock_if_needed();
    if (notes_are_on()) {
        note_main_call(NOTE_LEAVE);
    }
    notes.is_main_call_noted = false;
    notes.main_call.call = CALL_NONE;
    unlock_if(is_locked);
}

named_call_t names_current(void)
{
    return notes_is_main_thread() ? notes.main_call : own_call;
}

const char *notes_current_call(void)
{
    return mpi_call_name(names_current().call);
}

const char *notes_logged_call(uint64_t event)
{
    uint32_t call = CALL_NONE;
    event_t note;

    if (mode_policy()->writes_log) {
        return NULL;
    }
    event_reader_t *reader = reprise_must_have(malloc(sizeof *reader));
    event_reader_open(reader, &pessimist.place, LOG_NAMES, 0);
    while (event_reader_next(reader, &note) && reader->base < event) {
        if (NOTE_ENTER == note.kind || NOTE_LEAVE == note.kind) {
            call = NOTE_ENTER == note.kind ? (uint32_t) note.tag : CALL_NONE;
        }
    }
    event_reader_close(reader);
    free(reader);
    return mpi_call_name(call);
}

/* Most groups are one arithmetic progression, or a few. */
static void note_members(uint32_t comm, ompi_group_t *group)
{
    const int size = group->grp_proc_count;

    for (int first = 0, end = 0; first < size; first = end) {
        const int member = (int) ompi_group_get_proc_name(group, first).vpid;
        const int stride =
            first + 1 < size ? (int) ompi_group_get_proc_name(group, first + 1).vpid - member : 0;
        while (end < size &&
               (int) ompi_group_get_proc_name(group, end).vpid - member == (end - first) * stride) {
            end++;
        }
        event_writer_append(&notes.names, (event_t){DETAIL_MEMBERS, comm, member, stride,
                                                    (uint64_t) (end - first)});
    }
}

void names_note_comm(const ompi_communicator_t *comm)
{
    const uint32_t id = reprise_comm_index(comm);
    const comm_entry_t *entry = comms_entry(comm);
    const int remote_size = OMPI_COMM_IS_INTER(comm) ? comm->c_remote_group->grp_proc_count : 0;

    if (!notes_are_on()) {
        return;
    }
    const bool is_locked = lock_if_needed();
    note_append(&notes.names, call_log_events(),
                (event_t){NOTE_COMM, id, comm->c_local_group->grp_proc_count, remote_size, 0});
    event_writer_append(&notes.names,
                        (event_t){DETAIL_CONTEXT, id, entry->is_window, 0, entry->context});
    note_members(id, comm->c_local_group);
    if (remote_size > 0) {
        note_members(id, comm->c_remote_group);
    }
    unlock_if(is_locked);
}

void names_note_background(const transfer_t *send)
{
    if (notes_are_on() && !notes_are_sparse()) {
        const event_t call = comms_event(EVENT_ISEND, send);
        const bool is_locked = lock_if_needed();
        note_append(&notes.names, call_log_events(),
                    (event_t){NOTE_BACKGROUND, call.comm, call.peer, 0, 0});
        event_writer_append(
            &notes.names, (event_t){DETAIL_LENGTH, call.comm, call.peer, 0, transfer_length(send)});
        unlock_if(is_locked);
    }
}

void names_restate(void)
{
    for (size_t id = 0; id < comms_id_limit(); id++) {
        if (NULL != comm_entries[id].world_ranks) {
            names_note_comm(comm_entries[id].comm);
        }
    }
    if (notes.is_main_call_noted) {
        note_main_call(NOTE_ENTER);
    }
}
