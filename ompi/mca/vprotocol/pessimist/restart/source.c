#include "ompi/mca/vprotocol/pessimist/restart/source.h"

#include "ompi/mca/vprotocol/pessimist/restart/checkpoint.h"

source_t source;

static int find_origin(void)
{
    const checkpoint_series_t series = own_series(CHECKPOINT_POSITION);
    int oldest = 0;
    position_t position;
    log_error_t error;

    for (int number = checkpoint_newest(series); number > 0;
         number = checkpoint_before(series, number)) {
        oldest = number;
    }
    if (0 == oldest || !position_read(series.directory, series.rank, oldest, &position, &error)) {
        return 0;
    }
    position_close(&position);
    return 0 != (position.head.flags & POSITION_IS_ORIGIN) ? oldest : 0;
}

void checkpoint_prepare_replay(void)
{
    const int wanted = pessimist.parameters.checkpoint;
    log_error_t error;

    source.origin = find_origin();
    const int number = 0 != wanted ? wanted : source.origin;
    if (0 != number &&
        !checkpoint_read(own_series(CHECKPOINT_MEMORY), number, &source.memory, &error)) {
        reprise_fatal("cannot start from checkpoint %d: %s `reprise inspect %s` lists those that "
                      "are kept.",
                      number, error.text, pessimist.place.directory);
    }
}
