/* The keeper's care of memory: whom the OOM killer takes, and whether the node has room for the
 * snapshots. */
#include <stdlib.h>

#include "lib/log/paths.h"
#include "lib/process/memory.h"
#include "lib/supervisor/keeper.h"
#include "lib/supervisor/system.h"

/* Only a worker can be replaced, and only its death frees the memory that it has asked for. */
void room_note_worker(pid_t worker)
{
    memory_set_oom_score(worker, MEMORY_KILL_FIRST);
}

void room_note_snapshot(const room_t *room, pid_t snapshot)
{
    memory_set_oom_score(snapshot, memory_oom_score(room->self->keeper));
}

static uint64_t size_of_worker(const room_t *room, int rank)
{
    char *path = log_path(room->settings->directory, rank, LOG_NAME_PID);
    FILE *file = fopen(path, "re");
    char line[32] = "";

    free(path);
    if (NULL != file) {
        (void) !fgets(line, sizeof line, file);
        (void) fclose(file);
    }
    return memory_private((pid_t) strtol(line, NULL, 10));
}

static uint64_t size_of_neighbours(const room_t *room)
{
    const endpoint_t *endpoints = room->settings->endpoints;
    uint64_t size = 0;

    for (int rank = 0; rank < room->self->size; rank++) {
        if (rank != room->self->rank && endpoints[rank].host == endpoints[room->self->rank].host) {
            size += size_of_worker(room, rank);
        }
    }
    return size;
}

/* Snapshots may come to hold a copy of all that the node's workers have. Those before this one
 * already hold part of it, so only the growth since is compared with what is still available. */
uint64_t room_shortage(room_t *room)
{
    const uint64_t size = memory_private(room->self->page->worker);

    if (room->has_been_short || size <= room->checked_size + room->checked_size / 8) {
        return 0;
    }
    const uint64_t growth = size - room->checked_size;
    const uint64_t needed = 2 * (size + size_of_neighbours(room));
    const memory_room_t memory = memory_room("");

    room->checked_size = size;
    room->has_been_short = needed > memory.total || growth > memory.available;
    if (!room->has_been_short) {
        return 0;
    }
    return needed > memory.total ? needed - memory.total : growth - memory.available;
}
