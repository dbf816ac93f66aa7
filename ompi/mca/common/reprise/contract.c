#include "ompi/mca/common/reprise/contract.h"

reprise_parts_t reprise_parts = {.version = REPRISE_CONTRACT_VERSION};

int reprise_rma_serve(void)
{
    const reprise_rma_engine_t *engine = reprise_parts.rma_engine;
    if (NULL == engine) {
        return 0;
    }
    if (NULL != reprise_parts.logger) {
        return reprise_parts.logger->serve();
    }

    int taken = 0;
    for (uint64_t step = 0; engine->next_step(&step); taken++) {
        engine->take_step(step);
    }
    return taken;
}
