#include "lib/log/position.h"

#include <stdlib.h>
#include <string.h>

enum { REGION_HEAD, REGION_COMMS, REGION_SENT, REGION_COUNT };

int position_write(const char *directory, int rank, const position_t *position)
{
    region_t regions[REGION_COUNT] = {
        {REGION_HEAD, (void *) &position->head, sizeof position->head},
        {REGION_COMMS, (void *) position->comms, position->comm_count * sizeof *position->comms},
        {REGION_SENT, (void *) position->sent, position->file.size * sizeof *position->sent},
    };
    checkpoint_t file = position->file;

    file.regions = (regions_t){regions, REGION_COUNT};
    return checkpoint_write((checkpoint_series_t){directory, rank, CHECKPOINT_POSITION}, &file);
}

bool position_read(const char *directory, int rank, int number, position_t *position,
                   log_error_t *error)
{
    const checkpoint_series_t series = {directory, rank, CHECKPOINT_POSITION};
    if (!checkpoint_read(series, number, &position->file, error)) {
        return false;
    }

    const region_t *regions = position->file.regions.items;
    if (position->file.regions.count < REGION_COUNT ||
        regions[REGION_HEAD].size != sizeof position->head ||
        0 != regions[REGION_COMMS].size % sizeof *position->comms ||
        regions[REGION_SENT].size != (size_t) position->file.size * sizeof *position->sent) {
        position_close(position);
        char *path = checkpoint_path(series, number);
        log_refuse(error, LOG_DAMAGED, "%s holds no position.", path);
        free(path);
        return false;
    }
    memcpy(&position->head, regions[REGION_HEAD].address, sizeof position->head);
    position->comms = regions[REGION_COMMS].address;
    position->comm_count = regions[REGION_COMMS].size / sizeof *position->comms;
    position->sent = regions[REGION_SENT].address;
    return true;
}

void position_close(position_t *position)
{
    checkpoint_close(&position->file);
}

bool position_fits(const position_t *one, const position_t *other)
{
    if (0 != ((one->head.flags | other->head.flags) & POSITION_HAS_EPOCHS) ||
        one->comm_count != other->comm_count) {
        return false;
    }
    for (size_t i = 0; i < one->comm_count; i++) {
        if (one->comms[i].id != other->comms[i].id ||
            one->comms[i].context != other->comms[i].context) {
            return false;
        }
    }
    return true;
}
